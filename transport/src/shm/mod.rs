//! Shared memory: a [link](crate::link) to the processes of one host.
//!
//! Each pair of endpoints that talk has a *channel*: two [lanes](barewire_queues::lanes) each way, made
//! on first use. A [`poll`](ShmLink::poll) serves the *hot* channels, which have been used lately, and
//! glances at one of the cold ones, so idle peers cost next to nothing. It reads no clock and calls no
//! kernel. What needs either is left for an occasional [`look`](ShmLink::look).

mod calls;
mod channel;
mod connector;
mod keepalive;
mod pools;

use core::time::Duration;

use barewire_hal_core::Instant;
use barewire_queues::lanes::{Corrupt, Shape};
use barewire_queues::{Bump, Slab};
use zerocopy::FromZeros;

use self::calls::Call;
pub use self::calls::News;
use self::channel::Channel;
pub use self::connector::{Connector, Event, Rights};
use self::pools::Pools;
use crate::link::{Engine, Failure, Link, PeerId, PeerStatistics, Seq, VolatileSliceMut};

/// The version of the memory's layout, and of the calls that pass it.
pub const VERSION: u8 = 2;
/// The parts of a pair's memory. With the header, each side's lanes take six pages.
pub const SHAPE: Shape = Shape { lanes: [(16 << 10) - 512, 8 << 10], block: 32 << 10 };
/// The bytes of a pair's memory.
pub const MEMORY: usize = SHAPE.memory();
const _: () = assert!(VERSION != 2 || MEMORY == 966_144, "another shape needs another version");
/// While a channel is hot, one poll in this many glances at a cold one.
const GLANCE_EVERY: u32 = 4;
/// While none is, each poll glances at this many.
const GLANCES: usize = 32;

/// A peer's places in the link's slabs, plus one.
#[derive(Clone, Copy, FromZeros)]
struct Places {
    channel: u16,
    call: u16,
}

/// The shared-memory channels of one worker.
pub struct ShmLink<'m, S: Connector> {
    connector: Option<S>,
    places: &'m mut [Places],
    channels: Slab<'m, Channel<S::Memory>>,
    /// Every channel: the `hot` ones, then the rest.
    order: &'m mut [u16],
    hot: usize,
    /// The cold channel that was glanced at last.
    hand: usize,
    polls: u32,
    calls: Slab<'m, Call>,
    pools: Pools,
    silence_limit: Duration,
    cooled_at: Instant,
    checked_at: Instant,
    arrivals: u64,
    wake_ups: u64,
}

impl<'m, S: Connector> ShmLink<'m, S> {
    /// Where no connector can exist, this keeps the link's code out of the program.
    const CAN_BE_ON: bool = size_of::<Option<S>>() > 0;

    /// Carves the tables for `peers`, which is below 65,535. It is off until it is given a connector.
    #[inline(always)]
    pub fn new(bump: &mut Bump<'m>, peers: usize, silence_limit: Duration) -> Self {
        let nothing = &mut Bump::empty();
        let (bump, peers) = if Self::CAN_BE_ON { (bump, peers) } else { (nothing, 0) };
        Self {
            connector: None,
            places: bump.zeroed(peers),
            channels: bump.slab(peers),
            order: bump.zeroed(peers),
            hot: 0,
            hand: 0,
            polls: 0,
            calls: bump.slab(peers),
            pools: Pools::new(),
            silence_limit,
            cooled_at: Instant::default(),
            checked_at: Instant::default(),
            arrivals: 0,
            wake_ups: 0,
        }
    }

    /// Whether it has a connector. Where none can exist, the compiler knows.
    #[inline(always)]
    pub const fn is_on(&self) -> bool {
        self.connector.is_some()
    }

    /// Its connector, if it is on.
    #[inline(always)]
    pub const fn connector(&self) -> Option<&S> {
        self.connector.as_ref()
    }

    /// The place for that.
    pub const fn connector_mut(&mut self) -> &mut Option<S> {
        &mut self.connector
    }

    /// Whether a channel has been used lately.
    #[inline(always)]
    pub const fn is_hot(&self) -> bool {
        Self::CAN_BE_ON && self.hot > 0
    }

    /// How many channels are open.
    pub const fn channels(&self) -> usize {
        self.channels.len()
    }

    /// How many fragments and acknowledgements have come.
    pub const fn arrivals(&self) -> u64 {
        self.arrivals
    }

    /// How many times a peer had to be woken.
    pub const fn wake_ups(&self) -> u64 {
        self.wake_ups
    }

    #[inline(always)]
    fn index(&self, peer: PeerId) -> Option<u32> {
        Self::CAN_BE_ON.then_some(())?;
        self.places.get(peer.0 as usize)?.channel.checked_sub(1).map(u32::from)
    }

    /// The channel of `peer`, which is hot from now on.
    #[inline(always)]
    fn heated(&mut self, peer: PeerId) -> Option<&mut Channel<S::Memory>> {
        let index = self.index(peer)?;
        let place = self.channels.at(index)?.place;
        if place >= self.hot {
            self.heat(place);
        }
        self.channels.at_mut(index)
    }

    #[cold]
    fn heat(&mut self, place: usize) {
        self.swap(place, self.hot);
        let channel = &mut self.channels[self.order[self.hot].into()];
        channel.heard_before[0] = channel.heard.wrapping_sub(1);
        self.hot += 1;
    }

    fn swap(&mut self, a: usize, b: usize) {
        self.order.swap(a, b);
        for place in [a, b] {
            self.channels[self.order[place].into()].place = place;
        }
    }

    /// As [`send_now`](Link::send_now), but only the next poll makes sure that `peer` is awake to see
    /// it. Says whether it has a channel.
    #[inline]
    pub fn send_ahead(&mut self, peer: PeerId, engine: &mut impl Engine) -> bool {
        self.heated(peer).map(|channel| channel.send(engine)).is_some()
    }

    /// Reads what `peer` has acknowledged, without waiting for a poll to.
    #[inline]
    pub fn heed_now(&mut self, peer: PeerId, engine: &mut impl Engine) {
        if let Some(channel) = self.index(peer).and_then(|it| self.channels.at_mut(it))
            && channel.has_outstanding()
        {
            // Rubbish is for a poll to find.
            let _ = channel.heed(engine);
            self.wake(peer);
        }
    }

    /// Sends `peer` a request of `len` bytes that the link does not pull: `write` is given its number and
    /// its room. Says no if there is no channel, or no room.
    #[inline(always)]
    pub fn send_with(
        &mut self,
        peer: PeerId,
        len: usize,
        is_awaited: bool,
        write: impl FnOnce(Seq, VolatileSliceMut),
    ) -> bool {
        let Some(channel) = self.heated(peer) else { return false };
        let is_sent = channel.send_with(len, is_awaited, write);
        if channel.must_ring {
            self.ring(peer);
        }
        is_sent
    }

    /// Wakes a peer that has asked for that.
    #[cold]
    pub fn ring(&mut self, peer: PeerId) {
        if let Some((index, connector)) = self.index(peer).zip(self.connector.as_mut()) {
            self.channels[index].must_ring = false;
            self.wake_ups += 1;
            connector.ring(peer);
        }
    }

    /// Serves the hot channels, and says how many fragments and acknowledgements came.
    #[inline(always)]
    pub fn poll(&mut self, engine: &mut impl Engine) -> usize {
        self.polls = self.polls.wrapping_add(1);
        if self.hot == 0 {
            self.glance(GLANCES);
        } else if self.polls.is_multiple_of(GLANCE_EVERY) && self.hot < self.channels.len() {
            self.glance(1);
        }
        let (mut place, mut work) = (0, 0);
        while place < self.hot {
            let channel = &mut self.channels[self.order[place].into()];
            if !channel.is_quiet() {
                match channel.serve(engine) {
                    Ok(heard) if !channel.must_ring => work += heard as usize,
                    outcome => work += self.follow_up(place, outcome, engine),
                }
            }
            place += 1;
        }
        self.arrivals += work as u64;
        work
    }

    #[cold]
    fn follow_up(
        &mut self,
        place: usize,
        outcome: Result<u32, Corrupt>,
        engine: &mut impl Engine,
    ) -> usize {
        let peer = self.channels[self.order[place].into()].peer;
        match outcome {
            Ok(_) => self.ring(peer),
            Err(Corrupt) => self.fail(peer, Failure::Violation, engine),
        }
        outcome.unwrap_or(0) as usize
    }

    /// Heats those of the next `count` cold channels that have news.
    #[inline(never)]
    pub fn glance(&mut self, count: usize) {
        for _ in 0..count.min(self.channels.len() - self.hot) {
            let is_inside = (self.hot..self.channels.len()).contains(&(self.hand + 1));
            self.hand = if is_inside { self.hand + 1 } else { self.hot };
            if self.channels[self.order[self.hand].into()].has_news() {
                self.heat(self.hand);
            }
        }
    }
}

impl<S: Connector> Link for ShmLink<'_, S> {
    #[inline(always)]
    fn wake(&mut self, peer: PeerId) {
        if let Some(channel) = self.heated(peer) {
            channel.is_woken = true;
        }
    }

    #[inline]
    fn send_now(&mut self, peer: PeerId, engine: &mut impl Engine) {
        let Some(channel) = self.heated(peer) else { return };
        channel.send(engine);
        channel.settle();
        if channel.must_ring {
            self.ring(peer);
        }
    }

    fn detach(&mut self, peer: PeerId, has_unsent: bool) {
        if self.is_on() {
            self.end_call(peer);
            self.close(peer, if has_unsent { Failure::Abandoned } else { Failure::Closed });
        }
    }

    fn peer_statistics(&self, peer: PeerId) -> PeerStatistics {
        let channel = self.index(peer).and_then(|it| self.channels.at(it));
        channel.map_or_else(PeerStatistics::default, |it| PeerStatistics {
            is_connected: true,
            packets_sent: it.sent,
            packets_received: it.received,
            ..PeerStatistics::default()
        })
    }

    fn arm(&mut self, now: Instant, engine: &impl Engine) -> Option<Duration> {
        self.is_on().then(|| self.ask_to_be_woken(now, engine))?
    }
}

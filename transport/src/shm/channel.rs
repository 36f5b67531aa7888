//! Moving fragments to and from one peer.

use core::time::Duration;

use barewire_queues::lanes::{self, Corrupt, Lanes, Mapping};

use crate::link::{Delivery, Engine, Lane, PeerId, Seq, VolatileSliceMut};

/// The room of a fragment when the reader has nothing to do. It can begin once that much is written.
const FIRST_ROOM: usize = 2048 - 8;
/// The room doubles up to this while an operation goes on, so that both cores copy at once. Those longer
/// rooms are in the pool. If that is full, the lane empties, and then starts again from the first.
const LONGEST_ROOM: usize = super::SHAPE.block;
/// Up to this length a lone message arrives sooner in one fragment than in several.
const LONGEST_LONE: usize = 12 << 10;
/// The most fragments, and about the most bytes, that one poll takes from a lane.
const FRAGMENTS_A_POLL: usize = 16;
const BYTES_A_POLL: usize = 1024;
/// Reading an acknowledgement takes its line from the peer. So one that nobody awaits is left until
/// it covers this many lines, or for this many polls.
const LAZY_LINES: u32 = 8;
const LAZY_POLLS: u16 = 256;

const _: () = assert!(lanes::MIN_ROOM >= crate::link::MIN_ROOM);

#[repr(C)]
pub(super) struct Channel<M> {
    /// The engine may have something to send.
    pub is_woken: bool,
    /// We have written something, and have not made sure that the peer is awake to see it.
    pub is_unsettled: bool,
    /// The peer has asked to be woken, and has not been.
    pub must_ring: bool,
    /// A fragment has come since the last quiet poll.
    is_streaming: bool,
    /// The next acknowledgements matter at once.
    is_urgent: bool,
    /// In how many polls to read them, or zero if there are none to come.
    heed_in: u16,
    /// The engine has left a fragment for later.
    pub is_stalled: [bool; 2],
    pub peer: PeerId,
    /// How many fragments and acknowledgements have come.
    pub heard: u32,
    pub lanes: Lanes<M>,
    rooms: [usize; 2],
    pub sent: u64,
    pub received: u64,

    /// Its place in the link's order.
    pub place: usize,
    /// What `heard` was when it was last considered for cooling, and at the last keepalive.
    pub heard_before: [u32; 2],
    pub silence: Duration,
}

impl<M: Mapping> Channel<M> {
    pub fn new(peer: PeerId, lanes: Lanes<M>, place: usize) -> Self {
        Self {
            is_woken: true,
            is_unsettled: false,
            must_ring: false,
            is_streaming: false,
            is_urgent: false,
            heed_in: 0,
            is_stalled: [false; 2],
            peer,
            heard: 1,
            lanes,
            rooms: [FIRST_ROOM; 2],
            sent: 0,
            received: 0,
            place,
            heard_before: [0; 2],
            silence: Duration::ZERO,
        }
    }

    /// Counts a poll, and says whether it has nothing to do here.
    #[inline(always)]
    pub fn is_quiet(&mut self) -> bool {
        let has_duties = self.is_woken || self.is_unsettled || self.heed_in == 1;
        self.heed_in -= u16::from(self.heed_in > 1);
        let is_quiet = !(has_duties || self.lanes.has_fragment(0) || self.lanes.has_fragment(1));
        if is_quiet {
            self.is_streaming = false;
        }
        is_quiet
    }

    /// Takes what has come, and sends what there is. Says how many fragments and acknowledgements came.
    #[inline(always)]
    pub fn serve(&mut self, engine: &mut impl Engine) -> Result<u32, Corrupt> {
        let before = self.heard;
        if self.is_woken
            || self.is_unsettled
            || self.heed_in == 1
            || self.lanes.has_fragment(Lane::Reply as usize)
        {
            self.do_duties(engine)?;
        }
        if self.lanes.has_fragment(Lane::Request as usize) {
            let is_lone = !self.is_streaming;
            self.lanes.prepare_to_acknowledge();
            self.receive(Lane::Request, engine)?;
            // A lone request is often answered. Any sooner, and the peer would take the line back.
            if is_lone {
                self.lanes.prepare(Lane::Request as usize);
            }
        }
        Ok(self.heard.wrapping_sub(before))
    }

    /// All but taking requests, which should not hold up what was posted since the last poll.
    #[inline(never)]
    fn do_duties(&mut self, engine: &mut impl Engine) -> Result<(), Corrupt> {
        if self.heed_in == 1 {
            self.heed(engine)?;
        }
        if self.lanes.has_fragment(Lane::Reply as usize) {
            self.receive(Lane::Reply, engine)?;
        }
        if self.is_woken {
            self.send(engine);
        }
        if self.is_unsettled {
            self.settle();
        }
        Ok(())
    }

    /// Makes sure that the peer sees what we have written, or is to be woken.
    #[inline(always)]
    pub fn settle(&mut self) {
        lanes::settle();
        self.is_unsettled = false;
        self.must_ring |= self.lanes.must_wake();
    }

    #[inline(always)]
    pub fn receive(&mut self, lane: Lane, engine: &mut impl Engine) -> Result<(), Corrupt> {
        let (peer, mut delivery) = (self.peer, Delivery::Taken);
        let (mut count, mut bytes, mut is_awaited) = (0, 0, false);
        // A look for a second fragment can cost a cache miss, which a lone message should not wait for.
        let most = if self.is_streaming { FRAGMENTS_A_POLL } else { 1 };
        while count < most
            && bytes < BYTES_A_POLL
            && self.lanes.read(
                lane as usize,
                #[inline(always)]
                |fragment| {
                    // An empty one only asks whether we are alive.
                    if !fragment.bytes.is_empty() {
                        delivery = engine.deliver(peer, lane, fragment.bytes);
                    }
                    bytes += fragment.bytes.len();
                    is_awaited |= fragment.is_awaited;
                    delivery == Delivery::Taken
                },
            )?
        {
            count += 1;
        }
        self.is_stalled[lane as usize] = delivery == Delivery::Later;
        if count > 0 {
            self.lanes.acknowledge(lane as usize);
            self.heard = self.heard.wrapping_add(count as u32);
            self.received += count as u64;
            self.is_streaming = true;
            // The fence waits for a cache line, so it is left for the next poll if that will do.
            self.is_unsettled = true;
            if is_awaited {
                self.settle();
            } else {
                self.must_ring |= self.lanes.must_wake();
            }
        }
        if delivery == Delivery::Malformed { Err(Corrupt) } else { Ok(()) }
    }

    /// Reads the peer's acknowledgements.
    #[inline(never)]
    pub fn heed(&mut self, engine: &mut impl Engine) -> Result<(), Corrupt> {
        for lane in Lane::BOTH {
            if let Some(end) = self.lanes.heed(lane as usize)? {
                self.heard = self.heard.wrapping_add(1);
                engine.acknowledged(self.peer, lane, Seq(end));
                if self.lanes.unacknowledged(lane as usize) == 0 {
                    self.rooms[lane as usize] = FIRST_ROOM;
                }
            }
        }
        self.is_urgent &= self.has_outstanding();
        self.heed_in =
            if self.is_urgent { 1 } else { LAZY_POLLS * u16::from(self.has_outstanding()) };
        Ok(())
    }

    /// Fills the lanes with what the engine has. The caller [settles](Self::settle).
    #[inline(never)]
    pub fn send(&mut self, engine: &mut impl Engine) {
        self.is_woken = false;
        self.fill(Lane::Reply, engine);
        self.fill(Lane::Request, engine);
    }

    #[inline(always)]
    fn fill(&mut self, lane: Lane, engine: &mut impl Engine) {
        let index = lane as usize;
        while engine.has_more(self.peer, lane) {
            let (seq, wanted) = (Seq(self.lanes.position(index)), self.rooms[index]);
            let is_pooled = wanted > FIRST_ROOM && self.lanes.want_pool();
            let room = match is_pooled {
                true => self.lanes.pooled_room(index, wanted),
                false => self.lanes.room(index, FIRST_ROOM),
            };
            let Some(room) = room else {
                (self.is_urgent, self.heed_in) = (true, 1);
                return;
            };
            let Some(pulled) = engine.pull(self.peer, lane, seq, room) else { return };
            self.publish(index, pulled.len, pulled.awaited, is_pooled);
            if pulled.is_split {
                self.rooms[index] = (2 * wanted).next_power_of_two().min(LONGEST_ROOM);
            }
        }
    }

    #[inline(always)]
    fn publish(&mut self, lane: usize, len: usize, is_awaited: bool, is_pooled: bool) {
        match is_pooled {
            true => self.lanes.publish_pooled(lane, len, is_awaited),
            false => self.lanes.publish(lane, len, is_awaited),
        }
        self.sent += 1;
        self.is_unsettled = true;
        self.is_urgent |= is_awaited;
        if is_awaited || is_pooled || self.lanes.unacknowledged(lane) >= LAZY_LINES {
            self.heed_in = 1;
        } else if self.heed_in == 0 {
            self.heed_in = LAZY_POLLS;
        }
    }

    /// Sends the `len` bytes that `write` puts in a fragment of the request lane, if they are few and
    /// there is room. Says whether it did.
    #[inline(always)]
    pub fn send_with(
        &mut self,
        len: usize,
        is_awaited: bool,
        write: impl FnOnce(Seq, VolatileSliceMut),
    ) -> bool {
        let (lane, is_pooled) = (Lane::Request as usize, len > FIRST_ROOM);
        let seq = Seq(self.lanes.position(lane));
        let room = match is_pooled {
            false => self.lanes.room(lane, len),
            true if len <= LONGEST_LONE && self.lanes.want_pool() => {
                self.lanes.pooled_room(lane, len)
            }
            true => None,
        };
        let Some(room) = room.filter(|it| it.len() >= len) else { return false };
        write(seq, room.prefix(len));
        self.publish(lane, len, is_awaited, is_pooled);
        self.settle();
        true
    }

    /// Asks the peer for a sign of life, unless it owes one. The reply lane is never stalled.
    pub fn probe(&mut self) {
        let lane = Lane::Reply as usize;
        if self.lanes.unacknowledged(lane) == 0 && self.lanes.room(lane, 0).is_some() {
            self.publish(lane, 0, true, false);
            self.settle();
        }
    }

    /// Whether a fragment is not known to have been taken.
    #[inline(always)]
    pub fn has_outstanding(&self) -> bool {
        self.lanes.unacknowledged(0) | self.lanes.unacknowledged(1) != 0
    }

    /// Whether the peer has written anything that we can act on. If so, the next poll does.
    #[inline(always)]
    pub fn has_news(&mut self) -> bool {
        if self.heed_in > 0 && (0..2).any(|lane| self.lanes.has_acknowledgement(lane)) {
            self.heed_in = 1;
            return true;
        }
        (0..2).any(|lane| self.lanes.has_fragment(lane) && !self.is_stalled[lane])
    }
}

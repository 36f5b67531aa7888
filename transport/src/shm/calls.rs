//! Opening and closing channels.
//!
//! The side that first has something to send calls, and the other makes the memory. When calls cross,
//! the lower address hangs up on the higher, which takes the other call in place of its own. A caller
//! that is hung up on calls again, so every race ends in one channel.

use core::time::Duration;

use barewire_net::datagram::Route;
use barewire_queues::lanes::{Lanes, Side};

use super::channel::Channel;
use super::{Connector, Event, SHAPE, ShmLink};
use crate::admission::Life;
use crate::link::{Engine, Failure, Lane, Link, PeerId};

/// What a side that hangs up tells the other, by its place here. One that was killed tells nothing.
const FAREWELLS: [Failure; 5] =
    [Failure::Refused, Failure::Closed, Failure::Violation, Failure::Reset, Failure::Abandoned];
/// More than the turns that it takes to empty a lane.
const LAST_WORDS: usize = 1024;

/// A call of ours that has not been answered.
pub(super) struct Call {
    pub peer: PeerId,
    pub route: Route,
    /// The connector has a line for it. If not, it is to be made again.
    pub is_ringing: bool,
    pub silence: Duration,
}

/// What the link's owner must decide or know.
#[derive(Clone, Copy, Debug)]
pub enum News {
    /// A peer is calling: [`accept`](ShmLink::accept) it, or [`refuse`](ShmLink::refuse) it.
    Call(Route, Life),
    /// A peer that we called has a channel.
    Opened(PeerId, Life),
    /// A peer that we called is not to have one.
    Unreached(PeerId, Failure),
}

impl<S: Connector> ShmLink<'_, S> {
    fn call_of(&self, peer: PeerId) -> Option<u32> {
        self.places.get(peer.0 as usize)?.call.checked_sub(1).map(u32::from)
    }

    /// Whether a call to `peer` has yet to be answered.
    pub fn is_calling(&self, peer: PeerId) -> bool {
        self.call_of(peer).is_some()
    }

    /// Calls a peer that has no channel, unless that is under way. Gives its life if it has one at
    /// once.
    pub fn call(
        &mut self,
        peer: PeerId,
        route: Route,
        engine: &impl Engine,
    ) -> Result<Option<Life>, Failure> {
        let (is_calling, callee) = (self.is_calling(peer), engine.callee(peer));
        let connector = self.connector.as_mut().ok_or(Failure::Refused)?;
        if let Some((_, life)) =
            connector.address(route.socket()).filter(|it| it.0 == route.address())
        {
            let memory =
                if callee.life.allows(life) { connector.memory() } else { Err(Failure::Secret) };
            return self.open(peer, memory?, Side::Alone).map(|()| Some(life));
        } else if !is_calling {
            let is_ringing = connector.call(peer, &route, callee.secret)?;
            let call = Call { peer, route, is_ringing, silence: Duration::ZERO };
            let key = self.calls.insert(call).map_err(|_| Failure::NotAdmitted)?;
            self.places[peer.0 as usize].call = key.index() as u16 + 1;
        }
        Ok(None)
    }

    pub(super) fn end_call(&mut self, peer: PeerId) {
        if let Some(call) = self.call_of(peer) {
            self.calls.remove(call);
            self.places[peer.0 as usize].call = 0;
        }
    }

    /// The next thing that has come of a [`look`](Self::look).
    pub fn next_news(&mut self, engine: &mut impl Engine) -> Option<News> {
        while let Some(event) = self.connector.as_mut()?.next_event() {
            match event {
                Event::Call(route, life) => return Some(News::Call(route, life)),
                Event::Welcome(peer, life, memory) if self.is_calling(peer) => {
                    let opened = match engine.callee(peer).life.allows(life) {
                        true => self.open(peer, memory, Side::Second),
                        false => Err(Failure::Reset),
                    };
                    return Some(match opened {
                        Ok(()) => News::Opened(peer, life),
                        Err(why) => self.give_up(peer, why),
                    });
                }
                Event::TurnedDown(peer, why) if self.is_calling(peer) => {
                    return Some(self.give_up(peer, why));
                }
                Event::HungUp(peer) => self.lose(peer, engine),
                Event::Welcome(peer, ..) | Event::TurnedDown(peer, _) => {
                    self.fail(peer, Failure::Violation, engine);
                }
            }
        }
        None
    }

    /// Makes the calls that are to be made again, and gives the first that is to be given up.
    pub fn call_again(&mut self, engine: &impl Engine) -> Option<News> {
        for index in self.calls.indices() {
            let Some(call) = self.calls.at_mut(index) else { continue };
            let (peer, connector) = (call.peer, self.connector.as_mut()?);
            let outcome = match call.is_ringing {
                _ if call.silence >= self.silence_limit => Err(Failure::Silent),
                true => Ok(true),
                false => connector.call(peer, &call.route, engine.callee(peer).secret),
            };
            match outcome {
                Ok(is_ringing) => call.is_ringing = is_ringing,
                Err(why) => return Some(self.give_up(peer, why)),
            }
        }
        None
    }

    fn give_up(&mut self, peer: PeerId, why: Failure) -> News {
        self.detach(peer, false);
        News::Unreached(peer, why)
    }

    /// Takes the call from `peer`, along `route`. Says whether that made a channel.
    pub fn accept(&mut self, peer: PeerId, route: &Route, engine: &mut impl Engine) -> bool {
        let Some(connector) = &self.connector else { return false };
        if self.index(peer).is_some() {
            // It cannot have two channels, so either the call or the channel is an old one.
            if connector.is_up(peer) {
                return false;
            }
            self.lose(peer, engine);
        } else if self.is_calling(peer)
            && connector.address(route.socket()).map(|it| it.0) < Some(route.address())
        {
            return false;
        }
        let memory = self.connector.as_mut().and_then(|connector| connector.welcome(peer));
        memory.is_some_and(|it| {
            self.open(peer, it, Side::First).inspect_err(|_| self.hang_up(peer)).is_ok()
        })
    }

    /// Turns the call down.
    pub fn refuse(&mut self, why: Failure) {
        self.connector.iter_mut().for_each(|connector| connector.turn_down(why));
    }

    fn open(&mut self, peer: PeerId, memory: S::Memory, side: Side) -> Result<(), Failure> {
        let lanes = Lanes::new(memory, side, SHAPE).ok_or(Failure::Violation)?;
        let place = self.channels.len();
        let key = self.channels.insert(Channel::new(peer, lanes, place));
        let index = key.map_err(|_| Failure::NotAdmitted)?.index() as u16;
        self.pools.admit(&mut self.channels[index.into()].lanes);
        (self.order[place], self.places[peer.0 as usize].channel) = (index, index + 1);
        self.end_call(peer);
        self.heat(place);
        Ok(())
    }

    /// `peer` has hung up. What it said before that still counts.
    fn lose(&mut self, peer: PeerId, engine: &mut impl Engine) {
        self.hang_up(peer);
        if let Some(call) = self.call_of(peer) {
            self.calls[call].is_ringing = false;
        }
        let Some(index) = self.index(peer) else { return };
        let channel = &mut self.channels[index];
        let mut outcome = channel.heed(engine);
        for _ in 0..LAST_WORDS {
            let before = channel.heard;
            outcome = outcome
                .and_then(|()| Lane::BOTH.iter().try_for_each(|&it| channel.receive(it, engine)));
            if channel.heard == before {
                break;
            }
        }
        let farewell = FAREWELLS.get(channel.lanes.farewell() as usize).filter(|_| outcome.is_ok());
        let why = match farewell {
            Some(Failure::Closed) if channel.is_stalled != [false; 2] => Failure::Abandoned,
            farewell => farewell.copied().unwrap_or(Failure::Violation),
        };
        self.fail(peer, why, engine);
    }

    #[cold]
    pub(super) fn fail(&mut self, peer: PeerId, why: Failure, engine: &mut impl Engine) {
        self.close(peer, if why == Failure::Violation { why } else { Failure::Reset });
        engine.failed(peer, why);
    }

    pub(super) fn close(&mut self, peer: PeerId, farewell: Failure) {
        if let Some(index) = self.index(peer) {
            let Channel { lanes, place, .. } = &self.channels[index];
            lanes.say_farewell(FAREWELLS.iter().position(|&it| it == farewell).unwrap_or(0) as u32);
            self.pools.release(lanes);
            let mut place = *place;
            if place < self.hot {
                self.hot -= 1;
                self.swap(place, self.hot);
                place = self.hot;
            }
            self.swap(place, self.channels.len() - 1);
            self.channels.remove(index);
            self.places[peer.0 as usize].channel = 0;
        }
        self.hang_up(peer);
    }

    fn hang_up(&mut self, peer: PeerId) {
        self.connector.iter_mut().for_each(|connector| connector.hang_up(peer));
    }
}

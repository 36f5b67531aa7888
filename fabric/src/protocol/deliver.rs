//! Taking the link's fragments apart.

use barewire_transport::link::{Delivery, Lane, VolatileSlice};

use super::conversation::{Closing, Inbound, Objection, Target};
use super::wire::{Header, Kind, VOID};
use crate::engine::Engine;

/// How a record went. If it must wait until [`Later`](Delivery::Later), it has had no effect.
pub type Step<T = ()> = Result<T, Delivery>;

/// What a peer that keeps the rules would have made `Some`.
#[inline(always)]
pub fn valid<T>(value: Option<T>) -> Step<T> {
    value.ok_or(Delivery::Malformed)
}

impl Engine<'_> {
    #[inline(always)]
    pub(super) fn take_fragment(&mut self, peer: u32, lane: Lane, fragment: VolatileSlice) -> Step {
        valid(self.peers.slab.at(peer))?;
        let talk = self.talk(peer);
        match lane {
            Lane::Request => {
                let rest = self.take_expected(talk, fragment);
                if !rest.is_empty() {
                    self.take_requests(talk, fragment.len(), rest)?;
                }
            }
            Lane::Reply => self.take_replies(talk, fragment)?,
        }
        self.work += 1;
        Ok(())
    }

    /// Takes the `rest` of a fragment of `len` bytes, from where it was left.
    #[inline(never)]
    fn take_requests(&mut self, talk: u32, len: usize, rest: VolatileSlice) -> Step {
        let mut rest = valid(rest.skip(core::mem::take(&mut self.talks.slab[talk].taken)))?;
        loop {
            let taken = len - rest.len();
            let step = match self.talks.slab[talk].objection {
                Some(_) => Err(Delivery::Later),
                None if rest.is_empty() => return Ok(()),
                None => {
                    let (header, payload) = valid(Header::read(&mut rest))?;
                    self.take_request(talk, &header, payload)
                }
            };
            if step.is_err() {
                self.talks.slab[talk].taken = taken;
                return step;
            }
            rest = self.take_expected(talk, rest);
        }
    }

    #[inline(always)]
    fn take_request(&mut self, talk: u32, header: &Header, payload: VolatileSlice) -> Step {
        let it = &self.talks.slab[talk];
        let (is_between, peer) = (it.inbound.offset == it.inbound.end, it.peer.index());
        let is_open = self.peers.slab[peer].takes_traffic;
        match header.kind {
            Kind::Message if is_between && is_open => self.take_message(talk, header, payload),
            // What it sends now could never be received, so it must not be acknowledged.
            _ if it.closing != Closing::No => Err(Delivery::Later),
            Kind::More if !is_between => {
                if header.flags & VOID != 0 {
                    self.spoil_inbound(talk);
                }
                self.take_more(talk, payload)
            }
            Kind::Abort => self.take_abort(talk, header.id),
            _ if !is_between => Err(Delivery::Malformed),
            Kind::Write if is_open => self.take_write(talk, *header, payload),
            Kind::Read if is_open => self.take_read(talk, *header),
            Kind::Atomic | Kind::Fetch if is_open => self.take_atomic(talk, *header, payload),
            Kind::Resume => self.take_resume(talk, header),
            Kind::Found => self.take_found(talk, header),
            kind => self.take_greeting(peer, kind, payload),
        }
    }

    /// Takes the next bytes of the message or write that is coming in.
    pub(super) fn take_more(&mut self, talk: u32, payload: VolatileSlice) -> Step {
        let Inbound { target, offset, end } = self.talks.slab[talk].inbound;
        let reached = offset + payload.len() as u64;
        valid((reached <= end).then_some(()))?;
        match target {
            Target::Nowhere => {}
            Target::Arrival(arrival) => self.fill_eagerly(arrival, offset, payload, reached == end),
            Target::Stored(stored) => {
                self.store.append(stored, payload);
                self.talks.slab[talk].owed -= u32::from(!self.store.slab[stored].is_partial());
            }
            Target::Region { .. } => self.write_on(talk, payload, reached == end)?,
        }
        self.talks.slab[talk].inbound.offset = reached;
        Ok(())
    }

    #[inline(never)]
    fn take_replies(&mut self, talk: u32, mut rest: VolatileSlice) -> Step {
        while !rest.is_empty() {
            let (header, payload) = valid(Header::read(&mut rest))?;
            match header.kind {
                Kind::Granted => self.take_granted(talk, &header, payload),
                Kind::Result | Kind::Revoked => self.take_result(talk, &header, payload),
                Kind::Grant => self.take_grant(talk, &header),
                Kind::Deny => self.take_denial(talk, header.id),
                Kind::Refuse => self.take_refusal(talk, header.id),
                Kind::Sweep => self.take_sweep(talk, &header),
                Kind::Seek => self.take_seek(talk, &header),
                Kind::Keep => self.take_keep(talk, header.id),
                Kind::Withdraw => self.take_withdraw(talk, header.id),
                Kind::Withdrawn => self.take_withdrawn(talk, header.id),
                Kind::Closing => self.take_closing(talk),
                _ => Err(Delivery::Malformed),
            }?;
        }
        Ok(())
    }

    /// Withholds consent to the request `id`, which is being taken.
    pub(super) fn object(&mut self, talk: u32, kind: Kind, id: u32) {
        self.talks.slab[talk].objection = Some(Objection { kind, id, sent_as: None });
        self.wake(talk);
    }
}

//! Records that carry no operation's bytes. Each is a fragment of its own, and goes ahead of any run.

use core::mem;

use barewire_transport::link::{Lane, Seq, Ticket, VolatileSliceMut};

use super::conversation::{Closing, Conversation, Objection, Sending};
use super::wire::{Header, Kind};
use crate::engine::Engine;
use crate::list::Link;

/// Marks the ticket of a control record.
const CONTROL: u64 = 1 << 63;

/// All that is needed to write a control record, and to write it again at the same length.
#[derive(Clone, Copy)]
pub struct Control {
    pub kind: Kind,
    pub id: u32,
    /// A `Grant`'s arrival, a `Seek`'s receive, a `Sweep`'s cells, a `Resume`'s oldest held message,
    /// or whether a `Found` has one.
    pub detail: u64,
}

impl Control {
    pub const fn new(kind: Kind, id: u32) -> Self {
        Self { kind, id, detail: 0 }
    }

    pub fn ticket(self) -> Ticket {
        [CONTROL | (self.kind as u64) << 32 | u64::from(self.id), self.detail]
    }

    /// The inverse of [`ticket`](Self::ticket), unless it is a run's.
    pub fn from_ticket([prefix, detail]: Ticket) -> Option<Self> {
        let kind = Kind::from_byte((prefix >> 32) as u8).filter(|_| prefix & CONTROL != 0)?;
        Some(Self { kind, id: prefix as u32, detail })
    }

    /// Whether a lane may be waiting for its acknowledgement.
    pub fn is_awaited(self) -> bool {
        matches!(self.kind, Kind::Deny | Kind::Refuse)
    }
}

impl Conversation {
    /// Whether the reply lane may have a control record that is not an operation's.
    #[inline(always)]
    pub(super) fn has_control(&self) -> bool {
        self.objection.is_some_and(|it| it.sent_as.is_none())
            || self.grants.first().is_some()
            || (self.withdrawn | self.holding.keeps) > 0
            || self.holding.has_question()
            || self.closing == Closing::Untold
    }
}

impl Engine<'_> {
    /// The control record that is to be fragment `seq` of `lane`, if one is due.
    #[inline(always)]
    pub(super) fn next_control(&mut self, talk: u32, lane: Lane, seq: Seq) -> Option<Control> {
        let it = &self.talks.slab[talk];
        match lane {
            Lane::Request if it.sending == Sending::Freely => None,
            Lane::Request => self.next_offer(talk),
            Lane::Reply if it.has_control() => self.next_reply(talk, seq),
            Lane::Reply => None,
        }
        .or_else(|| self.cut_short(talk, lane, seq))
    }

    /// The order matters. The peer must learn of a refusal before the grants that follow from it, and of
    /// grants and claims before it answers a question or reuses a withdrawn id.
    fn next_reply(&mut self, talk: u32, seq: Seq) -> Option<Control> {
        let it = &mut self.talks.slab[talk];
        if let Some(Objection { kind, id, sent_as: sent_as @ None }) = &mut it.objection
            && *kind != Kind::Grant
        {
            *sent_as = Some(seq);
            Some(Control::new(*kind, *id))
        } else if let Some(arrival) = it.grants.first() {
            let id = self.arrivals.grant(&mut it.grants, arrival);
            if let Some(Objection { sent_as: sent_as @ None, .. }) = &mut it.objection
                && it.grants.first().is_none()
            {
                *sent_as = Some(seq);
            }
            Some(Control { kind: Kind::Grant, id, detail: arrival.into() })
        } else if it.holding.keeps > 0 {
            it.holding.keeps -= 1;
            Some(Control::new(Kind::Keep, self.probes.next_keep(it.peer.index())?))
        } else if it.withdrawn > 0 {
            Some(Control::new(Kind::Withdrawn, mem::take(&mut it.withdrawn)))
        } else if it.closing == Closing::Untold {
            it.closing = Closing::Told;
            Some(Control::new(Kind::Closing, 0))
        } else {
            self.next_question(talk)
        }
    }

    /// What the record says may have changed since it was first written, but only if the peer will
    /// make no use of it.
    pub(super) fn write_control(
        &self,
        Control { kind, id, detail }: Control,
        mut room: VolatileSliceMut,
    ) -> usize {
        let plain = Header::new(kind, id);
        let header = match kind {
            Kind::Grant => {
                let bytes =
                    self.arrivals.slab.at(detail as u32).map_or(0..0, |it| it.granted.clone());
                Header {
                    offset: Some(bytes.start),
                    total: Some(bytes.end),
                    extra: Some(detail),
                    ..plain
                }
            }
            Kind::Seek => self.seek_header(detail as u32),
            Kind::Found => self.found_header(if detail == 0 { Link::NONE } else { Link::to(id) }),
            Kind::Sweep | Kind::Resume => Header { extra: Some(detail), ..plain },
            _ => plain,
        };
        header.write(&mut room, 0);
        header.len()
    }
}

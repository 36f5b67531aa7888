//! What is remembered of packets until they are known to have arrived.

use barewire_queues::{Bump, Slab};
use zerocopy::FromZeros;

use super::clock::Tick;
use crate::link::{Lane, Seq, Ticket};

/// A record's index plus one, or zero for none.
type Place = u16;

/// Enough to send a fragment again.
#[derive(Clone, Copy)]
pub(super) struct Sent {
    pub ticket: Ticket,
    pub seq: Seq,
    /// The stamp of its last sending.
    pub stamp: Tick,
    pub len: u16,
    pub lane: Lane,
    /// How often it was found lost while its lane waited for it.
    pub strikes: u8,
    /// Its last sending was because it seemed lost.
    pub is_repair: bool,
}

/// A queue of records.
#[derive(Clone, Copy, Default, FromZeros)]
pub(super) struct List {
    first: Place,
    last: Place,
}

impl List {
    #[inline]
    pub fn is_empty(self) -> bool {
        self.first == 0
    }
}

/// The records of all peers.
pub(super) struct Ledger<'m> {
    /// Each with the next of its list.
    records: Slab<'m, (Sent, Place)>,
    /// How many of them peers compete for.
    pool: usize,
}

#[inline]
fn index(place: Place) -> u32 {
    u32::from(place).wrapping_sub(1)
}

impl<'m> Ledger<'m> {
    pub fn carve(bump: &mut Bump<'m>, pool: usize, peers: usize) -> Self {
        let records = pool + Lane::BOTH.len() * peers;
        Self { records: bump.slab(records.clamp(1, Place::MAX.into())), pool }
    }

    pub fn len(&self) -> usize {
        self.records.len()
    }

    /// How many packets one peer may have in flight. It may not answer for minutes, so it gets
    /// no more than half of what is left, and once the pool is half used, a ninth.
    #[inline]
    pub fn share(&self) -> usize {
        let room = self.pool.saturating_sub(self.records.len());
        if 2 * room > self.pool { room } else { room / 8 }
    }

    /// Whether a lane with `unacknowledged` fragments may send another, though its peer has used its
    /// share. Each lane can have one, since a lane that is stopped may be waiting for the other.
    #[cold]
    pub fn has_own_record(&self, unacknowledged: u32) -> bool {
        unacknowledged == 0 && self.records.room() > 0
    }

    /// Adds `sent` at the back. The caller has seen that there is room, or has just made some.
    #[inline]
    pub fn push(&mut self, list: &mut List, sent: Sent) {
        if let Ok(key) = self.records.insert((sent, 0)) {
            let place = key.index() as Place + 1;
            *list = self.join(*list, List { first: place, last: place });
        }
    }

    #[inline]
    pub fn first(&self, list: List) -> Option<&Sent> {
        self.records.at(index(list.first)).map(|(sent, _)| sent)
    }

    #[inline]
    pub fn pop(&mut self, list: &mut List) -> Option<Sent> {
        let (sent, next) = self.records.remove(index(list.first))?;
        *list = if next == 0 { List::default() } else { List { first: next, ..*list } };
        Some(sent)
    }

    /// `front`, and then `back`.
    #[inline]
    pub fn join(&mut self, front: List, back: List) -> List {
        match self.records.at_mut(index(front.last)) {
            None => back,
            Some(_) if back.is_empty() => front,
            Some((_, next)) => {
                *next = back.first;
                List { first: front.first, last: back.last }
            }
        }
    }

    /// Takes out the first record that is `wanted`.
    pub fn take(&mut self, list: &mut List, wanted: impl Fn(&Sent) -> bool) -> Option<Sent> {
        let mut front = List::default();
        let mut back = *list;
        while let Some((_, next)) = self.records.at(index(back.first)).filter(|it| !wanted(&it.0)) {
            front = List { first: list.first, last: back.first };
            back.first = *next;
        }
        let sent = self.pop(&mut back)?;
        if let Some((_, next)) = self.records.at_mut(index(front.last)) {
            *next = 0;
        }
        *list = self.join(front, back);
        Some(sent)
    }

    /// Frees the records that are not to be kept, and says how many.
    pub fn retain(&mut self, list: &mut List, mut keep: impl FnMut(&Sent) -> bool) -> u32 {
        let (mut rest, mut freed) = (core::mem::take(list), 0);
        while let Some(sent) = self.pop(&mut rest) {
            if keep(&sent) { self.push(list, sent) } else { freed += 1 }
        }
        freed
    }
}

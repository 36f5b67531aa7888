//! The UDP ports that are open.

use barewire_queues::Carver;
use zerocopy::FromZeros;

use crate::datagram::{OpenError, Socket, Traffic, mix};

/// The start of the range that IANA leaves for ports picked at run time. It runs to the last.
const FIRST_DYNAMIC: u16 = 0xc000;

/// A socket's index plus one, or zero for none.
type Chain = u16;

#[derive(Clone, Copy, FromZeros)]
struct Entry {
    /// Zero while the socket is closed.
    number: u16,
    is_reliable: bool,
    next: Chain,
}

/// A hash table from service to socket, chained through the sockets.
pub(super) struct Services<'m> {
    sockets: &'m mut [Entry],
    /// A power of two of them.
    buckets: &'m mut [Chain],
}

impl<'m> Services<'m> {
    pub fn carve(carver: &mut Carver<'m>, sockets: usize) -> Self {
        // With fewer sockets than dynamic ports, one of those is always free.
        let sockets = sockets.min(usize::from(!FIRST_DYNAMIC));
        Self {
            sockets: carver.zeroed(sockets),
            buckets: carver.zeroed(sockets.next_power_of_two()),
        }
    }

    #[inline(always)]
    fn bucket(&self, number: u16) -> usize {
        usize::from(number) & self.buckets.len().wrapping_sub(1)
    }

    #[inline(always)]
    pub fn find(&self, number: u16) -> Option<Socket> {
        let mut chain = *self.buckets.get(self.bucket(number))?;
        loop {
            let index = chain.wrapping_sub(1);
            let entry = self.sockets.get(usize::from(index))?;
            if entry.number == number {
                return Some(Socket(index));
            }
            chain = entry.next;
        }
    }

    pub fn number(&self, socket: Socket) -> u16 {
        self.sockets.get(usize::from(socket.0)).map_or(0, |entry| entry.number)
    }

    #[inline(always)]
    pub fn is_reliable(&self, socket: Socket) -> bool {
        self.sockets.get(usize::from(socket.0)).is_some_and(|entry| entry.is_reliable)
    }

    pub fn open(&mut self, service: u16, traffic: Traffic, seed: u64) -> Result<Socket, OpenError> {
        let full = OpenError::Limit(self.sockets.len());
        let index = self.sockets.iter().position(|entry| entry.number == 0).ok_or(full)?;
        let is_free = |&number: &u16| self.find(number).is_none();
        let number = if service == 0 {
            let pick = |step| (mix(seed) as u16).wrapping_add(step) | FIRST_DYNAMIC;
            (0..=!FIRST_DYNAMIC).map(pick).find(is_free).ok_or(full)?
        } else {
            Some(service).filter(is_free).ok_or(OpenError::InUse(service))?
        };
        let next = core::mem::replace(&mut self.buckets[self.bucket(number)], index as u16 + 1);
        self.sockets[index] = Entry { number, is_reliable: traffic == Traffic::Reliable, next };
        Ok(Socket(index as u16))
    }

    pub fn close(&mut self, socket: Socket) {
        let Some(entry) = self.sockets.get_mut(usize::from(socket.0)) else { return };
        let closed = core::mem::replace(entry, Entry::new_zeroed());
        let head = &mut self.buckets[self.bucket(closed.number)];
        let mut links =
            core::iter::once(head).chain(self.sockets.iter_mut().map(|it| &mut it.next));
        if let Some(link) = links.find(|link| **link == socket.0 + 1) {
            *link = closed.next;
        }
    }
}

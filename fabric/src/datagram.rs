//! The datagram endpoint: plain UDP.
//!
//! A send is copied into its frame during the post, and completes there and then. Only one that has
//! to wait for ARP is kept.

use core::mem;

use barewire_buffers::UserBuffer;
use barewire_net::datagram::{Datagram, Network, Route, SendError, Verdict};
use barewire_port::DropReason;
use barewire_queues::{Bump, Slab};
use zerocopy::{FromBytes, FromZeros, IntoBytes};

use crate::completion::Origin;
use crate::engine::Engine;
use crate::list::{Fifo, Link, queued};
use crate::matching::{Envelope, Posted};
use crate::reports::{Outlet, Slot};
use crate::{
    Completion, Destination, Endpoint, Failure, Flags, HAS_RELIABLE, Limits, Operation, Peer,
    Transmit,
};

/// A datagram that waits for ARP.
struct Waiting<'m> {
    route: Route,
    /// How it will end if it is sent. This holds its memory.
    completion: Completion<'m>,
    outlet: Outlet,
    silent: bool,
    is_injected: bool,
    next: Link,
}
queued!(Waiting<'_>, 0, next);

pub struct Unresolved<'m> {
    slab: Slab<'m, Waiting<'m>>,
    order: Fifo,
    /// VolatileSliceMut for each one's injected bytes.
    copies: &'m mut [u8],
    inject_size: usize,
}

impl<'m> Unresolved<'m> {
    pub fn new(bump: &mut Bump<'m>, limits: &Limits) -> Self {
        // A host that never answers must leave sends for the others.
        let capacity = limits.sends.div_ceil(2).min(256);
        let (slab, copies) = (bump.slab(capacity), bump.zeroed(capacity * limits.inject_size));
        Self { slab, order: Fifo::default(), copies, inject_size: limits.inject_size }
    }

    pub fn is_empty(&self) -> bool {
        self.slab.is_empty()
    }

    pub fn has_from(&self, test: impl Fn(Endpoint) -> bool) -> bool {
        self.slab.iter().any(|(_, waiting)| test(waiting.completion.endpoint))
    }
}

#[inline(always)]
fn transmit(
    net: &mut impl Network,
    route: &mut Route,
    (buffer, injected): (&UserBuffer, Option<&[u8]>),
    (start, len): (usize, usize),
) -> Result<(), SendError> {
    let source = injected.or(buffer.bytes()).map(|bytes| &bytes[start..][..len]);
    net.send_copy(route, (len, source), |room| {
        match source {
            Some(bytes) => barewire_buffers::copy(bytes, room),
            None => buffer.read(start, room),
        }
        Some(len)
    })
}

fn failure(error: SendError, net: &impl Network) -> Failure {
    match error {
        SendError::Full | SendError::Resolving => Failure::Again,
        SendError::NoArpReply => Failure::NoArpReply,
        SendError::TooLong => Failure::TooLong { most: net.max_payload() as u32 },
    }
}

impl<'m> Engine<'m> {
    /// Sends a datagram. It takes the request's memory unless it refuses.
    #[inline(always)]
    pub(crate) fn send_datagram(
        &mut self,
        net: &mut impl Network,
        request: &mut Transmit<'_, 'm>,
    ) -> Result<(), Failure> {
        let has_options = request.tag.or(request.data).is_some()
            || request.post.flags.intersects(Flags::FENCE | Flags::MATCH);
        if request.operation != Operation::Send || has_options {
            return Err(Failure::Unsupported);
        }
        let range = request.range(self.limits.inject_size)?;
        let (endpoint, route) = match &mut request.to {
            Destination::Sender(sender) => (sender.endpoint, &mut sender.route),
            Destination::Peer(peer) => {
                let peer = self.peers.slab.get_mut(peer.key()).ok_or(Failure::Stale)?;
                (peer.endpoint, &mut peer.route)
            }
        };
        let state = self.endpoints.get(endpoint)?;
        if state.socket != route.socket() {
            return Err(Failure::Stale);
        }
        let (post, injected) = (&mut request.post, request.injected);
        let silent = post.is_silent(state.silent_transmits || injected.is_some())?;
        let outlet = state.outlet(Operation::Send);
        if self.reports.has(Slot::Send).is_err() {
            self.reports.has_spare_send(self.unresolved.slab.len() as u32, self.talks.senders)?;
        }

        let sent = transmit(net, route, (&post.buffer, injected), (range.start, range.len()));
        let mut completion = || {
            Completion::new(Operation::Send, endpoint, post.context, mem::take(&mut post.buffer))
                .moved(range.start, range.len(), range.len() as u64)
        };
        match sent {
            Ok(()) => {
                self.reports.overdraw(Slot::Send);
                self.reports.finish(outlet, Slot::Send, silent, completion());
            }
            // One that ARP has given up on fails in the same way as one that it is about to.
            Err(SendError::Resolving | SendError::NoArpReply) => {
                let Unresolved { slab, order, copies, inject_size } = &mut self.unresolved;
                let (key, waiting) = slab.vacancy().ok_or(Failure::Again)?.fill(Waiting {
                    route: *route,
                    completion: completion(),
                    outlet,
                    silent,
                    is_injected: injected.is_some(),
                    next: Link::NONE,
                });
                if let Some(bytes) = injected {
                    let copy = &mut copies[key.index() as usize * *inject_size..][..range.len()];
                    copy.copy_from_slice(&bytes[range]);
                    waiting.completion.start = 0;
                }
                order.push(slab, key.index());
                self.reports.overdraw(Slot::Send);
            }
            Err(error) => return Err(failure(error, net)),
        }
        Ok(())
    }

    /// Tries again each datagram that waits for ARP, and says how many ended.
    pub(crate) fn resend_datagrams(&mut self, net: &mut impl Network) -> usize {
        self.end_datagrams(|waiting, copy| {
            let Completion { buffer, start, len, .. } = &waiting.completion;
            let injected = waiting.is_injected.then_some(copy);
            let sent = transmit(net, &mut waiting.route, (buffer, injected), (*start, *len));
            Some(sent.map_err(|error| failure(error, net))).filter(|it| *it != Err(Failure::Again))
        })
    }

    /// Fails the waiting datagrams whose routes satisfy `test`.
    pub(crate) fn fail_datagrams(&mut self, why: Failure, test: impl Fn(&Route) -> bool) {
        self.end_datagrams(|it, _| test(&it.route).then_some(Err(why)));
    }

    /// Cancels a waiting datagram of `endpoint` that has `context`, and says whether there was one.
    pub(crate) fn cancel_datagram(&mut self, endpoint: Endpoint, context: u64) -> bool {
        let mut verdict = Some(Err(Failure::Cancelled));
        let is_it = |it: &Waiting| {
            (it.completion.endpoint, it.completion.context) == (endpoint, context)
                && (context != 0 || !it.silent)
        };
        self.end_datagrams(|it, _| verdict.take_if(|_| is_it(it))) > 0
    }

    fn end_datagrams(
        &mut self,
        mut outcome: impl FnMut(&mut Waiting<'m>, &[u8]) -> Option<Result<(), Failure>>,
    ) -> usize {
        let Unresolved { slab, order, copies, inject_size } = &mut self.unresolved;
        let (before, mut untried) = (slab.len(), mem::take(order));
        while let Some(index) = untried.pop(slab) {
            let Some(result) = outcome(&mut slab[index], &copies[index as usize * *inject_size..])
            else {
                order.push(slab, index);
                continue;
            };
            if let Some(Waiting { completion, outlet, silent, .. }) = slab.remove(index) {
                let done = match result {
                    Ok(()) => completion,
                    Err(why) => completion.unstarted(why),
                };
                self.reports.finish(outlet, Slot::Send, silent, done);
            }
        }
        before - slab.len()
    }

    /// Gives a datagram to the oldest receive of `endpoint`.
    #[inline(always)]
    pub(crate) fn receive_datagram(&mut self, endpoint: Endpoint, datagram: Datagram) -> Verdict {
        let state = &self.endpoints.slab[endpoint.0.index()];
        let outlet = state.outlet(Operation::Receive);
        let Some(mut posted) = self.receives.pop(state.inbox) else {
            let is_stored = HAS_RELIABLE
                && state.stores_datagrams
                && self.store_datagram(endpoint, &datagram).is_some();
            return if is_stored {
                Verdict::Taken
            } else {
                Verdict::Dropped(DropReason::NoReceive)
            };
        };
        let Datagram { from, payload, .. } = datagram;
        posted.buffer.write(posted.start, &payload[..payload.len().min(posted.room)]);
        let (silent, done) = (posted.silent, received(posted, endpoint, from, payload.len()));
        self.reports.finish(outlet, Slot::Receive, silent, done);
        Verdict::Taken
    }

    /// Stores a datagram behind its route. Half of the store is left for reliable messages.
    #[cold]
    fn store_datagram(&mut self, endpoint: Endpoint, datagram: &Datagram) -> Option<()> {
        self.store.is_half_empty().then_some(())?;
        let (inbox, len) = (self.endpoints.slab[endpoint.0.index()].inbox, datagram.payload.len());
        let (peer, tag, data) = (Peer::from_bits(0), None, None);
        let envelope = Envelope { peer, endpoint, tag, data, len: len as u64 };
        let stored = self.store.add(inbox, envelope, 0, size_of::<Route>() + len, false)?;
        self.store.append(stored, datagram.from.as_bytes().into());
        self.store.append(stored, datagram.payload.into());
        Some(())
    }

    /// Gives a stored datagram to a receive that is in no list.
    #[cold]
    pub(crate) fn unstore_datagram(&mut self, stored: u32, posted: u32) {
        let Some(mut posted) = self.receives.slab.remove(posted) else { return };
        let Envelope { endpoint, len, .. } = self.store.slab[stored].envelope;
        let (mut from, mut filled) = (Route::new_zeroed(), 0);
        self.store.remove(stored, |offset, mut bytes| {
            if offset == 0
                && let Ok(split) = Route::read_from_prefix(bytes)
            {
                (from, bytes) = split;
            }
            let fitting = &bytes[..bytes.len().min(posted.room - filled)];
            posted.buffer.write(posted.start + filled, fitting);
            filled += fitting.len();
        });
        let outlet = self.endpoints.slab[endpoint.0.index()].outlet(Operation::Receive);
        let (silent, done) = (posted.silent, received(posted, endpoint, from, len as usize));
        self.reports.finish(outlet, Slot::Receive, silent, done);
    }
}

/// The completion of a receive that has taken what it can of `len` bytes.
#[inline(always)]
fn received(posted: Posted, endpoint: Endpoint, from: Route, len: usize) -> Completion {
    let (start, moved) = (posted.start, len.min(posted.room));
    let done = posted.into_completion(Operation::Receive, endpoint);
    done.moved(start, moved, len as u64).from(Origin::datagram(from))
}

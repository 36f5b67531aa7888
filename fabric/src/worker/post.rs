//! Posting operations.

use core::mem::{self, ManuallyDrop};

use barewire_buffers::UserBuffer;
use barewire_hal_core::Instant;
use barewire_net::datagram::Network;
use barewire_transport::link;
use barewire_transport::shm::Connector;

use super::Worker;
use crate::protocol::{Admitted, Connection, Urgency};
use crate::{
    Access, Claim, Destination, Endpoint, Envelope, Failure, Filter, Flags, HAS_RELIABLE,
    Operation, Path, Peer, Post, Receive, Refused, Transmit,
};

impl<'m, N: Network, S: Connector> Worker<'m, N, S> {
    /// Starts an operation. `now` is asked only if it leaves at once.
    #[inline(always)]
    pub fn transmit(
        &mut self,
        request: Transmit<'_, 'm>,
        now: impl FnOnce(&N) -> Instant,
    ) -> Result<(), Refused<'m>> {
        // Code to drop it in a panic would need its address, and so keep it out of registers.
        let request = &mut *ManuallyDrop::new(request);
        refusal(self.try_transmit(request, now), &mut request.post.buffer)
    }

    #[inline(always)]
    fn try_transmit(
        &mut self,
        request: &mut Transmit<'_, 'm>,
        now: impl FnOnce(&N) -> Instant,
    ) -> Result<(), Failure> {
        self.health()?;
        if HAS_RELIABLE && let Destination::Peer(peer) = request.to {
            let Some(state) = self.engine.peers.get(peer).ok().filter(|it| it.answers_to(peer))
            else {
                let (post, operation) = (&mut request.post, request.operation);
                let failed = self.engine.fail_post(
                    peer,
                    operation,
                    post.context,
                    mem::take(&mut post.buffer),
                );
                return failed.map_err(|(why, buffer)| {
                    post.buffer = buffer;
                    why
                });
            };
            if state.connection != Connection::Datagram {
                return self.start(peer, request, now);
            }
        }
        // So would this path, which lends parts of it to the network.
        let Transmit { operation, to, injected, tag, data, .. } = *request;
        let post = Post { buffer: mem::take(&mut request.post.buffer), ..request.post };
        let mut copy = Transmit {
            post,
            injected,
            tag,
            data,
            ..Transmit::new(operation, to, UserBuffer::EMPTY)
        };
        let sent = self.engine.send_datagram(&mut self.net, &mut copy);
        request.post.buffer = copy.post.buffer;
        sent?;
        self.stir();
        if !request.post.flags.contains(Flags::MORE) && !self.is_bursting {
            self.is_bursting = true;
            self.flush();
        }
        Ok(())
    }

    #[inline(always)]
    fn start(
        &mut self,
        handle: Peer,
        request: &mut Transmit<'_, 'm>,
        now: impl FnOnce(&N) -> Instant,
    ) -> Result<(), Failure> {
        let (peer, admitted) = (handle.index(), self.engine.admit_post(handle, request)?);
        if request.operation != Operation::Send
            && self.path(peer) == Some(Path::SharedMemory)
            && self.access_directly(link::Peer(peer), &admitted, request).is_some()
        {
            return Ok(());
        }
        // The peer can be reading it while its record is made.
        if let Some(len) = self.engine.express_len(&admitted, request)
            && let Some(mut express) = self.local.express(link::Peer(peer))
            && let Some(room) = express.room(len)
        {
            self.engine.write_express(&admitted, request, room);
            let seq = express.publish(len, admitted.is_watched());
            self.engine.start(admitted, request, Some(seq));
            if express.finish() {
                self.local.ring(link::Peer(peer));
            }
            return Ok(());
        }
        match self.engine.start(admitted, request, None) {
            Urgency::Now => self.hurry(peer, now),
            Urgency::Soon if self.local.send_ahead(link::Peer(peer), &mut self.engine) => {}
            Urgency::Soon | Urgency::NextPoll => self.wake(peer),
            Urgency::Told => {}
        }
        Ok(())
    }

    #[inline(always)]
    fn access_directly(
        &mut self,
        peer: link::Peer,
        post: &Admitted,
        request: &mut Transmit<'_, 'm>,
    ) -> Option<()> {
        let key = request.remote.key;
        self.local.connector_mut().as_mut()?.window(peer, key)?;
        self.local.heed_now(peer, &mut self.engine);
        let (window, rights) = self.local.connector_mut().as_mut()?.window(peer, key)?;
        let access = match (rights.read, rights.write) {
            (true, true) => Access::ReadWrite,
            (true, false) => Access::Read,
            (false, _) => Access::Write,
        };
        self.engine.access_directly(post, request, (window, access))
    }

    #[inline(never)]
    fn hurry(&mut self, peer: u32, now: impl FnOnce(&N) -> Instant) {
        match self.path(peer).or_else(|| self.choose(peer)) {
            Some(Path::SharedMemory) => _ = self.local.send_now(link::Peer(peer), &mut self.engine),
            Some(Path::Network) => {
                self.stir();
                self.link.send_now(
                    link::Peer(peer),
                    now(&self.net),
                    &mut self.net,
                    &mut self.engine,
                );
                self.flush();
            }
            None => {}
        }
    }

    /// A fault is for the next poll to report.
    #[inline(never)]
    pub(super) fn flush(&mut self) {
        let _ = self.on_network(|worker| worker.net.flush());
    }

    /// Posts a receive.
    #[inline(always)]
    pub fn receive(&mut self, request: Receive<'m>) -> Result<(), Refused<'m>> {
        let request = &mut *ManuallyDrop::new(request);
        let posted = if self.fault.is_some() { self.health() } else { self.engine.post(request) };
        refusal(posted, &mut request.post.buffer)
    }

    /// The message that a receive with `filter` would get now. With `claims`, it is set aside.
    pub fn peek(
        &mut self,
        endpoint: Endpoint,
        filter: &Filter,
        claims: bool,
    ) -> Result<Option<(Envelope, Claim)>, Failure> {
        self.health()?;
        self.engine.peek(endpoint, filter, claims)
    }

    /// Cancels an unmatched receive of `endpoint` that has `context`, or else an operation that it has
    /// started, if there is one.
    pub fn cancel(&mut self, endpoint: Endpoint, context: u64) -> bool {
        let found = self.engine.receives.with_context(endpoint, context);
        found.map(|posted| self.engine.fail_receive(posted, Failure::Cancelled)).is_some()
            || (HAS_RELIABLE && self.engine.cancel_transmit(endpoint, context))
            || self.engine.cancel_datagram(endpoint, context)
    }

    #[inline(always)]
    pub(super) fn health(&self) -> Result<(), Failure> {
        if self.fault.is_some() { Err(Failure::Device) } else { Ok(()) }
    }
}

/// A post that is accepted has taken its buffer.
#[inline(always)]
fn refusal<'m>(
    outcome: Result<(), Failure>,
    buffer: &mut UserBuffer<'m>,
) -> Result<(), Refused<'m>> {
    match outcome {
        Ok(()) => Ok(()),
        Err(why) => Err(Refused::new(why, mem::take(buffer))),
    }
}

//! Connections, between [connected](super::EndpointOptions::connected) endpoints.

use core::time::Duration;

use super::{Address, ConnectionEvent, Endpoint, Peer, Worker};
use crate::{Error, Fault};

/// Connections. Each step may carry up to [`ConnectionEvent::MOST_DATA`] bytes of `data`, and leaves at
/// the next poll.
impl Worker<'_> {
    /// Lets peers ask `endpoint` for connections. Once `backlog` requests wait for an answer, more are
    /// rejected, so 0 stops listening.
    pub fn listen(&mut self, endpoint: Endpoint, backlog: usize) -> Result<(), Error> {
        Ok(self.inner.listen(endpoint, backlog)?)
    }

    /// Asks the listener at `address` for a connection, and [inserts](Self::insert) it. One event tells
    /// how that went.
    pub fn connect(
        &mut self,
        endpoint: Endpoint,
        address: Address,
        data: &[u8],
    ) -> Result<Peer, Error> {
        self.inner.connect(endpoint, address, data).map_err(|why| Error::from(why).about(address))
    }

    /// Grants a peer's request. The peer is `endpoint`'s from now on: the listener itself, or any other
    /// connected endpoint. The connection then lasts even if the listener is closed.
    pub fn accept(&mut self, peer: Peer, endpoint: Endpoint, data: &[u8]) -> Result<(), Error> {
        Ok(self.inner.accept(peer, endpoint, data)?)
    }

    /// Turns a peer's request down.
    pub fn reject(&mut self, peer: Peer, data: &[u8]) -> Result<(), Error> {
        Ok(self.inner.reject(peer, data)?)
    }

    /// Ends a connection. What has been posted on it still arrives, and then the peer gets an event.
    pub fn shutdown(&mut self, peer: Peer) -> Result<(), Error> {
        Ok(self.inner.shutdown(peer)?)
    }

    /// Takes the oldest event of any endpoint. This does not poll.
    #[inline]
    pub fn pop_event(&mut self) -> Option<ConnectionEvent> {
        self.inner.next_event()
    }

    /// The next event, waiting up to `timeout` for one.
    pub fn next_event(&mut self, timeout: Duration) -> Result<Option<ConnectionEvent>, Fault> {
        let waited = self.wait_until(timeout, |it| it.inner.has_event());
        // The connections that a fault ended come before the fault.
        self.pop_event().map_or(waited.map(|_| None), |event| Ok(Some(event)))
    }
}

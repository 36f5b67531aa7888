//! How a client and a server find each other on one service, whatever the operation.
//!
//! The server listens for datagrams. A hello that names a reliable operation makes it open the same
//! service again, as a reliable endpoint, where the client says hello once more. The `shm` port has no
//! datagrams, so there it is reliable from the start.

use std::time::Duration;

use barewire::fabric::{
    Address, Buffer, Completion, CompletionQueue, Endpoint, EndpointOptions, Peer, Worker,
};

use super::Op;
use super::channel::COMPLETIONS;
use super::control::{self, Request};
use crate::failure::Result;

const NAP: Duration = Duration::from_millis(100);

/// A worker with one endpoint.
pub struct Door {
    pub worker: Worker<'static>,
    pub completions: CompletionQueue<'static>,
    pub endpoint: Endpoint,
    pub is_reliable: bool,
}

impl Door {
    pub fn open(
        mut worker: Worker<'static>,
        is_reliable: bool,
        service: u16,
    ) -> Result<Self, barewire::Error> {
        let completions = worker.completion_queue(COMPLETIONS)?;
        let kind = if is_reliable { EndpointOptions::reliable } else { EndpointOptions::datagram };
        let endpoint = worker.endpoint(kind(&completions).service(service))?;
        Ok(Self { worker, completions, endpoint, is_reliable })
    }

    pub fn address(&self) -> Result<Address> {
        Ok(self.worker.address(self.endpoint)?)
    }

    /// Sleeps until a client says hello on the right kind of endpoint. Says who, and gives the hello.
    pub fn await_client(
        &mut self,
        is_waiting: impl Fn() -> bool,
    ) -> Result<Option<(Address, Completion<'static>)>> {
        self.listen()?;
        while is_waiting() {
            let Some(done) = self.worker.next(&mut self.completions, NAP)? else { continue };
            match (control::decode(done.bytes()), sender(&self.worker, &done)) {
                (Some((_, Request::Hello(op))), Some(client)) => {
                    if self.is_reliable || op == Op::Dgram {
                        return Ok(Some((client, done)));
                    }
                    self.become_reliable()?;
                    self.listen()?;
                }
                _ => self.listen()?,
            }
        }
        Ok(None)
    }

    fn listen(&mut self) -> Result {
        Ok(self.worker.receive(self.endpoint, Buffer::zeroed(control::LONGEST)).post()?)
    }

    fn become_reliable(&mut self) -> Result {
        let options = EndpointOptions::reliable(&self.completions);
        let options = options.service(self.address()?.service());
        self.worker.close(self.endpoint, Duration::ZERO)?;
        (self.endpoint, self.is_reliable) = (self.worker.endpoint(options)?, true);
        Ok(())
    }

    /// Opens the datagram endpoint from which a client asks `server` for a reliable one.
    pub fn knocker(&mut self, server: Address) -> Result<(Endpoint, Peer)> {
        let endpoint = self.worker.endpoint(EndpointOptions::datagram(&self.completions))?;
        Ok((endpoint, self.worker.insert(endpoint, server)?))
    }
}

/// Who sent the message that `done` received.
pub fn sender(worker: &Worker<'_>, done: &Completion<'_>) -> Option<Address> {
    let of_datagram = done.sender().map(|sender| sender.address());
    of_datagram.or_else(|| worker.peer_address(done.peer()?))
}

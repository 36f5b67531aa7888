//! Each buffer of the pool goes round for ever: a request, any RMA, the reply, and the next request.

use std::collections::HashMap;
use std::time::Duration;

use barewire::fabric::{
    Address, Buffer, Completion, CompletionQueue, Endpoint, EndpointOptions, Operation, Refused,
    RemoteAddress, Worker, WorkerPlan,
};
use barewire::{Error, PortSpec};

use crate::protocol::{LARGEST, MISSING, PUT, SMALL};

pub const POOL: usize = 4;

pub struct Server {
    pub worker: Worker<'static>,
    queue: CompletionQueue<'static>,
    endpoint: Endpoint,
    values: HashMap<u32, Vec<u8>>,
}

impl Server {
    pub fn open(plan: WorkerPlan, port: &PortSpec, service: u16) -> Result<(Self, Address), Error> {
        // A client that hangs holds a buffer for no longer than this.
        let mut worker = plan.silence_limit(Duration::from_secs(10)).open(port)?;
        let queue = worker.completion_queue(POOL)?;
        let endpoint = worker.endpoint(EndpointOptions::reliable(&queue).service(service))?;
        let address = worker.address(endpoint)?;
        let mut server = Self { worker, queue, endpoint, values: HashMap::new() };
        for _ in 0..POOL {
            server.await_request(Buffer::zeroed(LARGEST))?;
        }
        Ok((server, address))
    }

    /// Waits up to `timeout` for a buffer to come back, and moves it on.
    pub fn step(&mut self, timeout: Duration) -> Result<(), Error> {
        if let Some(done) = self.worker.next(&mut self.queue, timeout)?
            && let Err(refused) = self.advance(done)
        {
            // The client has gone.
            self.await_request(refused.into_buffer().expect("each post has a buffer"))?;
        }
        Ok(())
    }

    fn await_request(&mut self, buffer: Buffer<'static>) -> Result<(), Refused<'static>> {
        self.worker.receive(self.endpoint, buffer).range(..SMALL).any_tag().post()
    }

    /// Posts the buffer's next operation. An RMA has no tag, so its context holds the request's.
    fn advance(&mut self, done: Completion<'static>) -> Result<(), Refused<'static>> {
        let (operation, client) = (done.operation(), done.peer().filter(|_| done.result().is_ok()));
        let (tag, len, announced) = (done.tag().unwrap_or(done.context()), done.len(), done.data());
        let key = done.bytes().try_into().map_or(0, u64::from_le_bytes);
        let (name, remote) = (tag as u32, RemoteAddress { key, offset: 0 });
        let mut buffer = done.into_buffer().expect("each post has a buffer");
        let Some(client) = client else { return self.await_request(buffer) };

        let worker = &mut self.worker;
        let next = match (operation, tag & PUT != 0, announced) {
            (Operation::Receive, true, Some(len)) => {
                worker.read(client, buffer, remote).range(..len as usize).context(tag)
            }
            (Operation::Receive | Operation::Read, true, None) => {
                self.values.insert(name, buffer[..len].to_vec());
                worker.send(client, buffer).range(..0).tag(tag)
            }
            (Operation::Receive, false, _) => match self.values.get(&name) {
                None => worker.send(client, buffer).range(..0).tag(tag).data(MISSING),
                Some(value) => {
                    buffer[..value.len()].copy_from_slice(value);
                    match value.len() {
                        len @ ..=SMALL => worker.send(client, buffer).range(..len).tag(tag),
                        len => worker.write(client, buffer, remote).range(..len).context(tag),
                    }
                }
            },
            (Operation::Write, ..) => {
                worker.send(client, buffer).range(..0).tag(tag).data(len as u64)
            }
            _ => return self.await_request(buffer),
        };
        next.post()
    }
}

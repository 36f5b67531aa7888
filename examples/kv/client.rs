//! One request at a time.

use std::thread;
use std::time::Duration;

use barewire::PortSpec;
use barewire::fabric::{
    Access, Address, Buffer, Completion, CompletionQueue, Endpoint, EndpointOptions, Failure, Peer,
    Region, Worker,
};

use crate::Result;
use crate::protocol::{LARGEST, MISSING, PUT, SMALL};

pub struct Client {
    worker: Worker<'static>,
    queue: CompletionQueue<'static>,
    endpoint: Endpoint,
    server: Peer,
    /// Where the server reads and writes large values.
    region: Region,
    serial: u32,
}

/// Nobody wants the answer to a request that is left, so dropping the worker need not deliver it.
impl Drop for Client {
    fn drop(&mut self) {
        let _ = self.worker.close(self.endpoint, Duration::ZERO);
    }
}

impl Client {
    pub fn open(port: &PortSpec, service: u16, server: Address) -> Result<Self> {
        let mut worker = Worker::open(port)?;
        let queue = worker.completion_queue(1)?;
        let endpoint = worker.endpoint(EndpointOptions::reliable(&queue).service(service))?;
        let server = worker.insert(endpoint, server)?;
        let region = worker.register(Buffer::zeroed(LARGEST), Access::ReadWrite).post()?;
        Ok(Self { worker, queue, endpoint, server, region, serial: 0 })
    }

    pub fn put(&mut self, name: u32, value: &[u8]) -> Result {
        let request = PUT | u64::from(name);
        if value.len() <= SMALL {
            return self.call(request, value, None).map(drop);
        }
        self.worker.store(self.region, 0, value)?;
        let key = self.worker.key(self.region)?;
        self.call(request, &key.to_le_bytes(), Some(value.len() as u64)).map(drop)
    }

    pub fn get(&mut self, name: u32) -> Result<Option<Vec<u8>>> {
        let key = self.worker.key(self.region)?;
        let reply = self.call(name.into(), &key.to_le_bytes(), None)?;
        let value = match reply.data() {
            None => reply.bytes(),
            Some(MISSING) => return Ok(None),
            Some(len) => self.worker.region(self.region)?.get(..len as usize).ok_or("too long")?,
        };
        Ok(Some(value.to_vec()))
    }

    fn call(&mut self, request: u64, body: &[u8], len: Option<u64>) -> Result<Completion<'static>> {
        self.serial = self.serial.wrapping_add(1);
        let tag = request | (u64::from(self.serial) << 32 & !PUT);
        for _ in 0..100 {
            let send = self.worker.send(self.server, Buffer::from(body.to_vec())).tag(tag);
            if let Some(len) = len { send.data(len) } else { send }.post()?;
            match self.next()?.result() {
                // The server's table of peers is full. It is finding out which of them have died.
                Err(Failure::NotAdmitted) => thread::sleep(Duration::from_millis(200)),
                Err(failure) => return Err(failure.into()),
                Ok(()) => {
                    let receive = self.worker.receive(self.endpoint, Buffer::zeroed(SMALL));
                    receive.tag(tag).from(self.server).post()?;
                    let reply = self.next()?;
                    return Ok(reply.result().map(|()| reply)?);
                }
            }
        }
        Err(Failure::NotAdmitted.into())
    }

    fn next(&mut self) -> Result<Completion<'static>> {
        Ok(self.worker.next(&mut self.queue, Duration::from_secs(60))?.ok_or("no answer")?)
    }
}

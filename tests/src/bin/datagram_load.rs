//! Sends or receives on a datagram endpoint without end, for `cargo xtask bench` to count at the
//! device.
//!
//! `datagram_load PORT BYTES [PEER]` sends payloads of that size to `PEER`, or else receives them on
//! service 9. Every operation is posted with a buffer and reaped from the completion queue.

use std::error::Error;

use barewire::fabric::{Buffer, EndpointOptions, Failure, Worker};

const BUFFERS: usize = 64;

fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [port, bytes, peer @ ..] = &arguments[..] else {
        return Err("usage: datagram_load PORT BYTES [PEER]".into());
    };
    let bytes = bytes.parse()?;
    let mut worker = Worker::open(&port.parse()?)?;
    let mut completions = worker.completion_queue(BUFFERS)?;
    let endpoint = worker.endpoint(EndpointOptions::datagram(&completions).service(9))?;
    let peer = match peer.first() {
        Some(address) => Some(worker.insert(endpoint, address.parse()?)?),
        None => None,
    };
    let post = |worker: &mut Worker<'static>, buffer: Buffer<'static>| match peer {
        Some(peer) => worker.send(peer, buffer).more().post(),
        None => worker.receive(endpoint, buffer).post(),
    };
    let mut unposted: Vec<_> = (0..BUFFERS).map(|_| Buffer::zeroed(bytes)).collect();
    eprintln!("ready");
    loop {
        worker.poll()?;
        for _ in 0..BUFFERS {
            let buffer = match completions.pop() {
                Some(done) => {
                    done.result()?;
                    assert_eq!(done.len(), bytes);
                    done.into_buffer()
                }
                None => unposted.pop(),
            };
            match buffer.map(|buffer| post(&mut worker, buffer)) {
                Some(Ok(())) => continue,
                Some(Err(refused)) if refused.failure() == Failure::Again => {
                    unposted.extend(refused.into_buffer())
                }
                Some(Err(refused)) => return Err(barewire::Error::from(refused).into()),
                None => {}
            }
            break;
        }
    }
}

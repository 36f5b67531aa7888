//! A kernel that speaks reliable messages on service 7000, and lends its peers some memory.
//!
//! It returns each tagged message with the same tag. The reply's completion data is the key of a region
//! that peers can write, read and apply atomics to. `examples/node_peer.rs` is a peer for it.

#![no_std]
#![no_main]

use core::fmt::Write;
use core::mem::MaybeUninit;

use barewire::fabric::{Access, Buffer, EndpointOptions, Operation, WorkerPlan};
use barewire::{Error, PortSpec, Queue};
use barewire_kernel::{Console, Memory, random};
use static_cell::ConstStaticCell;

const SERVICE: u16 = 7000;
const BUFFERS: usize = 4;
const LONGEST: usize = 32 << 10;

static WORKER_MEMORY: Memory<{ 128 << 10 }> = Memory::new([MaybeUninit::uninit(); _]);
static MESSAGES: ConstStaticCell<[[u8; LONGEST]; BUFFERS]> = ConstStaticCell::new([[0; _]; _]);
static WINDOW: ConstStaticCell<[u8; 64 << 10]> = ConstStaticCell::new([0; _]);

#[unsafe(no_mangle)]
fn serve(queue: Queue<'static>, spec: &PortSpec) -> Result<(), Error> {
    let info = *queue.info();
    let mut worker = WorkerPlan::small().build_in(queue, spec, WORKER_MEMORY.take(), random())?;
    let mut completions = worker.completion_queue(BUFFERS)?;
    let endpoint = worker.endpoint(EndpointOptions::reliable(&completions).service(SERVICE))?;
    let region = worker.register(WINDOW.take(), Access::ReadWrite).post()?;
    let key = worker.key(region)?;
    for buffer in MESSAGES.take() {
        worker.receive(endpoint, Buffer::from(buffer)).any_tag().post()?;
    }
    _ = writeln!(Console, "ready: {} {} at {}", info.driver, info.mac, worker.address(endpoint)?);

    loop {
        worker.poll()?;
        while let Some(done) = completions.pop() {
            let is_request = done.operation() == Operation::Receive && done.result().is_ok();
            let (request, len) = (done.peer().zip(done.tag()).filter(|_| is_request), done.len());
            let mut spare = done.into_buffer();
            if let Some((peer, tag)) = request
                && let Some(buffer) = spare
            {
                // A peer that has left since gets no reply.
                let reply = worker.send(peer, buffer).range(..len).tag(tag).data(key).post();
                spare = reply.err().and_then(|refused| refused.into_buffer());
            }
            if let Some(buffer) = spare {
                worker.receive(endpoint, buffer).any_tag().post()?;
            }
        }
    }
}

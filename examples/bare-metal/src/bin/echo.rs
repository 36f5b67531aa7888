//! A kernel that answers ARP and ping, and returns each UDP datagram that is sent to service 7.

#![no_std]
#![no_main]

use core::fmt::Write;
use core::mem::MaybeUninit;

use barewire::fabric::{Buffer, EndpointOptions, Worker, WorkerPlan};
use barewire::{Error, PortSpec, Queue};
use barewire_kernel::{Console, Memory, random};
use static_cell::{ConstStaticCell, StaticCell};

const SERVICE: u16 = 7;
const BUFFERS: usize = 16;
const LARGEST_DATAGRAM: usize = 1472;

/// A worker that is never dropped needs none of the code that winds one down.
static WORKER: StaticCell<Worker<'static>> = StaticCell::new();
static WORKER_MEMORY: Memory<{ 128 << 10 }> = Memory::new([MaybeUninit::uninit(); _]);
static DATAGRAMS: ConstStaticCell<[[u8; LARGEST_DATAGRAM]; BUFFERS]> =
    ConstStaticCell::new([[0; _]; _]);

#[unsafe(no_mangle)]
fn serve(queue: Queue<'static>, spec: &PortSpec) -> Result<(), Error> {
    let info = *queue.info();
    let worker = WorkerPlan::small().build_in(queue, spec, WORKER_MEMORY.take(), random())?;
    let worker = WORKER.init(worker);
    let mut completions = worker.completion_queue(BUFFERS)?;
    let endpoint = worker.endpoint(EndpointOptions::datagram(&completions).service(SERVICE))?;
    for buffer in DATAGRAMS.take() {
        worker.receive(endpoint, Buffer::from(&mut buffer[..])).post()?;
    }
    _ = writeln!(Console, "ready: {} {}", info.driver, info.mac);

    // Each buffer goes round for ever: received into, sent from, and posted again.
    loop {
        worker.poll()?;
        while let Some(done) = completions.pop() {
            let (sender, len) = (done.sender().filter(|_| done.result().is_ok()), done.len());
            let mut spare = done.into_buffer();
            if let Some(sender) = sender
                && let Some(buffer) = spare
            {
                // A reply that finds the port full is dropped, as a datagram may be.
                let reply = worker.send(sender, buffer).range(..len).post();
                spare = reply.err().and_then(|refused| refused.into_buffer());
            }
            if let Some(buffer) = spare {
                worker.receive(endpoint, buffer).post()?;
            }
        }
    }
}

//! Workers with many peers, receives or stored messages, for `cargo xtask bench scale`.
//!
//! `fabric_scale PORT idle|posted|stored COUNT` sets one up, and then for each line of its input works
//! for a turn and prints a rate. `fabric_scale PORT memory COUNT` prints sizes in bytes.
//! `fabric_scale PORT JOB COUNT` prints what one of the jobs in [`growth`] costs.

mod growth;

use barewire::PortSpec;
use barewire::fabric::{
    Buffer, CompletionQueue, Endpoint, EndpointOptions, Peer, Worker, WorkerPlan,
};
use barewire_tests::resident;
use barewire_tests::sim::random::Random;
use barewire_tests::turns::{Result, TURN, take_turns, timed};

/// Each of two workers has this many endpoints, and so up to its square in peers.
const ENDPOINTS: usize = 128;
/// Messages that are timed together, so that the clock costs little.
const BATCH: usize = 32;

struct Side {
    worker: Worker<'static>,
    queue: CompletionQueue<'static>,
    endpoints: Vec<Endpoint>,
}

impl Side {
    fn open(plan: &WorkerPlan, spec: &PortSpec, endpoints: usize) -> Result<Self> {
        let mut worker = plan.open(spec)?;
        let queue = worker.completion_queue(2 * BATCH)?;
        let open = |_| Ok(worker.endpoint(EndpointOptions::reliable(&queue))?);
        let endpoints = (0..endpoints).map(open).collect::<Result<_>>()?;
        Ok(Self { worker, queue, endpoints })
    }
}

/// A sender and a receiver, on one thread.
struct Duet {
    sender: Side,
    receiver: Side,
}

impl Duet {
    fn open(spec: &PortSpec, endpoints: usize) -> Result<Self> {
        let plan = WorkerPlan::new().endpoints(ENDPOINTS).peers(ENDPOINTS * ENDPOINTS);
        Self::with(&plan, spec, [endpoints; 2])
    }

    fn with(plan: &WorkerPlan, spec: &PortSpec, endpoints: [usize; 2]) -> Result<Self> {
        let [sender, receiver] = endpoints.map(|count| Side::open(plan, spec, count));
        Ok(Self { sender: sender?, receiver: receiver? })
    }

    fn peer(&mut self, from: usize, to: usize) -> Result<Peer> {
        let address = self.receiver.worker.address(self.receiver.endpoints[to])?;
        Ok(self.sender.worker.insert(self.sender.endpoints[from], address)?)
    }

    /// Polls until all that was sent has been acknowledged.
    fn settle(&mut self) -> Result {
        while self.sender.worker.statistics().sends > 0 {
            self.sender.worker.poll()?;
            self.receiver.worker.poll()?;
        }
        Ok(())
    }

    /// Has the peers numbered in `range` each take one message, and fall idle.
    fn greet(&mut self, range: std::ops::Range<usize>) -> Result {
        for number in range {
            let (peer, to) =
                (self.peer(number / ENDPOINTS, number % ENDPOINTS)?, number % ENDPOINTS);
            self.receiver.worker.receive(self.receiver.endpoints[to], Buffer::zeroed(8)).post()?;
            self.sender.worker.inject(peer, &[0; 8]).signalled().post()?;
            self.settle()?;
            for side in [&mut self.sender, &mut self.receiver] {
                side.queue.pop().ok_or("a greeting was lost")?.result()?;
            }
        }
        Ok(())
    }

    fn send(&mut self, peer: Peer, tags: &[u64]) -> Result {
        for &tag in tags {
            self.sender.worker.inject(peer, &tag.to_ne_bytes()).tag(tag).more().post()?;
        }
        Ok(self.sender.worker.poll().map(drop)?)
    }

    fn post(&mut self, tags: &[u64], buffers: &mut Vec<Buffer<'static>>) -> Result {
        for &tag in tags {
            let buffer = buffers.pop().unwrap_or_else(|| Buffer::zeroed(8));
            self.receiver.worker.receive(self.receiver.endpoints[0], buffer).tag(tag).post()?;
        }
        Ok(())
    }

    fn reap(&mut self, tags: &[u64], buffers: &mut Vec<Buffer<'static>>) -> Result {
        for tag in tags {
            let done =
                self.receiver.worker.next(&mut self.receiver.queue, TURN)?.ok_or("no match")?;
            assert_eq!(done.bytes(), tag.to_ne_bytes());
            buffers.extend(done.into_buffer());
        }
        Ok(())
    }
}

fn idle(spec: &PortSpec, peers: usize) -> Result {
    let mut duet = Duet::open(spec, ENDPOINTS)?;
    duet.greet(0..peers)?;
    let worker = &mut duet.receiver.worker;
    take_turns(1000, || timed(|| (0..1000).try_for_each(|_| Ok(worker.poll().map(drop)?))))
}

/// Matches batches of tags that are picked at random from `count`, each of which has a receive
/// waiting, or with `are_stored` a message. With one tag, a batch of them wait for it.
fn matching(spec: &PortSpec, count: usize, are_stored: bool) -> Result {
    let (mut duet, mut random, mut buffers) = (Duet::open(spec, 1)?, Random::new(1), Vec::new());
    let peer = duet.peer(0, 0)?;
    let mut all: Vec<_> = (0..count.max(BATCH)).map(|it| (it % count) as u64).collect();
    duet.greet(0..1)?;
    for tags in all.chunks(BATCH) {
        if are_stored { duet.send(peer, tags) } else { duet.post(tags, &mut buffers) }?;
        duet.settle()?;
    }
    take_turns(BATCH, || {
        for place in 0..BATCH {
            let other = place + random.below((all.len() - place) as u64) as usize;
            all.swap(place, other);
        }
        let tags = &all[..BATCH];
        let spent = if are_stored {
            let spent = timed(|| {
                duet.post(tags, &mut buffers).and_then(|()| duet.reap(tags, &mut buffers))
            });
            duet.send(peer, tags)?;
            spent
        } else {
            duet.send(peer, tags)?;
            timed(|| duet.reap(tags, &mut buffers).and_then(|()| duet.post(tags, &mut buffers)))
        };
        duet.settle().and(spent)
    })
}

fn memory(spec: &PortSpec, peers: usize) -> Result {
    let mut duet = Duet::open(spec, ENDPOINTS)?;
    duet.greet(0..1)?;
    let before = resident::private_bytes();
    duet.greet(1..peers)?;
    // Each peer has an entry in both workers.
    let each = (resident::private_bytes() - before) as f64 / (2 * (peers - 1)) as f64;
    let (default, small) =
        (WorkerPlan::new().memory_needed(spec)?, WorkerPlan::small().memory_needed(spec)?);
    println!("{}", serde_json::json!({ "peer": each, "default": default, "small": small }));
    Ok(())
}

fn main() -> Result {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [port, case, count] = &arguments[..] else {
        return Err("usage: fabric_scale PORT CASE COUNT".into());
    };
    let (spec, count) = (port.parse()?, count.parse()?);
    match case.as_str() {
        "memory" => memory(&spec, count),
        "idle" => idle(&spec, count),
        "posted" => matching(&spec, count, false),
        "stored" => matching(&spec, count, true),
        _ => growth::measure(&spec, case, count).map(|costs| println!("{costs}")),
    }
}

//! What a whole job costs, step by step, so that one ten times as large can be set beside it.

use std::time::Duration;

use barewire::PortSpec;
use barewire::fabric::{Access, Buffer, Peer, RemoteAddress, WorkerPlan};
use barewire_tests::resident;
use barewire_tests::turns::Result;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::time::{ClockId, clock_gettime};
use serde_json::{Value, json};

use crate::{BATCH, Duet, Side};

/// Longer than the part of a message that goes before it has matched, which is set to nothing.
const LONG: &[u8] = &[1; 512];

/// The processor time of each step, the kernel's included, and the most memory that any left in use.
struct Meter {
    nanoseconds: Vec<(&'static str, u64)>,
    bytes: [usize; 2],
}

impl Meter {
    fn step<T>(&mut self, name: &'static str, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let now = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime));
        let (start, outcome) = (now()?, work()?);
        self.nanoseconds.push((name, (now()? - start).as_nanos() as u64));
        self.bytes[1] = self.bytes[1].max(resident::private_bytes());
        Ok(outcome)
    }
}

impl Side {
    fn close(&mut self) -> Result {
        self.endpoints.drain(..).try_for_each(|it| Ok(self.worker.close(it, Duration::ZERO)?))
    }
}

impl Duet {
    /// Polls until the sender and the receiver have had so many completions, of which all or none failed.
    fn complete(&mut self, mut counts: [usize; 2], succeed: bool) -> Result {
        while counts != [0; 2] {
            for (side, left) in [&mut self.sender, &mut self.receiver].into_iter().zip(&mut counts)
            {
                side.worker.poll()?;
                while let Some(done) = side.queue.pop() {
                    assert_eq!(done.result().is_ok(), succeed, "{done:?}");
                    *left -= 1;
                }
            }
        }
        Ok(())
    }

    fn expect(&mut self, tags: impl Iterator<Item = usize>, room: usize) -> Result {
        let Side { worker, endpoints, .. } = &mut self.receiver;
        for tag in tags {
            worker.receive(endpoints[0], Buffer::zeroed(room)).tag(tag as u64).post()?;
        }
        Ok(())
    }

    fn close(mut self) -> Result {
        self.sender.close().and_then(|()| self.receiver.close())?;
        while self.sender.worker.poll()? + self.receiver.worker.poll()? > 0 {}
        Ok(())
    }

    fn with_one_peer(plan: &WorkerPlan, spec: &PortSpec) -> Result<(Self, Peer)> {
        let mut duet = Self::with(plan, spec, [1, 1])?;
        duet.greet(0..1)?;
        duet.peer(0, 0).map(|peer| (duet, peer))
    }
}

/// Each of the sender's endpoints has a peer for each of the receiver's. If it `is_busy`, it is closed
/// while it waits for all of them.
fn mesh(meter: &mut Meter, spec: &PortSpec, endpoints: [usize; 2], is_busy: bool) -> Result {
    let ([near, far], count) = (endpoints, endpoints[0] * endpoints[1]);
    let plan = WorkerPlan::new().endpoints(near.max(far)).peers(count).receives(count).sends(count);
    let plan = plan.stored_messages(count).eager_size(0);
    let mut duet = meter.step("open", || Duet::with(&plan, spec, endpoints))?;
    let peers: Vec<_> =
        meter.step("insert", || (0..count).map(|it| duet.peer(it / far, it % far)).collect())?;
    meter.step("greet each", || {
        for (batch, peers) in peers.chunks(BATCH).enumerate() {
            for (number, &peer) in (batch * BATCH..).zip(peers) {
                let Side { worker, endpoints, .. } = &mut duet.receiver;
                worker.receive(endpoints[number % far], Buffer::zeroed(8)).post()?;
                duet.sender.worker.send(peer, &LONG[..8]).post()?;
            }
            duet.complete([peers.len(); 2], true)?;
        }
        Ok(())
    })?;
    if !is_busy {
        return meter.step("close", || duet.close());
    }
    meter.step("leave a send and a receive pending with each", || {
        for (number, &peer) in peers.iter().enumerate() {
            let Side { worker, endpoints, .. } = &mut duet.sender;
            worker.receive(endpoints[number / far], Buffer::zeroed(8)).from(peer).post()?;
            worker.send(peer, LONG).post()?;
            let is_batch = (number + 1).is_multiple_of(count / 4);
            while is_batch && duet.receiver.worker.statistics().stored_messages <= number {
                duet.sender.worker.poll().and_then(|_| duet.receiver.worker.poll())?;
            }
        }
        Ok(())
    })?;
    meter.step("close", || duet.close())
}

fn regions(meter: &mut Meter, spec: &PortSpec, count: usize) -> Result {
    let (mut duet, peer) =
        Duet::with_one_peer(&WorkerPlan::new().regions(count).sends(count), spec)?;
    let regions: Vec<_> = meter.step("register", || {
        let worker = &mut duet.receiver.worker;
        (0..count)
            .map(|_| Ok(worker.register(Buffer::zeroed(8), Access::ReadWrite).post()?))
            .collect()
    })?;
    meter.step("write and read each", || {
        for is_write in [true, false] {
            for &region in &regions {
                let remote = RemoteAddress { key: duet.receiver.worker.key(region)?, offset: 0 };
                match is_write {
                    true => duet.sender.worker.write(peer, &LONG[..8], remote).post()?,
                    false => duet.sender.worker.read(peer, Buffer::zeroed(8), remote).post()?,
                }
            }
            duet.complete([count, 0], true)?;
        }
        Ok(())
    })?;
    let worker = &mut duet.receiver.worker;
    meter.step("deregister", || {
        regions.iter().try_for_each(|&it| Ok(worker.deregister(it).map(drop)?))
    })?;
    duet.close()
}

/// Messages meet their receives in the opposite order.
fn operations(meter: &mut Meter, spec: &PortSpec, count: usize) -> Result {
    let plan = WorkerPlan::new().sends(count).receives(count).stored_messages(count).eager_size(0);
    let (mut duet, peer) = Duet::with_one_peer(&plan, spec)?;
    let send = |duet: &mut Duet| -> Result {
        let worker = &mut duet.sender.worker;
        (0..count as u64).try_for_each(|tag| Ok(worker.send(peer, LONG).tag(tag).post()?))
    };
    meter.step("receives first", || {
        duet.expect((0..count).rev(), LONG.len()).and_then(|()| send(&mut duet))?;
        duet.complete([count; 2], true)
    })?;
    meter.step("messages first", || {
        send(&mut duet)?;
        while duet.receiver.worker.statistics().stored_messages < count {
            duet.sender.worker.poll().and_then(|_| duet.receiver.worker.poll())?;
        }
        duet.expect((0..count).rev(), LONG.len()).and_then(|()| duet.complete([count; 2], true))
    })?;
    meter.step("cancel", || {
        let Side { worker, endpoints, .. } = &mut duet.receiver;
        for context in 0..count as u64 {
            worker.receive(endpoints[0], Buffer::zeroed(8)).tag(context).context(context).post()?;
        }
        assert!((0..count as u64).rev().all(|context| worker.cancel(endpoints[0], context)));
        duet.complete([0, count], false)
    })?;
    duet.expect(count..2 * count, 8).and_then(|()| send(&mut duet))?;
    meter.step("close", || duet.close())
}

/// The masks of an MPI's receives: for a tag, for any tag, for any source, and for both. Each also
/// ignores two bits of the library's own.
const MPI_MASKS: [u64; 4] = [0, 0xffff_ffff, 0xff << 32, 0xff_ffff_ffff];
const LIBRARY_BITS: u64 = 3 << 62;
const RANKS: usize = 4;

/// Four ranks send `count` messages each to one, whose store holds `stored`. It takes them rank by rank,
/// the last rank first, with each mask in turn. Where a receive names a tag, that is the newest.
fn ranks(meter: &mut Meter, spec: &PortSpec, count: usize, stored: usize) -> Result {
    let total = RANKS * count;
    let plan = WorkerPlan::new().sends(total).receives(total).stored_messages(stored);
    let mut duet = Duet::with(&plan.stored_bytes(64 * stored), spec, [RANKS, 1])?;
    let (mut peers, mut sources) = (Vec::new(), Vec::new());
    for rank in 0..RANKS {
        peers.push(duet.peer(rank, 0)?);
        let address = duet.sender.worker.address(duet.sender.endpoints[rank])?;
        sources.push(duet.receiver.worker.insert(duet.receiver.endpoints[0], address)?);
    }
    let tag = |rank: usize, number: usize| (rank << 32 | number) as u64;
    let send = |duet: &mut Duet| -> Result {
        for number in 0..total {
            let (rank, number) = (number % RANKS, number / RANKS);
            duet.sender.worker.send(peers[rank], &LONG[..8]).tag(tag(rank, number)).post()?;
        }
        Ok(())
    };
    let expect = |duet: &mut Duet, mask: u64, rank: usize, number: usize| -> Result {
        let Side { worker, endpoints, .. } = &mut duet.receiver;
        let receive = worker.receive(endpoints[0], Buffer::zeroed(8));
        let receive = receive.tag(tag(rank, number)).ignore(mask | LIBRARY_BITS);
        Ok(if mask >> 32 == 0 { receive.from(sources[rank]) } else { receive }.post()?)
    };
    let order = || (0..total).rev().map(|it| (it / count, it % count));
    let names = ["by tag", "any tag", "any source", "any of both"];
    for (name, mask) in names.into_iter().zip(MPI_MASKS) {
        meter.step(name, || {
            send(&mut duet)?;
            let mut sent = 0;
            while duet.receiver.worker.statistics().stored_messages < stored {
                duet.sender.worker.poll().and_then(|_| duet.receiver.worker.poll())?;
            }
            for (rank, number) in order() {
                expect(&mut duet, mask, rank, number)?;
                while duet.receiver.queue.pop().map(|done| done.result()).transpose()?.is_none() {
                    duet.sender.worker.poll().and_then(|_| duet.receiver.worker.poll())?;
                    sent += std::iter::from_fn(|| duet.sender.queue.pop()).count();
                }
            }
            duet.complete([total - sent, 0], true)
        })?;
    }
    meter.step("receives first, with every mask", || {
        // The narrowest go first, so that the wider ones leave them their messages.
        for (rank, number) in order() {
            expect(&mut duet, MPI_MASKS[[0, 1, 3, 3][RANKS - 1 - rank]], rank, number)?;
        }
        send(&mut duet).and_then(|()| duet.complete([total; 2], true))
    })?;
    duet.close()
}

fn message(meter: &mut Meter, spec: &PortSpec, len: usize) -> Result {
    let (mut duet, peer) = Duet::with_one_peer(&WorkerPlan::new(), spec)?;
    let Side { worker, endpoints, .. } = &mut duet.receiver;
    worker.receive(endpoints[0], Buffer::from(vec![1; len])).post()?;
    let bytes = Buffer::from(vec![2; len]);
    // The buffers will have been freed by the next reading.
    meter.bytes[1] = resident::private_bytes();
    meter.step("send", || {
        duet.sender.worker.send(peer, bytes).post()?;
        duet.complete([1, 1], true)
    })?;
    duet.close()
}

pub fn measure(spec: &PortSpec, case: &str, count: usize) -> Result<Value> {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most })?;
    let meter = &mut Meter { nanoseconds: Vec::new(), bytes: [resident::private_bytes(); 2] };
    match case {
        "peers" => mesh(meter, spec, [count / 64, 64], false),
        "awaited-peers" => mesh(meter, spec, [count / 64, 64], true),
        "endpoints" => mesh(meter, spec, [count, 1], false),
        "regions" => regions(meter, spec, count),
        "operations" => operations(meter, spec, count),
        "masked-messages" => ranks(meter, spec, count, RANKS * count),
        "held-messages" => ranks(meter, spec, count, 64),
        "bytes" => message(meter, spec, count),
        _ => Err(format!("there is no case {case:?}").into()),
    }?;
    Ok(json!({ "nanoseconds": meter.nanoseconds, "bytes": meter.bytes[1] - meter.bytes[0] }))
}

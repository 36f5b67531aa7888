//! What the demo does. Each act checks its payloads, and says what it did.

use barewire::fabric::{Access, Atomic, AtomicOp, Buffer, EndpointOptions, RemoteAddress};

use super::stage::Stage;
use crate::failure::{Failure, Result};
use crate::pattern;

type Act = fn(&mut Stage<'_>) -> Result<String>;

pub const ALL: [(&str, Act); 6] = [
    ("datagrams", datagrams),
    ("bad cable", bad_cable),
    ("messages", messages),
    ("RMA", remote_memory),
    ("atomics", atomics),
    ("shm", shared_memory),
];

fn payload(len: usize, number: u32) -> Buffer<'static> {
    let mut buffer = Buffer::zeroed(len);
    pattern::fill(&mut buffer, number);
    buffer
}

fn check(bytes: &[u8], len: usize, number: u32) -> Result {
    if bytes.len() == len && pattern::holds(bytes, number) {
        return Ok(());
    }
    Err(Failure::new(format_args!("payload {number}, of {len} bytes, arrived damaged")))
}

fn datagrams(stage: &mut Stage<'_>) -> Result<String> {
    let [a, b] = stage.join(|queue| EndpointOptions::datagram(queue))?;
    let longest = stage.a.worker.max_datagram();
    for (len, number) in (0..=longest).zip(0..) {
        stage.b.worker.receive(b.endpoint, Buffer::zeroed(longest)).post()?;
        stage.a.worker.send(a.peer, payload(len, number)).post()?;
        stage.next_at_a()?;
        check(stage.next_at_b()?.bytes(), len, number)?;
    }
    Ok(format!("ARP, then UDP of every size from 0 to {longest} bytes"))
}

fn bad_cable(stage: &mut Stage<'_>) -> Result<String> {
    stage.spoil_cable();
    Ok("from here on it drops 10% of frames, and repeats, reorders and corrupts others".into())
}

fn messages(stage: &mut Stage<'_>) -> Result<String> {
    const COUNT: u32 = 22;
    let [a, b] = stage.join(|queue| EndpointOptions::reliable(queue))?;
    let len = |tag: u32| (1 << tag) / 2;
    for tag in 0..COUNT {
        stage.a.worker.send(a.peer, payload(len(tag), tag)).tag(tag.into()).post()?;
    }
    for tag in (0..COUNT).rev() {
        stage.b.worker.receive(b.endpoint, Buffer::zeroed(len(tag))).tag(tag.into()).post()?;
        check(stage.next_at_b()?.bytes(), len(tag), tag)?;
    }
    (0..COUNT).try_for_each(|_| stage.next_at_a().map(drop))?;
    Ok(format!("{COUNT} of 0 B to 1 MiB, picked out by tag, last first"))
}

fn remote_memory(stage: &mut Stage<'_>) -> Result<String> {
    const LEN: usize = 256 << 10;
    let [a, _] = stage.join(|queue| EndpointOptions::reliable(queue))?;
    let region = stage.b.worker.register(Buffer::zeroed(LEN), Access::ReadWrite).post()?;
    let remote = RemoteAddress { key: stage.b.worker.key(region)?, offset: 0 };
    stage.a.worker.write(a.peer, payload(LEN, 1), remote).post()?;
    stage.next_at_a()?;
    check(stage.b.worker.region(region)?, LEN, 1)?;
    stage.a.worker.read(a.peer, Buffer::zeroed(LEN), remote).post()?;
    check(stage.next_at_a()?.bytes(), LEN, 1)?;
    Ok("256 KiB written to b's memory, and read back".into())
}

fn atomics(stage: &mut Stage<'_>) -> Result<String> {
    const COUNT: u64 = 200;
    let [a, _] = stage.join(|queue| EndpointOptions::reliable(queue))?;
    let region = stage.b.worker.register(Buffer::zeroed(8), Access::ReadWrite).post()?;
    let remote = RemoteAddress { key: stage.b.worker.key(region)?, offset: 0 };
    for before in 0..COUNT {
        let add = Atomic::new(AtomicOp::Sum, &[1u64]);
        stage.a.worker.fetch_atomic(a.peer, add, Buffer::zeroed(8), remote).post()?;
        if stage.next_at_a()?.bytes() != before.to_ne_bytes() {
            return Err(Failure::new(format_args!("fetch-add {before} gave the wrong value")));
        }
    }
    Ok(format!("{COUNT} fetch-adds, each applied exactly once"))
}

fn shared_memory(stage: &mut Stage<'_>) -> Result<String> {
    stage.leave_the_nics()?;
    messages(stage).and_then(|_| remote_memory(stage)).and_then(|_| atomics(stage))?;
    Ok("the same messages, RMA and atomics through real shared memory, with no NIC".into())
}

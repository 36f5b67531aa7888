//! What the demo does. Each act checks its payloads, and says what it did.

use barewire::fabric::{Buffer, EndpointOptions};

use super::stage::Stage;
use crate::failure::{Failure, Result};
use crate::pattern;

type Act = fn(&mut Stage<'_>) -> Result<String>;

pub const ALL: [(&str, Act); 1] = [("datagrams", datagrams)];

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

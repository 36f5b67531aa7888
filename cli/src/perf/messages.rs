//! The client's loops for operations that send messages.

use std::time::{Duration, Instant};

use barewire::fabric::{Buffer, Operation};

use super::channel::{self, Channel};
use super::control;
use super::length::Length;
use super::results::Sample;
use super::{Op, Trial};
use crate::failure::Result;
use crate::pattern;

/// How long a datagram's answer is waited for. One that comes later is counted, but not timed.
const LONGEST_WAIT: Duration = Duration::from_millis(100);
/// The most sends between polls.
const BATCH: u64 = 256;

/// Sends a message, waits for it to come back, and repeats.
pub fn ping_pong(channel: &mut Channel<'_>, trial: Trial, length: &Length<'_>) -> Result<Sample> {
    let mut sample = Sample::default();
    let mut spare = Some(channel::buffer(trial.size)?);
    // Enough of a message to tell it from its neighbours, or else all of it.
    let checked = if trial.verify { trial.size } else { trial.size.min(8) };

    // Each round trip starts when the last one ended, which spares a look at the clock.
    let mut now = Instant::now();
    while length.left(sample.sent, now) > 0
        && let Some(mut ping) = spare
    {
        let number = sample.sent as u32;
        pattern::fill(&mut ping[..checked], number);
        let start = if trial.verify { Instant::now() } else { now };
        spare = channel.send(ping, trial.size)?;
        sample.sent += 1;

        let mut is_answered = false;
        while !is_answered || spare.is_none() {
            let Some(done) = channel.next()? else {
                if trial.op == Op::Dgram {
                    now = Instant::now();
                    is_answered |= now - start > LONGEST_WAIT;
                }
                continue;
            };
            if done.operation() == Operation::Send {
                spare = done.into_buffer();
                continue;
            }
            now = Instant::now();
            let pong = done.bytes();
            let holds =
                |number| pong.len() == trial.size && pattern::holds(&pong[..checked], number);
            if holds(number) {
                sample.time(now - start);
                is_answered = true;
            } else if !control::is_control(pong) {
                let is_late = trial.op == Op::Dgram && (0..number).rev().take(1024).any(holds);
                sample.damaged += u64::from(!is_late);
                sample.late += u64::from(is_late);
                is_answered |= !is_late;
            }
            channel.recycle(done)?;
        }
    }
    Ok(sample)
}

/// Sends messages as fast as the endpoint takes them.
pub fn stream(channel: &mut Channel<'_>, trial: Trial, length: &Length<'_>) -> Result<Sample> {
    let buffers = (0..trial.window()).map(|_| channel::buffer(trial.size));
    let mut spare: Vec<Buffer<'_>> = buffers.collect::<Result<_>>()?;
    let mut sent = 0;
    loop {
        let left = length.left(sent, Instant::now());
        if left == 0 && spare.len() == trial.window() {
            return Ok(Sample { sent, ..Sample::default() });
        }
        for _ in 0..left.min(BATCH) {
            let Some(mut buffer) = spare.pop() else { break };
            if trial.verify {
                // A datagram that is too short to say which it is must always be the same.
                let is_nameless = trial.op == Op::Dgram && pattern::claimed(&buffer).is_none();
                pattern::fill(&mut buffer, if is_nameless { 0 } else { sent as u32 });
            }
            spare.extend(channel.send(buffer, trial.size)?);
            channel.expect_silence();
            sent += 1;
        }
        channel.poll()?;
        while let Some(done) = channel.pop()? {
            match done.operation() {
                Operation::Send => spare.extend(done.into_buffer()),
                _ => channel.recycle(done)?,
            }
        }
    }
}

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
///
/// The clock is read, and the last answer's buffer is posted again, while the next message is on its
/// way. So a round trip is timed from one send to the next, unless filling and checking would count.
pub fn ping_pong(channel: &mut Channel<'_>, trial: Trial, length: &Length<'_>) -> Result<Sample> {
    let mut sample = Sample::default();
    let mut spare = Some(channel::buffer(trial.size)?);
    // Enough of a message to tell it from its neighbours, or else all of it.
    let checked = if trial.verify { trial.size } else { trial.size.min(8) };

    let (mut start, mut is_untimed, mut answer) = (Instant::now(), false, None);
    while length.left(sample.sent, start) > 0
        && let Some(mut ping) = spare
    {
        let number = sample.sent as u32;
        pattern::fill(&mut ping[..checked], number);
        if !is_untimed {
            start = Instant::now();
        }
        spare = channel.send(ping, trial.size)?;
        sample.sent += 1;
        if std::mem::take(&mut is_untimed) {
            let last = std::mem::replace(&mut start, Instant::now());
            sample.time(start - last);
        }
        answer.take().map_or(Ok(()), |buffer| channel.receive(buffer))?;

        let mut is_answered = false;
        while !is_answered || spare.is_none() {
            let Some(done) = channel.completions.pop() else {
                channel.poll()?;
                is_answered |= trial.op == Op::Dgram
                    && channel.completions.is_empty()
                    && start.elapsed() > LONGEST_WAIT;
                continue;
            };
            if !channel.accepts(&done)? {
                continue;
            } else if done.operation() == Operation::Send {
                spare = done.into_buffer();
                continue;
            }
            let (pong, ended) = (done.bytes(), trial.verify.then(Instant::now));
            let holds =
                |number| pong.len() == trial.size && pattern::holds(&pong[..checked], number);
            if !is_answered && holds(number) {
                ended.inspect(|&ended| sample.time(ended - start));
                (is_answered, is_untimed, answer) = (true, ended.is_none(), done.into_buffer());
                continue;
            } else if !control::is_control(pong) {
                let is_late = trial.op == Op::Dgram && (0..=number).rev().take(1024).any(holds);
                sample.damaged += u64::from(!is_late);
                sample.late += u64::from(is_late);
                is_answered |= !is_late;
            }
            channel.recycle(done)?;
        }
    }
    if is_untimed {
        sample.time(start.elapsed());
    }
    answer.map_or(Ok(()), |buffer| channel.receive(buffer)).map(|()| sample)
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
        let mut batch = left.min(BATCH);
        // An inject leaves its buffer free, so one that need not be filled serves for all.
        if let Some(buffer) =
            spare.last().filter(|it| !trial.verify && it.len() <= channel.worker.max_inject())
        {
            (0..batch).try_for_each(|_| channel.inject(buffer))?;
            channel.expect_silence();
            sent += std::mem::take(&mut batch);
        }
        for _ in 0..batch {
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
        while let Some(done) = channel.completions.pop() {
            match done.operation() {
                _ if !channel.accepts(&done)? => {}
                Operation::Send => spare.extend(done.into_buffer()),
                _ => channel.recycle(done)?,
            }
        }
    }
}

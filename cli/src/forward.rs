//! `fwd`: forward between two ports, or back out of one.

use std::thread;
use std::time::Duration;

use barewire::{ArenaPlan, Burst, Counters, PortSpec, Queue};
use clap::{Args, ValueEnum};

use crate::failure::{Failure, Result};
use crate::nic::{self, BurstSize};
use crate::traffic::{self, Job, Run};

/// How long a thread sleeps on one of two queues, while frames may be waiting on the other.
const TURN: Duration = Duration::from_millis(4);

#[derive(Args)]
pub struct Options {
    /// The port to forward back out of; give two to forward between them
    #[arg(long, required = true)]
    port: Vec<PortSpec>,
    /// What to do to each frame
    #[arg(long, value_enum, ignore_case = true, default_value = "io")]
    mode: Mode,
    #[command(flatten)]
    burst: BurstSize,
    #[command(flatten)]
    traffic: traffic::Options,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Mode {
    /// Nothing
    Io,
    /// Swap its source and destination MAC addresses
    Macswap,
}

pub fn run(options: &Options) -> Result {
    let specs = &options.port;
    match &specs[..] {
        [a, b] if a.queues() != b.queues() => {
            return Err(Failure::usage(format_args!(
                "each queue forwards to its twin, so {a} and {b} need the same number of queues"
            )));
        }
        [_] | [_, _] => {}
        _ => return Err(Failure::usage("--port: fwd takes one port or two")),
    }

    let run = Run::new(&options.traffic)?;
    let arena = specs.iter().fold(ArenaPlan::new(), ArenaPlan::port).build()?;
    let ports = specs.iter().map(|spec| nic::open_promiscuous(spec, &arena));
    let ports = ports.collect::<Result<Vec<_>>>()?;
    let job = |index| {
        let queues = ports.iter().map(|port| Ok(port.queue(index)?)).collect::<Result<Vec<_>>>()?;
        let outgoing = queues.iter().map(|_| Burst::new()).collect();
        Ok(Forward { queues, outgoing, mode: options.mode, size: options.burst })
    };
    let jobs = (0..ports[0].info().queues).map(job).collect::<Result<_>>()?;
    run.drive(&arena, ports, jobs)
}

struct Forward<'m> {
    /// One queue of each port. The first feeds the last, and the last the first.
    queues: Vec<Queue<'m>>,
    /// The frames on their way out of each queue. No more are taken in until they have gone, so a
    /// slow port holds back the one that feeds it, and nothing is lost in between.
    outgoing: Vec<Burst<'m>>,
    mode: Mode,
    size: BurstSize,
}

#[inline]
fn swap_macs(frame: &mut [u8]) {
    if let Some(addresses) = frame.first_chunk_mut::<12>() {
        let (destination, source) = addresses.split_at_mut(6);
        destination.swap_with_slice(source);
    }
}

impl Job for Forward<'_> {
    #[inline]
    fn step(&mut self, most: usize) -> Result<usize> {
        let mut count = 0;
        for (to, burst) in self.outgoing.iter_mut().enumerate() {
            let from = self.queues.len() - 1 - to;
            if burst.is_empty() {
                *burst = self.size.at_most(most - count);
                count += self.queues[from].receive(burst)?;
                if self.mode == Mode::Macswap {
                    burst.iter_mut().for_each(|frame| swap_macs(frame));
                }
            }
            if !burst.is_empty() {
                self.queues[to].send(burst)?;
            }
        }
        Ok(count)
    }

    fn wait(&mut self, timeout: Duration) -> Result {
        if self.outgoing.iter().any(|burst| !burst.is_empty()) {
            thread::sleep(traffic::FULL_RING_NAP);
            return Ok(());
        }
        let timeout = if self.queues.len() == 1 { timeout } else { TURN };
        self.queues.iter_mut().try_for_each(|queue| Ok(queue.wait(timeout)?))
    }

    fn flush(&mut self) -> Result<usize> {
        let sides = self.queues.iter_mut().zip(&mut self.outgoing);
        sides.map(|(queue, burst)| nic::flush(queue, burst)).sum()
    }

    fn counters(&self) -> Counters {
        let mut total = Counters::default();
        self.queues.iter().for_each(|queue| total += queue.counters());
        total
    }
}

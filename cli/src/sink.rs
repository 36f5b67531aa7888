//! `sink`: count frames.

use std::time::Duration;

use barewire::{Arena, Counters, PortSpec, Queue};
use clap::Args;

use crate::failure::Result;
use crate::nic::{self, BurstSize};
use crate::traffic::{self, Job, Run};

#[derive(Args)]
pub struct Options {
    /// The port to receive on
    #[arg(long)]
    port: PortSpec,
    #[command(flatten)]
    burst: BurstSize,
    #[command(flatten)]
    traffic: traffic::Options,
}

pub fn run(options: &Options) -> Result {
    let run = Run::new(&options.traffic)?;
    let arena = Arena::for_port(&options.port)?;
    let port = nic::open_promiscuous(&options.port, &arena)?;
    let jobs = nic::queues(&port)?.into_iter().map(|queue| Sink { queue, size: options.burst });
    run.drive(&arena, vec![port], jobs.collect())
}

struct Sink<'m> {
    queue: Queue<'m>,
    size: BurstSize,
}

impl Job for Sink<'_> {
    #[inline]
    fn step(&mut self, most: usize) -> Result<usize> {
        let mut burst = self.size.at_most(most);
        let count = self.queue.receive(&mut burst)?;
        self.queue.free_burst(&mut burst);
        Ok(count)
    }

    fn wait(&mut self, timeout: Duration) -> Result {
        Ok(self.queue.wait(timeout)?)
    }

    fn flush(&mut self) -> Result<usize> {
        Ok(0)
    }

    fn counters(&self) -> Counters {
        *self.queue.counters()
    }
}

//! Two workers that one thread polls in turn.

use std::time::{Duration, Instant};

use barewire::Port;
use barewire::fabric::{
    Completion, CompletionQueue, Endpoint, EndpointOptions, Peer, Worker, WorkerPlan,
};
use barewire::mock::{Cable, Impairments, Lab};

use crate::failure::{Failure, Result};

/// In the lab's virtual time, which passes only while its NICs are polled, and in real time.
const PATIENCE: [Duration; 2] = [Duration::from_secs(10), Duration::from_secs(120)];

pub struct Stage<'m> {
    lab: Lab,
    cable: Cable,
    pub a: Node<'m>,
    pub b: Node<'m>,
}

pub struct Node<'m> {
    pub worker: Worker<'m>,
    completions: CompletionQueue<'m>,
}

/// A node's endpoint, and the other node's as its peer.
pub struct End {
    pub endpoint: Endpoint,
    pub peer: Peer,
}

impl<'m> Node<'m> {
    fn new(mut worker: Worker<'m>) -> Result<Self> {
        Ok(Self { completions: worker.completion_queue(256)?, worker })
    }
}

impl<'m> Stage<'m> {
    pub fn new(lab: Lab, cable: Cable, [a, b]: &[Port<'m>; 2]) -> Result<Self> {
        let on = |port: &Port<'m>| Node::new(WorkerPlan::new().build(port.queue(0)?, port.spec())?);
        Ok(Self { lab, cable, a: on(a)?, b: on(b)? })
    }

    /// Replaces both nodes with ones on the `shm` port.
    pub fn leave_the_nics(&mut self) -> Result {
        let local = || Node::new(Worker::open(&"shm".parse()?)?);
        (self.a, self.b) = (local()?, local()?);
        Ok(())
    }

    /// From now on the cable loses a frame in ten, and repeats, delays and damages others.
    pub fn spoil_cable(&self) {
        let bad = Impairments::seeded(1).loss(0.1).duplication(0.02).reordering(0.05);
        self.cable.impair(bad.corruption(0.02));
    }

    /// How many packets both nodes have sent again.
    pub fn retransmits(&self) -> u64 {
        [&self.a, &self.b].iter().map(|node| node.worker.statistics().retransmits).sum()
    }

    /// Opens an endpoint on each node, and introduces them.
    pub fn join(
        &mut self,
        options: for<'a> fn(&'a CompletionQueue<'m>) -> EndpointOptions<'a, 'm>,
    ) -> Result<[End; 2]> {
        let Self { a, b, .. } = self;
        let on_a = a.worker.endpoint(options(&a.completions))?;
        let on_b = b.worker.endpoint(options(&b.completions))?;
        Ok([
            End { endpoint: on_a, peer: a.worker.insert(on_a, b.worker.address(on_b)?)? },
            End { endpoint: on_b, peer: b.worker.insert(on_b, a.worker.address(on_a)?)? },
        ])
    }

    pub fn next_at_a(&mut self) -> Result<Completion<'m>> {
        self.next(|stage| stage.a.completions.pop())
    }

    pub fn next_at_b(&mut self) -> Result<Completion<'m>> {
        self.next(|stage| stage.b.completions.pop())
    }

    /// Polls both nodes until `pop` has a completion, which must be a success.
    fn next(
        &mut self,
        pop: impl Fn(&mut Self) -> Option<Completion<'m>>,
    ) -> Result<Completion<'m>> {
        let (deadline, start) = (self.lab.elapsed() + PATIENCE[0], Instant::now());
        while self.lab.elapsed() < deadline && start.elapsed() < PATIENCE[1] {
            if let Some(done) = pop(self) {
                return done.result().map(|()| done).map_err(Failure::new);
            }
            self.a.worker.poll()?;
            self.b.worker.poll()?;
        }
        Err(Failure::new("an operation never completed"))
    }
}

//! Workers on several queues of one port, with the real drivers on a model of the NIC.
//!
//! They call and are called by two other hosts and each other, from services of their own and from one
//! that they share. Meanwhile frames are lost, and workers stall, come back, stop for good and are
//! dropped. Every call between workers that last must get its own answer, once.

mod node;

use std::collections::BTreeMap;
use std::mem::MaybeUninit;
use std::time::Duration;

use barewire::fabric::{Address, WorkerPlan};
use barewire::mock::{Impairments, Lab, Model, VirtioFeature, VirtioOptions};
use barewire::{ArenaPlan, DropReason, Port, PortSpec};

use self::node::{Call, Node, SHARED};
use super::random::Random;
use crate::rewired::Rewired;

/// How much virtual time the calls have, once the last has been made.
const PATIENCE: Duration = Duration::from_secs(30);
const FAR_HOSTS: usize = 2;

/// How often each kind of thing happened.
pub type Tally = BTreeMap<&'static str, u64>;

/// Runs one seed, and panics if a rule is broken.
pub fn simulate(seed: u64) -> Tally {
    let mut random = Random::new(seed);
    let virtio = VirtioOptions::new().queue_pairs(4);
    let (model, queues) = match random.below(4) {
        0 => (Model::E1000e, 2),
        1 => (Model::Igb, 2 + random.index(3)),
        kind => (Model::Virtio(virtio.offer(VirtioFeature::Rss, kind == 2)), 2 + random.index(3)),
    };
    let ring = random.pick(&[16, 32, 64]);
    let spec = |host: usize| -> PortSpec {
        let queues = if host == 0 { queues } else { 1 };
        let keys = format!("hugepages=off,ring={ring},queues={queues},ip=198.18.0.{}", host + 1);
        format!("mock:virtio,{keys}").parse().unwrap()
    };
    let specs: [_; 1 + FAR_HOSTS] = std::array::from_fn(spec);
    let arena = specs.iter().fold(ArenaPlan::new(), ArenaPlan::port).build().unwrap();
    let plan = WorkerPlan::small().peers(32).sends(64).eager_size(16 << 10).packets_in_flight(512);
    let bytes = plan.memory_needed(&specs[0]).unwrap();
    let mut memory = vec![MaybeUninit::uninit(); bytes * (queues + FAR_HOSTS)];
    let mut blocks = memory.chunks_mut(bytes);

    let lab = Lab::new();
    let (switch, mut nodes, mut tally) = (lab.switch(), Vec::new(), Tally::new());
    let loss = random.pick(&[0.0, 0.0, 0.01, 0.05]);
    for (host, spec) in specs.iter().enumerate() {
        let nic =
            lab.add(if host == 0 { model.clone() } else { Model::Virtio(VirtioOptions::new()) });
        let cable = switch.connect(&nic);
        cable.set_back_pressure(false);
        cable.impair(Impairments::seeded(random.word()).loss(loss).reordering(loss));
        let port =
            Port::from_pci(Rewired::without_interrupts(nic.function()), spec, &arena).unwrap();
        let vacant = random.index(4 * queues) as u16;
        for index in 0..port.info().queues {
            if host == 0 && index == vacant {
                *tally.entry("queues with no worker").or_default() += 1;
                continue;
            }
            let (queue, block) = (port.queue(index).unwrap(), blocks.next().unwrap());
            let worker = plan.build_in(queue, spec, block, random.word().into()).unwrap();
            nodes.push(Node::new(worker, host, host > 0 || random.chance(0.7)));
        }
    }
    Run { lab, random, nodes, calls: Vec::new(), tally: &mut tally }.run();
    assert_eq!(arena.free_frames(), arena.frames(), "frames were lost");
    tally
}

struct Run<'a, 'm> {
    lab: Lab,
    random: Random,
    nodes: Vec<Node<'m>>,
    calls: Vec<Call>,
    tally: &'a mut Tally,
}

impl Run<'_, '_> {
    fn run(mut self) {
        for _ in 0..10 + self.random.below(30) {
            if self.random.chance(0.1) {
                self.upset();
            } else {
                self.call();
            }
            (0..self.random.below(8)).for_each(|_| _ = self.round());
        }
        let (deadline, mut pause) = (self.lab.elapsed() + PATIENCE, Duration::ZERO);
        while let Some(call) = self.calls.iter().find(|it| !it.is_answered && !self.is_excused(it))
        {
            assert!(self.lab.elapsed() < deadline, "a call between queues has no answer: {call:?}");
            pause = if self.round() { Duration::ZERO } else { pause + pause / 4 + STEP };
            self.lab.advance(pause);
        }
        for call in &self.calls {
            let failure = call.failure.filter(|_| !self.is_excused(call));
            assert!(failure.is_none(), "a call between queues failed: {call:?}");
        }
        self.count("calls answered", self.calls.iter().filter(|it| it.is_answered).count() as u64);
        self.nodes.iter_mut().for_each(Node::close);
        (0..8).for_each(|_| _ = self.round());
        (0..self.nodes.len()).for_each(|node| self.drop_worker(node));
    }

    fn count(&mut self, what: &'static str, count: u64) {
        *self.tally.entry(what).or_default() += count;
    }

    /// Polls each worker that is running, and says whether anything happened.
    fn round(&mut self) -> bool {
        let (now, count) = (self.lab.elapsed(), self.nodes.len());
        let (first, mut work) = (self.random.index(count), 0);
        for node in (0..count).map(|step| (first + step) % count) {
            if self.nodes[node].resumes_at <= now {
                work += self.nodes[node].poll(node, &mut self.calls);
            }
        }
        self.lab.advance(STEP);
        work > 0
    }

    fn call(&mut self) {
        let [caller, callee] = [(); 2].map(|()| self.random.index(self.nodes.len()));
        let [from_shared, to_shared] =
            [caller, callee].map(|node| self.nodes[node].has_shared() && self.random.chance(0.5));
        let (host, len) = (self.nodes[callee].host, self.random.pick(&[8, 8, 900, node::LONGEST]));
        let address = match to_shared {
            true => Address::new([198, 18, 0, host as u8 + 1].into(), SHARED),
            false => self.nodes[callee].address,
        };
        let takes = |&node: &usize| match to_shared {
            true => self.nodes[node].host == host && self.nodes[node].has_shared(),
            false => node == callee,
        };
        let callees = (0..self.nodes.len()).filter(takes).collect();
        if !self.nodes[caller].is_lost() {
            self.count("calls from a shared service", u64::from(from_shared));
            self.nodes[caller].call(from_shared, address, self.calls.len(), len);
            self.calls.push(Call::new(caller, from_shared, callees, len));
        }
    }

    /// Something befalls a worker of the port with several queues.
    fn upset(&mut self) {
        let node = self.random.index(self.nodes.len() - FAR_HOSTS);
        match self.random.below(4) {
            _ if self.nodes[node].is_lost() => {}
            0 => {
                self.count("workers dropped", 1);
                self.nodes[node].close();
                (0..8).for_each(|_| _ = self.round());
                self.drop_worker(node);
            }
            1 => {
                self.count("workers that stall for good", 1);
                self.nodes[node].resumes_at = Duration::MAX;
            }
            _ => {
                self.count("workers that stall for a while", 1);
                let pause = self.random.span(Duration::from_millis(5));
                self.nodes[node].resumes_at = self.lab.elapsed() + pause;
            }
        }
    }

    fn drop_worker(&mut self, node: usize) {
        if let Some(counters) = self.nodes[node].drop_worker() {
            self.count("frames handed over", counters.handed_over);
            self.count("frames for a full inbox", counters.drops.get(DropReason::WorkerBehind));
        }
    }

    fn is_excused(&self, call: &Call) -> bool {
        call.callees.iter().chain([&call.caller]).any(|&node| self.nodes[node].is_lost())
    }
}

/// The least time that a round of polls takes.
const STEP: Duration = Duration::from_micros(10);

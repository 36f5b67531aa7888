//! Endpoints, peers and connections that are opened and closed at random, under traffic and loss.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use barewire::DropReason;
use barewire::fabric::{
    Access, Address, Buffer, Claim, Completion, ConnectionEventKind as Event, Endpoint,
    EndpointOptions, Operation, Peer, Region, RemoteAddress, WorkerPlan,
};
use barewire_tests::sim::net::{Faults, Links};
use barewire_tests::sim::payload::{assert_same, payload};
use barewire_tests::sim::random::Random;

use crate::bed::Bed;
use crate::host::{Host, buffer};
use crate::rigs::ip;

const HOSTS: usize = 3;
/// Each host's two reliable endpoints, then its two connected ones, are on the services from here.
const SERVICE: u16 = 7000;
const LENGTHS: [usize; 4] = [0, 8, 2000, 6000];

/// Where a live connection is, as far as calls and events have told.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Stage {
    Requested,
    Opening,
    Open,
}

/// An application. It keeps its handles after they have gone stale, and uses them.
struct Churner<'b> {
    host: Host<'b>,
    endpoints: [Endpoint; 4],
    peers: Vec<Peer>,
    claims: Vec<(Endpoint, Claim)>,
    stages: HashMap<Peer, Stage>,
    /// The contexts of its operations, each with the region of a multi-receive.
    pending: BTreeMap<u64, Option<Region>>,
    /// The numbers of the messages that it has received.
    received: BTreeSet<u64>,
}

impl<'b> Churner<'b> {
    fn new(host: Host<'b>) -> Self {
        host.worker().close(host.endpoint, Duration::ZERO).unwrap();
        host.worker().register(Buffer::zeroed(6000), Access::ReadWrite).key(0).post().unwrap();
        let (endpoints, peers) = ([host.endpoint; 4], vec![host.peer]);
        let (claims, stages, pending, received) = Default::default();
        let mut churner = Self { host, endpoints, peers, claims, stages, pending, received };
        (0..4).for_each(|which| churner.reopen(which, false));
        churner
    }

    fn reopen(&mut self, which: usize, shares: bool) {
        let (mut worker, queue) = (self.host.worker(), self.host.queue.borrow());
        let _ = worker.close(self.endpoints[which], Duration::ZERO);
        let mut options =
            [EndpointOptions::reliable, EndpointOptions::connected][which / 2](&queue);
        if shares {
            options = options.share_receives(self.endpoints[0]);
        }
        if let Ok(endpoint) = worker.endpoint(options.service(SERVICE + which as u16)) {
            self.endpoints[which] = endpoint;
            let _ = worker.listen(endpoint, 1);
        }
    }

    fn manage(&mut self, random: &mut Random) {
        self.read_events();
        let (which, peer) = (random.index(4), self.any_peer(random));
        let service = SERVICE + (which & 2 | random.index(2)) as u16;
        let (address, endpoint) =
            (Address::new(ip(random.index(HOSTS)), service), self.endpoints[which]);
        let mut worker = self.host.worker();
        match random.below(16) {
            0 => {
                drop(worker);
                self.reopen(which, random.chance(0.4));
            }
            1 => _ = worker.remove(peer),
            2..7 if which < 2 => self.peers.extend(worker.insert(endpoint, address).ok()),
            2..7 => {
                if let Ok(peer) = worker.connect(endpoint, address, b"") {
                    self.peers.push(peer);
                    assert_eq!(self.stages.insert(peer, Stage::Opening), None);
                }
            }
            7 if worker.reject(peer, b"").is_ok() => {
                assert_eq!(self.stages.remove(&peer), Some(Stage::Requested));
            }
            8..11 if worker.shutdown(peer).is_ok() => {
                assert!(self.stages.remove(&peer).is_none_or(|it| it == Stage::Open));
            }
            _ => {
                let is_asking = |it: &&Peer| self.stages.get(it) == Some(&Stage::Requested);
                if let Some(&peer) = self.peers.iter().find(is_asking)
                    && worker.accept(peer, self.endpoints[2 | which], b"").is_ok()
                {
                    self.stages.insert(peer, Stage::Opening);
                }
            }
        }
    }

    fn any_peer(&self, random: &mut Random) -> Peer {
        random.pick(&self.peers[self.peers.len().saturating_sub(5)..])
    }

    fn post(&mut self, random: &mut Random, context: u64) {
        let (peer, endpoint) = (self.any_peer(random), random.pick(&self.endpoints));
        let (len, mut region, mut worker) = (random.pick(&LENGTHS), None, self.host.worker());
        let (bytes, remote) = (buffer(context as usize, len), RemoteAddress::default());
        let posted = match random.below(12) {
            0..4 => worker.send(peer, bytes).data(context).context(context).post(),
            4 => worker.write(peer, bytes, remote).data(context).context(context).post(),
            5 => worker.read(peer, bytes, remote).context(context).post(),
            6 => worker.receive(endpoint, bytes).context(context).post(),
            7 => worker.receive(endpoint, bytes).from(peer).context(context).post(),
            8 => {
                let Ok(inbox) = worker.register(bytes, Access::Local).post() else { return };
                let posted =
                    worker.receive_many(endpoint, *region.insert(inbox), 1).context(context).post();
                posted.inspect_err(|_| _ = worker.deregister(inbox).unwrap())
            }
            9 => {
                let claimed = worker.peek(endpoint).claim().ok().flatten();
                return self.claims.extend(claimed.map(|(_, claim)| (endpoint, claim)));
            }
            10 if let Some((endpoint, claim)) = self.claims.pop() => {
                worker.receive(endpoint, bytes).claimed(claim).context(context).post()
            }
            _ => {
                return self.pending.keys().take(1).for_each(|&it| _ = worker.cancel(endpoint, it));
            }
        };
        self.pending.extend(posted.ok().map(|()| (context, region)));
    }

    fn read_events(&mut self) {
        while let Some(event) = self.host.worker().pop_event() {
            let stage = match (self.stages.remove(&event.peer()), event.kind()) {
                (None, Event::Requested) => Stage::Requested,
                (Some(Stage::Opening), Event::Connected) => Stage::Open,
                (Some(Stage::Opening), Event::Rejected)
                | (Some(Stage::Open), Event::Shutdown)
                | (Some(_), Event::Failed(_)) => continue,
                (stage, kind) => panic!("{kind:?} came at {stage:?}"),
            };
            self.peers.push(event.peer());
            self.stages.insert(event.peer(), stage);
        }
    }

    fn read_completions(&mut self) {
        while let Some(done) = self.host.pop() {
            self.peers.extend(done.peer().filter(|it| !self.peers.contains(it)));
            if done.operation() == Operation::RemoteWrite {
                continue;
            }
            let region = *self.pending.get(&done.context()).expect("it is pending");
            if done.operation() == Operation::Receive {
                self.check_message(&done, region);
            }
            if region.is_none() || done.operation() == Operation::Release {
                self.pending.remove(&done.context());
                region.inspect(|&it| _ = self.host.worker().deregister(it).unwrap());
            }
        }
    }

    fn check_message(&mut self, done: &Completion, region: Option<Region>) {
        let Some(number) = done.data().filter(|_| done.result().is_ok()) else { return };
        let inbox = region.map(|it| self.host.contents(it));
        let bytes = inbox.as_ref().map_or(done.bytes(), |it| &it[done.offset()..][..done.len()]);
        assert_same(bytes, &payload(number as usize, done.len()), number);
        assert!(self.received.insert(number), "message {number} came twice");
    }

    /// Rejects every request, and says whether each connect has had its answer.
    fn is_settled(&mut self) -> bool {
        self.read_completions();
        self.read_events();
        let mut worker = self.host.worker();
        self.stages.retain(|&peer, _| worker.peer_address(peer).is_some());
        let asking = self.peers.iter().filter(|it| self.stages.get(it) == Some(&Stage::Requested));
        let rejected: Vec<_> =
            asking.copied().filter(|&it| worker.reject(it, b"").is_ok()).collect();
        rejected.iter().for_each(|peer| _ = self.stages.remove(peer));
        self.stages.values().all(|&stage| stage == Stage::Open)
    }
}

/// Says how many messages arrived.
fn churn(seed: u64) -> usize {
    let random = &mut Random::new(seed);
    let bed = Bed::simulated(seed, Links { refuses: random.chance(0.5), ..Links::default() });
    bed.ground.net.set_faults(Faults { loss: random.pick(&[0.0, 0.2]), ..Faults::default() });
    let plan = WorkerPlan::small().sends(400).endpoints(8).peers(random.pick(&[4, 32]));
    let plan = plan.stored_messages(random.pick(&[1, 32])).events(random.pick(&[1, 4]));
    let plan = plan.replies(random.pick(&[1, 8])).silence_limit(Duration::from_millis(20));
    let mut all = [(); HOSTS].map(|()| Churner::new(bed.host(&plan)));
    let (pace, unrest) = (Duration::from_micros(random.pick(&[5, 100])), random.pick(&[0.15, 0.5]));
    for context in 0..600 {
        let churner = &mut all[random.index(HOSTS)];
        if random.chance(unrest) {
            churner.manage(random)
        } else {
            churner.post(random, context)
        }
        random.chance(0.5).then(|| churner.read_completions());
        bed.pass(random.span(pace));
    }
    bed.ground.net.heal();
    bed.until(|| all.each_mut().map(Churner::is_settled) == [true; HOSTS]);
    for churner in &mut all {
        let endpoints = churner.endpoints.into_iter().rev();
        endpoints.for_each(|it| _ = churner.host.worker().close(it, Duration::ZERO));
        bed.until(|| {
            churner.read_completions();
            churner.pending.is_empty() && churner.host.statistics().replies == 0
        });
        churner.read_completions();
        churner.host.assert_whole();
        assert_eq!(churner.host.statistics().peers, 0);
        assert_eq!(churner.host.worker().port_counters().drops.get(DropReason::Violation), 0);
    }
    all.iter().map(|it| it.received.len()).sum()
}

pub fn opening_and_closing_at_random_loses_no_operation_and_no_event() {
    let run =
        |seed| std::panic::catch_unwind(|| churn(seed)).unwrap_or_else(|_| panic!("seed {seed}"));
    assert!((0..200).map(run).sum::<usize>() > 1000);
}

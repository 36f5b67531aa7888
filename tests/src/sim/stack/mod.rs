//! The whole stack under a random workload and random faults, all of which one seed decides.
//!
//! A [run](simulate) takes its steps, and checks each refusal and completion as it comes:
//!
//! | Rule | Checked in |
//! |---|---|
//! | An accepted operation completes once; a refused one has no effect and hands its buffer back | `ledger` |
//! | Nothing touches a buffer outside its bounds, or after its completion | `ledger` |
//! | Messages arrive whole and once, and match in the order sent | `receipts`, `mail` |
//! | Writes, reads and atomics are applied once, and only where allowed | `memory` |
//! | An operation fails only if its peer did; a pool is full only if it is in use | `outcomes` |
//! | A reply reaches only the life that asked; what says that it had no effect has none | `receipts`, `mail`, `memory` |
//! | A closed endpoint delivers what it had accepted, or has a reason to say that it did not | `upsets` |
//! | A peer that stalls holds up no other | `ending` |
//! | A poll is bounded and does not allocate | [`process`](super::process) |
//! | Once faults stop, all work ends and every pool is whole | `ending` |

mod ending;
mod ledger;
mod mail;
mod memory;
mod messages;
mod node;
mod outcomes;
mod receipts;
mod scenario;
mod upsets;

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use barewire::fabric::Operation;
use barewire_hal_core::{Clock, Instant};

use self::ledger::Ledger;
use self::mail::Mail;
use self::memory::Memory;
use self::node::{Node, TRANSMITS, ip};
use self::scenario::{Action, Scenario};
use super::net::{Net, Packet};
use super::random::Random;

/// A run whose nodes wake more often than this is going round in circles.
const MAX_WAKES: u64 = 1_000_000;

/// When a node that has stalled polls again.
const NEVER: Instant = Instant(u64::MAX);

/// How often each thing of note has happened.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tally(pub BTreeMap<&'static str, u64>);

impl Tally {
    /// Counts `count` more of `what`.
    pub fn add(&mut self, what: &'static str, count: u64) {
        *self.0.entry(what).or_default() += count;
    }
}

/// Runs `seed`, printing each step, packet and completion if it `traces`. It panics if a rule is
/// broken.
pub fn simulate(seed: u64, traces: bool) -> Tally {
    let mut run = Run::new(seed, traces);
    run.idle(run.scenario.idling[0]);
    for _ in 0..run.scenario.steps {
        run.step();
        if run.random.chance(0.7) {
            let pause = run.random.span(run.scenario.pace);
            run.pass(pause);
        }
    }
    run.end();
    run.tally
}

struct Run {
    scenario: Scenario,
    random: Random,
    net: Net,
    nodes: Vec<Node>,
    /// Every packet so far.
    history: Arc<Mutex<Vec<Packet>>>,
    ledger: Ledger,
    mail: Mail,
    memory: Memory,
    /// Each node that has cancelled a transmit, with the node that that was for.
    withdrawals: BTreeSet<(usize, usize)>,
    /// When each pair of nodes last began to get errors from a firewall.
    rejections: BTreeMap<(usize, usize), Instant>,
    /// The pairs of which one has started behind such a firewall, so that their calls are rejected.
    firewalled: BTreeSet<(usize, usize)>,
    /// Nothing has gone wrong for so long that no operation may fail.
    is_calm: bool,
    wakes: u64,
    tally: Tally,
    traces: bool,
}

impl Run {
    fn new(seed: u64, traces: bool) -> Self {
        super::warnings::take();
        let mut random = Random::new(seed);
        let (scenario, mut memory) = (Scenario::new(&mut random), Memory::default());
        let (net, history) =
            (Net::new(random.word(), scenario.links), Arc::<Mutex<Vec<_>>>::default());
        net.set_faults(scenario.faults);
        let record = history.clone();
        net.set_filter(move |packet| {
            if traces {
                let (Packet { from, to, payload }, len) = (&packet, packet.payload.len());
                let start: String = payload.iter().take(56).map(|it| format!("{it:02x}")).collect();
                println!("{:16}{} > {} {len:5} {start}", "", from.ip(), to.ip());
            }
            record.lock().unwrap().push(packet.clone());
            true
        });
        let start = |node| Node::start(node, &net, &scenario, &mut memory, random.word());
        let nodes: Vec<_> = (0..scenario.mtus.len()).map(start).collect();
        let (ledger, mail, tally) = (Ledger::default(), Mail::new(nodes.len()), Tally::default());
        let mut run = Self {
            scenario,
            random,
            net,
            nodes,
            history,
            ledger,
            mail,
            memory,
            withdrawals: BTreeSet::new(),
            rejections: BTreeMap::new(),
            firewalled: BTreeSet::new(),
            is_calm: false,
            wakes: 0,
            tally,
            traces,
        };
        // A silent operation with context 0 could not be cancelled.
        let unused = run.ledger.open(0, Operation::Flush, None);
        run.ledger.entry(unused).is_open = false;
        run.trace(format_args!("{:?}", run.scenario));
        run
    }

    fn trace(&self, what: fmt::Arguments<'_>) {
        if self.traces {
            println!("{:14.9}  {what}", (self.net.now() - Instant(0)).as_secs_f64());
        }
    }

    fn any_node(&mut self) -> usize {
        self.random.index(self.nodes.len())
    }

    fn step(&mut self) {
        let (node, action) = (self.any_node(), self.scenario.action(&mut self.random));
        // A node talks to itself too, but less often.
        let other =
            Some(self.any_node()).filter(|&it| it != node).unwrap_or_else(|| self.any_node());
        let other = if node > 0 && self.random.chance(self.scenario.incast) { 0 } else { other };
        let (selector, now) = (self.selector(), self.net.now());
        if self.nodes[node].process.is_none() {
            return self.restart(node);
        } else if self.nodes[node].is_closed && action != Action::Kill {
            return;
        }
        match action {
            Action::Send | Action::Inject => self.send(node, other, action == Action::Inject),
            Action::Reply => self.reply(node),
            Action::Receive => self.receive(node, selector),
            Action::ReceiveMany => self.receive_many(node, selector),
            Action::Peek | Action::Claim => _ = self.peek(node, selector, action == Action::Claim),
            Action::Redeem => self.redeem(node),
            Action::Cancel => {
                let mut pending: Vec<_> = self.ledger.pending(node).collect();
                // Receives far outnumber the sends that are under way.
                if self.random.chance(0.5) {
                    pending.retain(|(_, entry)| entry.operation == Operation::Send);
                }
                if let Some(&(context, _)) = pending.get(self.random.index(pending.len())) {
                    self.cancel(node, context);
                }
            }
            Action::Flush => self.flush(node, other),
            Action::ChangeKey => self.change_key(node),
            Action::Write => self.visit(node, other, Operation::Write, true),
            Action::Read => self.visit(node, other, Operation::Read, true),
            Action::Overwrite => self.overwrite(node, other),
            Action::Atomic | Action::Trespass => {
                let is_allowed = action == Action::Atomic;
                let operation = self.random.pick(&TRANSMITS[if is_allowed { 4 } else { 2 }..]);
                self.visit(node, other, operation, is_allowed);
            }
            Action::Dawdle => {
                self.nodes[node].reads_from = now + self.random.span(20 * self.scenario.pace)
            }
            Action::Pause => {
                let longest = self.random.pick(&[20, 20, 400]) * self.scenario.pace;
                let span = self.random.span(longest);
                self.trace(format_args!("{node} stops polling for {span:?}"));
                self.nodes[node].polls_from = self.nodes[node].polls_from.max(now + span);
            }
            Action::Stall => {
                self.trace(format_args!("{node} stalls"));
                self.nodes[node].polls_from = NEVER;
            }
            Action::Reject => self.reject(node, other),
            Action::Partition => {
                let is_cut = self.random.chance(0.4);
                self.trace(format_args!("{node} and {other} are cut off: {is_cut}"));
                self.net.set_partition(ip(node), ip(other), is_cut);
            }
            Action::Kill => self.kill(node, false),
            Action::Exit | Action::Close => self.close(node, action == Action::Close),
            Action::Replay => self.replay(),
        }
    }

    /// Lets `span` pass, in which each node runs whenever it has something to do.
    fn pass(&mut self, span: Duration) {
        let end = self.net.now() + span;
        while self.advance(end) {}
        self.net.advance_to(end);
    }

    /// As [`pass`](Self::pass), with a poll each second, since a link's clock stands still without.
    fn idle(&mut self, mut span: Duration) {
        while !span.is_zero() {
            let step = span.min(Duration::from_secs(1));
            self.nodes.iter_mut().for_each(|it| it.is_stirred = true);
            self.pass(step);
            span -= step;
        }
    }

    /// Goes to the next moment at which anything happens, unless there is none until after `end`.
    fn advance(&mut self, end: Instant) -> bool {
        let now = self.net.now();
        let moments =
            self.nodes.iter().filter_map(|it| it.runs_at(now)).chain(self.net.next_event());
        let Some(next) = moments.min().filter(|&next| next <= end) else { return false };
        self.net.advance_to(next);
        let now = self.net.now();
        for node in 0..self.nodes.len() {
            if self.nodes[node].runs_at(now).is_some_and(|due| due <= now) {
                self.wake(node);
                self.end_if_delivered(node);
            }
        }
        true
    }

    /// Polls `node` until it would sleep, and reads its completions unless it is dawdling.
    fn wake(&mut self, node: usize) {
        self.wakes += 1;
        assert!(self.wakes < MAX_WAKES, "the nodes never come to rest");
        let it = &mut self.nodes[node];
        it.process.as_mut().expect("only the living run").run();
        it.is_stirred = false;
        let reads = it.reads_from <= self.net.now();
        if reads {
            it.reads_from = Instant(0);
            while let Some(done) = self.nodes[node].queue.pop() {
                // There may be room now for a completion that has had to wait.
                self.nodes[node].is_stirred = true;
                self.complete(node, done);
            }
        }
        self.take_warnings(node);
        self.check_pools(node, reads && !self.nodes[node].is_stirred);
        self.check_counters(node);
    }
}

//! What a seed decides before its run starts.
//!
//! Each run leaves out about half of the faults and actions, so that the rest meet more often.

use std::time::Duration;

use barewire::fabric::WorkerPlan;

use crate::sim::net::{Faults, Links};
use crate::sim::random::Random;

/// One step of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Send,
    Inject,
    /// A send to the peer of a message that was received, which may have been another life.
    Reply,
    Receive,
    ReceiveMany,
    Peek,
    Claim,
    Redeem,
    Cancel,
    Flush,
    Write,
    Read,
    /// A read, and then a write of the same bytes.
    Overwrite,
    Atomic,
    /// A write, read or atomic that is not allowed.
    Trespass,
    /// A node closes its window under its peers, and opens it again.
    ChangeKey,
    /// A node polls, and does not read its completions for a while.
    Dawdle,
    /// A node does not poll for a while.
    Pause,
    /// A node does not poll again until the others have shown that they can go on without it.
    Stall,
    /// A firewall between two nodes answers their packets with errors for up to two seconds.
    Reject,
    /// Two nodes are cut off from each other, or joined again.
    Partition,
    /// A node is killed. The next action that falls to it starts it again.
    Kill,
    /// The same, after it has closed its endpoint.
    Exit,
    /// The same, once its closed endpoint has delivered what was left.
    Close,
    /// Packets that were sent long ago arrive once more.
    Replay,
}

/// The usual weight of each action.
const WEIGHTS: [(Action, usize); 25] = {
    use Action::*;
    [
        (Send, 24),
        (Inject, 12),
        (Reply, 4),
        (Receive, 24),
        (ReceiveMany, 2),
        (Peek, 6),
        (Claim, 6),
        (Redeem, 4),
        (Cancel, 6),
        (Flush, 1),
        (Write, 6),
        (Read, 6),
        (Overwrite, 3),
        (Atomic, 8),
        (Trespass, 2),
        (ChangeKey, 1),
        (Dawdle, 2),
        (Pause, 2),
        (Stall, 1),
        (Reject, 1),
        (Partition, 2),
        (Kill, 2),
        (Exit, 1),
        (Close, 1),
        (Replay, 4),
    ]
};

/// The longest message, write or read.
pub const LONGEST: usize = 48 << 10;
/// A limit on silence that pauses and partitions can outlast.
const IMPATIENT: Duration = Duration::from_millis(50);
/// The stamps of packets wrap after this long.
const CLOCK_WRAP: Duration = Duration::from_nanos(1 << 38);

#[derive(Debug)]
pub struct Scenario {
    /// One for each node.
    pub mtus: Vec<u16>,
    pub links: Links,
    pub faults: Faults,
    pub plan: WorkerPlan,
    pub sends: usize,
    pub receives: usize,
    pub completions: usize,
    pub stored_bytes: usize,
    pub eager_size: usize,
    pub silence_limit: Duration,
    pub weights: Vec<(Action, usize)>,
    /// How long the nodes idle before the first step, and again before their last exchange.
    pub idling: [Duration; 2],
    pub steps: usize,
    /// The longest time between two steps.
    pub pace: Duration,
    /// The chance that an action is aimed at the first node, whoever else's is.
    pub incast: f64,
    /// The chance that a transmit has a fence.
    pub fences: f64,
    /// How many different tags there are.
    pub tags: u64,
    /// The messages that are left at the end are found by peeking, and not by receives.
    pub ends_by_peeking: bool,
}

impl Scenario {
    pub fn new(random: &mut Random) -> Self {
        let weights = WEIGHTS.map(|(action, weight)| {
            let least = usize::from(action == Action::Send);
            (action, weight * random.pick(&[least, least, 1, 1, 3]))
        });
        let (sends, receives) = (random.pick(&[1, 4, 32, 256]), random.pick(&[2, 8, 64, 256]));
        let (completions, eager_size) =
            (random.pick(&[1, 4, 64]), random.pick(&[0, 256, 2048, 8192]));
        let stored_bytes = random.pick(&[0, 1024, 16 << 10, 1 << 20]);
        let silence_limit =
            random.pick(&[IMPATIENT, Duration::from_secs(30), Duration::from_secs(30)]);
        let plan = WorkerPlan::small()
            .sends(sends)
            .receives(receives)
            .completions(completions)
            .eager_size(eager_size)
            .stored_bytes(stored_bytes)
            .stored_messages(random.pick(&[1, 4, 256]))
            .replies(random.pick(&[1, 8, 64]))
            .packets_in_flight(random.pick(&[2, 32, 512]))
            .reorder_bytes(random.pick(&[16 << 10, 64 << 10, 1 << 20]))
            .regions(receives + 1)
            .silence_limit(silence_limit);
        let mtus: Vec<_> = (0..random.pick(&[2, 2, 3, 4]))
            .map(|_| random.pick(&[576, 1500, 1500, 9000]))
            .collect();
        Self {
            links: links(random, mtus.iter().copied().fold(0, u16::max)),
            mtus,
            faults: faults(random),
            plan,
            sends,
            receives,
            completions,
            stored_bytes,
            eager_size,
            silence_limit,
            weights: weights.into_iter().filter(|it| it.1 > 0).collect(),
            idling: [CLOCK_WRAP - random.span(Duration::from_millis(3)), random.span(CLOCK_WRAP)]
                .map(|span| if random.chance(0.2) { span } else { Duration::ZERO }),
            steps: random.pick(&[30, 100, 300]),
            pace: Duration::from_micros(random.pick(&[2, 30, 300, 5000])),
            incast: random.pick(&[0.0, 0.0, 0.9]),
            fences: random.pick(&[0.0, 0.0, 0.05]),
            tags: random.pick(&[1, 4, 16]),
            ends_by_peeking: random.chance(0.3),
        }
    }

    /// Whether a peer that is alive may be given up for dead.
    pub fn is_impatient(&self) -> bool {
        self.silence_limit == IMPATIENT
    }

    pub fn action(&self, random: &mut Random) -> Action {
        let total = self.weights.iter().map(|it| it.1).sum();
        let mut tickets =
            self.weights.iter().flat_map(|&(it, weight)| std::iter::repeat_n(it, weight));
        tickets.nth(random.index(total)).expect("the ticket is below the total")
    }

    /// A length of any order of magnitude, and often one at which the protocol changes.
    pub fn length(&self, random: &mut Random) -> usize {
        match random.below(4) {
            0 => random.index(32),
            1 => (self.eager_size + random.index(3)).saturating_sub(1),
            2 => usize::from(random.pick(&self.mtus)) - random.index(128),
            _ => random.index(LONGEST) >> random.below(8),
        }
    }
}

fn links(random: &mut Random, longest_packet: u16) -> Links {
    Links {
        bits_per_second: random.pick(&[1, 25]) * 1_000_000_000,
        delay: Duration::from_micros(random.pick(&[1, 10, 200])),
        speedup: 1,
        jitter: Duration::ZERO,
        switch_buffer: random.pick(&[usize::from(longest_packet) + 600, 32 << 10, 16 << 20]),
        marks_above: random.pick(&[None, Some(6 << 10)]),
        ring: random.pick(&[8, 512]),
        refuses: random.chance(0.5),
    }
}

fn faults(random: &mut Random) -> Faults {
    Faults {
        loss: random.pick(&[0.0, 0.0, 0.01, 0.1, 0.3]),
        bursts: random.pick(&[0.0, 0.01]),
        longest_burst: 16,
        duplication: random.pick(&[0.0, 0.0, 0.05, 0.5]),
        reordering: random.pick(&[0.0, 0.0, 0.05, 0.5]),
        longest_delay: Duration::from_micros(random.pick(&[20, 500, 10_000])),
        corruption: random.pick(&[0.0, 0.05]),
        path_mtu: random.pick(&[None, None, None, None, Some(1400), Some(600)]),
        reports_mtu: random.chance(0.5),
    }
}

//! Two parties on the simulated network, whose every packet waits for the input to pass it on.

use std::collections::VecDeque;
use std::sync::mpsc::{self, Receiver};
use std::time::Duration;

use barewire::fabric::Address;
use barewire_hal_core::Clock;
use barewire_tests::sim::net::{Links, Net, Packet};
use barewire_tests::sim::process::Process;
use barewire_wire::checksum::crc32c;

use super::party::{self, Bystander, Party};
use crate::input::Input;

const SERVICE: u16 = 7000;
const CRC_LEN: usize = 4;
/// A narrow path drops longer packets, so that fragments go in pieces.
const NARROW: usize = 600;

/// Changes a packet that has no CRC, or says that it is not one to change.
pub type Lie = fn(&mut Vec<u8>, &mut Input<'_>) -> bool;

struct Pair {
    net: Net,
    sides: [(Process<'static>, Party); 2],
    sent: Receiver<Packet>,
    waiting: VecDeque<Packet>,
    history: Vec<Packet>,
}

impl Pair {
    /// Lets `span` pass, and both sides do all that they can.
    fn run(&mut self, span: Duration) {
        self.net.advance_to(self.net.now() + span);
        for (process, party) in &mut self.sides {
            process.run();
            while party.reap(&mut process.worker) {
                process.run();
            }
        }
        self.waiting.extend(self.sent.try_iter());
    }

    /// Passes on the packets that wait, or the first `most`.
    fn pass(&mut self, most: usize) {
        for packet in self.waiting.drain(..most.min(self.waiting.len())) {
            self.history.push(packet.clone());
            self.net.inject(packet);
        }
        self.run(Duration::from_micros(10));
    }

    fn change(&mut self, lie: Lie, input: &mut Input<'_>) {
        let skip = input.below(4).min(self.waiting.len().saturating_sub(1));
        self.waiting.iter_mut().skip(skip).any(|Packet { payload, .. }| {
            payload.truncate(payload.len() - CRC_LEN);
            let is_changed = lie(payload, input);
            payload.extend(crc32c(payload).to_le_bytes());
            is_changed
        });
    }
}

pub fn run(input: &[u8], lie: Lie) -> usize {
    let (mut input, net) = (Input(input), Net::new(1, Links::default()));
    let (plan, mode, (outbox, sent)) = (party::plan(&mut input), input.byte(), mpsc::channel());
    let (is_connected, is_narrow, have_met) = (mode & 3 == 0, mode & 12 == 0, mode & 48 != 0);
    net.set_filter(move |packet| {
        let _ = (!is_narrow || packet.payload.len() <= NARROW).then(|| outbox.send(packet.clone()));
        false
    });
    let sides = [1, 2].map(|host| {
        let mut process = Process::start(&net, [10, 0, 0, host].into(), 1500, &plan, host.into());
        let other = Address::new([10, 0, 0, 3 - host].into(), SERVICE);
        let party = Party::new(&mut process.worker, SERVICE, other, is_connected);
        (process, party)
    });
    let mut pair = Pair { net, sides, sent, waiting: VecDeque::new(), history: Vec::new() };
    if have_met {
        let (process, party) = &mut pair.sides[0];
        party.act(&mut process.worker, &mut Input(&[]));
        (0..8).for_each(|_| pair.pass(usize::MAX));
    }

    while let Some(step) = input.step() {
        match step % 32 {
            0..14 => {
                let (process, party) = &mut pair.sides[usize::from(step & 1)];
                party.act(&mut process.worker, &mut input);
                pair.run(Duration::ZERO);
            }
            14..22 => pair.pass(usize::MAX),
            22 | 23 => pair.pass(1),
            24 => _ = pair.waiting.pop_front(),
            25 => pair.waiting.rotate_left(pair.waiting.len().min(1)),
            26 => {
                let old = pair.history.iter().rev().nth(input.below(32));
                pair.waiting.extend(old.cloned());
            }
            27 | 28 => pair.run(Duration::from_micros(30 << input.below(16))),
            _ => pair.change(lie, &mut input),
        }
    }
    (0..4).for_each(|_| pair.pass(usize::MAX));

    for (process, party) in &mut pair.sides {
        let mut bystander = Bystander::start(&mut process.worker);
        process.run();
        party.close(&mut process.worker);
        process.run();
        assert!(bystander.is_served(), "another endpoint was held up");
        bystander.close(&mut process.worker);
    }
    pair.run(Duration::ZERO);
    pair.sides.iter().map(|(process, party)| party.audit(&process.worker)).sum()
}

/// The start of a script, in which a long message meets a narrow path for so many `rounds` of probes.
pub fn narrow_start(rounds: usize) -> Vec<u8> {
    [&[3, 17, 0, 0, 5, 0][..], &[27, 15, 14, 14].repeat(rounds)].concat()
}

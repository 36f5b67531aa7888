//! Frames in flight.

use std::collections::VecDeque;
use std::time::Duration;

use barewire_hal_core::Instant;
use fastrand::Rng;

use super::Impairments;
use crate::time::{STEP, Schedule};

/// The longest frame that any model sends.
pub const LARGEST_FRAME: usize = 16384;
/// How many frames one direction of a cable holds before the sender must wait.
const DEPTH: usize = 256;
/// How many frames wait for a receive buffer, on a cable without back-pressure.
const FIFO: usize = 32;
/// How many addresses a switch remembers. It floods frames for the rest.
const STATIONS: usize = 1024;
const MAX_REORDERING_MICROS: u64 = 50;

/// One end of a cable. Cable `n` has ends `2n` and `2n + 1`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct End(usize);

/// A frame on its way to an end.
pub struct Frame {
    arrives: Instant,
    pub bytes: Vec<u8>,
}

/// The frames bound for one end, in order of arrival, and spare buffers for more.
struct Lane {
    frames: VecDeque<Frame>,
    spare: Vec<Vec<u8>>,
}

impl Lane {
    fn new() -> Self {
        // The last frame that fits may be duplicated.
        Self {
            frames: VecDeque::with_capacity(DEPTH + 1),
            spare: (0..=DEPTH).map(|_| Vec::with_capacity(LARGEST_FRAME)).collect(),
        }
    }

    fn arrived_by(&self, moment: Instant) -> usize {
        self.frames.partition_point(|frame| frame.arrives <= moment)
    }

    fn clear(&mut self) {
        self.spare.extend(self.frames.drain(..).map(|frame| frame.bytes));
    }
}

/// A cable.
pub struct Wire {
    lanes: [Lane; 2],
    /// A loopback plug sends frames back to the end that they came from.
    looped: bool,
    plugged: bool,
    /// One of its NICs has been given another cable.
    replaced: bool,
    pub back_pressure: bool,
    impairments: Impairments,
    rng: Rng,
}

impl Wire {
    pub fn impair(&mut self, impairments: Impairments) {
        (self.impairments, self.rng) = (impairments, Rng::with_seed(impairments.seed));
    }

    pub fn set_plugged(&mut self, plugged: bool) {
        self.plugged = plugged && !self.replaced;
        if !self.plugged {
            self.lanes.iter_mut().for_each(Lane::clear);
        }
    }

    pub fn retire(&mut self) {
        self.replaced = true;
        self.set_plugged(false);
    }

    fn far_side(&self, from: End) -> usize {
        (from.0 % 2) ^ usize::from(!self.looped)
    }

    fn happens(&mut self, chance: f64) -> bool {
        chance > 0.0 && self.rng.f64() < chance
    }

    fn carry(&mut self, from: End, frame: &[u8], schedule: &mut Schedule) {
        let Impairments { loss, duplication, reordering, corruption, delay, largest_frame, .. } =
            self.impairments;
        let too_long = largest_frame.is_some_and(|largest| frame.len() > largest);
        if !self.plugged || too_long || self.happens(loss) {
            return;
        }
        let side = self.far_side(from);
        for _ in 0..=usize::from(self.happens(duplication)) {
            let mut bytes = self.lanes[side].spare.pop().unwrap_or_default();
            bytes.clear();
            bytes.extend_from_slice(frame);
            if self.happens(corruption) && !bytes.is_empty() {
                bytes[self.rng.usize(..frame.len())] ^= 1 << self.rng.u8(..8);
            }
            let late =
                if self.happens(reordering) { self.rng.u64(1..=MAX_REORDERING_MICROS) } else { 0 };
            let arrives = schedule.after(delay.saturating_add(STEP + Duration::from_micros(late)));
            let lane = &mut self.lanes[side];
            lane.frames.insert(lane.arrived_by(arrives), Frame { arrives, bytes });
        }
    }
}

/// A learning switch.
struct Bridge {
    ports: Vec<End>,
    stations: Vec<([u8; 6], End)>,
}

impl Bridge {
    /// Learns where the sender is, and says where the receiver is, if that is known.
    fn route(&mut self, from: End, frame: &[u8]) -> Option<End> {
        let (destination, rest) = frame.split_first_chunk::<6>()?;
        let source = rest.first_chunk::<6>()?;
        let has_room = self.stations.len() < STATIONS;
        match self.stations.iter_mut().find(|(mac, _)| mac == source) {
            Some((_, port)) => *port = from,
            None if has_room && source[0] & 1 == 0 => self.stations.push((*source, from)),
            None => {}
        }
        self.stations.iter().find(|(mac, _)| mac == destination).map(|&(_, port)| port)
    }
}

/// Every cable and switch in a lab.
#[derive(Default)]
pub struct Network {
    wires: Vec<Wire>,
    bridges: Vec<Bridge>,
}

impl Network {
    pub fn add_cable(&mut self, looped: bool) -> [End; 2] {
        let first = 2 * self.wires.len();
        self.wires.push(Wire {
            lanes: [Lane::new(), Lane::new()],
            looped,
            plugged: true,
            replaced: false,
            back_pressure: true,
            impairments: Impairments::default(),
            rng: Rng::with_seed(0),
        });
        [End(first), End(first + 1)]
    }

    pub fn add_switch(&mut self) -> usize {
        self.bridges.push(Bridge { ports: Vec::new(), stations: Vec::with_capacity(STATIONS) });
        self.bridges.len() - 1
    }

    pub fn join_switch(&mut self, switch: usize, end: End) {
        self.bridges[switch].ports.push(end);
    }

    pub fn wire(&mut self, end: End) -> &mut Wire {
        &mut self.wires[end.0 / 2]
    }

    fn lane(&mut self, end: End) -> &mut Lane {
        &mut self.wire(end).lanes[end.0 % 2]
    }

    pub fn has_carrier(&self, end: End) -> bool {
        self.wires[end.0 / 2].plugged
    }

    pub fn has_room(&self, from: End) -> bool {
        let wire = &self.wires[from.0 / 2];
        wire.lanes[wire.far_side(from)].frames.len() < DEPTH
    }

    /// Sends a frame. It allocates only if there was no room.
    pub fn send(&mut self, from: End, frame: &[u8], schedule: &mut Schedule) {
        self.wire(from).carry(from, frame, schedule);
    }

    pub fn has_arrival(&mut self, at: End, schedule: &Schedule) -> bool {
        self.lane(at).frames.front().is_some_and(|frame| frame.arrives <= schedule.now)
    }

    /// The next frame that has arrived. Pass it on to `release` or `hold`.
    pub fn take(&mut self, at: End, schedule: &Schedule) -> Option<Frame> {
        self.lane(at).frames.pop_front_if(|frame| frame.arrives <= schedule.now)
    }

    /// Is done with a frame, which makes room for a sender that waits.
    pub fn release(&mut self, at: End, frame: Frame, schedule: &mut Schedule) {
        self.lane(at).spare.push(frame.bytes);
        schedule.run_again();
    }

    /// Puts a frame back, and says how many behind it overflowed the FIFO.
    pub fn hold(&mut self, at: End, frame: Frame, schedule: &mut Schedule) -> u64 {
        self.lane(at).frames.push_front(frame);
        if self.wire(at).back_pressure {
            return 0;
        }
        let lane = self.lane(at);
        let arrived = lane.arrived_by(schedule.now);
        if arrived <= FIFO {
            return 0;
        }
        lane.spare.extend(lane.frames.drain(FIFO..arrived).map(|frame| frame.bytes));
        schedule.run_again();
        (arrived - FIFO) as u64
    }

    /// Throws away what has arrived at a NIC that is gone.
    pub fn discard(&mut self, at: End, schedule: &mut Schedule) {
        while let Some(frame) = self.take(at, schedule) {
            self.release(at, frame, schedule);
        }
    }

    /// Runs the switches, and notes when the next frame arrives anywhere.
    pub fn run(&mut self, schedule: &mut Schedule) {
        let mut bridges = std::mem::take(&mut self.bridges);
        for bridge in &mut bridges {
            // Starting at another port each step shares a congested output among the senders.
            let (turn, count) = (schedule.now.0 / STEP.as_nanos() as u64, bridge.ports.len());
            for port in 0..count {
                let from = bridge.ports[(turn as usize % count + port) % count];
                self.forward(bridge, from, schedule);
            }
        }
        self.bridges = bridges;
        for lane in self.wires.iter().flat_map(|wire| &wire.lanes) {
            if let Some(next) = lane.frames.get(lane.arrived_by(schedule.now)) {
                schedule.reached(next.arrives);
            }
        }
    }

    fn forward(&mut self, bridge: &mut Bridge, from: End, schedule: &mut Schedule) {
        while let Some(frame) = self.take(from, schedule) {
            let known = bridge.route(from, &frame.bytes);
            let ports = bridge.ports.iter().copied();
            let outputs = ports.filter(|&to| to != from && known.is_none_or(|known| known == to));
            if outputs.clone().any(|to| !self.has_room(to) && self.wire(to).back_pressure) {
                self.hold(from, frame, schedule);
                return;
            }
            for to in outputs {
                if self.has_room(to) {
                    self.send(to, &frame.bytes, schedule);
                }
            }
            self.release(from, frame, schedule);
        }
    }
}

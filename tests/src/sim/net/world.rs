//! A packet's way: its sender's cable, the faults, the switch's buffer, and its receiver's ring.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::net::IpAddr;
use std::time::Duration;

use barewire_hal_core::Instant;
use barewire_net::datagram::{IcmpError, Traffic};

use super::{Faults, Links, Packet, Tally};
use crate::sim::random::Random;

/// The IPv4 and UDP headers.
pub(super) const HEADERS: u16 = 28;
/// What Ethernet adds: header, FCS, preamble and gap.
const FRAMING: usize = 38;
/// How much of a packet an error quotes.
const QUOTE: usize = 64;

pub(super) enum Arrival {
    Datagram {
        packet: Packet,
        congested: bool,
    },
    /// It holds the packet that was sent, cut short.
    IcmpError(Packet, IcmpError),
}

enum Event {
    AtSwitch(Packet, Traffic),
    AtHost(IpAddr, Arrival),
}

#[derive(Default)]
pub(super) struct Machine {
    /// The service of each socket that is open.
    pub sockets: Vec<Option<(u16, Traffic)>>,
    pub arrivals: VecDeque<Arrival>,
    /// Packets that found the receive ring full.
    pub missed: u64,
    /// When each packet in the transmit ring will have left.
    departures: VecDeque<Instant>,
    /// When the switch will have sent all that it holds for this machine.
    drained_at: Instant,
}

impl Machine {
    pub fn socket(&self, service: u16) -> Option<usize> {
        self.sockets.iter().position(|it| it.is_some_and(|(open, _)| open == service))
    }

    /// How many packets are in the transmit ring.
    pub fn unsent(&mut self, now: Instant) -> usize {
        while self.departures.pop_front_if(|&mut leaves| leaves <= now).is_some() {}
        self.departures.len()
    }
}

pub(super) struct World {
    pub now: Instant,
    pub links: Links,
    pub faults: Faults,
    pub cuts: BTreeSet<(IpAddr, IpAddr)>,
    /// For a pair of machines: the error with which their packets come back, and until when.
    pub rejections: BTreeMap<(IpAddr, IpAddr), (IcmpError, Instant)>,
    pub filter: Box<dyn FnMut(&mut Packet) -> bool + Send>,
    pub machines: BTreeMap<IpAddr, Machine>,
    pub tally: Tally,
    pub random: Random,
    /// By time, and then in the order made.
    events: BTreeMap<(Instant, u64), Event>,
    events_made: u64,
    burst_left: u64,
}

impl World {
    pub fn new(seed: u64, links: Links) -> Self {
        Self {
            now: Instant(0),
            links,
            faults: Faults::default(),
            cuts: BTreeSet::new(),
            rejections: BTreeMap::new(),
            filter: Box::new(|_| true),
            machines: BTreeMap::new(),
            tally: Tally::default(),
            random: Random::new(seed),
            events: BTreeMap::new(),
            events_made: 0,
            burst_left: 0,
        }
    }

    pub fn machine(&mut self, ip: IpAddr) -> &mut Machine {
        self.machines.entry(ip).or_default()
    }

    fn schedule(&mut self, at: Instant, event: Event) {
        self.events_made += 1;
        self.events.insert((at, self.events_made), event);
    }

    fn time_for(&self, bytes: usize) -> Duration {
        Duration::from_nanos((bytes as u64 * 8_000_000_000).div_ceil(self.links.bits_per_second))
    }

    fn time_on_wire(&self, packet: &Packet) -> Duration {
        self.time_for(packet.payload.len() + usize::from(HEADERS) + FRAMING)
    }

    pub fn send(&mut self, mut packet: Packet, traffic: Traffic) {
        self.tally.sent += 1;
        let (from, to, now, time) =
            (packet.from.ip(), packet.to.ip(), self.now, self.time_on_wire(&packet));
        if from == to {
            return self.inject(packet);
        }
        let departures = &mut self.machine(from).departures;
        let leaves = departures.back().map_or(now, |&last| last.max(now)) + time;
        departures.push_back(leaves);
        let pair = (from.min(to), from.max(to));
        if !(self.filter)(&mut packet) || self.cuts.contains(&pair) {
            self.tally.lost += 1;
        } else if let Some(&(why, _)) = self.rejections.get(&pair).filter(|it| now < it.1) {
            self.tally.rejected += 1;
            self.bounce(packet, why);
        } else {
            self.schedule(leaves, Event::AtSwitch(packet, traffic));
        }
    }

    pub fn inject(&mut self, packet: Packet) {
        self.arrive(packet.to.ip(), Arrival::Datagram { packet, congested: false });
    }

    fn bounce(&mut self, mut packet: Packet, why: IcmpError) {
        packet.payload.truncate(QUOTE);
        self.schedule(
            self.now + self.links.delay,
            Event::AtHost(packet.from.ip(), Arrival::IcmpError(packet, why)),
        );
    }

    fn is_lost(&mut self) -> bool {
        if self.burst_left == 0 && self.random.chance(self.faults.bursts) {
            self.burst_left = 1 + self.random.below(self.faults.longest_burst.into());
        }
        let is_in_burst = self.burst_left > 0;
        self.burst_left -= u64::from(is_in_burst);
        is_in_burst || self.random.chance(self.faults.loss)
    }

    fn switch(&mut self, packet: Packet, traffic: Traffic) {
        let limit = self.faults.path_mtu.map_or(u16::MAX, |mtu| mtu - HEADERS);
        let is_too_long = packet.payload.len() > limit.into();
        if is_too_long || self.is_lost() {
            self.tally.lost += 1;
            if is_too_long && self.faults.reports_mtu {
                self.bounce(packet, IcmpError::TooLong(limit));
            }
            return;
        }
        let (to, now, time) = (packet.to.ip(), self.now, self.time_on_wire(&packet));
        let waiting = self.machine(to).drained_at - now;
        if waiting + time > self.time_for(self.links.switch_buffer) {
            self.tally.overflowed += 1;
            return;
        }
        let leaves = now + waiting + time;
        self.machine(to).drained_at = leaves;
        let congested = traffic == Traffic::Reliable
            && self.links.marks_above.is_some_and(|bytes| waiting > self.time_for(bytes));
        self.tally.marked += u64::from(congested);
        let twin = self.random.chance(self.faults.duplication).then(|| packet.clone());
        for mut packet in twin.into_iter().chain([packet]) {
            self.corrupt(&mut packet.payload);
            let longest = if self.random.chance(self.faults.reordering) {
                self.faults.longest_delay
            } else {
                Duration::ZERO
            };
            let delay = self.links.delay
                + Duration::from_nanos(self.random.below(longest.as_nanos() as u64));
            self.schedule(
                leaves + delay,
                Event::AtHost(to, Arrival::Datagram { packet, congested }),
            );
        }
    }

    fn corrupt(&mut self, payload: &mut [u8]) {
        if !payload.is_empty() && self.random.chance(self.faults.corruption) {
            for _ in 0..=self.random.below(3) {
                payload[self.random.below(payload.len() as u64) as usize] ^=
                    1 << self.random.below(8);
            }
        }
    }

    fn arrive(&mut self, at: IpAddr, arrival: Arrival) {
        let Links { ring, refuses, .. } = self.links;
        let machine = self.machine(at);
        let service = match &arrival {
            Arrival::Datagram { packet, .. } => packet.to.port(),
            Arrival::IcmpError(packet, _) => packet.from.port(),
        };
        match (machine.socket(service), arrival) {
            (None, Arrival::Datagram { packet, .. }) if refuses => {
                self.bounce(packet, IcmpError::Refused)
            }
            (None, _) => {}
            (Some(_), _) if machine.arrivals.len() >= ring => machine.missed += 1,
            (Some(_), arrival) => machine.arrivals.push_back(arrival),
        }
    }

    /// The packets that have come back as errors, and that their senders have yet to see.
    pub fn unread_bounces(&self) -> impl Iterator<Item = &Packet> {
        let coming = self.events.values().filter_map(|event| match event {
            Event::AtHost(_, arrival) => Some(arrival),
            Event::AtSwitch(..) => None,
        });
        let arrived = self.machines.values().flat_map(|machine| &machine.arrivals);
        coming.chain(arrived).filter_map(|arrival| match arrival {
            Arrival::IcmpError(packet, _) => Some(packet),
            Arrival::Datagram { .. } => None,
        })
    }

    pub fn next_event(&self) -> Option<Instant> {
        self.events.first_key_value().map(|(&(at, _), _)| at)
    }

    pub fn advance_to(&mut self, time: Instant) {
        while let Some(entry) = self.events.first_entry().filter(|entry| entry.key().0 <= time) {
            self.now = entry.key().0;
            match entry.remove() {
                Event::AtSwitch(packet, traffic) => self.switch(packet, traffic),
                Event::AtHost(at, arrival) => self.arrive(at, arrival),
            }
        }
        self.now = self.now.max(time);
    }
}

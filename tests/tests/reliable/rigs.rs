//! The back ends that the suite runs on.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::net::IpAddr;
use std::time::{Duration, Instant};

use barewire::fabric::{Worker, WorkerPlan};
use barewire::mock::{Lab, Model, Nic, Switch, VirtioOptions};
use barewire::{Arena, Port, PortSpec};
use barewire_hal_core::Clock;
use barewire_tests::sim::net::{Links, Net};
use barewire_tests::sim::process::{Life, Process};

use crate::Needs;

/// A back end.
pub struct Rig {
    pub name: &'static str,
    pub offers: &'static [Needs],
    pub ground: fn() -> Box<dyn Ground>,
}

pub const RIGS: &[Rig] = &[
    Rig {
        name: "simulated",
        offers: &[Needs::Packets],
        ground: || Box::new(Simulated::new(1, Links::default())),
    },
    Rig {
        name: "virtio",
        offers: &[Needs::Packets, Needs::OwnMemory],
        ground: || Box::new(Mock::new(Model::Virtio(VirtioOptions::new()))),
    },
    Rig {
        name: "e1000e",
        offers: &[Needs::Packets, Needs::OwnMemory],
        ground: || Box::new(Mock::new(Model::E1000e)),
    },
    Rig {
        name: "igb",
        offers: &[Needs::Packets, Needs::OwnMemory],
        ground: || Box::new(Mock::new(Model::Igb)),
    },
    Rig {
        name: "udp",
        offers: &[Needs::Packets, Needs::OwnMemory, Needs::RealTime],
        ground: || Box::new(Linux::new("udp")),
    },
    Rig {
        name: "shm",
        offers: &[Needs::OwnMemory, Needs::RealTime],
        ground: || Box::new(Linux::new("shm")),
    },
    Rig {
        name: "mixed",
        offers: &[Needs::OwnMemory, Needs::RealTime],
        ground: || Box::new(Mixed(Linux::new("udp"))),
    },
];

/// Where the workers of one case run.
pub trait Ground {
    /// Makes a worker, which can reach those with other numbers.
    fn start(&self, number: usize, plan: &WorkerPlan) -> Worker<'static>;

    /// The time since the case began.
    fn elapsed(&self) -> Duration;

    /// Lets time pass until something may have come for a worker with one of these `descriptors`.
    fn sleep(&self, descriptors: &mut dyn Iterator<Item = i32>, longest: Duration);
}

pub fn ip(number: usize) -> IpAddr {
    [10, 0, 0, number as u8 + 1].into()
}

/// A port of this host, in real time.
pub struct Linux(PortSpec, Instant);

impl Linux {
    pub fn new(port: &str) -> Self {
        Self(port.parse().unwrap(), Instant::now())
    }
}

impl Ground for Linux {
    fn start(&self, _: usize, plan: &WorkerPlan) -> Worker<'static> {
        plan.open(&self.0).unwrap()
    }

    fn elapsed(&self) -> Duration {
        self.1.elapsed()
    }

    fn sleep(&self, descriptors: &mut dyn Iterator<Item = i32>, longest: Duration) {
        let mut waits = [-1; 8].map(|fd| libc::pollfd { fd, events: libc::POLLIN, revents: 0 });
        waits.iter_mut().zip(descriptors).for_each(|(wait, fd)| wait.fd = fd);
        let timeout =
            libc::timespec { tv_sec: longest.as_secs() as _, tv_nsec: longest.subsec_nanos() as _ };
        // SAFETY: the pointer and the count are the array's.
        unsafe { libc::ppoll(waits.as_mut_ptr(), waits.len() as _, &timeout, std::ptr::null()) };
    }
}

/// The first two workers share memory, and any others are reached by UDP.
pub struct Mixed(Linux);

impl Ground for Mixed {
    fn start(&self, number: usize, plan: &WorkerPlan) -> Worker<'static> {
        self.0.start(number, &plan.clone().shared_memory(number < 2))
    }

    fn elapsed(&self) -> Duration {
        self.0.elapsed()
    }

    fn sleep(&self, descriptors: &mut dyn Iterator<Item = i32>, longest: Duration) {
        self.0.sleep(descriptors, longest);
    }
}

/// Mock NICs round a switch.
pub struct Mock {
    lab: Lab,
    switch: Switch,
    model: Model,
    pub nics: RefCell<Vec<Nic>>,
}

impl Mock {
    pub fn new(model: Model) -> Self {
        let lab = Lab::new();
        Self { switch: lab.switch(), lab, model, nics: RefCell::default() }
    }
}

impl Ground for Mock {
    fn start(&self, number: usize, plan: &WorkerPlan) -> Worker<'static> {
        let spec: PortSpec = format!("mock:virtio,ring=64,ip={}/24", ip(number)).parse().unwrap();
        let (nic, arena) = (self.lab.add(self.model.clone()), Arena::for_port(&spec).unwrap());
        self.switch.connect(&nic);
        let port = Port::from_pci(nic.function(), &spec, Box::leak(Box::new(arena))).unwrap();
        let worker = plan.build(port.queue(0).unwrap(), &spec).unwrap();
        // The link takes a moment to come up.
        self.lab.advance(Duration::from_millis(20));
        self.nics.borrow_mut().push(nic);
        worker
    }

    fn elapsed(&self) -> Duration {
        self.lab.elapsed()
    }

    fn sleep(&self, _: &mut dyn Iterator<Item = i32>, longest: Duration) {
        self.lab.advance(longest.min(Duration::from_micros(100)));
    }
}

/// The simulated network.
pub struct Simulated {
    pub net: Net,
    /// That of the next worker to start.
    pub mtu: Cell<u16>,
    /// Removing one kills its worker.
    pub lives: RefCell<BTreeMap<usize, Life>>,
    seed: Cell<u128>,
}

impl Simulated {
    pub fn new(seed: u64, links: Links) -> Self {
        let (net, seed) = (Net::new(seed, links), Cell::new(u128::from(seed) << 64));
        Self { net, mtu: Cell::new(1500), lives: RefCell::default(), seed }
    }
}

impl Ground for Simulated {
    fn start(&self, number: usize, plan: &WorkerPlan) -> Worker<'static> {
        self.seed.update(|seed| seed + 1);
        let Process { life, worker } =
            Process::start(&self.net, ip(number), self.mtu.get(), plan, self.seed.get());
        self.lives.borrow_mut().insert(number, life);
        worker
    }

    fn elapsed(&self) -> Duration {
        Duration::from_nanos(self.net.now().0)
    }

    fn sleep(&self, _: &mut dyn Iterator<Item = i32>, longest: Duration) {
        let end = self.net.now() + longest;
        self.net.advance_to(self.net.next_event().map_or(end, |event| event.min(end)));
    }
}

//! The least that drives a virtio NIC: rings of either layout, used strictly in turn.

use barewire_hal_core::{Mmio, Register};
use barewire_hal_mock::VirtioFeature::{self, AccessPlatform, InOrder, Packed, Version1};
use barewire_hal_mock::{Lab, Model, Nic, Tap, VirtioOptions};

use crate::bench::Bench;

pub const SIZE: usize = 8;
pub const RECEIVE: usize = 0;
pub const TRANSMIT: usize = 1;
pub const STATUS: usize = 0x14;
pub const WRITE: u16 = 2;

#[derive(Clone, Copy, Default)]
struct Cursor {
    descriptors: usize,
    buffers: usize,
    used: usize,
}

pub struct Driver {
    pub bench: Bench,
    features: u64,
    cursors: [Cursor; 9],
}

/// A running driver that accepted `features`, and the other end of its cable.
pub fn tapped(options: VirtioOptions, features: &[VirtioFeature]) -> (Driver, Tap) {
    let lab = Lab::new();
    let nic = lab.add(Model::Virtio(options));
    (Driver::start(&nic, features), lab.tap(&nic))
}

/// Where a queue's descriptors, driver area and device area are.
pub fn areas(queue: usize) -> [usize; 3] {
    [0, 0x100, 0x200].map(|area| queue * 0x1_0000 + area)
}

pub fn buffer(queue: usize, id: usize) -> usize {
    queue * 0x1_0000 + 0x1000 * (1 + id)
}

impl Driver {
    /// Resets the device and says that it has a driver.
    pub fn greet(nic: &Nic) -> Self {
        let driver = Self { bench: Bench::open(nic), features: 0, cursors: Default::default() };
        driver.set(STATUS, 0u8);
        while driver.structure(1).read::<u8>(STATUS) != 0 {}
        driver.set(STATUS, 1u8);
        driver.set(STATUS, 3u8);
        driver
    }

    pub fn negotiate(&mut self, features: &[VirtioFeature]) {
        let all = features.iter().chain(&[Version1, AccessPlatform]);
        self.features = all.map(|&feature| 1 << feature as u32).sum();
        for half in 0..2u32 {
            self.set(0x08, half);
            self.set(0x0c, (self.features >> (32 * half)) as u32);
        }
        self.set(STATUS, 11u8);
    }

    pub fn start(nic: &Nic, features: &[VirtioFeature]) -> Self {
        let mut driver = Self::greet(nic);
        driver.negotiate(features);
        let offered = driver.structure(1).read::<u16>(0x12);
        let control = driver.has(VirtioFeature::ControlQueue);
        for queue in 0..if control { offered } else { 2 } {
            driver.set(0x16, queue);
            driver.set(0x18, SIZE as u16);
            driver.set(0x1a, queue);
            for (area, register) in areas(queue.into()).into_iter().zip([0x20, 0x28, 0x30]) {
                driver.set(register, driver.bench.address(area) as u32);
                driver.set(register + 4, (driver.bench.address(area) >> 32) as u32);
            }
            driver.set(0x1c, 1u16);
        }
        driver.set(STATUS, 15u8);
        driver
    }

    pub fn has(&self, feature: VirtioFeature) -> bool {
        self.features >> feature as u32 & 1 != 0
    }

    /// The registers that the capability of type `kind` points to.
    pub fn find(&self, kind: u32) -> Option<Mmio<'_>> {
        let function = &*self.bench.function;
        let is_it = |at: u16| function.read_config(at) >> 24 == kind;
        let at = function.capabilities().find(|cap| cap.id == 9 && is_it(cap.offset))?.offset;
        let [bar, offset, len] = [4, 8, 12].map(|field| function.read_config(at + field));
        function.bar(bar as u8).ok()?.window(offset as usize, len as usize)
    }

    pub fn structure(&self, kind: u32) -> Mmio<'_> {
        self.find(kind).unwrap()
    }

    pub fn set<R: Register>(&self, field: usize, value: R) {
        self.structure(1).write(field, value);
    }

    pub fn kick(&self, queue: usize) {
        self.set(0x16, queue as u16);
        let place = self.structure(1).read::<u16>(0x1e);
        self.structure(2).write(4 * usize::from(place), queue as u16);
    }

    /// Makes a chain of (address, length, flags) available.
    pub fn post(&mut self, queue: usize, chain: &[(u64, usize, u16)]) {
        let ([table, available, _], packed) = (areas(queue), self.has(Packed));
        let (memory, cursor) = (self.bench.memory(), &mut self.cursors[queue]);
        let head = (cursor.descriptors % SIZE) as u16;
        for (index, &(address, len, flags)) in chain.iter().enumerate() {
            let at = table + 16 * (cursor.descriptors % SIZE);
            let flags = flags | u16::from(index + 1 < chain.len());
            let lap = [1 << 7, 1 << 15][cursor.descriptors / SIZE % 2];
            cursor.descriptors += 1;
            let next = (cursor.descriptors % SIZE) as u16;
            let [third, fourth] = if packed { [head, flags | lap] } else { [flags, next] };
            self.bench.put(at, &address.to_le_bytes());
            memory.write(at + 8, len as u32);
            memory.write(at + 12, third);
            memory.write(at + 14, fourth);
        }
        if !packed {
            memory.write(available + 4 + 2 * (cursor.buffers % SIZE), head);
            cursor.buffers += 1;
            memory.write(available + 2, cursor.buffers as u16);
        }
    }

    fn next_buffer(&self, queue: usize) -> usize {
        buffer(queue, self.cursors[queue].descriptors % SIZE)
    }

    /// Posts a frame with this header, and does not kick.
    pub fn post_frame(&mut self, header: [u8; 12], frame: &[u8]) {
        let at = self.next_buffer(TRANSMIT);
        self.bench.put(at, &header);
        self.bench.put(at + 12, frame);
        self.post(TRANSMIT, &[(self.bench.address(at), 12 + frame.len(), 0)]);
    }

    pub fn send(&mut self, header: [u8; 12], frame: &[u8]) {
        self.post_frame(header, frame);
        self.kick(TRANSMIT);
        self.bench.settle();
    }

    pub fn give_buffers(&mut self, queue: usize, count: usize, len: usize) {
        for _ in 0..count {
            self.post(queue, &[(self.bench.address(self.next_buffer(queue)), len, WRITE)]);
        }
        self.kick(queue);
        self.bench.settle();
    }

    /// The id and length of the next used entry.
    pub fn used(&mut self, queue: usize) -> Option<(usize, usize)> {
        let ([table, _, used], memory) = (areas(queue), self.bench.memory());
        let position = self.cursors[queue].used;
        let (id, len) = if self.has(Packed) {
            let at = table + 16 * (position % SIZE);
            (memory.read::<u16>(at + 14) & 0x8080 == [0x8080, 0][position / SIZE % 2])
                .then(|| (memory.read::<u16>(at + 12).into(), memory.read::<u32>(at + 8)))?
        } else {
            let at = used + 4 + 8 * (position % SIZE);
            (memory.read::<u16>(used + 2) != position as u16)
                .then(|| (memory.read::<u32>(at), memory.read::<u32>(at + 4)))?
        };
        let skipped = (id as usize + SIZE - position % SIZE) % SIZE;
        self.cursors[queue].used += 1 + if self.has(InOrder) { skipped } else { 0 };
        Some((id as usize, len as usize))
    }

    /// What is in the next used buffer, header and all.
    pub fn receive(&mut self, queue: usize) -> Option<Vec<u8>> {
        self.bench.settle();
        self.used(queue).map(|(id, len)| self.bench.get(buffer(queue, id), len))
    }

    /// The device's answer to a command, or 0xff if it gave none.
    pub fn command(&mut self, queue: usize, command: &[u8]) -> u8 {
        let at = self.next_buffer(queue);
        self.bench.put(at, &[&[0xff], command].concat());
        let answer = self.bench.address(at);
        self.post(queue, &[(answer + 1, command.len(), 0), (answer, 1, WRITE)]);
        self.kick(queue);
        self.bench.settle();
        self.bench.memory().read(at)
    }
}

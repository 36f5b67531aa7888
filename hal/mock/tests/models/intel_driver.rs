//! The least that drives an Intel NIC.

use std::time::Duration;

use barewire_hal_mock::{Lab, Model, Tap};

use crate::bench::Bench;

pub const CTRL: usize = 0x0000;
pub const STATUS: usize = 0x0008;
pub const MDIC: usize = 0x0020;
pub const RCTL: usize = 0x0100;
pub const TCTL: usize = 0x0400;
pub const RECEIVE: usize = 0x2800;
pub const TRANSMIT: usize = 0x3800;
pub const TAIL: usize = 0x18;

pub const RESET: u32 = 1 << 26;
/// Enabled, taking broadcasts, and stripping the CRC.
pub const RECEIVING: u32 = 2 | 1 << 15 | 1 << 26;
/// End of packet, and insert the CRC.
pub const WHOLE: u64 = 3 << 24;
pub const REPORT: u64 = 1 << 27;

const SIZE: u32 = 8;

pub struct Driver {
    pub bench: Bench,
    pub tap: Tap,
    pub is_igb: bool,
    received: [u32; 2],
}

/// Runs `test` on each chip, fresh from power-on.
pub fn on_both(test: impl Fn(&mut Driver)) {
    [false, true].into_iter().for_each(|is_igb| test(&mut Driver::open(is_igb)));
}

/// A ring's descriptors lie at 16 times the offset of its registers, and its buffers higher up.
pub fn descriptor(ring: usize, index: u32) -> usize {
    16 * (ring + index as usize)
}

fn buffer(ring: usize, index: u32) -> usize {
    0x4_0000 + (ring - RECEIVE) / 0x100 * 0x8000 + 0x1000 * index as usize
}

impl Driver {
    pub fn open(is_igb: bool) -> Self {
        let lab = Lab::new();
        let nic = lab.add(if is_igb { Model::Igb } else { Model::E1000e });
        Self { bench: Bench::open(&nic), tap: lab.tap(&nic), is_igb, received: [0; 2] }
    }

    pub fn get(&self, offset: usize) -> u32 {
        self.bench.function.bar(0).unwrap().read(offset)
    }

    pub fn set(&self, offset: usize, value: u32) {
        self.bench.function.bar(0).unwrap().write(offset, value);
    }

    /// The register's value once `bit` is `set`, if that is within 50 ms.
    pub fn wait(&self, offset: usize, bit: u32, set: bool) -> Option<u32> {
        let check = || Some(self.get(offset)).filter(|value| (value >> bit & 1 == 1) == set);
        self.bench.function.clock().wait_for(Duration::from_millis(50), check)
    }

    pub fn begin_reset(&self) {
        self.set(CTRL, 4);
        self.wait(STATUS, 19, false).unwrap();
        self.set(CTRL, RESET);
    }

    pub fn reset(&self) {
        self.begin_reset();
        self.bench.nic.lab().advance(Duration::from_millis(25));
    }

    /// Makes one try for the PHY's semaphore.
    pub fn claim_phy(&self) -> bool {
        if !self.is_igb {
            self.set(0x0f00, 1 << 5);
            return self.get(0x0f00) & 1 << 5 != 0;
        }
        assert_eq!([self.get(0x5b50), self.get(0x5b50)], [0, 1]);
        self.set(0x5b50, 3);
        let free = self.get(0x5b50) == 3 && self.get(0x5b5c) == 0;
        if free {
            self.set(0x5b5c, 2);
        }
        self.set(0x5b50, 0);
        free
    }

    pub fn write_phy(&self, register: u32, value: u32) {
        self.set(MDIC, 1 << 26 | 1 << 21 | register << 16 | value);
        self.wait(MDIC, 28, true).unwrap();
    }

    /// Brings up the link, two receive queues with extended descriptors, and a transmit queue.
    pub fn start(&self) {
        self.start_without(usize::MAX);
    }

    /// The registers that the errata are about, and their values.
    pub fn errata(&self) -> &'static [(usize, u32)] {
        match self.is_igb {
            true => &[(0x5b00, 0), (0x5008, 3 << 15), (0xa1fc, 0)],
            false => &[
                (0x18, 1 << 13),
                (0x18, 1 << 22),
                (0x3828, 1 << 22),
                (0x3928, 1 << 22),
                (0x3840, 1 << 26),
                (0x5b00, 1 << 22),
                (0x5b64, 1),
            ],
        }
    }

    /// The same, but leaves out one of the [`errata`](Self::errata).
    pub fn start_without(&self, erratum: usize) {
        let express = self.bench.function.capabilities().find(|it| it.id == 0x10).unwrap().offset;
        self.bench.function.write_config(express + 0x10, 0);
        self.bench.function.write_config(express + 0x28, 5);
        self.reset();
        self.set(0x5008, 1 << 15);
        (0xa000..0xa1fc).step_by(4).for_each(|offset| self.set(offset, 0));
        let heeded = self.errata().iter().enumerate().filter(|it| it.0 != erratum);
        heeded.for_each(|(_, &(offset, value))| self.set(offset, value));
        assert!(self.claim_phy());
        self.write_phy(18, 1 << 12);
        self.write_phy(25, 0);
        self.write_phy(0, 0x1200);
        self.set(CTRL, 1 << 6);
        self.wait(STATUS, 1, true).unwrap();
        for ring in [RECEIVE, RECEIVE + 0x100, TRANSMIT] {
            let base = self.bench.address(descriptor(ring, 0));
            self.set(ring, base as u32);
            self.set(ring + 4, (base >> 32) as u32);
            self.set(ring + 8, 16 * SIZE);
            if self.is_igb {
                self.set(ring + 0x0c, 1 << 25 | 2);
                self.set(ring + 0x28, 1 << 25);
                self.wait(ring + 0x28, 25, true).unwrap();
            }
        }
        (1..SIZE).for_each(|_| (0..2).for_each(|queue| self.give_buffer(queue)));
        self.set(RCTL, RECEIVING);
        self.set(TCTL, 2 | 8 | 63 << 12);
    }

    /// Posts a descriptor, with a buffer unless `first` is given, and says where it is.
    pub fn post(&self, ring: usize, first: Option<u64>, second: u64) -> usize {
        let tail = self.get(ring + TAIL);
        let at = descriptor(ring, tail);
        self.bench.put(at, &first.unwrap_or(self.bench.address(buffer(ring, tail))).to_le_bytes());
        self.bench.put(at + 8, &second.to_le_bytes());
        self.set(ring + TAIL, (tail + 1) % SIZE);
        at
    }

    pub fn give_buffer(&self, queue: usize) {
        self.post(RECEIVE + 0x100 * queue, None, 0);
    }

    /// Sends `bytes` with these commands, and says whether the descriptor was written back.
    pub fn send(&self, bytes: &[u8], commands: u64) -> bool {
        self.bench.put(buffer(TRANSMIT, self.get(TRANSMIT + TAIL)), bytes);
        let at = self.post(TRANSMIT, None, commands | bytes.len() as u64);
        self.bench.settle();
        self.bench.memory().read::<u8>(at + 12) & 1 == 1
    }

    /// The words of the next extended descriptor to be written back, and the bytes in its buffer.
    pub fn receive(&mut self, queue: usize) -> Option<([u32; 4], Vec<u8>)> {
        self.bench.settle();
        let (ring, index) = (RECEIVE + 0x100 * queue, self.received[queue] % SIZE);
        let words = self.words(descriptor(ring, index));
        (words[2] & 1 == 1).then(|| {
            self.received[queue] += 1;
            self.give_buffer(queue);
            (words, self.bench.get(buffer(ring, index), words[3] as usize & 0xffff))
        })
    }

    pub fn words(&self, at: usize) -> [u32; 4] {
        [0, 4, 8, 12].map(|word| self.bench.memory().read(at + word))
    }

    /// What queue 0 makes of `frame`.
    pub fn offer(&mut self, frame: &[u8]) -> Option<([u32; 4], Vec<u8>)> {
        self.tap.send(frame);
        self.receive(0)
    }
}

//! From transmit descriptors to the wire: legacy, the 82574's extended and the 82576's advanced.

use super::map::*;
use super::{CRC, Chip, Intel, SHORTEST_FRAME};
use crate::Direction;
use crate::card::{Bus, FRAMES_PER_STEP};
use crate::packet;
use crate::pci::Iommu;
use crate::violation::{Checked, require, violation};
use crate::wire::LARGEST_FRAME;

/// In TCTL.
const PAD_SHORT_PACKETS: u32 = 1 << 3;
/// The shortest frame that the device can pad.
const SHORTEST_PADDED: usize = 17;

// Bits of a descriptor's second half.
const END_OF_PACKET: u64 = 1 << 24;
const INSERT_CRC: u64 = 1 << 25;
const LEGACY_CHECKSUM: u64 = 1 << 26;
const REPORT_STATUS: u64 = 1 << 27;
const EXTENDED: u64 = 1 << 29;
const INSERT_VLAN: u64 = 1 << 30;
const DONE: u64 = 1 << 32;
const IP_CHECKSUM: u64 = 1 << 40;
const TRANSPORT_CHECKSUM: u64 = 1 << 41;

/// A checksum to insert: it covers `start` to `end`, or to the end of the frame, and goes at `at`.
#[derive(Clone, Copy)]
struct Checksum {
    start: usize,
    end: Option<usize>,
    at: usize,
}

impl Checksum {
    fn insert(self, frame: &mut [u8]) -> Checked {
        let (Self { start, end, at }, len) = (self, frame.len());
        packet::insert_checksum(frame, start..end.unwrap_or(len), at).ok_or_else(|| {
            violation!("a checksum at {at}, from {start}, in a frame of {len} bytes")
        })
    }
}

/// What a context descriptor set up.
#[derive(Clone, Copy)]
pub struct Context {
    ip: Option<Checksum>,
    transport: Option<Checksum>,
    tag: u16,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Legacy,
    Context,
    Data,
}

#[derive(Clone, Copy)]
struct Descriptor {
    kind: Kind,
    first: u64,
    second: u64,
}

fn bits(word: u64, from: u32, count: u32) -> usize {
    (word >> from) as usize & ((1 << count) - 1)
}

impl Descriptor {
    fn fetch(chip: Chip, memory: &Iommu, at: u64) -> Checked<Self> {
        let (first, second) = (u64::from_le(memory.load(at)?), u64::from_le(memory.load(at + 8)?));
        let kind = match (bits(second, 20, 4), chip) {
            _ if second & EXTENDED == 0 => Kind::Legacy,
            (0, Chip::I82574) | (2, Chip::I82576) => Kind::Context,
            (1, Chip::I82574) | (3, Chip::I82576) => Kind::Data,
            (other, _) => {
                return Err(violation!("a descriptor of type {other}, which is reserved"));
            }
        };
        let segments = kind == Kind::Data && second & chip.pick(1 << 26, 1 << 31) != 0;
        require!(!segments, "TCP segmentation, which this model lacks");
        Ok(Self { kind, first, second })
    }

    fn has(self, bit: u64) -> bool {
        self.second & bit != 0
    }

    /// Which of its queue's contexts it sets or uses.
    fn context_index(self, chip: Chip) -> Checked<usize> {
        let index = chip.pick(0, bits(self.second, 36, 3));
        require!(index < 2, "context {index}; a queue has two");
        Ok(index)
    }

    fn context(self, chip: Chip) -> Context {
        if chip == Chip::I82574 {
            let [ip, transport] = [0, 32].map(|from| {
                let last = Some(bits(self.first, from + 16, 16)).filter(|&last| last != 0);
                let (start, at) = (bits(self.first, from, 8), bits(self.first, from + 8, 8));
                Some(Checksum { start, end: last.map(|last| last + 1), at })
            });
            return Context { ip, transport, tag: 0 };
        }
        let ip_start = bits(self.first, 9, 7);
        let start = ip_start + bits(self.first, 0, 9);
        let is_ipv4 = bits(self.second, 10, 1) == 1;
        let udp_or_tcp = [6, 16].get(bits(self.second, 11, 2));
        Context {
            ip: is_ipv4.then_some(Checksum {
                start: ip_start,
                end: Some(start),
                at: ip_start + 10,
            }),
            transport: udp_or_tcp.map(|offset| Checksum { start, end: None, at: start + offset }),
            tag: bits(self.first, 16, 16) as u16,
        }
    }
}

impl Intel {
    pub(super) fn transmit(&mut self, bus: &mut Bus, queue: usize) -> Checked {
        for _ in 0..FRAMES_PER_STEP {
            if self.transmit_rings[queue].owned() == 0 || !bus.can_send() {
                break;
            }
            let sent = self.transmit_one(bus, queue);
            if !sent.map_err(|rule| self.transmit_rings[queue].blame(rule))? {
                break;
            }
            bus.schedule.run_again();
        }
        Ok(())
    }

    /// Takes a context, or a whole frame. False if the driver has posted only part of one.
    fn transmit_one(&mut self, bus: &mut Bus, queue: usize) -> Checked<bool> {
        let (ring, memory) = (&self.transmit_rings[queue], bus.memory()?);
        let first = Descriptor::fetch(self.chip, memory, ring.descriptor(0))?;
        if first.kind == Kind::Context {
            self.contexts[queue][first.context_index(self.chip)?] = Some(first.context(self.chip));
            return self.retire(bus, queue, 1).map(|()| true);
        }
        self.packet.clear();
        for nth in 0..ring.owned() {
            let last = Descriptor::fetch(self.chip, memory, ring.descriptor(nth))?;
            require!(last.kind == first.kind, "descriptors of different types in one frame");
            let len = bits(last.second, 0, 16);
            let total = self.packet.len() + len;
            let most = self.chip.pick(self.transmit_fifo.min(LARGEST_FRAME), 9728);
            require!(total <= most, "a frame of {total} bytes, and the transmitter holds {most}");
            if len > 0 {
                memory.append(last.first, len, &mut self.packet)?;
            }
            if last.has(END_OF_PACKET) {
                self.finish_frame(queue, first, last)?;
                bus.send(&self.packet);
                let destination = packet::destination(&self.packet).unwrap_or_default();
                self.count(&TRANSMITTED, destination, self.packet.len());
                return self.retire(bus, queue, nth + 1).map(|()| true);
            }
        }
        Ok(false)
    }

    fn finish_frame(&mut self, queue: usize, first: Descriptor, last: Descriptor) -> Checked {
        let len = self.packet.len();
        let is_advanced = first.kind == Kind::Data && self.chip == Chip::I82576;
        // The advanced format has a frame's commands in its first descriptor, the others in its last.
        let commands = if is_advanced { first } else { last };
        let paylen = bits(first.second, 46, 18);
        require!(!is_advanced || paylen == len, "PAYLEN is {paylen} for a frame of {len} bytes");
        require!(len >= SHORTEST_PADDED, "a frame of {len} bytes; the least is {SHORTEST_PADDED}");
        if !commands.has(INSERT_CRC) {
            let crc = crc32fast::hash(&self.packet[..len - CRC]).to_le_bytes();
            require!(self.packet.ends_with(&crc), "a frame with neither IFCS nor a CRC of its own");
            self.packet.truncate(len - CRC);
        }
        self.insert_checksums(queue, first, last)?;
        if commands.has(INSERT_VLAN) {
            require!(self.file.has(CTRL, VLAN_MODE), "VLE in a descriptor, without CTRL.VME");
            let own = bits(last.second, 48, 16) as u16;
            let tag = if is_advanced { self.context(queue, first)?.tag } else { own };
            self.packet.extend((self.file[VET] << 16 | u32::from(tag)).to_be_bytes());
            self.packet[12..].rotate_right(packet::VLAN_TAG);
        }
        if self.packet.len() < SHORTEST_FRAME {
            require!(self.file.has(TCTL, PAD_SHORT_PACKETS), "a runt of {len} bytes, without PSP");
            self.packet.resize(SHORTEST_FRAME, 0);
        }
        Ok(())
    }

    fn context(&self, queue: usize, data: Descriptor) -> Checked<Context> {
        let context = self.contexts[queue][data.context_index(self.chip)?];
        context.ok_or_else(|| violation!("an offload with no context descriptor before it"))
    }

    fn insert_checksums(&mut self, queue: usize, first: Descriptor, last: Descriptor) -> Checked {
        if first.kind == Kind::Legacy {
            let (start, at) = (bits(last.second, 40, 8), bits(last.second, 16, 8));
            let wanted = last.has(LEGACY_CHECKSUM).then_some(Checksum { start, end: None, at });
            return wanted.map_or(Ok(()), |checksum| checksum.insert(&mut self.packet));
        }
        if first.has(IP_CHECKSUM) {
            let checksum = self.context(queue, first)?.ip;
            checksum.ok_or_else(|| violation!("IXSM, but not IPv4"))?.insert(&mut self.packet)?;
        }
        if first.has(TRANSPORT_CHECKSUM) {
            let checksum = self.context(queue, first)?.transport;
            checksum
                .ok_or_else(|| violation!("TXSM, but not TCP or UDP"))?
                .insert(&mut self.packet)?;
        }
        Ok(())
    }

    /// Moves the head past `count` descriptors, and reports only those that asked.
    fn retire(&mut self, bus: &Bus, queue: usize, count: u32) -> Checked {
        let (ring, memory) = (&mut self.transmit_rings[queue], bus.memory()?);
        for _ in 0..count {
            let at = ring.descriptor(0);
            let descriptor = Descriptor::fetch(self.chip, memory, at)?;
            let head = ring.advance();
            if !descriptor.has(REPORT_STATUS) {
                continue;
            }
            if let Some(address) = ring.head_write_back() {
                memory.store(address, head.to_le())?;
            } else if self.chip == Chip::I82576 && descriptor.kind == Kind::Data {
                // All but the status is reserved in an advanced write-back.
                memory.store(at, 0u64)?;
                memory.store(at + 8, DONE.to_le())?;
            } else {
                memory.store(at + 8, (descriptor.second | DONE).to_le())?;
            }
            self.interrupts.queue_done(&self.file, Direction::Transmit, queue);
        }
        Ok(())
    }
}

//! An open NIC with memory mapped, and frames to send through it.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr::NonNull;
use std::time::Duration;

use barewire_hal_core::{Mmio, PciFunction, Region};
use barewire_hal_mock::Nic;
use smoltcp::phy::ChecksumCapabilities;
use smoltcp::wire::{IpProtocol, Ipv4Address, Ipv4Packet, Ipv4Repr, TcpPacket, UdpPacket};

pub const MEMORY: usize = 1 << 20;
pub const SETTLE: Duration = Duration::from_micros(100);

/// The key of the verification suite in Microsoft's specification of receive-side scaling.
pub const RSS_KEY: [u8; 40] = *b"\x6d\x5a\x56\xda\x25\x5b\x0e\xc2\x41\x67\x25\x3d\x43\xa3\x8f\xb0\
    \xd0\xca\x2b\xcb\xae\x7b\x30\xb4\x77\xcb\x2d\xa3\x80\x30\xf2\x0c\x6a\x42\xb7\x3b\xbe\xac\x01\xfa";
/// What that suite gives for the addresses of [`packet`], without and with its ports.
pub const RSS_HASHES: [u32; 2] = [0x323e_8fc2, 0x51cc_c178];

#[derive(Clone)]
#[repr(align(4096))]
struct Page(#[expect(dead_code, reason = "read through pointers")] [u8; 4096]);

pub struct Bench {
    pub nic: Nic,
    pub function: Box<dyn PciFunction>,
    pub region: Region,
    pub iova: u64,
    _pages: Vec<Page>,
}

impl Bench {
    pub fn open(nic: &Nic) -> Self {
        let mut pages = vec![Page([0; 4096]); MEMORY / 4096];
        let start = NonNull::new(pages.as_mut_ptr().cast()).unwrap();
        let region = Region::new(start, MEMORY, 4096, None);
        let function: Box<dyn PciFunction> = Box::new(nic.function());
        function.enable_registers();
        function.set_bus_master(true);
        // SAFETY: the pages are dropped after the function.
        let iova = unsafe { function.map(&region) }.unwrap().0;
        Self { nic: nic.clone(), function, region, iova, _pages: pages }
    }

    /// The memory, by way of volatile accesses, since the device writes to it too.
    pub fn memory(&self) -> Mmio<'_> {
        // SAFETY: the pages live as long as `self`, and no reference to them is made.
        unsafe { Mmio::mapped(self.region.start, MEMORY) }
    }

    pub fn put(&self, at: usize, bytes: &[u8]) {
        bytes.iter().zip(at..).for_each(|(&byte, at)| self.memory().write(at, byte));
    }

    pub fn get(&self, at: usize, len: usize) -> Vec<u8> {
        (at..at + len).map(|at| self.memory().read::<u8>(at)).collect()
    }

    pub fn address(&self, at: usize) -> u64 {
        self.iova + at as u64
    }

    pub fn settle(&self) {
        self.nic.lab().advance(SETTLE);
    }
}

/// Checks that a model fails the test, with a message that holds `words`.
#[track_caller]
pub fn assert_caught(words: &str, mistake: impl FnOnce()) {
    let Err(panic) = catch_unwind(AssertUnwindSafe(mistake)) else { panic!("missed: {words}") };
    let message = panic.downcast::<String>().unwrap();
    assert!(message.contains(words), "expected {words:?} in {message:?}");
}

/// A frame of `len` bytes that its `number` tells from others.
pub fn frame(to: [u8; 6], number: u16, len: usize) -> Vec<u8> {
    let header = [&to[..], &[2, 0, 0, 0, 0, 9], &[0x88, 0xb5], &number.to_be_bytes()].concat();
    header.into_iter().chain((0..).map(|n: usize| n as u8)).take(len).collect()
}

/// The same frame, on a VLAN.
pub fn tagged(frame: &[u8], vlan: u8) -> Vec<u8> {
    [&frame[..12], &[0x81, 0, 0, vlan], &frame[12..]].concat()
}

/// A TCP or UDP packet of 75 bytes, with checksums made by smoltcp.
pub fn packet(to: [u8; 6], next_header: IpProtocol, source_port: u16) -> Vec<u8> {
    let (src_addr, dst_addr) =
        (Ipv4Address::new(66, 9, 149, 187), Ipv4Address::new(161, 142, 100, 80));
    let mut bytes = frame(to, 0, 75);
    bytes[12..14].copy_from_slice(&[8, 0]);
    Ipv4Repr { src_addr, dst_addr, next_header, payload_len: 41, hop_limit: 64 }
        .emit(&mut Ipv4Packet::new_unchecked(&mut bytes[14..]), &ChecksumCapabilities::default());
    let (source, destination) = (src_addr.into(), dst_addr.into());
    let mut udp = UdpPacket::new_unchecked(&mut bytes[34..]);
    udp.set_src_port(source_port);
    udp.set_dst_port(1766);
    udp.set_len(41);
    if next_header == IpProtocol::Udp {
        udp.fill_checksum(&source, &destination);
    } else {
        TcpPacket::new_unchecked(&mut bytes[34..]).fill_checksum(&source, &destination);
    }
    bytes
}

/// A UDP [`packet`] as a driver leaves it for the device: the pseudo-header's sum in its checksum.
pub fn unfinished(packet: &[u8]) -> Vec<u8> {
    let mut bytes = packet.to_vec();
    bytes[40..42].copy_from_slice(&0xdddd_u16.to_be_bytes());
    bytes
}

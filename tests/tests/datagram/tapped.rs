//! One port whose cable ends in the test's hands. Packets are built and read with smoltcp.

use std::net::Ipv4Addr;
use std::time::Duration;

use barewire::fabric::{EndpointOptions, WorkerPlan};
use barewire::mock::{Lab, Model, Tap};
use barewire::{Arena, Port, PortSpec};
use smoltcp::wire::{
    ArpOperation, ArpPacket, ArpRepr, EthernetAddress, IpProtocol, Ipv4Packet, UdpPacket,
};

use crate::{Host, SERVICE};

pub const NEAR_MAC: [u8; 6] = [2, 0, 0, 0, 0, 1];
pub const FAR_MAC: [u8; 6] = [2, 0, 0, 0, 0, 2];
pub const NEAR: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 1);
pub const FAR: Ipv4Addr = Ipv4Addr::new(10, 0, 0, 2);
pub const ETHERNET_LEN: usize = 14;

pub struct Tapped<'m> {
    /// One for each queue.
    pub hosts: Vec<Host<'m>>,
    pub tap: Tap,
}

impl Tapped<'_> {
    pub fn run<T>(model: Model, keys: &str, case: impl FnOnce(&mut Tapped<'_>) -> T) -> T {
        let spec = format!("pci:00:00.0,ring=64,mac=02:00:00:00:00:01,ip={NEAR}/24,{keys}");
        let spec: PortSpec = spec.parse().unwrap();
        let (lab, arena) = (Lab::new(), Arena::for_port(&spec).unwrap());
        let nic = lab.add(model);
        let (tap, port) = (lab.tap(&nic), Port::from_pci(nic.function(), &spec, &arena).unwrap());
        lab.advance(Duration::from_millis(100));
        let host = |index| {
            let mut worker = WorkerPlan::new().build(port.queue(index).unwrap(), &spec).unwrap();
            let queue = worker.completion_queue(64).unwrap();
            let options = EndpointOptions::datagram(&queue).service(SERVICE);
            Host { endpoint: worker.endpoint(options).unwrap(), worker, queue, nic: nic.clone() }
        };
        let mut tapped = Tapped { hosts: (0..port.info().queues).map(host).collect(), tap };
        tapped.settle();
        case(&mut tapped)
    }

    /// Polls until all is quiet, and returns the frames that the port sent.
    pub fn settle(&mut self) -> Vec<Vec<u8>> {
        let mut sent = Vec::new();
        for _ in 0..6 {
            self.hosts.iter_mut().for_each(|host| _ = host.worker.poll().unwrap());
            self.hosts[0].nic.lab().advance(Duration::from_micros(200));
            sent.extend(std::iter::from_fn(|| self.tap.receive()));
        }
        sent
    }

    /// Puts `frame` on the cable, and returns the answers.
    pub fn offer(&mut self, frame: &[u8]) -> Vec<Vec<u8>> {
        self.tap.send(frame);
        self.settle()
    }
}

/// A frame from the far host to ours.
pub fn ethernet(kind: u16, payload: &[u8]) -> Vec<u8> {
    [&NEAR_MAC[..], &FAR_MAC, &kind.to_be_bytes(), payload].concat()
}

pub fn ipv4(protocol: IpProtocol, options: &[u8], payload: &[u8]) -> Vec<u8> {
    let mut packet = Ipv4Packet::new_unchecked([&[0; 20], options, payload].concat());
    packet.set_version(4);
    packet.set_header_len(20 + options.len() as u8);
    packet.set_total_len((20 + options.len() + payload.len()) as u16);
    packet.set_hop_limit(64);
    packet.set_next_header(protocol);
    packet.set_src_addr(FAR);
    packet.set_dst_addr(NEAR);
    packet.fill_checksum();
    ethernet(0x0800, &packet.into_inner())
}

pub fn udp(options: &[u8], payload: &[u8]) -> Vec<u8> {
    let mut datagram = UdpPacket::new_unchecked([&[0; 8], payload].concat());
    datagram.set_src_port(5000);
    datagram.set_dst_port(SERVICE);
    datagram.set_len(8 + payload.len() as u16);
    datagram.fill_checksum(&FAR.into(), &NEAR.into());
    ipv4(IpProtocol::Udp, options, &datagram.into_inner())
}

/// The word of the host at `mac` that it has `ip`.
pub fn arp(operation: ArpOperation, mac: [u8; 6], ip: Ipv4Addr, target: Ipv4Addr) -> Vec<u8> {
    let mut packet = ArpPacket::new_unchecked([0; 46]);
    ArpRepr::EthernetIpv4 {
        operation,
        source_hardware_addr: EthernetAddress(mac),
        source_protocol_addr: ip,
        target_hardware_addr: EthernetAddress(NEAR_MAC),
        target_protocol_addr: target,
    }
    .emit(&mut packet);
    ethernet(0x0806, &packet.into_inner())
}

//! ARP (RFC 826), in both roles.

use core::net::Ipv4Addr;
use core::time::Duration;

use barewire_port::DropReason;
use barewire_wire::ethernet::{HEADER_LEN, MacAddress, TYPE_ARP};

use super::Stack;
use super::headers::{be16, field, is_host};
use super::steer::MARKS;
use crate::datagram::{Route, SendError};

/// The hardware and protocol types, and their addresses' lengths.
const ETHERNET_AND_IPV4: [u8; 6] = [0, 1, 8, 0, 6, 4];
const REQUEST: u16 = 1;
const REPLY: u16 = 2;
const LEN: usize = 28;
const BROADCAST: [u8; 6] = MacAddress::BROADCAST.octets();
const DEFENCE_GAP: Duration = Duration::from_secs(10);

impl Stack<'_> {
    /// Brings the next hop of a route to another host up to date.
    pub(super) fn resolve(&mut self, route: &mut Route) -> Result<(), SendError> {
        let ip = route.ipv4();
        if self.config.is_broadcast(ip) {
            route.next_hop = BROADCAST;
        } else if ip.is_multicast() {
            let [_, b, c, d] = ip.octets();
            route.next_hop = [0x01, 0x00, 0x5e, b & 0x7f, c, d];
        } else {
            let hop = self.config.gateway.filter(|_| !self.config.is_on_link(ip)).unwrap_or(ip);
            let found = self.neighbours.look_up(hop, self.now);
            if found.ask {
                self.ask(hop);
            }
            match found.mac {
                Ok(mac) => route.next_hop = mac,
                // What the route knew serves until ARP says otherwise.
                Err(_) if route.next_hop != [0; 6] => {}
                Err(error) => {
                    self.is_resolving = true;
                    return Err(error);
                }
            }
        }
        route.epoch = route.epoch & MARKS | self.neighbours.epoch;
        Ok(())
    }

    pub(super) fn ask(&mut self, ip: Ipv4Addr) {
        self.send_arp(REQUEST, BROADCAST, ip);
    }

    fn send_arp(&mut self, operation: u16, to: [u8; 6], target: Ipv4Addr) {
        self.send_control(HEADER_LEN + LEN, false, |host, frame| {
            host.write_ethernet(frame, to, TYPE_ARP);
            let arp = &mut frame[HEADER_LEN..];
            arp[..6].copy_from_slice(&ETHERNET_AND_IPV4);
            arp[6..8].copy_from_slice(&operation.to_be_bytes());
            arp[8..14].copy_from_slice(&host.mac.octets());
            arp[14..18].copy_from_slice(&host.ip.octets());
            arp[18..24].copy_from_slice(if operation == REPLY { &to } else { &[0; 6] });
            arp[24..].copy_from_slice(&target.octets());
        });
    }

    /// Another station has our address. Saying that it is ours wins back the neighbours, and tells
    /// that station; the pause keeps the two from flooding the network (RFC 5227, 2.4).
    #[cold]
    fn defend(&mut self, rival: [u8; 6]) {
        if self.now >= self.next_defence {
            self.next_defence = self.now + DEFENCE_GAP;
            let (ip, rival) = (self.host.ip, MacAddress::new(rival));
            log::warn!("the station {rival} also has {ip}; give one of the two another address");
            self.ask(ip);
        }
    }

    pub(super) fn receive_arp(&mut self, frame: &[u8]) -> Result<(), DropReason> {
        let arp = frame.get(HEADER_LEN..HEADER_LEN + LEN).ok_or(DropReason::Runt)?;
        let (operation, mac) = (be16(arp, 6), field(arp, 8));
        let (sender, target) = (Ipv4Addr::from(field(arp, 14)), Ipv4Addr::from(field(arp, 24)));
        if field(arp, 0) != ETHERNET_AND_IPV4 || !matches!(operation, REQUEST | REPLY) {
            return Err(DropReason::ForeignProtocol);
        }
        if !MacAddress::new(mac).is_unicast() {
            return Err(DropReason::Malformed);
        }
        if mac == self.host.mac.octets() {
            // Our own request, come back through a hub or a loopback plug.
            return Ok(());
        }
        if sender == self.host.ip {
            self.defend(mac);
            return Err(DropReason::AddressConflict);
        }
        // Any packet corrects an entry, and only one for us makes one.
        let is_for_us = target == self.host.ip;
        let is_news = is_host(sender) && (is_for_us || self.neighbours.has(sender));
        if is_news {
            self.neighbours.learn(sender, mac, self.now);
        }
        if let Some(member) = self.member.as_ref().filter(|_| is_host(sender)) {
            member.directory().neighbours.post(sender, mac);
        }
        if is_for_us && operation == REQUEST {
            self.send_arp(REPLY, mac, sender);
        }
        // Hosts announce themselves to all as they start, and that is no loss.
        if is_for_us || is_news || sender == target { Ok(()) } else { Err(DropReason::OtherHost) }
    }
}

//! ICMP (RFC 792): answering ping, and news of datagrams that did not arrive.

use core::net::Ipv4Addr;
use core::time::Duration;

use barewire_port::DropReason;
use barewire_wire::checksum::Sum;
use barewire_wire::ethernet::HEADER_LEN;

use super::Stack;
use super::headers::{ICMP, IPV4_END, IPV4_LEN, Packet, UDP, UDP_LEN, be16, field};
use crate::datagram::{IcmpError, Receiver, Route};

pub(super) const ICMP_LEN: usize = 8;
const ECHO_REPLY: u8 = 0;
pub(super) const UNREACHABLE: u8 = 3;
const ECHO_REQUEST: u8 = 8;
pub(super) const TIME_EXCEEDED: u8 = 11;
pub(super) const PARAMETER_PROBLEM: u8 = 12;

// The codes of `UNREACHABLE` (RFC 1122, 3.2.2.1, and RFC 1812, 5.2.7.1).
const PROTOCOL_UNREACHABLE: u8 = 2;
const PORT_UNREACHABLE: u8 = 3;
const FRAGMENTATION_NEEDED: u8 = 4;
/// For the network; for the host; by a filter; and two for the packet's precedence.
const PROHIBITED: [u8; 5] = [9, 10, 13, 14, 15];

/// How much of a packet a complaint quotes: the longest headers, and the start of the payload.
const QUOTE: usize = 96;
/// The least time between two complaints.
const COMPLAINT_GAP: Duration = Duration::from_millis(1);

impl Stack<'_> {
    pub(super) fn receive_icmp(
        &mut self,
        packet: &Packet<'_>,
        receiver: &mut impl Receiver,
    ) -> Result<(), DropReason> {
        let (header, body) = packet.payload.split_at_checked(ICMP_LEN).ok_or(DropReason::Runt)?;
        if Sum::default().bytes(packet.payload).checksum() != 0 {
            return Err(DropReason::BadChecksum);
        }
        let why = match (header[0], header[1]) {
            (ECHO_REQUEST, 0) => {
                self.send_icmp(packet, [ECHO_REPLY, 0], field(header, 4), body);
                return Ok(());
            }
            (UNREACHABLE, PROTOCOL_UNREACHABLE | PORT_UNREACHABLE) => IcmpError::Refused,
            (UNREACHABLE, code) if PROHIBITED.contains(&code) => IcmpError::Prohibited,
            (UNREACHABLE, FRAGMENTATION_NEEDED) => {
                IcmpError::TooLong(be16(header, 6).saturating_sub((IPV4_LEN + UDP_LEN) as u16))
            }
            (UNREACHABLE | TIME_EXCEEDED | PARAMETER_PROBLEM, _) => IcmpError::Unreachable,
            _ => return Err(DropReason::ForeignProtocol),
        };
        let (route, quote) = self.read_quote(body)?;
        receiver.icmp_error(route, why, quote);
        Ok(())
    }

    /// The route and the payload of one of our datagrams, as an error quotes it.
    fn read_quote<'a>(&self, ip: &'a [u8]) -> Result<(Route, &'a [u8]), DropReason> {
        let header_len = usize::from(ip.first().ok_or(DropReason::Runt)? & 0xf) * 4;
        let (headers, payload) =
            ip.split_at_checked(header_len + UDP_LEN).ok_or(DropReason::Runt)?;
        if header_len < IPV4_LEN || ip[9] != UDP || field(ip, 12) != self.host.ip.octets() {
            return Err(DropReason::Malformed);
        }
        let socket = self.services.look_up_with_aliases(be16(headers, header_len));
        let (socket, _) = socket.ok_or(DropReason::NoEndpoint)?;
        let to = Ipv4Addr::from(field(ip, 16));
        Ok((self.resolve_alias(Route::from_wire(socket, to, field(headers, header_len))), payload))
    }

    /// Tells the sender of `frame` that its port is closed, which lets it fail at once.
    #[cold]
    pub(super) fn complain(&mut self, frame: &[u8], packet: &Packet<'_>) {
        // A frame may have been handed over just before its service closed here, and not everywhere.
        let service = (self.host.ip, be16(packet.payload, 2));
        let is_open = self.member.as_ref().is_some_and(|it| it.directory().holders(service) != 0);
        if self.now < self.next_complaint || is_open {
            return;
        }
        self.next_complaint = self.now + COMPLAINT_GAP;
        let ip = &frame[HEADER_LEN..];
        let len = usize::from(be16(ip, 2)).min(QUOTE).min(self.max_payload);
        self.send_icmp(packet, [UNREACHABLE, PORT_UNREACHABLE], [0; 4], &ip[..len]);
    }

    fn send_icmp(&mut self, cause: &Packet<'_>, kind: [u8; 2], rest: [u8; 4], body: &[u8]) {
        let is_loop = self.is_local(cause.source) && cause.last_hop == self.host.mac.octets();
        self.send_control(IPV4_END + ICMP_LEN + body.len(), is_loop, |host, frame| {
            host.write_ipv4(frame, cause.last_hop, cause.source, ICMP, 0);
            let icmp = &mut frame[IPV4_END..];
            icmp[..4].copy_from_slice(&[kind[0], kind[1], 0, 0]);
            icmp[4..ICMP_LEN].copy_from_slice(&rest);
            icmp[ICMP_LEN..].copy_from_slice(body);
            let checksum = Sum::default().bytes(icmp).checksum();
            icmp[2..4].copy_from_slice(&checksum.to_le_bytes());
        });
    }
}

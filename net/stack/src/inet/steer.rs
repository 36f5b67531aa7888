//! On a port with several queues: which stack each frame is for, and keeping answers coming to the
//! stack that called.
//!
//! A service that one stack has open gets all its frames. If several have it, each flow goes to the
//! stack that has claimed it by sending, or else stays where the NIC put it. A peer can hold only one
//! reliable connection with one address and service, so a second stack that calls the same peer from
//! a shared service does so from an alias: a service of its own.

use core::net::Ipv4Addr;

use barewire_dma::Frame;
use barewire_port::group::{Claim, Directory, Flow};
use barewire_wire::ethernet::{HEADER_LEN, TYPE_ARP, TYPE_IPV4, TYPE_OFFSET};

use super::Stack;
use super::headers::{ICMP, IPV4_LEN, UDP, be16, field, strip_priority_tag};
use super::icmp::{ICMP_LEN, PARAMETER_PROBLEM, TIME_EXCEEDED, UNREACHABLE};
use crate::datagram::{Route, SendError, Socket};

/// Marks in the top of a route's epoch: the route was asked for, and did not come with a datagram.
pub(super) const IS_CALL: u32 = 1 << 31;
/// The route leaves from its socket's alias.
pub(crate) const IS_ALIASED: u32 = 1 << 30;
/// The route came with a datagram. So beside other queues each route has a mark, never passes for up to
/// date, and is claimed off the usual path.
pub(super) const IS_ANSWER: u32 = 1 << 29;
/// It is a [twin](Route::twin).
pub(crate) const IS_TWIN: u32 = 1 << 28;
pub(super) const MARKS: u32 = IS_CALL | IS_ALIASED | IS_ANSWER | IS_TWIN;

/// Where in an ARP packet the address that is asked for is.
const ARP_TARGET: usize = 24;

/// The stack that should have `frame`, unless any with the address `own` will do. That stack checks
/// the frame, so this reads no more than it needs to.
pub(super) fn owner(
    own: Ipv4Addr,
    directory: &Directory<'_>,
    frame: &mut Frame<'_>,
    landed: u16,
) -> Option<u16> {
    strip_priority_tag(frame);
    let packet = frame.get(HEADER_LEN..HEADER_LEN + ARP_TARGET + 4).and(frame.get(HEADER_LEN..))?;
    let target = match be16(frame, TYPE_OFFSET) {
        TYPE_IPV4 => match flow_of(packet).and_then(|flow| directory.owner(&flow, landed)) {
            None => field(packet, 16),
            owner => return owner,
        },
        TYPE_ARP => field(packet, ARP_TARGET),
        _ => return None,
    };
    // Any stack can answer for its own address, and the one that is polling does so soonest.
    directory.host(target.into()).filter(|_| target != own.octets())
}

/// The flow of a UDP packet, or of the one of ours that an ICMP error quotes.
fn flow_of(packet: &[u8]) -> Option<Flow> {
    let (protocol, [source, destination], payload) = ends(packet)?;
    match (protocol, payload[0]) {
        (UDP, _) => Some(Flow { near: destination, far: source }),
        (ICMP, UNREACHABLE | TIME_EXCEEDED | PARAMETER_PROBLEM) => {
            let (_, [near, far], _) = ends(payload.get(ICMP_LEN..)?)?;
            Some(Flow { near, far })
        }
        _ => None,
    }
}

type End = (Ipv4Addr, u16);

/// An IPv4 packet's protocol; its source and destination, as if it were UDP; and its payload.
fn ends(packet: &[u8]) -> Option<(u8, [End; 2], &[u8])> {
    let header: &[u8; IPV4_LEN] = packet.first_chunk()?;
    let payload = packet.get(usize::from(header[0] & 0xf) * 4..)?;
    let ports: &[u8; 4] = payload.first_chunk()?;
    let source = (field(header, 12).into(), be16(ports, 0));
    Some((header[9], [source, (field(header, 16).into(), be16(ports, 2))], payload))
}

impl Stack<'_> {
    /// Sees to it that answers along `route` come to this stack, and gives the UDP ports to send with.
    pub(super) fn claim(&mut self, route: &mut Route) -> Result<[u8; 4], SendError> {
        let Some(member) = &self.member else { return Ok(route.ports) };
        self.active_at = self.now;
        let (directory, socket, index) = (member.directory(), route.socket(), self.queue.index());
        let (is_call, is_reliable) =
            (route.epoch & IS_CALL != 0, self.services.is_reliable(socket));
        let near = (self.host.ip, be16(&route.ports, 0));
        let flow = Flow { near, far: (route.ipv4(), be16(&route.ports, 2)) };
        // A plain answer goes back along a flow that came here by itself. Others may yet open a
        // service that has a name, and must not take its flows when they do.
        let needs_claim = (is_call || is_reliable)
            && route.epoch & IS_ALIASED == 0
            && (self.services.is_named(socket) || directory.holders(near) != 1 << index)
            && flow.far != near;
        // A plain datagram always leaves from its service, so there the last to call gets the answers.
        let claim = Claim { is_call, is_forced: !is_reliable, now: self.now };
        if needs_claim && !directory.claim(&flow, index, claim) {
            route.epoch |= IS_ALIASED;
        }
        let mut ports = route.ports;
        if route.epoch & IS_ALIASED != 0 {
            ports[..2].copy_from_slice(&self.alias(socket)?.to_be_bytes());
        }
        Ok(ports)
    }

    fn alias(&mut self, socket: Socket) -> Result<u16, SendError> {
        if self.services.alias(socket) == 0 {
            let alias = self.pick_service().or(Err(SendError::Full))?;
            self.services.set_alias(socket, alias);
        }
        Ok(self.services.alias(socket))
    }

    /// Makes a route that was read from a packet name its socket's service, and not the alias.
    pub(super) fn resolve_alias(&self, mut route: Route) -> Route {
        let service = self.services.number(route.socket());
        if be16(&route.ports, 0) != service {
            route.ports[..2].copy_from_slice(&service.to_be_bytes());
            route.epoch |= IS_ALIASED;
        }
        route
    }
}

//! ICMP errors, from a socket's error queue.

use std::os::fd::AsRawFd;

use barewire_net::datagram::{IcmpError, Receiver, Route, Socket};
use libc::sock_extended_err;

use super::UDP_HEADER;
use super::address::{RawAddress, controls, message};
use super::socket::Open;

/// The most errors that one poll reads.
const BURST: usize = 16;
/// How much of the payload is quoted.
pub(super) const QUOTE: usize = 64;
/// The type and codes of ICMP's "administratively prohibited": for a network, for a host, and by a
/// filter (RFC 1812, 5.2.7.1). The kernel gives them the error numbers of a missing route.
const PROHIBITED: [(u8, u8); 3] = [(3, 9), (3, 10), (3, 13)];

/// Tells `receiver` of the errors that `open` has queued, and says how many.
#[cold]
pub(super) fn drain(socket: Socket, open: &mut Open, receiver: &mut impl Receiver) -> usize {
    for count in 0..BURST {
        let (mut address, mut quote, mut control) = (RawAddress::EMPTY, [0u8; QUOTE], [0; 256]);
        let mut part = libc::iovec { iov_base: quote.as_mut_ptr().cast(), iov_len: QUOTE };
        let mut header = message(&mut address, &mut part, &mut control).msg_hdr;
        // SAFETY: the header points at the locals above, with their lengths.
        let len = unsafe { libc::recvmsg(open.fd.as_raw_fd(), &mut header, libc::MSG_ERRQUEUE) };
        let Ok(len) = usize::try_from(len) else {
            open.may_have_errors = false;
            return count;
        };
        let why = controls(&control[..header.msg_controllen as _]).find_map(interpret);
        if let Some((why, mut to)) = why.zip(address.get()) {
            if to.port() == 0 {
                to.set_port(open.overlong_to);
            }
            receiver.icmp_error(
                Route::new(socket, open.service, to),
                why,
                &quote[..len.min(QUOTE)],
            );
        }
    }
    BURST
}

fn interpret((level, kind, data): (i32, i32, &[u8])) -> Option<IcmpError> {
    let ip_header = match (level, kind) {
        (libc::SOL_IP, libc::IP_RECVERR) => 20,
        (libc::SOL_IPV6, libc::IPV6_RECVERR) => 40,
        _ => return None,
    };
    let bytes = data.get(..size_of::<sock_extended_err>())?;
    // SAFETY: the bytes are as many as the struct's, whose fields are integers.
    let error = unsafe { bytes.as_ptr().cast::<sock_extended_err>().read_unaligned() };
    Some(match error.ee_errno.cast_signed() {
        libc::ECONNREFUSED => IcmpError::Refused,
        libc::EMSGSIZE => {
            let mtu = u16::try_from(error.ee_info).unwrap_or(u16::MAX);
            IcmpError::TooLong(mtu.saturating_sub(ip_header + UDP_HEADER as u16))
        }
        // ICMPv6's prohibition, failed source policy and reject route.
        libc::EACCES => IcmpError::Prohibited,
        _ if error.ee_origin == libc::SO_EE_ORIGIN_ICMP
            && PROHIBITED.contains(&(error.ee_type, error.ee_code)) =>
        {
            IcmpError::Prohibited
        }
        _ => IcmpError::Unreachable,
    })
}

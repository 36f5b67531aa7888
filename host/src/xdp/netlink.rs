//! What the kernel says of an interface only by netlink (netlink(7), rtnetlink(7)).

use std::os::fd::{AsRawFd, BorrowedFd, OwnedFd};

use rustix::io::{Errno, retry_on_intr};
use rustix::net::{
    AddressFamily, Protocol, RecvFlags, SendFlags, SocketFlags, SocketType, netlink, recv, send,
    socket_with,
};
use zerocopy::{FromBytes, Immutable, IntoBytes};

use super::bpf::Mode;
use super::checked;

// From linux/netlink.h.
const REQUEST: u16 = 1;
const ACK: u16 = 4;
const DUMP: u16 = 0x300;
const MESSAGE_ERROR: u16 = 2;
const MESSAGE_DONE: u16 = 3;
const ERROR_TEXT: u16 = 1;
const ATTRIBUTE_FLAGS: u16 = 0xc000;
/// The most that the kernel puts in one datagram of a dump.
const MAX_DATAGRAM: usize = 32 << 10;

// From linux/if_link.h.
const XDP_FD: u16 = 1;
const XDP_FLAGS: u16 = 3;
const XDP_IF_NONE: u32 = 1;

// From linux/genetlink.h and linux/netdev.h. A header is a command and a version.
const CONTROLLER: u16 = 0x10;
const GET_FAMILY: [u8; 4] = [3, 1, 0, 0];
const FAMILY_ID: u16 = 1;
const FAMILY_NAME: u16 = 2;
const GET_DEVICE: [u8; 4] = [1, 1, 0, 0];
const DEVICE_INDEX: u16 = 1;
const DEVICE_XDP_FEATURES: u16 = 3;
const FEATURE_ZERO_COPY: u64 = 1 << 3;

/// `struct nlmsghdr`.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct Header {
    len: u32,
    kind: u16,
    flags: u16,
    sequence_and_port: [u32; 2],
}

/// `struct ifinfomsg`.
#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct LinkHeader {
    family_and_type: u32,
    index: u32,
    flags: u32,
    change: u32,
}

/// A failed request, with the kernel's own words if it gave any.
struct Refusal(Option<String>);

impl From<Errno> for Refusal {
    fn from(_: Errno) -> Self {
        Self(None)
    }
}

/// The names of the interfaces whose master is `index`.
pub(super) fn lower_interfaces(index: u32) -> Vec<String> {
    let filter = attribute(libc::IFLA_MASTER, index.as_bytes());
    let links = ask_about_link(libc::RTM_GETLINK, DUMP, 0, &filter).unwrap_or_default();
    let name =
        |link: &Vec<u8>| find(link.get(size_of::<LinkHeader>()..)?, libc::IFLA_IFNAME).map(text);
    links.iter().filter_map(name).collect()
}

/// Whether the kernel will send on the interface. A driver may report a link to ethtool sooner.
pub(super) fn has_carrier(index: u32) -> Option<bool> {
    let links = ask_about_link(libc::RTM_GETLINK, ACK, index, &[]).ok()?;
    let (link, _) = LinkHeader::read_from_prefix(links.first()?).ok()?;
    Some(link.flags & libc::IFF_LOWER_UP as u32 != 0)
}

/// The driver's words for refusing `program`. bpf(2) discards them, so this asks a second time.
pub(super) fn native_refusal(index: u32, program: BorrowedFd<'_>) -> Option<String> {
    let set = |descriptor: i32, flags: u32| {
        let flags = attribute(XDP_FLAGS, (flags | Mode::Native as u32).as_bytes());
        let xdp = [attribute(XDP_FD, descriptor.as_bytes()), flags].concat();
        ask_about_link(libc::RTM_SETLINK, ACK, index, &attribute(libc::IFLA_XDP, &xdp))
    };
    match set(program.as_raw_fd(), XDP_IF_NONE) {
        Err(Refusal(words)) => words,
        // The driver relented. A program attached this way would outlive the process.
        Ok(_) => set(-1, 0).err()?.0,
    }
}

/// Whether the driver has zero copy. Linux says so from 6.3.
pub(super) fn offers_zero_copy(index: u32) -> Option<bool> {
    let ask = |family, header: [u8; 4], question: Vec<u8>, wanted| {
        let body = [&header[..], &question].concat();
        let answers = request(Some(netlink::GENERIC), family, ACK, &body).ok()?;
        find(answers.first()?.get(header.len()..)?, wanted).map(<[u8]>::to_vec)
    };
    let family = ask(CONTROLLER, GET_FAMILY, attribute(FAMILY_NAME, b"netdev\0"), FAMILY_ID)?;
    let family = u16::read_from_bytes(&family).ok()?;
    let device = attribute(DEVICE_INDEX, index.as_bytes());
    let features = ask(family, GET_DEVICE, device, DEVICE_XDP_FEATURES)?;
    Some(u64::read_from_bytes(&features).ok()? & FEATURE_ZERO_COPY != 0)
}

fn ask_about_link(
    kind: u16,
    flags: u16,
    index: u32,
    attributes: &[u8],
) -> Result<Vec<Vec<u8>>, Refusal> {
    let link = LinkHeader { index, ..LinkHeader::default() };
    request(None, kind, flags, &[link.as_bytes(), attributes].concat())
}

/// Sends one request on a socket of its own, and gives the body of each answer.
fn request(
    protocol: Option<Protocol>,
    kind: u16,
    flags: u16,
    body: &[u8],
) -> Result<Vec<Vec<u8>>, Refusal> {
    let socket = open(protocol)?;
    let len = (size_of::<Header>() + body.len()) as u32;
    let header = Header { len, kind, flags: flags | REQUEST, sequence_and_port: [0; 2] };
    send(&socket, &[header.as_bytes(), body].concat(), SendFlags::empty())?;

    let (mut answers, mut buffer) = (Vec::new(), vec![0; MAX_DATAGRAM]);
    loop {
        // The kernel queues each datagram during the call before, so there is nothing to wait for.
        let (len, _) = retry_on_intr(|| recv(&socket, &mut buffer[..], RecvFlags::DONTWAIT))?;
        let mut rest = &buffer[..len];
        while let Ok((header, _)) = Header::read_from_prefix(rest) {
            let body = rest.get(size_of::<Header>()..header.len as usize).ok_or(Errno::BADMSG)?;
            match header.kind {
                MESSAGE_DONE | MESSAGE_ERROR if body.starts_with(&[0; 4]) => return Ok(answers),
                MESSAGE_DONE | MESSAGE_ERROR => {
                    // The error number and the request's header come first.
                    let attributes = body.get(4 + size_of::<Header>()..).unwrap_or_default();
                    return Err(Refusal(find(attributes, ERROR_TEXT).map(text)));
                }
                _ => answers.push(body.to_vec()),
            }
            rest = rest.get((header.len as usize).next_multiple_of(4)..).unwrap_or_default();
        }
    }
}

/// A socket whose errors carry the kernel's words, and no copy of the request's body.
fn open(protocol: Option<Protocol>) -> Result<OwnedFd, Errno> {
    let socket =
        socket_with(AddressFamily::NETLINK, SocketType::RAW, SocketFlags::CLOEXEC, protocol)?;
    for option in [libc::NETLINK_EXT_ACK, libc::NETLINK_CAP_ACK] {
        let on = std::ptr::from_ref(&1i32).cast();
        // SAFETY: the kernel reads the four bytes of a constant.
        checked(unsafe { libc::setsockopt(socket.as_raw_fd(), libc::SOL_NETLINK, option, on, 4) })?;
    }
    Ok(socket)
}

fn attribute(kind: u16, value: &[u8]) -> Vec<u8> {
    let mut bytes = [[4 + value.len() as u16, kind].as_bytes(), value].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    bytes
}

/// The value of the first attribute of a kind.
fn find(mut attributes: &[u8], wanted: u16) -> Option<&[u8]> {
    loop {
        let ([len, kind], _) = <[u16; 2]>::read_from_prefix(attributes).ok()?;
        let value = attributes.get(4..len.into())?;
        if kind & !ATTRIBUTE_FLAGS == wanted {
            return Some(value);
        }
        attributes = attributes.get(usize::from(len).next_multiple_of(4)..)?;
    }
}

fn text(value: &[u8]) -> String {
    String::from_utf8_lossy(value).trim_end_matches(['\0', '\n', '.']).into()
}

//! A Unix socket to one peer, and the notices that go over it.
//!
//! An endpoint listens on a name in the abstract namespace, which is no file, and ends with its process.

use std::io::{IoSlice, IoSliceMut, Write};
use std::mem::MaybeUninit;
use std::net::{IpAddr, Ipv6Addr, SocketAddr};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};

use barewire_transport::admission::{Credentials, Life, Secret};
use barewire_transport::link::Failure;
use barewire_transport::shm::VERSION;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{
    self, AddressFamily, RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, SocketAddrUnix, SocketFlags, SocketType,
};
use zerocopy::little_endian::{U16, U64, U128};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes};

const FLAGS: SocketFlags = SocketFlags::CLOEXEC.union(SocketFlags::NONBLOCK);

/// Why a call can be turned down, by its place here.
const REASONS: [Failure; 6] = [
    Failure::NotAdmitted,
    Failure::Version(VERSION),
    Failure::JobKey,
    Failure::OtherUser,
    Failure::NoSharedMemory,
    Failure::Secret,
];

/// All that is ever sent. In every version, the first byte is the version.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(super) struct Notice {
    pub version: u8,
    pub kind: u8,
    /// A refusal's reason, or a window's rights.
    pub detail: u8,
    pub service: U16,
    pub ip: [u8; 16],
    pub proof: U128,
    /// A window's key, or a caller's proof of the secret in the address that it calls.
    pub key: U64,
    /// A window's length, or the life of a `HELLO`'s or a `WELCOME`'s sender.
    pub len: U64,
}

impl Notice {
    /// Asks for a channel, and gives the caller's address.
    pub const HELLO: u8 = 1;
    /// Comes with the pair's memory.
    pub const WELCOME: u8 = 2;
    pub const REFUSAL: u8 = 3;
    /// Only ends a sleep.
    pub const RING: u8 = 4;
    /// Asks for the window that has the key.
    pub const ASK: u8 = 5;
    /// Comes with its memory, or gives no rights.
    pub const WINDOW: u8 = 6;

    pub fn new(kind: u8) -> Self {
        Self { version: VERSION, kind, ..Self::new_zeroed() }
    }

    /// A `HELLO` or a `WELCOME` from `address`, to a peer whose address has `secret`.
    pub fn handshake(kind: u8, address: SocketAddr, ours: &Credentials, secret: Secret) -> Self {
        let ip = match address.ip() {
            IpAddr::V4(ip) => ip.to_ipv6_mapped(),
            IpAddr::V6(ip) => ip,
        };
        let (service, len) =
            (address.port().into(), u64::from(ours.secret.life().to_bits()).into());
        let bare = Self { service, ip: ip.octets(), len, ..Self::new(kind) };
        let proof = ours.job_key.prove(bare.as_bytes()).into();
        Self { proof, key: secret.prove(bare.as_bytes()).into(), ..bare }
    }

    /// The life of a handshake's sender, unless that is not one that `ours` admit.
    pub fn vet(&self, ours: &Credentials) -> Result<Life, Failure> {
        let bare = Self { proof: 0.into(), key: 0.into(), ..*self };
        if self.proof.get() != ours.job_key.prove(bare.as_bytes()) {
            Err(Failure::JobKey)
        } else if self.kind == Self::HELLO && !ours.admits(bare.as_bytes(), self.key.get()) {
            Err(Failure::Secret)
        } else {
            Ok(Life::from_bits(self.len.get() as u32))
        }
    }

    pub fn address(&self) -> SocketAddr {
        SocketAddr::new(Ipv6Addr::from(self.ip).to_canonical(), self.service.get())
    }

    pub fn refusal(why: Failure) -> Self {
        let detail = REASONS.iter().position(|&it| it == why).unwrap_or(0) as u8;
        Self { detail, ..Self::new(Self::REFUSAL) }
    }

    pub fn reason(&self) -> Failure {
        REASONS.get(usize::from(self.detail)).copied().unwrap_or(Failure::Violation)
    }
}

pub(super) enum Heard {
    Nothing,
    Notice(Notice, Option<OwnedFd>),
    HungUp,
}

pub(super) struct Line(OwnedFd);

fn socket(address: SocketAddr) -> Result<(OwnedFd, SocketAddrUnix), Errno> {
    let mut name = std::io::Cursor::new([0; 80]);
    write!(name, "barewire/{address}").map_err(|_| Errno::NAMETOOLONG)?;
    let name = SocketAddrUnix::new_abstract_name(&name.get_ref()[..name.position() as usize])?;
    Ok((net::socket_with(AddressFamily::UNIX, SocketType::SEQPACKET, FLAGS, None)?, name))
}

pub(super) fn listen(address: SocketAddr) -> Result<OwnedFd, Errno> {
    let (socket, name) = socket(address)?;
    net::bind(&socket, &name)?;
    net::listen(&socket, libc::SOMAXCONN).map(|()| socket)
}

impl Line {
    pub fn connect(address: SocketAddr) -> Result<Self, Errno> {
        let (socket, name) = socket(address)?;
        net::connect(&socket, &name).map(|()| Self(socket))
    }

    pub fn accept(listener: &OwnedFd) -> Result<Self, Errno> {
        net::accept_with(listener, FLAGS).map(Self)
    }

    /// Whether the kernel vouches that the far end is our own user's.
    pub fn is_our_users(&self) -> bool {
        // rustix's form of this cannot hold the pid of a process in another namespace, which is 0.
        let mut peer = libc::ucred { pid: 0, uid: !0, gid: !0 };
        let (fd, mut len) = (self.0.as_raw_fd(), size_of_val(&peer) as libc::socklen_t);
        // SAFETY: the pointer and the length are those of `peer`.
        let status = unsafe {
            libc::getsockopt(
                fd,
                libc::SOL_SOCKET,
                libc::SO_PEERCRED,
                (&raw mut peer).cast(),
                &mut len,
            )
        };
        status == 0 && peer.uid == rustix::process::geteuid().as_raw()
    }

    pub fn is_up(&self) -> bool {
        let mut watched = [PollFd::new(&self.0, PollFlags::RDHUP)];
        poll(&mut watched, Some(&Timespec::default())) != Ok(1)
    }

    pub fn send(&self, notice: &Notice, file: Option<BorrowedFd<'_>>) -> Result<(), Errno> {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if file.is_some() {
            control.push(SendAncillaryMessage::ScmRights(file.as_slice()));
        }
        let parts = [IoSlice::new(notice.as_bytes())];
        net::sendmsg(&self.0, &parts, &mut control, SendFlags::NOSIGNAL).map(drop)
    }

    pub fn hear(&self) -> Heard {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let (mut control, mut notice) =
            (RecvAncillaryBuffer::new(&mut space), Notice::new_zeroed());
        let parts = &mut [IoSliceMut::new(notice.as_mut_bytes())];
        match net::recvmsg(&self.0, parts, &mut control, RecvFlags::CMSG_CLOEXEC) {
            // A reset is reported once, and ahead of what the peer said before it.
            Err(Errno::AGAIN | Errno::INTR | Errno::CONNRESET) => Heard::Nothing,
            Ok(got) if got.bytes > 0 => {
                let file = control.drain().find_map(|message| match message {
                    RecvAncillaryMessage::ScmRights(mut files) => files.next(),
                    _ => None,
                });
                Heard::Notice(notice, file)
            }
            _ => Heard::HungUp,
        }
    }

    /// Closing it would do this, but not while a forked child has it too.
    pub fn hang_up(self) {
        let _ = net::shutdown(&self.0, net::Shutdown::Both);
    }
}

impl AsFd for Line {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

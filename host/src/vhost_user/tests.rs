//! A back end that answers as little as the protocol allows, and moves no frame.

use std::io::{IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::net::{UnixListener, UnixStream};
use std::{fs, thread};

use barewire_dma::Layout;
use barewire_hal_core::DmaMemory;
use barewire_hal_linux::{Hugepages, PinnedMemory, PrivateMemory};
use barewire_port::Fault;
use rustix::net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg};
use zerocopy::IntoBytes;

use super::*;

const GET_FEATURES: u32 = 1;
const SET_VRING_BASE: u32 = 10;
const GET_VRING_BASE: u32 = 11;
const SET_VRING_KICK: u32 = 12;
/// VERSION_1 and RING_PACKED.
const FEATURES: [u32; 2] = [0, 0b101];

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Correct,
    SilentOnceItHasRings,
    GarblesItsLastAnswers,
}

/// What a back end was given for each ring.
#[derive(Default)]
struct Seen {
    /// The state that it was to start in.
    bases: Vec<u32>,
    kicks: Vec<OwnedFd>,
}

/// Reads a message's header, and the descriptor that came with it.
fn read_header(socket: &UnixStream) -> Option<([u32; 3], Option<OwnedFd>)> {
    let (mut header, mut space) =
        ([0u32; 3], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    let parts = &mut [IoSliceMut::new(header.as_mut_bytes())];
    let len = recvmsg(socket, parts, &mut control, RecvFlags::WAITALL).ok()?.bytes;
    let descriptor = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut descriptors) => descriptors.next(),
        _ => None,
    });
    (len == size_of_val(&header)).then_some((header, descriptor))
}

/// Serves one connection.
fn serve(mut socket: UnixStream, manner: Manner) -> Seen {
    let Seen { mut bases, mut kicks } = Seen::default();
    while let Some((header, descriptor)) = read_header(&socket) {
        let (request, mut body) = (header[0], vec![0u32; header[2] as usize / 4]);
        socket.read_exact(body.as_mut_bytes()).unwrap();
        let (to, [low, high]) = match (request, manner) {
            (SET_VRING_BASE, _) => {
                bases.push(body[1]);
                continue;
            }
            (SET_VRING_KICK, _) => {
                kicks.extend(descriptor);
                continue;
            }
            (_, Manner::SilentOnceItHasRings) if !bases.is_empty() => continue,
            (GET_FEATURES, _) => (request, FEATURES),
            (GET_VRING_BASE, Manner::GarblesItsLastAnswers) => (GET_FEATURES, FEATURES),
            (GET_VRING_BASE, _) => (request, [body[0], 0]),
            _ => continue,
        };
        socket.write_all([to, 5, 8, low, high].as_bytes()).unwrap();
    }
    Seen { bases, kicks }
}

/// Runs `test` with an arena, and a free path for a socket.
fn with_arena<T>(test: impl FnOnce(&Arena, &Path) -> T) -> T {
    let directory = tempfile::tempdir().unwrap();
    let layout = Layout::new(1024, 2240, 256 << 10, 64 << 10).unwrap();
    let dma = PinnedMemory::new(layout.dma_len(), Hugepages::Off).unwrap();
    let private = PrivateMemory::new(layout.private_len()).unwrap();
    // SAFETY: both are fresh and outlive the arena, and this back end never maps them.
    let arena = unsafe { Arena::new(layout, dma.region(), private.region()) }.unwrap();
    test(&arena, &directory.path().join("socket"))
}

fn config(packed: Option<bool>) -> Config {
    Config { ring: Some(16), packed, ..Config::new([2; 6].into()) }
}

/// Opens a port and closes it. Says whether it opened, whether the back end was left with the lease,
/// and what the back end saw.
fn open_and_close(manner: Manner, packed: bool) -> (bool, bool, Seen) {
    with_arena(|arena, path| {
        let listener = UnixListener::bind(path).unwrap();
        let back_end = thread::spawn(move || serve(listener.accept().unwrap().0, manner));
        let opened = open(arena, path, &config(Some(packed))).is_ok();
        (opened, arena.is_leased(), back_end.join().unwrap())
    })
}

fn visit(manner: Manner, packed: bool) -> (bool, bool, Vec<u32>) {
    let (opened, leased, seen) = open_and_close(manner, packed);
    (opened, leased, seen.bases)
}

fn connect(path: &Path) -> thread::JoinHandle<Seen> {
    let socket = UnixStream::connect(path).unwrap();
    thread::spawn(move || serve(socket, Manner::Correct))
}

#[test]
fn a_packed_ring_starts_with_both_wrap_counters_set() {
    assert_eq!(visit(Manner::Correct, true), (true, false, vec![0x8000_8000; 2]));
    assert_eq!(visit(Manner::Correct, false), (true, false, vec![0; 2]));
}

#[test]
fn rings_that_a_back_end_may_still_have_are_never_reused() {
    assert_eq!(visit(Manner::GarblesItsLastAnswers, false), (true, true, vec![0; 2]));
    assert_eq!(visit(Manner::SilentOnceItHasRings, false), (false, true, vec![0; 2]));
}

/// VPP starts a ring at its first kick. Nothing is sent here, so the driver has no cause to kick.
#[test]
fn each_ring_is_kicked_as_it_starts() {
    for packed in [false, true] {
        let (_, _, seen) = open_and_close(Manner::Correct, packed);
        let kicked = seen.kicks.iter().map(|kick| rustix::io::read(kick, &mut [0; 8]).is_ok());
        assert_eq!(kicked.collect::<Vec<_>>(), [true; 2]);
    }
}

#[test]
fn a_listening_port_has_its_link_down_until_a_back_end_connects() {
    with_arena(|arena, path| {
        let port = listen_within(Duration::ZERO, arena, path, &config(None)).unwrap();
        assert!(!port.link().unwrap().up);
        drop(UnixStream::connect(path).unwrap());
        let back_end = connect(path);
        assert!(port.link().unwrap().up);
        drop(port);
        assert_eq!(back_end.join().unwrap().bases, [0; 2]);
        assert!(!path.exists() && !arena.is_leased());
    });
}

#[test]
fn a_late_back_end_that_lacks_a_feature_in_use_fails_the_port() {
    with_arena(|arena, path| {
        let config = Config { queues: 2, ..config(None) };
        let port = listen_within(Duration::ZERO, arena, path, &config).unwrap();
        let back_end = connect(path);
        assert_eq!(port.link(), Err(Fault::NeedsReset));
        assert!(back_end.join().unwrap().bases.is_empty());
    });
}

#[test]
fn a_listening_port_replaces_only_a_socket_that_nothing_listens_on() {
    with_arena(|arena, path| {
        let listen = || listen_within(Duration::ZERO, arena, path, &config(None));
        fs::write(path, "notes").unwrap();
        assert!(matches!(listen(), Err(Error::NotSocket)));
        fs::remove_file(path).unwrap();

        let other = UnixListener::bind(path).unwrap();
        assert!(matches!(listen(), Err(Error::SocketInUse)));
        other.set_nonblocking(true).unwrap();
        assert!(other.accept().is_err(), "the other listener was disturbed");
        drop(other);

        let port = listen().unwrap();
        fs::remove_file(path).unwrap();
        let _successor = UnixListener::bind(path).unwrap();
        drop(port);
        assert!(path.exists());
    });
}

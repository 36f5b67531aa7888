//! A back end that answers as little as the protocol allows, and moves no frame.

use std::io::{Read, Write};
use std::os::unix::net::UnixListener;
use std::thread;

use barewire_dma::Layout;
use barewire_hal_core::DmaMemory;
use barewire_hal_linux::{Hugepages, PinnedMemory, PrivateMemory};
use zerocopy::IntoBytes;

use super::*;

const GET_FEATURES: u32 = 1;
const SET_VRING_BASE: u32 = 10;
const GET_VRING_BASE: u32 = 11;
/// VERSION_1 and RING_PACKED.
const FEATURES: [u32; 2] = [0, 0b101];

#[derive(Clone, Copy, PartialEq)]
enum Manner {
    Correct,
    SilentOnceItHasRings,
    GarblesItsLastAnswers,
}

/// Serves one connection, and gives the state that each ring was to start in.
fn serve(listener: &UnixListener, manner: Manner) -> Vec<u32> {
    let (mut socket, mut bases) = (listener.accept().unwrap().0, Vec::new());
    let mut header = [0u32; 3];
    while socket.read_exact(header.as_mut_bytes()).is_ok() {
        let (request, mut body) = (header[0], vec![0u32; header[2] as usize / 4]);
        socket.read_exact(body.as_mut_bytes()).unwrap();
        let (to, [low, high]) = match (request, manner) {
            (SET_VRING_BASE, _) => {
                bases.push(body[1]);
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
    bases
}

/// Opens a port and closes it. Says whether it opened, whether the back end was left with the lease,
/// and what [`serve`] gave.
fn visit(manner: Manner, packed: bool) -> (bool, bool, Vec<u32>) {
    let directory = tempfile::tempdir().unwrap();
    let path = directory.path().join("socket");
    let listener = UnixListener::bind(&path).unwrap();
    let layout = Layout::new(512, 2240, 64 << 10, 32 << 10).unwrap();
    let dma = PinnedMemory::new(layout.dma_len(), Hugepages::Off).unwrap();
    let private = PrivateMemory::new(layout.private_len()).unwrap();
    // SAFETY: both are fresh and outlive the arena, and this back end never maps them.
    let arena = unsafe { Arena::new(layout, dma.region(), private.region()) }.unwrap();
    let config = Config { ring: Some(16), packed: Some(packed), ..Config::new([2; 6].into()) };
    let back_end = thread::spawn(move || serve(&listener, manner));
    let opened = open(&arena, &path, &config).is_ok();
    (opened, arena.is_leased(), back_end.join().unwrap())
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

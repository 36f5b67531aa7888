//! Mapped windows.

use std::time::Duration;

use barewire::ErrorKind;
use barewire::fabric::{
    Access, Atomic, AtomicOp, Buffer, Failure, Peer, Region, RemoteAddress, WorkerPlan,
};
use barewire_tests::program::PATIENCE;
use rustix::process::Signal;

use crate::child::Child;
use crate::node::{Node, pattern};

const LEN: usize = 100_000;

/// A process that makes a region and says its key. At each message that it gets, it does `act`.
fn owner(
    node: impl FnOnce() -> Node,
    make: impl FnOnce(&mut Node) -> Region,
    act: impl Fn(&mut Node, Region) -> u64,
) -> (Child, u64) {
    let child = Child::fork(|pipe| {
        let mut node = node();
        let region = make(&mut node);
        pipe.say(node.worker.key(region).unwrap());
        pipe.say_address(node.address());
        loop {
            node.worker.receive(node.endpoint, Buffer::zeroed(5)).post().unwrap();
            node.done();
            pipe.say(act(&mut node, region));
        }
    });
    let key = child.pipe.hear();
    (child, key)
}

fn mapped(access: Access, act: impl Fn(&mut Node, Region) -> u64) -> (Child, Node, Peer, u64) {
    let allocate = |node: &mut Node| node.worker.allocate_window(LEN, access).unwrap();
    let (child, key) = owner(|| Node::new("shm"), allocate, act);
    let mut node = Node::new("shm");
    let peer = node.meet(&child);
    node.worker.map(peer, key, PATIENCE).unwrap();
    (child, node, peer, key)
}

fn first_word(node: &mut Node, region: Region) -> u64 {
    let mut word = [0; 8];
    node.worker.load(region, 0, &mut word).unwrap();
    u64::from_ne_bytes(word)
}

pub fn a_mapped_window_is_used_while_its_owner_is_stopped() {
    let (mut child, mut node, peer, key) = mapped(Access::ReadWrite, first_word);
    child.stop();
    let at = |offset| RemoteAddress { key, offset };
    node.worker.write(peer, Buffer::from(pattern(LEN - 8, 1)), at(8)).post().unwrap();
    node.worker.inject_write(peer, &40u64.to_ne_bytes(), at(0)).post().unwrap();
    node.worker.atomic(peer, Atomic::new(AtomicOp::Sum, &[1u64]), at(0)).post().unwrap();
    let swap = Atomic::comparing(AtomicOp::SwapIfEqual, &[42u64], &[41]);
    node.worker.fetch_atomic(peer, swap, Buffer::zeroed(8), at(0)).post().unwrap();
    node.worker.read(peer, Buffer::zeroed(LEN), at(0)).range(8..).post().unwrap();
    node.worker.flush(peer).post().unwrap();
    let done: Vec<_> = std::iter::from_fn(|| node.queue.pop()).collect();
    assert!(done.len() == 5 && done.iter().all(|it| it.result().is_ok()), "{done:?}");
    assert_eq!(done[2].bytes(), 41u64.to_ne_bytes());
    assert!(done[3].bytes()[8..] == pattern(LEN - 16, 1));

    child.signal(Signal::CONT);
    node.greet(peer).unwrap();
    assert_eq!(child.pipe.hear(), 42);
}

pub fn a_mapped_window_keeps_its_rights_its_bounds_and_its_place_in_the_order() {
    let outcomes = |node: &mut Node, peer, key, offset| {
        let at = RemoteAddress { key, offset };
        node.worker.write(peer, b"12345678", at).post().unwrap();
        let written = node.next().result();
        node.worker.read(peer, Buffer::zeroed(8), at).post().unwrap();
        [written, node.next().result()]
    };
    const DENIED: Result<(), Failure> = Err(Failure::Access);
    for (access, expected) in [(Access::Read, [DENIED, Ok(())]), (Access::Write, [Ok(()), DENIED])]
    {
        let (_child, mut node, peer, key) = mapped(access, first_word);
        assert_eq!(outcomes(&mut node, peer, key, LEN as u64 - 8), expected);
        for offset in [LEN as u64 - 7, u64::MAX - 3] {
            assert_eq!(outcomes(&mut node, peer, key, offset), [DENIED; 2]);
        }
    }

    let close = |node: &mut Node, region| {
        let word = first_word(node, region);
        node.worker.deregister(region).unwrap();
        word
    };
    let (mut child, mut node, peer, key) = mapped(Access::ReadWrite, close);
    child.stop();
    // No processor has so wide an atomic, so it goes to the owner, and the write after it must too.
    let at = RemoteAddress { key, offset: 0 };
    node.worker.atomic(peer, Atomic::new(AtomicOp::Write, &[1u128]), at).post().unwrap();
    node.worker.inject_write(peer, &2u64.to_ne_bytes(), at).post().unwrap();
    assert!(node.worker.next(&mut node.queue, Duration::from_millis(5)).unwrap().is_none());
    child.signal(Signal::CONT);
    node.done();
    node.greet(peer).unwrap();
    assert_eq!(child.pipe.hear(), 2);
    assert_eq!(outcomes(&mut node, peer, key, 0), [DENIED; 2]);
}

pub fn only_an_allocated_region_of_a_local_peer_can_be_mapped() {
    let allocate = |node: &mut Node| node.worker.allocate_window(8, Access::ReadWrite).unwrap();
    let register = |node: &mut Node| {
        node.worker.register(Buffer::zeroed(8), Access::ReadWrite).post().unwrap()
    };
    let distant = || Node::with(WorkerPlan::new(), "udp", 0);
    let denied = ErrorKind::Operation(Failure::Access);
    for ((child, key), change, refusal) in [
        (owner(|| Node::new("udp"), allocate, first_word), 1, denied),
        (owner(|| Node::new("udp"), register, first_word), 0, denied),
        (owner(distant, register, first_word), 0, ErrorKind::Unsupported),
    ] {
        let mut node = Node::new("udp");
        let peer = node.meet(&child);
        assert_eq!(node.worker.map(peer, key ^ change, PATIENCE).unwrap_err().kind(), refusal);
        node.worker.write(peer, b"12345678", RemoteAddress { key, offset: 0 }).post().unwrap();
        node.done();
        node.greet(peer).unwrap();
        assert_eq!(child.pipe.hear().to_ne_bytes(), *b"12345678");
    }
}

//! Lengths and offsets past 32 bits, in little memory.

use std::ptr;

use barewire::fabric::{Access, Buffer, Operation, RawBuffer, RemoteAddress};
use barewire_tests::sim::payload::{assert_same, payload};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};

use crate::bed::Bed;
use crate::host::buffer;

/// Every byte is sent. Both ends are lists of parts, in which the middle is one run of memory many
/// times over. The first and last parts are their own, so a length or an offset that wraps shows.
pub fn a_message_of_over_4_gib_arrives(bed: &Bed) {
    const PART: usize = 16_000_057;
    const PARTS: usize = (1 << 32) / PART + 2;
    let (a, b) = bed.pair();
    let [mut sent, mut room] = [1, 4].map(|first| [0, 1, 2].map(|it| payload(first + it, PART)));
    let list = |runs: &mut [Vec<u8>; 3]| -> &'static [RawBuffer] {
        // SAFETY: the runs outlive both operations, and are not touched until those are complete.
        let runs = runs.each_mut().map(|it| unsafe { RawBuffer::new(it.as_mut_ptr(), PART) });
        [&runs[..1], &[runs[1]; PARTS - 2], &runs[2..]].concat().leak()
    };
    b.worker().receive(b.endpoint, list(&mut room)).post().unwrap();
    a.worker().send(a.peer, list(&mut sent)).post().unwrap();
    let done = (0..10).find_map(|_| b.try_next()).unwrap();
    assert_eq!((done.result(), done.len()), (Ok(()), PARTS * PART));
    assert_eq!(a.done(Operation::Send).len(), PARTS * PART);
    (0..3).for_each(|run| assert_same(&room[run], &sent[run], run));
}

pub fn a_region_can_be_reached_past_4_gib(bed: &Bed) {
    const LEN: usize = 5 << 30;
    let (a, b) = bed.pair();
    let (access, flags) =
        (ProtFlags::READ | ProtFlags::WRITE, MapFlags::PRIVATE | MapFlags::NORESERVE);
    // SAFETY: the kernel chooses the place.
    let start = unsafe { mmap_anonymous(ptr::null_mut(), LEN, access, flags) }.unwrap();
    // SAFETY: the mapping lasts until the region has been deregistered.
    let memory = unsafe { RawBuffer::new(start.cast(), LEN) };
    let region = b.worker().register(memory, Access::ReadWrite).key(1).post().unwrap();
    let at = |offset| RemoteAddress { key: 1, offset };
    a.worker().write(a.peer, buffer(1, 40_000), at((1 << 32) - 20_000)).post().unwrap();
    a.done(Operation::Write);
    for (offset, expected) in [(1 << 32, &payload(1, 40_000)[20_000..]), (0, &[0; 20_000])] {
        a.worker().read(a.peer, Buffer::zeroed(20_000), at(offset)).post().unwrap();
        assert_same(a.done(Operation::Read).bytes(), expected, offset);
    }
    b.worker().deregister(region).unwrap();
    // SAFETY: nothing refers to it any more.
    unsafe { munmap(start, LEN) }.unwrap();
}

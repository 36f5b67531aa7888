//! Regions, writes and reads.

use std::collections::BTreeSet;

use barewire::fabric::{
    Access, Atomic, AtomicOp, Buffer, Count, EndpointOptions, Failure, Operation, RemoteAddress,
    WorkerPlan,
};
use barewire_tests::sim::payload::{assert_same, payload};

use crate::bed::{Bed, PROTOCOLS};
use crate::host::{Host, buffer};

const ALL: [Operation; 4] =
    [Operation::Write, Operation::Read, Operation::Atomic, Operation::FetchAtomic];

/// Does `operation` to 8 bytes of the peer's, and says how it ended.
fn access(host: &Host, operation: Operation, remote: RemoteAddress) -> Result<(), Failure> {
    let (mut worker, room) = (host.worker(), Buffer::zeroed(8));
    let add = Atomic::new(AtomicOp::Sum, &[1u64]);
    let post = match operation {
        Operation::Write => worker.write(host.peer, buffer(1, 8), remote),
        Operation::Read => worker.read(host.peer, room, remote),
        Operation::Atomic => worker.atomic(host.peer, add, remote),
        _ => worker.fetch_atomic(host.peer, add, room, remote),
    };
    post.post().unwrap();
    drop(worker);
    let done = host.next();
    assert_eq!(done.operation(), operation);
    done.result()
}

pub fn writes_and_reads_of_every_size_touch_only_their_bytes(bed: &Bed) {
    let (a, b) = bed.pair();
    for len in PROTOCOLS.into_iter().chain([0, 1, 1 << 20]) {
        let (region, start) = b.window(vec![0xee; len + 6], Access::ReadWrite);
        let remote = RemoteAddress { offset: 3, ..start };
        a.worker().write(a.peer, buffer(len, len), remote).post().unwrap();
        assert_eq!(a.done(Operation::Write).len(), len);
        let expected = [&[0xee; 3], &payload(len, len)[..], &[0xee; 3]].concat();
        assert_same(&b.contents(region), &expected, "the region");

        let room = Buffer::from(vec![0xee; len + 6]);
        a.worker().read(a.peer, room, remote).range(3..3 + len).post().unwrap();
        assert_same(&a.done(Operation::Read).into_buffer().unwrap(), &expected, "the buffer");
    }
    [a, b].iter().for_each(|it| it.assert_whole());
}

pub fn a_bad_key_or_offset_is_denied_and_changes_nothing(bed: &Bed) {
    let (a, b) = bed.pair();
    let (closed, stale) = b.window(vec![0; 64], Access::ReadWrite);
    b.worker().deregister(closed).unwrap();
    let (region, good) = b.window(payload(2, 64), Access::ReadWrite);
    let at = |offset| RemoteAddress { offset, ..good };
    let wrong = RemoteAddress { key: good.key ^ 1, offset: 0 };
    for remote in [wrong, stale, at(57), at(64), at(1 << 32), at(u64::MAX - 3), at(u64::MAX - 7)] {
        for operation in ALL {
            assert_eq!(access(&a, operation, remote), Err(Failure::Access), "{remote:?}");
        }
    }
    a.worker().write(a.peer, buffer(1, PROTOCOLS[2]), good).post().unwrap();
    assert_eq!(a.next().result(), Err(Failure::Access));
    assert_eq!((b.contents(region), b.statistics().accesses_denied), (payload(2, 64), 29));
    ALL.into_iter().for_each(|operation| access(&a, operation, at(56)).unwrap());
}

pub fn a_region_allows_only_its_rights(bed: &Bed) {
    let (a, b) = bed.pair();
    let rights = [
        (Access::Local, [false; 4]),
        (Access::Read, [false, true, false, false]),
        (Access::Write, [true, false, true, false]),
        (Access::ReadWrite, [true; 4]),
    ];
    for (right, allowed) in rights {
        for (operation, is_allowed) in ALL.into_iter().zip(allowed) {
            let (region, remote) = b.window(vec![0; 8], right);
            let expected = if is_allowed { Ok(()) } else { Err(Failure::Access) };
            assert_eq!(access(&a, operation, remote), expected, "{operation:?} with {right:?}");
            assert_eq!(b.contents(region) != [0; 8], is_allowed && operation != Operation::Read);
        }
    }
    let refused = b.worker().register(b"read only", Access::Write).post().unwrap_err();
    assert_eq!(refused.failure(), Failure::Unsupported);
}

pub fn a_denial_fails_one_operation_and_not_its_neighbours(bed: &Bed) {
    let (a, b) = bed.pair();
    let (region, start) = b.window(vec![0; 30], Access::Write);
    for offset in 0..30 {
        let remote = RemoteAddress { key: start.key ^ u64::from(offset % 3 == 1), offset };
        a.worker().inject_write(a.peer, &[1], remote).context(offset).signalled().post().unwrap();
    }
    for offset in 0..30 {
        let done = a.next();
        assert_eq!((done.context(), done.result().is_err()), (offset, offset % 3 == 1));
    }
    assert_eq!(b.contents(region), [1, 0, 1].repeat(10));
}

pub fn a_region_can_have_a_chosen_key_and_base(bed: &Bed) {
    let (a, b) = bed.pair();
    let register =
        || b.worker().register(Buffer::zeroed(8), Access::Write).key(7).base(0x1000).post();
    let region = register().unwrap();
    assert_eq!(register().unwrap_err().failure(), Failure::KeyInUse);
    let write = |offset| access(&a, Operation::Write, RemoteAddress { key: 7, offset });
    assert_eq!([0, 0xfff, 0x1001].map(write), [Err(Failure::Access); 3]);
    assert_eq!((write(0x1000), b.contents(region)), (Ok(()), payload(1, 8)));
}

pub fn keys_follow_no_pattern_within_a_worker_or_between_two(bed: &Bed) {
    let (a, b) = bed.pair();
    let keys: Vec<_> =
        (0..128).map(|it| [&a, &b][it / 64].window(vec![], Access::Read).1.key).collect();
    let steps: BTreeSet<_> = keys.windows(2).map(|it| it[1].wrapping_sub(it[0])).collect();
    assert_eq!(steps.len(), 127);
    assert!(
        (0..64)
            .all(|bit| (16..112).contains(&keys.iter().filter(|&it| it >> bit & 1 == 1).count()))
    );
}

pub fn a_region_that_is_closed_in_mid_transfer_is_left_alone(bed: &Bed) {
    const LEN: usize = 8 << 20;
    let (mut a, mut b) = bed.pair();
    let reads = b.worker().counter().unwrap();
    b.endpoint = b.open(|it| EndpointOptions::reliable(it).count(Operation::RemoteRead, reads));
    a.pair(&mut b);
    let memory = vec![0; LEN].leak();
    let register = |memory: Buffer<'static>| {
        let region = b.worker().register(memory, Access::ReadWrite).post().unwrap();
        (region, RemoteAddress { key: b.worker().key(region).unwrap(), offset: 0 })
    };
    let (region, remote) = register(memory.into());
    a.worker().write(a.peer, Buffer::from(vec![1; LEN]), remote).post().unwrap();
    bed.until(|| b.worker().region(region).unwrap()[0] == 1);
    let mut memory = b.worker().deregister(region).unwrap().unwrap();
    memory.fill(2);
    // The same memory in the same place of the table must not be taken for the same region.
    let (region, remote) = register(memory);
    assert_eq!(a.next().result(), Err(Failure::Access));
    assert!(b.contents(region) == vec![2; LEN]);

    a.worker().read(a.peer, Buffer::zeroed(LEN), remote).post().unwrap();
    bed.until(|| b.statistics().replies == 1);
    let mut memory = b.worker().deregister(region).unwrap().unwrap();
    memory.fill(3);
    register(memory);
    let done = a.next();
    assert_eq!(done.result(), Err(Failure::Access));
    assert!(!done.into_buffer().unwrap().contains(&3));
    a.deliver(&b, 8);
    b.assert_whole();
    assert_eq!(b.worker().count(reads), Ok(Count { succeeded: 0, failed: 1 }));
}

pub fn the_target_counts_accesses_and_reports_those_with_data(bed: &Bed) {
    let (mut a, mut b) = bed.pair();
    let [writes, reads, changes] = [(); 3].map(|()| b.worker().counter().unwrap());
    b.endpoint = b.open(|queue| {
        let options = EndpointOptions::reliable(queue);
        options.count(Operation::RemoteWrite, writes).count(Operation::RemoteRead, reads)
    });
    a.pair(&mut b);
    let (len, memory) = (PROTOCOLS[2], Buffer::zeroed(PROTOCOLS[2] + 8));
    let region =
        b.worker().register(memory, Access::ReadWrite).key(1).count(changes).post().unwrap();
    let remote = RemoteAddress { key: 1, offset: 8 };
    ALL.into_iter().for_each(|operation| access(&a, operation, remote).unwrap());

    a.worker().write(a.peer, buffer(2, len), remote).data(42).post().unwrap();
    let done = b.done(Operation::RemoteWrite);
    assert_same(&b.contents(region)[8..], &payload(2, len), "the region");
    assert_eq!((done.data(), done.peer()), (Some(42), Some(b.peer)));
    assert_eq!((done.context(), done.offset(), done.len()), (region.to_bits(), 8, len));
    b.assert_whole();
    let counts = [writes, reads, changes].map(|it| b.worker().count(it).unwrap());
    // A fetching atomic changes the region, and is a read to the endpoint.
    assert_eq!(counts, [3, 2, 4].map(|succeeded| Count { succeeded, failed: 0 }));
}

pub fn writes_with_data_wait_for_their_target_to_read_its_queue(bed: &Bed) {
    let (a, b) = bed.pair_with(&WorkerPlan::new().replies(2));
    let (_, remote) = b.window(vec![0; 1], Access::Write);
    (0..200)
        .for_each(|data| a.worker().inject_write(a.peer, &[1], remote).data(data).post().unwrap());
    bed.until(|| b.statistics().replies == 2);
    bed.rest();
    assert!(a.statistics().sends >= 200 - 64 - 2);
    (0..200).for_each(|data| assert_eq!(b.done(Operation::RemoteWrite).data(), Some(data)));
    [a, b].iter().for_each(|it| it.assert_whole());
}

pub fn both_sides_read_from_each_other_with_every_pool_at_its_minimum(bed: &Bed) {
    let least = WorkerPlan::small().peers(1).receives(1).replies(1).regions(1).events(1);
    let least = least.stored_messages(1).stored_bytes(0).eager_size(0).inject_size(32);
    let least = least.packets_in_flight(2).reorder_bytes(16 << 10);
    for sends in [1, 8] {
        let (a, b) = bed.pair_with(&least.clone().sends(sends));
        let [from_a, from_b] =
            [&a, &b].map(|it| it.window(payload(it.number, 50_000), Access::Read).1);
        for (host, remote) in [(&a, from_b), (&b, from_a)].repeat(sends) {
            host.worker().read(host.peer, Buffer::zeroed(50_000), remote).post().unwrap();
        }
        for (host, other) in [(&a, &b), (&b, &a)].repeat(sends) {
            assert_same(
                host.done(Operation::Read).bytes(),
                &payload(other.number, 50_000),
                "a read",
            );
        }
        [a, b].iter().for_each(|it| it.assert_whole());
    }
}

pub fn a_read_does_not_see_a_write_or_an_atomic_that_was_posted_after_it(bed: &Bed) {
    let (a, b) = bed.pair();
    for len in [8, 100_000, 2 << 20] {
        let (region, remote) = b.window(payload(1, len), Access::ReadWrite);
        let last = RemoteAddress { offset: len as u64 - 1, ..remote };
        a.worker().read(a.peer, Buffer::zeroed(len), remote).post().unwrap();
        a.worker()
            .atomic(a.peer, Atomic::new(AtomicOp::Sum, &[1u8]), last)
            .silent()
            .post()
            .unwrap();
        a.worker().write(a.peer, buffer(2, len), remote).post().unwrap();
        a.worker().read(a.peer, Buffer::zeroed(len), remote).context(1).post().unwrap();
        for done in [(); 3].map(|()| a.next()).iter().filter(|it| it.operation() == Operation::Read)
        {
            assert_same(done.bytes(), &payload(1 + done.context() as usize, len), "a read");
        }
        assert_same(&b.contents(region), &payload(2, len), "the region");
    }
}

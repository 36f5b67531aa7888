//! One message: its bytes, its length and its buffers.

use barewire::fabric::{Buffer, Buffers, Failure, Operation, RawBuffer, WorkerPlan};
use barewire_tests::sim::payload::{assert_same, payload};

use crate::bed::{Bed, EAGER, PROTOCOLS};
use crate::host::buffer;

pub fn sizes_at_each_limit_and_either_side_arrive_whole(bed: &Bed) {
    let (a, b) = bed.pair();
    a.deliver(&b, 1);
    let fragment = a.worker().peer_statistics(a.peer).unwrap().longest_fragment;
    let limits = [1, 256, EAGER, 2 * EAGER, 1 << 16, 1 << 20];
    let near_limits = limits.into_iter().flat_map(|it| it - 1..=it + 1);
    // Where a message fills a packet depends on its header.
    for len in near_limits.chain(fragment.saturating_sub(50)..=fragment + 1) {
        a.deliver(&b, len);
        a.send(1, len, len);
        bed.until(|| b.statistics().stored_messages == 1);
        b.receive(1, len);
        b.expect(len, len);
        assert_eq!(a.done(Operation::Send).len(), len);
    }
    [a, b].iter().for_each(|it| it.assert_whole());
}

pub fn a_long_message_is_truncated_and_the_next_is_whole(bed: &Bed) {
    let (a, b) = bed.pair();
    for (len, is_posted_first) in PROTOCOLS.into_iter().flat_map(|it| [(it, true), (it, false)]) {
        for room in [0, 4, len - 6] {
            let post = || {
                let guarded = Buffer::from(vec![0xee; room + 16]);
                b.worker().receive(b.endpoint, guarded).range(8..8 + room).tag(1).post().unwrap();
            };
            is_posted_first.then(post);
            a.send(1, 7, len);
            if !is_posted_first {
                bed.until(|| b.statistics().stored_messages == 1);
                post();
            }
            let done = b.next();
            assert_eq!(done.result(), Err(Failure::Truncated));
            assert_eq!((done.len(), done.overflow()), (room, (len - room) as u64));
            let expected = [&[0xee; 8], &payload(7, len)[..room], &[0xee; 8]].concat();
            assert_same(&done.into_buffer().unwrap(), &expected, "the buffer");
            a.done(Operation::Send);
            a.deliver(&b, len);
        }
    }
}

pub fn a_short_message_leaves_the_rest_of_its_buffer_alone(bed: &Bed) {
    let (a, b) = bed.pair();
    b.worker().receive(b.endpoint, Buffer::from(vec![b'.'; 10])).context(5).post().unwrap();
    a.worker().send(a.peer, b"four").post().unwrap();
    let done = b.done(Operation::Receive);
    assert_eq!((done.len(), done.overflow(), done.context()), (4, 0, 5));
    assert_eq!((done.peer(), done.tag(), done.data()), (Some(b.peer), None, None));
    assert_eq!(*done.into_buffer().unwrap(), *b"four......");
}

pub fn empty_messages_need_no_buffer(bed: &Bed) {
    let (a, b) = bed.pair();
    // SAFETY: it has no bytes.
    let null = unsafe { RawBuffer::new(std::ptr::null_mut(), 0) };
    b.worker().receive(b.endpoint, null).post().unwrap();
    a.worker().send(a.peer, null).post().unwrap();
    a.worker().inject(a.peer, &[]).post().unwrap();
    assert!(b.done(Operation::Receive).is_empty() && a.done(Operation::Send).is_empty());
    bed.until(|| b.statistics().stored_messages == 1);
    b.worker().receive(b.endpoint, null).post().unwrap();
    assert!(b.done(Operation::Receive).is_empty());
}

pub fn an_inject_is_copied_before_it_returns_and_has_a_limit(bed: &Bed) {
    let (a, b) = bed.pair();
    let most = a.worker().max_inject();
    for len in [1, most - 1, most] {
        let mut bytes = payload(len, len);
        a.worker().inject(a.peer, &bytes).tag(1).post().unwrap();
        bytes.fill(0);
    }
    let refused = a.worker().inject(a.peer, &payload(0, most + 1)).tag(1).post().unwrap_err();
    assert_eq!(refused.failure(), Failure::TooLong { most: most as u32 });
    for len in [1, most - 1, most] {
        b.receive(1, most + 1);
        b.expect(len, len);
    }
    [a, b].iter().for_each(|it| it.assert_whole());
}

pub fn parts_are_gathered_and_scattered(bed: &Bed) {
    let (a, b) = bed.pair();
    for len in PROTOCOLS {
        let whole: &[u8] = payload(len, len).leak();
        let gathered: &[&[u8]] =
            vec![&whole[..3], &[], &whole[3..len / 2], &whole[len / 2..]].leak();
        let parts = [1, len / 3, 0, len - len / 3 - 1].map(Buffer::zeroed);
        b.worker().receive(b.endpoint, Buffers::new(Vec::from(parts).leak())).post().unwrap();
        a.worker().send(a.peer, gathered).post().unwrap();
        let scattered = b.done(Operation::Receive).into_buffers().unwrap();
        assert_same(&scattered.iter().collect::<Vec<_>>().concat(), whole, "the message");
        a.done(Operation::Send);
    }
}

pub fn completion_data_comes_with_its_message(bed: &Bed) {
    let (a, b) = bed.pair();
    for (len, data) in PROTOCOLS.into_iter().zip([0, 1 << 63, u64::MAX]) {
        a.worker().send(a.peer, buffer(1, len)).tag(9).data(data).post().unwrap();
        b.receive(9, len);
        let done = b.expect(1, len);
        assert_eq!((done.tag(), done.data()), (Some(9), Some(data)));
    }
}

pub fn an_endpoint_sends_to_itself(bed: &Bed) {
    let mut a = bed.host(&WorkerPlan::new());
    a.peer = a.meet(&a);
    for len in PROTOCOLS {
        a.receive(1, len);
        a.send(1, len, len);
        let mut both = [a.next(), a.next()];
        both.sort_by_key(|it| it.operation() == Operation::Receive);
        assert_eq!(both.each_ref().map(|it| (it.result(), it.peer())), [(Ok(()), Some(a.peer)); 2]);
        assert_eq!(both[1].operation(), Operation::Receive);
        assert_same(both[1].bytes(), &payload(len, len), "the message");
    }
    a.assert_whole();
}

pub fn a_lone_send_arrives_though_its_sender_stops_polling(bed: &Bed) {
    let (a, b) = bed.pair();
    a.deliver(&b, 1);
    for len in [0, 8, 5000] {
        bed.rest();
        a.pause(true);
        b.receive(1, len);
        a.send(1, len, len);
        b.expect(len, len);
        a.pause(false);
        a.done(Operation::Send);
    }
}

pub fn what_is_not_supported_is_refused_with_its_buffer(bed: &Bed) {
    let (a, b) = bed.pair();
    let (worker, remote) = (&mut *a.worker(), Default::default());
    let stranger = barewire::fabric::Peer::from_bits(a.peer.to_bits() + 1);
    let refusals = [
        (worker.write(a.peer, buffer(1, 8), remote).tag(1).post(), Failure::Unsupported),
        (worker.read(a.peer, buffer(1, 8), remote).data(1).post(), Failure::Unsupported),
        (worker.receive(a.endpoint, buffer(1, 8)).ignore(1).post(), Failure::Unsupported),
        (worker.send(a.peer, buffer(1, 8)).silent().post(), Failure::MustComplete),
        (worker.receive(a.endpoint, buffer(1, 8)).silent().post(), Failure::MustComplete),
        (worker.send(a.peer, buffer(1, 8)).range(4..9).post(), Failure::Range),
        (worker.receive(a.endpoint, buffer(1, 8)).range(9..).post(), Failure::Range),
        (worker.send(stranger, buffer(1, 8)).post(), Failure::Stale),
        (worker.receive(a.endpoint, buffer(1, 8)).from(stranger).post(), Failure::Stale),
    ];
    for (outcome, why) in refusals {
        let refused = outcome.unwrap_err();
        assert_eq!(refused.failure(), why);
        assert_eq!(*refused.into_buffer().unwrap(), payload(1, 8));
    }
    assert!(worker.listen(a.endpoint, 1).is_err() && worker.shutdown(a.peer).is_err());
    assert!(worker.connect(a.endpoint, b.address(), &[]).is_err());
    assert_eq!((worker.statistics().sends, worker.statistics().receives), (0, 0));
}

//! Which receive gets which message.

use barewire::fabric::{Access, Buffer, EndpointOptions, Failure, Operation, WorkerPlan};
use barewire_tests::sim::payload::{assert_same, payload};

use crate::bed::{Bed, PROTOCOLS};
use crate::host::buffer;

pub fn a_message_goes_to_the_oldest_receive_that_its_tag_fits(bed: &Bed) {
    let (a, b) = bed.pair();
    let receives = [(0x10, 0), (0x20, 0xf), (0x21, 0), (1 << 63, u64::MAX), (0x10, 0)];
    b.worker().receive(b.endpoint, Buffer::zeroed(4)).context(9).post().unwrap();
    for (context, (tag, mask)) in (0..).zip(receives) {
        let mut worker = b.worker();
        let receive = worker.receive(b.endpoint, Buffer::zeroed(4)).context(context);
        receive.tag(tag).ignore(mask).post().unwrap();
    }
    for (tag, context) in [(0x21, 1), (0x21, 2), (0x10, 0), (0x10, 3), (0x10, 4)] {
        a.send(tag, 1, 4);
        let done = b.expect(1, 4);
        assert_eq!((done.context(), done.tag()), (context, Some(tag)));
    }
    a.send(0, 1, 4);
    a.worker().send(a.peer, buffer(2, 4)).post().unwrap();
    assert_eq!(b.expect(2, 4).context(), 9);
}

pub fn stored_messages_keep_their_order_as_masks_come_into_use(bed: &Bed) {
    let (a, b) = bed.pair();
    (0..).zip([0x100, 0x101, 0, 1, 0x100, 0x30]).for_each(|(number, tag)| a.send(tag, number, 4));
    bed.until(|| b.statistics().stored_messages == 6);
    for (tag, mask, number) in [(1, 0, 3), (1, 0x100, 1), (0, 1, 2), (0, 0x101, 0), (0, 0xf0, 5)] {
        let mut worker = b.worker();
        let receive = worker.receive(b.endpoint, Buffer::zeroed(4)).tag(tag).ignore(mask);
        if number % 2 == 0 { receive.from(b.peer) } else { receive }.post().unwrap();
        drop(worker);
        b.expect(number, 4);
    }
}

pub fn many_receives_can_be_cancelled_in_any_order_while_others_match(bed: &Bed) {
    const COUNT: u64 = 300;
    let (a, b) = bed.pair();
    let post = |context| {
        b.worker().receive(b.endpoint, Buffer::zeroed(4)).tag(1).context(context).post().unwrap()
    };
    let mut waiting: Vec<_> = (0..COUNT).inspect(|&context| post(context)).collect();
    for turn in 0..COUNT {
        let cancelled = waiting.remove(turn as usize * 37 % waiting.len());
        assert!(b.worker().cancel(b.endpoint, cancelled));
        let done = b.next();
        assert_eq!((done.context(), done.result()), (cancelled, Err(Failure::Cancelled)));
        if turn % 3 == 0 {
            post(COUNT + turn);
            waiting.push(COUNT + turn);
            a.worker().inject(a.peer, &payload(1, 4)).tag(1).post().unwrap();
            let matched = waiting.remove(0);
            assert_eq!(b.expect(1, 4).context(), matched);
            assert!(!b.worker().cancel(b.endpoint, matched));
        }
        assert!(!b.worker().cancel(b.endpoint, cancelled));
    }
    b.assert_whole();
}

pub fn messages_of_every_length_match_in_the_order_sent(bed: &Bed) {
    let (a, b) = bed.pair();
    let lengths = || PROTOCOLS.into_iter().rev().cycle().take(12).enumerate();
    lengths().for_each(|(number, len)| a.send(number as u64 % 2, number, len));
    bed.until(|| b.statistics().stored_messages >= 6);
    for context in 0..12 {
        let mut worker = b.worker();
        let receive = worker.receive(b.endpoint, Buffer::zeroed(PROTOCOLS[2])).context(context);
        receive.tag(0).ignore(1).post().unwrap();
    }
    let mut all: Vec<_> = lengths().map(|_| b.done(Operation::Receive)).collect();
    all.sort_by_key(|it| it.context());
    for (done, (number, len)) in all.iter().zip(lengths()) {
        assert_same(done.bytes(), &payload(number, len), number);
    }
}

pub fn a_directed_receive_waits_for_its_source_and_any_other_takes_a_stranger(bed: &Bed) {
    let ((a, b), mut c) = (bed.pair(), bed.host(&WorkerPlan::new()));
    c.peer = c.meet(&b);
    b.worker().receive(b.endpoint, Buffer::zeroed(4)).tag(1).from(b.peer).post().unwrap();
    c.send(1, 3, 4);
    c.done(Operation::Send);
    assert!(b.pop().is_none());
    a.send(1, 1, 4);
    assert_eq!(b.expect(1, 4).peer(), Some(b.peer));

    b.receive(1, 4);
    let stranger = b.expect(3, 4).peer().unwrap();
    assert_eq!(b.worker().peer_address(stranger), Some(c.address()));
    assert_eq!(b.worker().peer_index(stranger), None);
    c.receive(2, 4);
    b.worker().inject(stranger, &payload(4, 4)).tag(2).post().unwrap();
    c.expect(4, 4);
}

pub fn a_peek_leaves_its_message_and_a_claim_keeps_it_from_others(bed: &Bed) {
    let (a, b) = bed.pair();
    for len in PROTOCOLS {
        let look = || b.worker().peek(b.endpoint).tag(4).ignore(3).look().unwrap();
        assert_eq!(look(), None);
        a.worker().send(a.peer, buffer(1, len)).tag(5).data(6).post().unwrap();
        let seen = b.find(look);
        assert_eq!((seen.peer(), seen.tag(), seen.data()), (b.peer, Some(5), Some(6)));
        assert_eq!((seen.len(), look()), (len as u64, Some(seen)));

        let (claimed, claim) = b.worker().peek(b.endpoint).tag(5).claim().unwrap().unwrap();
        assert_eq!((claimed, look()), (seen, None));
        b.receive(5, 4);
        a.send(5, 2, 4);
        b.expect(2, 4);
        let redeem = || b.worker().receive(b.endpoint, Buffer::zeroed(len)).claimed(claim).post();
        redeem().unwrap();
        b.expect(1, len);
        assert_eq!(redeem().unwrap_err().failure(), Failure::Stale);
        (0..2).for_each(|_| _ = a.done(Operation::Send));
    }
}

pub fn a_claimed_message_can_be_discarded(bed: &Bed) {
    let (a, b) = bed.pair();
    for len in PROTOCOLS {
        a.send(1, 1, len);
        let (_, claim) = b.find(|| b.worker().peek(b.endpoint).tag(1).claim().unwrap());
        b.worker().discard(b.endpoint, claim).post().unwrap();
        assert_eq!(b.done(Operation::Receive).overflow(), len as u64);
        a.done(Operation::Send);
    }
    [a, b].iter().for_each(|it| it.assert_whole());
}

pub fn a_cancel_at_any_step_of_arrival_gives_one_completion(bed: &Bed) {
    let (a, b) = bed.pair();
    let mut outcomes = [0; 2];
    for (len, polls) in PROTOCOLS.into_iter().flat_map(|len| (0..12).map(move |it| (len, it))) {
        b.receive(1, len);
        a.send(1, polls, len);
        // The last of each length is cancelled after it has completed.
        let mut left = 0..if polls == 11 { usize::MAX } else { polls };
        bed.until(|| left.next().is_none() || b.statistics().receives == 0);

        let is_cancelled = b.worker().cancel(b.endpoint, 1);
        assert!(!b.worker().cancel(b.endpoint, 1));
        if is_cancelled {
            let done = b.next();
            assert_eq!((done.result(), done.len()), (Err(Failure::Cancelled), 0));
            assert!(done.into_buffer().unwrap().iter().all(|&it| it == 0));
            b.receive(1, len);
        }
        b.expect(polls, len);
        a.done(Operation::Send);
        assert!(!b.worker().cancel(b.endpoint, 1));
        b.assert_whole();
        outcomes[usize::from(is_cancelled)] += 1;
    }
    assert!(outcomes.iter().all(|&count| count >= 3), "{outcomes:?}");
}

pub fn a_multi_receive_fills_its_region_and_is_released(bed: &Bed) {
    let (a, b) = bed.pair();
    let (region, _) = b.window(vec![0; PROTOCOLS.iter().sum::<usize>() + 8 + 63], Access::Local);
    a.send(1, 0, 8);
    a.done(Operation::Send);
    b.worker().receive_many(b.endpoint, region, 64).tag(1).context(7).post().unwrap();
    assert!(b.worker().deregister(region).is_err());
    PROTOCOLS.into_iter().chain([5]).for_each(|len| a.send(1, len, len));

    let mut offset = 0;
    for (number, len) in [(0, 8)].into_iter().chain(PROTOCOLS.map(|len| (len, len))) {
        let done = b.done(Operation::Receive);
        assert_eq!((done.context(), done.offset(), done.len()), (7, offset, len));
        assert_same(&b.contents(region)[offset..][..len], &payload(number, len), number);
        offset += len;
    }
    assert_eq!(b.done(Operation::Release).context(), 7);
    assert_eq!(b.worker().deregister(region).unwrap().unwrap()[offset..], [0; 63]);
    b.receive(1, 5);
    b.expect(5, 5);
}

pub fn a_multi_receive_reports_its_release_even_if_silent_or_cancelled(bed: &Bed) {
    let (a, b) = bed.pair();
    let (region, _) = b.window(vec![0; 8], Access::Local);
    let post = || b.worker().receive_many(b.endpoint, region, 1).tag(1).silent().post().unwrap();
    post();
    (1..3).for_each(|number| a.send(1, number, 4));
    b.done(Operation::Release);
    assert_eq!(b.contents(region), [payload(1, 4), payload(2, 4)].concat());

    post();
    assert!(b.worker().cancel(b.endpoint, 0));
    let done = b.next();
    assert_eq!((done.operation(), done.result()), (Operation::Release, Err(Failure::Cancelled)));
    b.assert_whole();
}

pub fn endpoints_on_one_port_take_only_their_own_messages(bed: &Bed) {
    let (mut a, mut b) = bed.pair();
    let (first, to_first) = (b.endpoint, a.peer);
    b.receive(1, 4);
    b.endpoint = b.open(|queue| EndpointOptions::reliable(queue));
    a.peer = a.meet(&b);
    a.send(1, 2, 4);
    a.done(Operation::Send);
    assert!(b.pop().is_none());

    b.receive(1, 4);
    assert_eq!(b.expect(2, 4).endpoint(), b.endpoint);
    b.receive(1, 4);
    a.peer = to_first;
    a.send(1, 1, 4);
    assert_eq!(b.expect(1, 4).endpoint(), first);

    // They can talk to each other too.
    let address = b.address();
    let sibling = b.worker().insert(first, address).unwrap();
    b.worker().inject(sibling, &payload(3, 4)).tag(1).post().unwrap();
    assert_eq!(b.expect(3, 4).endpoint(), b.endpoint);
}

pub fn endpoints_can_share_one_set_of_receives(bed: &Bed) {
    let (mut a, b) = bed.pair();
    let sharer = b.open(|queue| EndpointOptions::reliable(queue).share_receives(b.endpoint));
    let address = b.worker().address(sharer).unwrap();
    let to_sharer = a.worker().insert(a.endpoint, address).unwrap();
    for (peer, endpoint) in [(a.peer, b.endpoint), (to_sharer, sharer)] {
        a.peer = peer;
        for len in PROTOCOLS {
            a.send(1, len, len);
            bed.until(|| b.statistics().stored_messages == 1);
            b.receive(1, len);
            assert_eq!(b.expect(len, len).endpoint(), endpoint);
        }
    }
    let refused = b.worker().receive(sharer, Buffer::zeroed(1)).post().unwrap_err();
    assert_eq!(refused.failure(), Failure::Unsupported);
    assert!(b.worker().close(b.endpoint, Default::default()).is_err());
}

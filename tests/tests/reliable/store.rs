//! When the store of unexpected messages is full.

use std::collections::BTreeSet;

use barewire::fabric::{Buffer, Operation, WorkerPlan};

use crate::bed::{Bed, PROTOCOLS};
use crate::host::Host;

const CAP: usize = 4096;

/// A pair whose second has been sent 20 messages with the tag 1, and has had to refuse some.
fn flooded(bed: &Bed) -> (Host<'_>, Host<'_>) {
    let (a, b) = bed.pair_with(&WorkerPlan::new().stored_bytes(CAP));
    (0..20).for_each(|number| a.send(1, number, 1000));
    bed.until(|| b.statistics().messages_refused > 0);
    (a, b)
}

/// Receives the messages of the flood, and waits for `others` more sends as well.
fn drain(a: &Host, b: &Host, others: usize) {
    for number in 0..20 {
        b.receive(1, 1000);
        b.expect(number, 1000);
        assert!(b.statistics().stored_bytes <= CAP);
    }
    (0..20 + others).for_each(|_| _ = a.done(Operation::Send));
    [a, b].iter().for_each(|it| it.assert_whole());
}

pub fn a_full_store_holds_its_sender_back_and_all_arrive_in_order(bed: &Bed) {
    let (a, b) = flooded(bed);
    bed.until(|| a.statistics().sends <= 16);
    bed.rest();
    assert_eq!((b.statistics().stored_bytes, a.statistics().sends), (CAP, 16));
    drain(&a, &b, 0);
}

pub fn a_full_store_does_not_block_a_message_that_has_a_receive(bed: &Bed) {
    let (a, b) = flooded(bed);
    for len in PROTOCOLS {
        b.receive(2, len);
        a.send(2, len, len);
        b.expect(len, len);
        a.send(3, len, len);
        bed.rest();
        b.receive(3, len);
        b.expect(len, len);
    }
    drain(&a, &b, 6);
}

pub fn a_repeated_peek_finds_a_message_that_its_sender_holds(bed: &Bed) {
    let (a, b) = flooded(bed);
    for len in PROTOCOLS {
        a.send(2, 1, len);
        a.send(2, 2, 4);
        let look = || b.worker().peek(b.endpoint).tag(2).look().unwrap();
        // A peek that misses has something to send, so it is followed by a poll.
        let found = b.find(|| look().or_else(|| b.worker().poll().ok().and(None)));
        assert_eq!(found.len(), len as u64);

        let (_, claim) = b.worker().peek(b.endpoint).tag(2).claim().unwrap().unwrap();
        b.receive(2, 4);
        b.expect(2, 4);
        b.worker().receive(b.endpoint, Buffer::zeroed(len)).claimed(claim).post().unwrap();
        b.expect(1, len);
    }
    drain(&a, &b, 6);
}

pub fn one_peers_flood_does_not_block_anothers_messages(bed: &Bed) {
    let ((a, b), mut c) = (flooded(bed), bed.host(&WorkerPlan::new()));
    c.peer = c.meet(&b);
    PROTOCOLS.into_iter().for_each(|len| c.deliver(&b, len));
    drain(&a, &b, 0);
}

pub fn peeks_that_go_round_many_tags_each_find_their_held_message(bed: &Bed) {
    let (a, b) = bed.pair_with(&WorkerPlan::new().stored_bytes(0).receives(8));
    (20..24).for_each(|tag| a.send(tag, 1, 4));
    let mut found = BTreeSet::new();
    bed.until(|| {
        let mut worker = b.worker();
        found.extend((0..24).filter(|&tag| worker.peek(b.endpoint).tag(tag).look() != Ok(None)));
        found.len() == 4
    });
    assert!(found.into_iter().eq(20..24));
}

pub fn the_cost_of_a_message_does_not_grow_with_those_that_are_held(bed: &Bed) {
    let (a, b) = bed.pair_with(&WorkerPlan::new().stored_messages(8).sends(5000));
    for tag in 0..4008 {
        a.worker().inject(a.peer, &[0]).tag(tag).post().unwrap();
    }
    bed.until(|| b.statistics().messages_refused >= 4000);
    let cost = || {
        (a.statistics().packets_sent + b.statistics().packets_sent, b.statistics().messages_refused)
    };
    let before = cost();
    for tag in (3908..4008).rev() {
        b.receive(tag, 1);
        b.done(Operation::Receive);
        b.receive(u64::MAX, 1);
        a.worker().inject(a.peer, &[0]).tag(u64::MAX).post().unwrap();
        b.done(Operation::Receive);
    }
    let (packets, refusals) = (cost().0 - before.0, cost().1 - before.1);
    assert!(packets < 200 * 12 && refusals <= 200, "{packets} packets, {refusals} refusals");
}

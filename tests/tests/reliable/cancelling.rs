//! Sends and reads that the program has given up on, and sends that wait to be matched.

use barewire::fabric::{Access, Buffer, Failure, Operation, WorkerPlan};

use crate::bed::{Bed, PROTOCOLS};
use crate::host::buffer;

pub fn a_send_or_a_read_is_cancelled_at_once_and_says_whether_it_had_started(bed: &Bed) {
    let ((a, b), len) = (bed.pair(), PROTOCOLS[2]);
    let (_, remote) = b.window(vec![7; len], Access::Read);
    a.send(1, 1, len);
    bed.until(|| b.statistics().stored_messages == 1);
    b.pause(true);
    a.worker().read(a.peer, Buffer::zeroed(len), remote).context(2).post().unwrap();
    a.worker().inject(a.peer, b"behind a fence").tag(1).fence().context(3).post().unwrap();
    bed.rest();
    let buffers = [(3, false), (2, true), (1, true)].map(|(context, has_started)| {
        assert!(a.worker().cancel(a.endpoint, context) && !a.worker().cancel(a.endpoint, context));
        let done = a.pop().unwrap();
        let told = (done.context(), done.result(), done.may_have_taken_effect());
        assert_eq!(told, (context, Err(Failure::Cancelled), has_started));
        done.into_buffer()
    });
    b.pause(false);
    [&a, &b].iter().for_each(|it| it.assert_whole());
    assert!(buffers[1].as_ref().unwrap().iter().all(|&it| it == 0));
    a.deliver(&b, len);
}

pub fn a_receive_whose_message_is_cancelled_half_way_fails(bed: &Bed) {
    let (a, b) = bed.pair();
    a.send(1, 1, 8 << 20);
    bed.until(|| b.statistics().stored_messages == 1);
    b.receive(1, 8 << 20);
    assert!(a.worker().cancel(a.endpoint, 1));
    assert_eq!(
        [a.next().result(), b.next().result()],
        [Err(Failure::Cancelled), Err(Failure::Withdrawn)]
    );
    a.deliver(&b, 8);
    [&a, &b].iter().for_each(|it| it.assert_whole());
}

pub fn a_send_can_wait_until_it_has_matched(bed: &Bed) {
    let (a, b) = bed.pair();
    for len in [0, PROTOCOLS[0], PROTOCOLS[1], PROTOCOLS[2]] {
        a.worker().send(a.peer, buffer(1, len)).tag(1).until_matched().post().unwrap();
        bed.until(|| b.statistics().stored_messages == 1);
        bed.rest();
        assert!(a.pop().is_none());
        b.receive(1, len);
        b.expect(1, len);
        a.done(Operation::Send);
    }
}

pub fn a_cancelled_message_does_not_hold_up_the_next_in_its_packet(bed: &Bed) {
    let (a, b) = bed.pair_with(&WorkerPlan::new().replies(1).eager_size(64));
    a.deliver(&b, 1);
    let (inbox, _) = b.window(vec![0; 4096], Access::Local);
    b.worker().receive_many(b.endpoint, inbox, 1).tag(1).post().unwrap();
    b.pause(true);
    for context in [1, 2] {
        a.worker().send(a.peer, buffer(1, 1000)).tag(1).more().context(context).post().unwrap();
    }
    bed.rest();
    assert!(a.worker().cancel(a.endpoint, 1));
    b.pause(false);
    assert_eq!([b.next().result(), b.next().result()], [Err(Failure::Withdrawn), Ok(())]);
    assert_eq!([a.next().result(), a.next().result()], [Err(Failure::Cancelled), Ok(())]);
}

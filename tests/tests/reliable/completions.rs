//! How operations are reported: queues, counters, flags, fence and flush.

use std::time::Duration;

use barewire::fabric::{
    Access, Buffer, Count, EndpointOptions, Failure, Operation, RawBuffer, WorkerPlan,
};
use barewire_tests::sim::payload::payload;

use crate::bed::{Bed, PROTOCOLS};
use crate::host::{Host, buffer};

/// Moves `host` to a queue with `capacity`, and to an endpoint on that.
fn use_queue(host: &mut Host, capacity: usize) {
    host.queue.replace(host.worker().completion_queue(capacity).unwrap());
    host.endpoint = host.open(|queue| EndpointOptions::reliable(queue));
}

pub fn sends_whose_queue_is_not_read_are_in_the_end_told_to_try_again(bed: &Bed) {
    let (mut a, mut b) = bed.pair_with(&WorkerPlan::new().sends(32));
    use_queue(&mut a, 8);
    a.pair(&mut b);
    let post = |context| a.worker().send(a.peer, buffer(1, 4)).context(context).post();
    for context in 0..40 {
        post(context).unwrap();
        bed.until(|| b.statistics().stored_messages as u64 > context);
        bed.until(|| a.statistics().sends as u64 <= (context + 1).saturating_sub(8));
    }
    let refused = post(40).unwrap_err();
    assert_eq!(refused.failure(), Failure::Again);
    assert_eq!(*refused.into_buffer().unwrap(), payload(1, 4));
    (0..40).for_each(|context| assert_eq!(a.done(Operation::Send).context(), context));
    a.assert_whole();
    assert_eq!(b.statistics().stored_messages, 40);
}

pub fn ten_thousand_receives_complete_through_a_queue_of_a_hundred(bed: &Bed) {
    let (mut a, mut b) = bed.pair();
    use_queue(&mut b, 100);
    a.pair(&mut b);
    (0..10_000).for_each(|tag| b.receive(tag, 4));
    b.deliver(&a, 4);
    for tag in (0..10_000).rev() {
        a.find(|| a.worker().inject(a.peer, &payload(tag, 4)).tag(tag as u64).post().ok());
    }
    bed.until(|| a.statistics().sends == 0);
    (0..10_000).rev().for_each(|tag| assert_eq!(b.expect(tag, 4).context(), tag as u64));
    b.assert_whole();
}

pub fn fence_inject_and_completion_flags_keep_their_meanings_in_every_combination(bed: &Bed) {
    let (mut a, mut b) = bed.pair();
    let endpoints = [a.endpoint, a.open(|it| EndpointOptions::reliable(it).silent_transmits())];
    for combination in 0..48 {
        let [is_quiet, fences, injects, more] = [0, 1, 2, 3].map(|bit| combination >> bit & 1 == 1);
        let asked = [None, Some(false), Some(true)][combination >> 4];
        a.endpoint = endpoints[usize::from(is_quiet)];
        a.pair(&mut b);
        // This stays incomplete until it has a receive.
        a.send(1, 1, PROTOCOLS[2]);
        b.receive(2, 4);
        {
            let mut worker = a.worker();
            let send =
                if injects { worker.inject(a.peer, b"next") } else { worker.send(a.peer, b"next") };
            let send = if fences { send.fence() } else { send };
            let send = if more { send.more() } else { send };
            let send = match asked {
                Some(true) => send.signalled(),
                Some(false) => send.silent(),
                None => send,
            };
            send.tag(2).context(2).post().unwrap();
        }
        if fences {
            bed.until(|| b.statistics().stored_messages == 1);
            bed.rest();
            assert!(b.pop().is_none(), "{combination} passed its fence");
        } else {
            assert_eq!(b.done(Operation::Receive).bytes(), b"next");
        }
        b.receive(1, PROTOCOLS[2]);
        b.expect(1, PROTOCOLS[2]);
        fences.then(|| assert_eq!(b.done(Operation::Receive).bytes(), b"next"));

        bed.until(|| a.statistics().sends == 0);
        let mut reported: Vec<_> = std::iter::from_fn(|| a.pop()).map(|it| it.context()).collect();
        reported.sort_unstable();
        let is_reported = asked.unwrap_or(!is_quiet && !injects);
        assert_eq!(reported, [1, 2][..1 + usize::from(is_reported)], "{combination}");
    }
}

pub fn a_flush_completes_after_all_before_it(bed: &Bed) {
    let (a, b) = bed.pair();
    a.worker().flush(a.peer).post().unwrap();
    a.done(Operation::Flush);

    let (region, remote) = b.window(vec![0; 4], Access::Write);
    let long: &[u8] = payload(1, PROTOCOLS[2]).leak();
    a.worker().send(a.peer, long).tag(1).silent().post().unwrap();
    a.worker().inject_write(a.peer, b"done", remote).post().unwrap();
    a.worker().flush(a.peer).context(5).post().unwrap();
    bed.until(|| b.contents(region) == b"done");
    bed.rest();
    assert!(a.pop().is_none());
    b.receive(1, long.len());
    assert_eq!(a.done(Operation::Flush).context(), 5);
    assert_eq!(a.statistics().sends, 0);
    assert_eq!(b.pop().unwrap().bytes(), long);
}

pub fn counters_count_silent_successes_and_failures_apart(bed: &Bed) {
    let (mut a, mut b) = bed.pair();
    let (sent, received) = (a.worker().counter().unwrap(), b.worker().counter().unwrap());
    a.endpoint = a.open(|it| {
        EndpointOptions::reliable(it).count(Operation::Send, sent).count(Operation::Write, sent)
    });
    b.endpoint = b.open(|it| {
        EndpointOptions::reliable(it).count(Operation::Receive, received).silent_receives()
    });
    a.pair(&mut b);
    let room = vec![0u8; 4].leak();
    // SAFETY: the bytes are never freed, and nothing else refers to them from here on.
    let room = unsafe { RawBuffer::new(room.as_mut_ptr(), 4) };
    for bytes in [&b"fits"[..], b"fits", b"too long"] {
        b.worker().receive(b.endpoint, room).post().unwrap();
        a.worker().inject(a.peer, bytes).post().unwrap();
    }
    a.worker().inject_write(a.peer, b"no such key", Default::default()).post().unwrap();

    assert_eq!(b.next().result(), Err(Failure::Truncated));
    assert_eq!(a.next().result(), Err(Failure::Access));
    [&a, &b].iter().for_each(|it| it.assert_whole());
    assert_eq!(a.worker().count(sent), Ok(Count { succeeded: 3, failed: 1 }));
    assert_eq!(b.worker().count(received), Ok(Count { succeeded: 2, failed: 1 }));
    assert!(a.worker().close_counter(sent).is_err());
}

pub fn receives_can_report_to_a_queue_of_their_own(bed: &Bed) {
    let (mut a, mut b) = bed.pair();
    let mut inbound = a.worker().completion_queue(4).unwrap();
    let queue = a.queue.borrow();
    let endpoint = a.worker().endpoint(EndpointOptions::reliable(&queue).receive_queue(&inbound));
    drop(queue);
    a.endpoint = endpoint.unwrap();
    a.pair(&mut b);
    a.receive(1, 4);
    b.send(1, 1, 4);
    assert_eq!(a.find(|| inbound.pop()).bytes(), payload(1, 4));
    b.done(Operation::Send);
    a.deliver(&b, 4);
    assert!(inbound.pop().is_none());
    a.worker().close(a.endpoint, Duration::ZERO).unwrap();
}

pub fn closing_an_endpoint_cancels_each_operation_once(bed: &Bed) {
    let (a, b) = bed.pair();
    a.deliver(&b, 1);
    a.send(1, 1, PROTOCOLS[2]);
    a.worker()
        .read(a.peer, Buffer::zeroed(8), Default::default())
        .fence()
        .context(2)
        .post()
        .unwrap();
    a.receive(3, 8);
    b.send(4, 4, 8);
    b.done(Operation::Send);
    a.worker().close(a.endpoint, Duration::ZERO).unwrap();

    let mut ended: Vec<_> = (0..3).map(|_| a.next()).collect();
    ended.sort_by_key(|it| it.context());
    for (context, done) in (1..).zip(ended) {
        assert_eq!((done.context(), done.result()), (context, Err(Failure::Cancelled)));
        assert!(done.into_buffer().is_some());
    }
    [a, b].iter().for_each(|it| it.assert_whole());
}

//! Sleeping until something happens, and progress on another thread.

use std::thread;
use std::time::{Duration, Instant};

use barewire::fabric::{Access, Buffer, EndpointOptions, Operation, SharedWorker};
use barewire_tests::sim::payload::{assert_same, payload};
use rustix::time::{ClockId, clock_gettime};

use crate::bed::{Bed, PATIENCE, PROTOCOLS};
use crate::host::buffer;

fn time_on_this_thread() -> Duration {
    clock_gettime(ClockId::ThreadCPUTime).try_into().unwrap()
}

pub fn a_wait_for_nothing_sleeps_until_its_timeout(bed: &Bed) {
    let (a, b) = bed.pair();
    a.deliver(&b, 1);
    bed.rest();
    let (timeout, start, worked) =
        (Duration::from_millis(60), Instant::now(), time_on_this_thread());
    assert!(a.worker().next(&mut a.queue.borrow_mut(), timeout).unwrap().is_none());
    assert!(a.worker().next_event(timeout).unwrap().is_none());
    assert!(start.elapsed() >= 2 * timeout);
    assert!(time_on_this_thread() - worked < timeout);
}

pub fn threads_that_sleep_between_messages_wake_each_other(bed: &Bed) {
    let (a, b) = bed.pair();
    let start = Instant::now();
    thread::scope(|threads| {
        for (serves, host) in [(true, a), (false, b)] {
            let (mut worker, endpoint, peer) = (host.leave(), host.endpoint, host.peer);
            let mut queue = host.queue.into_inner();
            threads.spawn(move || {
                for (round, len) in PROTOCOLS.repeat(6).into_iter().enumerate() {
                    if (round % 2 == 0) == serves {
                        // By now the other has stopped spinning.
                        thread::sleep(Duration::from_millis(1));
                        worker.send(peer, buffer(round, len)).post().unwrap();
                    } else {
                        worker.receive(endpoint, Buffer::zeroed(len)).post().unwrap();
                    }
                    let done = worker.next(&mut queue, PATIENCE).unwrap().unwrap();
                    assert_same(done.bytes(), &payload(round, len), round);
                }
            });
        }
    });
    assert!(start.elapsed() < PATIENCE);
}

pub fn a_progress_thread_serves_peers_while_its_owner_computes(bed: &Bed) {
    let ((a, b), len) = (bed.pair(), PROTOCOLS[2]);
    let (_, remote) = b.window(payload(1, len), Access::Read);
    b.receive(1, len);
    let shared = SharedWorker::with_progress(b.leave(), Duration::from_millis(1)).unwrap();

    a.worker().read(a.peer, Buffer::zeroed(len), remote).post().unwrap();
    assert_same(a.done(Operation::Read).bytes(), &payload(1, len), "the read");
    a.send(1, 2, len);
    a.done(Operation::Send);
    assert_same(b.pop().unwrap().bytes(), &payload(2, len), "the message");

    a.receive(2, len);
    shared.lock().send(b.peer, buffer(3, len)).tag(2).post().unwrap();
    a.expect(3, len);
    shared.lock().close(b.endpoint, Duration::ZERO).unwrap();
    bed.rest();
}

pub fn a_close_waits_for_what_was_sent_and_a_wait_ends_on_a_count(bed: &Bed) {
    let ((mut a, mut b), len) = (bed.pair(), PROTOCOLS[2]);
    let counter = b.worker().counter().unwrap();
    b.endpoint = b.open(|it| EndpointOptions::reliable(it).count(Operation::Receive, counter));
    a.pair(&mut b);
    for number in 0..8 {
        a.send(1, number, len);
        b.receive(1, len);
    }
    let (mut sender, endpoint) = (a.leave(), a.endpoint);
    let closing = thread::spawn(move || sender.close(endpoint, PATIENCE).unwrap());
    let waited = b.worker().wait_until(PATIENCE, |it| it.count(counter).unwrap().succeeded == 8);
    assert_eq!(waited, Ok(true));
    while !closing.is_finished() {
        bed.rest();
    }
    closing.join().unwrap();
    for number in 0..8 {
        b.expect(number, len);
        a.done(Operation::Send);
    }
}

pub fn an_inject_that_ends_a_run_of_more_leaves_without_a_poll(bed: &Bed) {
    let (a, b) = bed.pair();
    a.deliver(&b, 1);
    bed.rest();
    let mut worker = a.leave();
    worker.poll().unwrap();
    (0..2).for_each(|_| b.receive(1, 1));
    worker.inject(a.peer, b"1").tag(1).more().post().unwrap();
    worker.inject(a.peer, b"2").tag(1).post().unwrap();
    [b"1", b"2"].into_iter().for_each(|text| assert_eq!(b.done(Operation::Receive).bytes(), text));
    worker.close(a.endpoint, Duration::ZERO).unwrap();
}

//! Refusals, completion queues and counters.

use std::time::Duration;

use barewire::ErrorKind;
use barewire::fabric::{Buffer, Count, EndpointOptions, Failure, Operation, WorkerPlan};

use crate::{Subnet, address};

#[test]
fn a_refused_post_hands_its_buffer_back_and_completes_nothing() {
    let subnet = Subnet::new();
    let mut host = subnet.host(1);
    let (myself, gone) = (host.peer(1), host.peer(2));
    host.worker.remove(gone).unwrap();
    let (worker, buffer) = (&mut host.worker, || Buffer::from(vec![7; 1473]));
    for (posted, failure) in [
        (worker.send(myself, buffer()).post(), Failure::TooLong { most: 1472 }),
        (worker.send(myself, buffer()).range(9..=1473).post(), Failure::Range),
        (worker.send(myself, buffer()).range(..1).silent().post(), Failure::MustComplete),
        (worker.send(gone, buffer()).range(..1).post(), Failure::Stale),
        (worker.receive(host.endpoint, buffer()).range(1474..).post(), Failure::Range),
    ] {
        let refused = posted.unwrap_err();
        assert_eq!(refused.failure(), failure);
        assert_eq!(*refused.into_buffer().unwrap(), [7; 1473]);
    }
    let refused = worker.inject(myself, &[0; 257]).post().unwrap_err();
    assert_eq!(refused.failure(), Failure::TooLong { most: 256 });
    assert!(worker.next(&mut host.queue, Duration::from_millis(1)).unwrap().is_none());
}

#[test]
fn sends_to_an_unread_queue_are_refused_in_the_end_and_each_then_completes_in_order() {
    let subnet = Subnet::new();
    let mut host = subnet.host_with(1, WorkerPlan::small(), 8);
    let (myself, mut accepted) = (host.peer(1), 0);
    let refused = loop {
        match host.worker.send(myself, b"x").context(accepted).post() {
            Ok(()) => accepted += 1,
            Err(refused) => break refused,
        }
        host.worker.poll().unwrap();
    };
    assert_eq!((refused.failure(), accepted), (Failure::Again, 8 + 32));
    (0..accepted).for_each(|context| assert_eq!(host.next(&mut []).context(), context));
    host.worker.poll().unwrap();
    assert!(host.queue.pop().is_none());
    host.worker.send(myself, b"x").post().unwrap();
}

#[test]
fn ten_thousand_receives_complete_through_a_queue_of_100_on_another_thread() {
    let subnet = Subnet::new();
    let mut host = subnet.host_with(1, WorkerPlan::new(), 100);
    let myself = host.peer(1);
    (0..10_000).for_each(|_| host.expect(4));
    std::thread::scope(|scope| {
        let reader = scope.spawn(|| {
            for number in 0..10_000u32 {
                let mut wait =
                    std::iter::repeat_with(|| (std::thread::yield_now(), host.queue.pop()));
                assert_eq!(wait.find_map(|it| it.1).unwrap().bytes(), number.to_le_bytes());
            }
        });
        for number in 0..10_000u32 {
            host.worker.inject(myself, &number.to_le_bytes()).post().unwrap();
            host.worker.poll().unwrap();
        }
        while !reader.is_finished() {
            host.worker.poll().unwrap();
            std::thread::yield_now();
        }
    });
}

#[test]
fn a_cancelled_receive_completes_once_with_its_buffer_untouched() {
    let subnet = Subnet::new();
    let mut host = subnet.host(1);
    let myself = host.peer(1);
    for context in [1, 2] {
        let buffer = Buffer::from(vec![9; 2]);
        host.worker.receive(host.endpoint, buffer).context(context).post().unwrap();
    }
    assert!(host.worker.cancel(host.endpoint, 1) && !host.worker.cancel(host.endpoint, 1));
    host.worker.inject(myself, b"hi").post().unwrap();

    let [cancelled, received] = [(); 2].map(|()| host.next(&mut []));
    assert_eq!((cancelled.context(), cancelled.result()), (1, Err(Failure::Cancelled)));
    assert_eq!(*cancelled.into_buffer().unwrap(), [9; 2]);
    assert_eq!((received.context(), received.bytes()), (2, &b"hi"[..]));
    assert!(!host.worker.cancel(host.endpoint, 2));
}

#[test]
fn counters_count_silent_successes_and_failures_apart() {
    let subnet = Subnet::new();
    let mut host = subnet.host(1);
    let counter = host.worker.counter().unwrap();
    let options = EndpointOptions::datagram(&host.queue).silent_transmits();
    let endpoint = host.worker.endpoint(options.count(Operation::Send, counter)).unwrap();
    let [myself, absent] = [1, 2].map(|it| host.worker.insert(endpoint, address(it)).unwrap());
    host.worker.send(myself, b"silent").post().unwrap();
    host.worker.send(myself, b"signalled").signalled().context(1).post().unwrap();
    host.worker.send(absent, b"fails").context(2).post().unwrap();

    assert_eq!([(); 2].map(|()| host.next(&mut []).context()), [1, 2]);
    assert_eq!(host.worker.count(counter), Ok(Count { succeeded: 2, failed: 1 }));
    assert_eq!(host.worker.close_counter(counter).unwrap_err().kind(), ErrorKind::Busy);
    host.worker.close(endpoint, Duration::ZERO).unwrap();
    host.worker.close_counter(counter).unwrap();
}

#[test]
fn a_queue_can_be_read_after_its_worker_is_gone() {
    let subnet = Subnet::new();
    let mut host = subnet.host(1);
    let myself = host.peer(1);
    host.worker.send(myself, Buffer::from(b"kept".to_vec())).post().unwrap();
    drop(host.worker);
    assert_eq!(host.queue.pop().unwrap().bytes(), b"kept");
}

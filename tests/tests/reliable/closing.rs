//! What was accepted still arrives after its endpoint has closed, or both sides are told.

use std::thread;
use std::time::{Duration, Instant};

use barewire::fabric::{
    Address, Buffer, ConnectionEventKind, EndpointOptions, Failure, Operation, WorkerPlan,
};
use barewire_tests::sim::net::Links;
use barewire_tests::sim::payload::payload;
use barewire_tests::sim::warnings;

use crate::bed::{Bed, PATIENCE, PROTOCOLS};
use crate::connections::{connected, establish};
use crate::host::Host;

/// Posts more than the link takes while its peer is not polling, and a message that waits for a grant.
fn post_much(sender: &Host) {
    for number in 0..1000 {
        sender.worker().inject(sender.peer, &payload(number, 256)).tag(1).post().unwrap();
    }
    sender.send(1, 1000, PROTOCOLS[2]);
}

fn receive_all(receiver: &Host) {
    for (number, len) in (0..1000).map(|number| (number, 256)).chain([(1000, PROTOCOLS[2])]) {
        receiver.receive(1, len);
        receiver.expect(number, len);
    }
}

pub fn a_dropped_worker_delivers_to_a_receiver_that_was_busy(bed: &Bed) {
    let (a, b) = bed.pair();
    post_much(&a);
    drop(a.leave());
    thread::sleep(Duration::from_millis(2500));
    receive_all(&b);
}

pub fn one_thread_drops_two_workers_without_waiting_for_itself(bed: &Bed) {
    let ((a, b), start) = (bed.pair(), Instant::now());
    [&a, &b].into_iter().for_each(post_much);
    [a, b].into_iter().for_each(|it| drop(it.leave()));
    assert!(start.elapsed() < PATIENCE);
}

pub fn a_service_that_is_still_delivering_can_be_opened_again(bed: &Bed) {
    let ((mut a, b), mut next) = (bed.pair(), bed.host(&WorkerPlan::new()));
    let service = a.address().service();
    post_much(&a);
    a.worker().close_in_background(a.endpoint).unwrap();
    a.endpoint = a.open(|queue| EndpointOptions::reliable(queue).service(service));
    a.peer = a.meet(&b);
    post_much(&a);
    drop(a.leave());
    next.endpoint = next.open(|queue| EndpointOptions::reliable(queue).service(service));
    next.peer = next.meet(&b);
    next.deliver(&b, 8);
}

pub fn an_endpoint_that_is_closed_in_the_background_delivers_and_gives_its_buffers_back(bed: &Bed) {
    let (a, b) = bed.pair();
    post_much(&a);
    a.worker().close_in_background(a.endpoint).unwrap();
    let done = a.next();
    assert_eq!((done.result(), done.may_have_taken_effect()), (Err(Failure::Cancelled), true));
    done.into_buffer().unwrap().fill(0);
    receive_all(&b);
    bed.until(|| a.statistics().peers == 0);
    a.assert_whole();
}

pub fn a_close_that_cuts_messages_off_is_no_orderly_shutdown(bed: &Bed) {
    let (mut client, mut server) = (connected(bed, 0), connected(bed, 1));
    establish(&mut client, &mut server);
    client.send(1, 1, PROTOCOLS[2]);
    bed.rest();
    client.worker().close(client.endpoint, Duration::ZERO).unwrap();
    assert_eq!(client.next().result(), Err(Failure::Cancelled));
    assert_eq!(server.next_event().kind(), ConnectionEventKind::Failed(Failure::Closed));
}

pub fn both_sides_are_told_when_a_closed_endpoint_gives_up() {
    let bed = Bed::simulated(1, Links::default());
    let (mut a, mut b) = bed.pair_with(&WorkerPlan::new().silence_limit(Duration::from_secs(20)));
    b.endpoint = b.open(|queue| EndpointOptions::reliable(queue).report_lost_peers());
    a.peer = a.meet(&b);
    warnings::take();
    a.send(1, 1, PROTOCOLS[2]);
    a.worker().close_in_background(a.endpoint).unwrap();
    bed.pass(Duration::from_secs(19));
    assert!(warnings::take().is_empty() && b.worker().pop_event().is_none());
    assert_eq!(b.next_event().kind(), ConnectionEventKind::Failed(Failure::Closed));
    let said = warnings::take().concat();
    assert!(said.contains(&format!("may not have reached {}", b.address())), "{said}");
}

pub fn a_worker_that_borrows_its_port_waits_until_its_peer_has_failed_and_says_why() {
    let spec = "mock:virtio,ip=198.18.0.1/24".parse().unwrap();
    let arena = barewire::Arena::for_port(&spec).unwrap();
    let port = barewire::Port::open(&spec, &arena).unwrap();
    let mut worker = WorkerPlan::small().build(port.queue(0).unwrap(), &spec).unwrap();
    let mut queue = worker.completion_queue(4).unwrap();
    let endpoint = worker.endpoint(EndpointOptions::reliable(&queue)).unwrap();
    let peer = worker.insert(endpoint, Address::new([198, 18, 0, 2].into(), 7)).unwrap();
    worker.send(peer, Buffer::zeroed(8)).post().unwrap();
    warnings::take();
    drop(worker);
    assert_eq!(queue.pop().map(|it| it.operation()), Some(Operation::Send));
    assert!(warnings::take().concat().contains(&Failure::NoArpReply.to_string()));
}

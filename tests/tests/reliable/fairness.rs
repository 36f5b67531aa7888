//! A peer that stalls holds up only its own traffic.

use std::time::Duration;

use barewire::fabric::{Access, Buffer, EndpointOptions, Failure, Operation, Peer, WorkerPlan};
use barewire_tests::sim::net::Links;

use crate::bed::{Bed, PROTOCOLS};
use crate::host::Host;
use crate::rigs::Ground;

static BYTES: [u8; 512 << 10] = [1; _];

/// Sends `len` bytes to `peer` until that is refused, and says how often it was not.
fn fill(host: &Host, peer: Peer, len: usize) -> usize {
    let post =
        || host.worker().send(peer, &BYTES[..len]).silent().post().map_err(|it| it.failure());
    std::iter::repeat_with(post)
        .take_while(|it| *it != Err(Failure::Again))
        .map(Result::unwrap)
        .count()
}

pub fn peers_that_hold_every_send_leave_room_for_the_others(bed: &Bed) {
    let ((mut a, paused), deaf, c) =
        (bed.pair(), bed.host(&WorkerPlan::new()), bed.host(&WorkerPlan::new()));
    a.deliver(&paused, 1);
    paused.pause(true);
    assert!(fill(&a, a.peer, 20_000) >= 1024);
    // This one polls, and posts no receive.
    assert!(fill(&a, a.meet(&deaf), 20_000) > 0);
    a.peer = a.meet(&c);
    PROTOCOLS.into_iter().for_each(|len| a.deliver(&c, len));
}

/// Opens `count` endpoints on `crowd` that each have a connection from `server`, and gives their peers.
fn gather(server: &mut Host, crowd: &mut Host, count: usize) -> Vec<Peer> {
    let meet = |_| {
        crowd.endpoint = crowd.open(|queue| EndpointOptions::reliable(queue));
        server.peer = server.meet(crowd);
        server.deliver(crowd, 1);
        server.peer
    };
    (0..count).map(meet).collect()
}

pub fn peers_that_compute_leave_packets_in_flight_for_one_that_does_not() {
    let bed = Bed::simulated(1, Links::default());
    let [mut a, mut crowd, healthy] = [(); 3].map(|()| bed.host(&WorkerPlan::new()));
    let (_, remote) = crowd.window(BYTES.to_vec(), Access::Write);
    let peers = gather(&mut a, &mut crowd, 24);
    // Each connection's window opens wide.
    for &peer in peers.iter().cycle().take(4 * peers.len()) {
        a.worker().write(peer, &BYTES[..], remote).post().unwrap();
        a.done(Operation::Write);
    }
    crowd.pause(true);
    peers.iter().for_each(|&peer| a.worker().write(peer, &BYTES[..], remote).post().unwrap());
    bed.rest();
    let start = bed.ground.elapsed();
    a.peer = a.meet(&healthy);
    a.deliver(&healthy, 1 << 20);
    assert!(bed.ground.elapsed() - start < Duration::from_millis(10));
}

pub fn clients_that_exit_unheard_do_not_stop_their_server() {
    let bed = Bed::simulated(1, Links::default());
    let plan = WorkerPlan::new().endpoints(2000);
    let [mut server, mut crowd, client] = [(); 3].map(|()| bed.host(&plan));
    let peers = gather(&mut server, &mut crowd, 2000 - 1);
    bed.kill(crowd);
    for peer in peers {
        server.worker().inject(peer, b"a reply that is never acknowledged").post().unwrap();
        bed.pass(Duration::from_micros(10));
    }
    server.peer = server.meet(&client);
    PROTOCOLS.into_iter().for_each(|len| server.deliver(&client, len));
}

pub fn peers_that_stall_in_a_multi_receive_or_a_read_leave_room_for_the_others(bed: &Bed) {
    let plan = WorkerPlan::new().replies(1);
    let [server, mut staller, mut healthy] = [(); 3].map(|()| bed.host(&plan));
    let (inbox, _) = server.window(vec![0; 4 << 20], Access::Local);
    let (_, remote) = server.window(vec![0; 1 << 20], Access::Read);
    server.worker().receive_many(server.endpoint, inbox, 1).tag(1).post().unwrap();
    (staller.peer, healthy.peer) = (staller.meet(&server), healthy.meet(&server));
    staller.worker().read(staller.peer, Buffer::zeroed(1 << 20), remote).post().unwrap();
    staller.send(1, 1, 2 << 20);
    bed.until(|| server.statistics().replies == 2);
    staller.pause(true);
    healthy.send(1, 2, 8);
    assert_eq!(server.done(Operation::Receive).len(), 8);
    healthy.done(Operation::Send);
    healthy.worker().read(healthy.peer, Buffer::zeroed(8), remote).post().unwrap();
    healthy.done(Operation::Read);
}

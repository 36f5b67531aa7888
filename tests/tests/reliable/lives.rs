//! Who may call, and which life of a peer an operation is for.

use std::time::Duration;

use barewire::fabric::{
    Access, Address, Buffer, ConnectionEventKind, EndpointOptions, Failure, Operation, Peer,
    WorkerPlan,
};
use barewire_tests::sim::net::Links;

use crate::bed::Bed;
use crate::connections::{connected, establish};
use crate::host::{Host, buffer};
use crate::rigs::Ground;

/// What a stranger can learn of an endpoint: its IP address and its service.
fn public(address: Address) -> Address {
    Address::new(address.ip(), address.service())
}

/// Gives `host` a new endpoint at the address of its present one.
fn reopen(bed: &Bed, host: &mut Host) {
    let service = host.address().service();
    host.worker().close(host.endpoint, Duration::ZERO).unwrap();
    bed.rest();
    host.endpoint = host.open(|queue| EndpointOptions::reliable(queue).service(service));
}

/// Has `client` send to `server`, and gives the peer of the completion there.
fn ask(client: &mut Host, server: &Host) -> Peer {
    let address = public(server.address());
    client.peer = client.worker().insert(client.endpoint, address).unwrap();
    server.receive(1, 8);
    client.send(1, 1, 8);
    client.done(Operation::Send);
    server.expect(1, 8).peer().unwrap()
}

pub fn a_private_endpoint_admits_only_those_who_have_its_address_bytes(bed: &Bed) {
    let [mut rank, mut stranger, mut member] = [(); 3].map(|()| bed.host(&WorkerPlan::new()));
    rank.endpoint = rank.open(|queue| EndpointOptions::reliable(queue).private());
    let ((region, remote), address) = (rank.window(vec![7; 4], Access::ReadWrite), rank.address());
    let mut guessed = address.to_bytes();
    guessed[20] ^= 1;
    for address in [public(address), Address::from_bytes(&guessed).unwrap()] {
        stranger.peer = stranger.worker().insert(stranger.endpoint, address).unwrap();
        stranger.send(0, 1, 4);
        stranger.worker().inject_write(stranger.peer, b"evil", remote).post().unwrap();
        stranger.worker().read(stranger.peer, Buffer::zeroed(4), remote).post().unwrap();
        assert_eq!([(); 3].map(|()| stranger.next().result()), [Err(Failure::Secret); 3]);
    }
    assert_eq!((rank.contents(region), rank.statistics().stored_messages), (vec![7; 4], 0));
    let address = Address::from_bytes(&address.to_bytes()).unwrap();
    member.peer = member.worker().insert(member.endpoint, address).unwrap();
    member.deliver(&rank, 8);
}

pub fn an_endpoint_can_have_a_job_key_of_its_own(bed: &Bed) {
    let (mut a, mut b) = bed.pair();
    b.endpoint = b.open(|queue| EndpointOptions::reliable(queue).job_key(b"ours"));
    a.peer = a.meet(&b);
    a.send(1, 1, 8);
    assert_eq!(a.next().result(), Err(Failure::JobKey));
    a.endpoint = a.open(|queue| EndpointOptions::reliable(queue).job_key(b"ours"));
    ask(&mut a, &b);
}

pub fn the_bytes_of_a_picked_address_do_not_reach_the_next_to_have_it(bed: &Bed) {
    let (mut orphan, mut b) = bed.pair();
    reopen(bed, &mut b);
    orphan.send(0, 1, 8);
    assert!(orphan.next().result().is_err());
    assert_eq!(b.statistics().stored_messages, 0);
    ask(&mut orphan, &b);
}

pub fn a_reply_reaches_only_the_life_that_asked(bed: &Bed) {
    let [mut server, mut client] = [(); 2].map(|()| bed.host(&WorkerPlan::new()));
    for is_inserted in [false, true] {
        if is_inserted {
            let address = public(client.address());
            server.worker().insert(server.endpoint, address).unwrap();
        }
        let old = ask(&mut client, &server);
        reopen(bed, &mut client);
        client.receive(2, 8);
        for has_asked_again in [false, true] {
            let new = has_asked_again.then(|| ask(&mut client, &server));
            server.worker().send(old, buffer(2, 8)).tag(2).post().unwrap();
            assert!(matches!(server.next().result(), Err(Failure::Closed | Failure::Reset)));
            server.peer = new.unwrap_or(old);
        }
        server.send(2, 3, 8);
        client.expect(3, 8);
        server.done(Operation::Send);
    }
}

pub fn a_reply_to_a_killed_client_does_not_reach_its_successor() {
    for has_asked_again in [false, true] {
        let bed = Bed::simulated(1, Links::default());
        let server = bed.host(&WorkerPlan::new());
        let start = || {
            let mut client = bed.host(&WorkerPlan::new());
            client.endpoint = client.open(|queue| EndpointOptions::reliable(queue).service(7000));
            client
        };
        let mut client = start();
        let old = ask(&mut client, &server);
        bed.kill(client);
        let mut client = start();
        client.receive(2, 8);
        has_asked_again.then(|| ask(&mut client, &server));
        for _ in 0..2 {
            server.worker().send(old, buffer(2, 8)).tag(2).post().unwrap();
            assert_eq!(server.next().result(), Err(Failure::Reset));
        }
        assert!(client.pop().is_none());
    }
}

pub fn each_connection_is_a_peer_of_its_own(bed: &Bed) {
    let (mut client, mut server) = (connected(bed, 0), connected(bed, 1));
    establish(&mut client, &mut server);
    let first = server.peer;
    client.worker().shutdown(client.peer).unwrap();
    assert_eq!(server.next_event().kind(), ConnectionEventKind::Shutdown);
    establish(&mut client, &mut server);
    assert_ne!(server.peer, first);
    let refused = server.worker().inject(first, b"late").post().unwrap_err();
    assert_eq!(refused.failure(), Failure::NotConnected);
    server.deliver(&client, 8);
}

pub fn a_receive_from_a_peer_that_has_closed_fails_unless_that_comes_back(bed: &Bed) {
    let plan = WorkerPlan::new().silence_limit(Duration::from_millis(500));
    let (mut a, mut b) = (bed.host(&plan), bed.host(&plan));
    let address = public(b.address());
    a.peer = a.worker().insert(a.endpoint, address).unwrap();
    for comes_back in [true, false] {
        a.deliver(&b, 8);
        b.worker().close(b.endpoint, Duration::ZERO).unwrap();
        bed.until(|| !a.worker().peer_statistics(a.peer).unwrap().is_connected);
        a.worker().receive(a.endpoint, Buffer::zeroed(8)).tag(1).from(a.peer).post().unwrap();
        if comes_back {
            bed.rest();
            b.endpoint =
                b.open(|queue| EndpointOptions::reliable(queue).service(address.service()));
            bed.pass(Duration::from_millis(700));
            b.peer = b.meet(&a);
            b.send(1, 1, 8);
            a.expect(1, 8);
            b.done(Operation::Send);
        }
    }
    assert_eq!(a.next().result(), Err(Failure::Closed));
}

pub fn a_server_can_ask_to_be_told_of_lost_peers() {
    let bed = Bed::simulated(1, Links { refuses: true, ..Links::default() });
    let [mut server, mut leaver, mut killed] = [(); 3].map(|()| bed.host(&WorkerPlan::new()));
    server.endpoint = server.open(|queue| EndpointOptions::reliable(queue).report_lost_peers());
    let peers = [ask(&mut leaver, &server), ask(&mut killed, &server)];
    leaver.worker().close(leaver.endpoint, Duration::ZERO).unwrap();
    bed.kill(killed);
    let killed_at = bed.ground.elapsed();
    let events = [(); 2].map(|()| server.next_event()).map(|it| (it.peer(), it.kind()));
    let kinds = [ConnectionEventKind::Shutdown, ConnectionEventKind::Failed(Failure::NoEndpoint)];
    assert_eq!(events, [0, 1].map(|at| (peers[at], kinds[at])));
    assert!(bed.ground.elapsed() - killed_at < Duration::from_secs(5));
}

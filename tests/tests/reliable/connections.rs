//! Connected endpoints, and their events.

use std::time::Duration;

use barewire::fabric::ConnectionEventKind::{self, *};
use barewire::fabric::{ConnectionEvent, EndpointOptions, Failure, Operation, Peer, WorkerPlan};
use barewire_tests::sim::payload::payload;

use crate::bed::{Bed, PROTOCOLS};
use crate::host::Host;
use crate::rigs::Ground;

/// A host on a connected endpoint, which listens unless `backlog` is 0.
pub fn connected(bed: &Bed<impl Ground + ?Sized>, backlog: usize) -> Host<'_> {
    let mut host = bed.host(&WorkerPlan::small());
    host.endpoint = host.open(|queue| EndpointOptions::connected(queue));
    host.worker().listen(host.endpoint, backlog).unwrap();
    host
}

pub fn connect(client: &mut Host, server: &Host, data: &[u8]) {
    let address = server.address();
    client.peer = client.worker().connect(client.endpoint, address, data).unwrap();
}

/// Checks the next event, and gives its peer.
#[track_caller]
pub fn expect(host: &Host, kind: ConnectionEventKind, data: &[u8]) -> Peer {
    let event = host.next_event();
    assert_eq!((event.kind(), event.data(), event.endpoint()), (kind, data, host.endpoint));
    event.peer()
}

pub fn establish(client: &mut Host, server: &mut Host) {
    connect(client, server, b"may I");
    server.peer = expect(server, Requested, b"may I");
    server.worker().accept(server.peer, server.endpoint, b"you may").unwrap();
    assert_eq!(expect(server, Connected, b""), server.peer);
    assert_eq!(expect(client, Connected, b"you may"), client.peer);
}

#[track_caller]
pub fn assert_no_events(bed: &Bed<impl Ground + ?Sized>, hosts: &[&Host]) {
    bed.rest();
    hosts.iter().for_each(|host| assert_eq!(host.worker().pop_event(), None));
}

fn assert_not_connected(host: &Host) {
    let refused = host.worker().inject(host.peer, b"").post().unwrap_err();
    assert_eq!(refused.failure(), Failure::NotConnected);
}

pub fn a_connection_opens_carries_messages_and_shuts_down_again_and_again(bed: &Bed) {
    let (mut client, mut server) = (connected(bed, 0), connected(bed, 1));
    for len in PROTOCOLS {
        establish(&mut client, &mut server);
        server.deliver(&client, len);
        server.receive(1, len);
        client.send(1, 1, len);
        client.worker().shutdown(client.peer).unwrap();
        assert_not_connected(&client);
        assert_eq!(expect(&server, Shutdown, b""), server.peer);
        assert_not_connected(&server);
        server.expect(1, len);
        client.done(Operation::Send);
        assert_no_events(bed, &[&client, &server]);
    }
}

pub fn connection_data_has_a_limit(bed: &Bed) {
    let (mut client, server) = (connected(bed, 0), connected(bed, 1));
    let data = payload(1, ConnectionEvent::MOST_DATA + 1);
    assert!(client.worker().connect(client.endpoint, server.address(), &data).is_err());
    connect(&mut client, &server, &data[1..]);
    assert_not_connected(&client);
    let peer = expect(&server, Requested, &data[1..]);
    assert!(server.worker().accept(peer, server.endpoint, &data).is_err());
    server.worker().accept(peer, server.endpoint, &data[1..]).unwrap();
    expect(&client, Connected, &data[1..]);
}

pub fn a_reject_carries_its_data_and_a_second_try_can_succeed(bed: &Bed) {
    let (mut client, mut server) = (connected(bed, 0), connected(bed, 1));
    connect(&mut client, &server, b"");
    let peer = expect(&server, Requested, b"");
    server.worker().reject(peer, b"not now").unwrap();
    assert!(server.worker().accept(peer, server.endpoint, b"").is_err());
    expect(&client, Rejected, b"not now");
    assert_not_connected(&client);
    assert_no_events(bed, &[&client, &server]);
    establish(&mut client, &mut server);
}

pub fn a_full_backlog_or_no_listener_rejects(bed: &Bed) {
    let (mut first, mut second, server) = (connected(bed, 0), connected(bed, 0), connected(bed, 1));
    connect(&mut first, &server, b"first");
    let waiting = expect(&server, Requested, b"first");
    connect(&mut second, &server, b"second");
    expect(&second, Rejected, b"");
    connect(&mut second, &first, b"");
    expect(&second, Rejected, b"");
    assert_no_events(bed, &[&first, &second, &server]);

    server.worker().accept(waiting, server.endpoint, b"").unwrap();
    expect(&server, Connected, b"");
    connect(&mut second, &server, b"again");
    expect(&server, Requested, b"again");
}

pub fn crossed_connects_make_one_connection(bed: &Bed) {
    let (mut a, mut b) = (connected(bed, 1), connected(bed, 1));
    connect(&mut a, &b, b"from a");
    connect(&mut b, &a, b"from b");
    assert_eq!(expect(&a, Connected, b"from b"), a.peer);
    assert_eq!(expect(&b, Connected, b"from a"), b.peer);
    a.deliver(&b, 8);
    b.deliver(&a, 8);
    assert_no_events(bed, &[&a, &b]);
}

pub fn a_connection_on_an_endpoint_of_its_own_outlives_the_listener(bed: &Bed) {
    let (mut client, mut server) = (connected(bed, 0), connected(bed, 1));
    connect(&mut client, &server, b"");
    server.peer = expect(&server, Requested, b"");
    let listener = server.endpoint;
    server.endpoint = server.open(|queue| EndpointOptions::connected(queue));
    server.worker().accept(server.peer, server.endpoint, b"").unwrap();
    server.worker().close(listener, Duration::ZERO).unwrap();
    [&client, &server].iter().for_each(|host| _ = expect(host, Connected, b""));
    for len in PROTOCOLS {
        client.deliver(&server, len);
        server.deliver(&client, len);
    }
    server.worker().close(server.endpoint, Duration::ZERO).unwrap();
    expect(&client, Shutdown, b"");
    assert_no_events(bed, &[&client, &server]);
}

pub fn requests_wait_for_room_in_the_event_queue(bed: &Bed) {
    let mut server = bed.host(&WorkerPlan::new().events(1));
    server.endpoint = server.open(|queue| EndpointOptions::connected(queue));
    server.worker().listen(server.endpoint, 8).unwrap();
    let mut clients = [(); 3].map(|()| connected(bed, 0));
    clients.iter_mut().for_each(|client| connect(client, &server, b""));
    bed.rest();
    for _ in &clients {
        let peer = expect(&server, Requested, b"");
        server.worker().reject(peer, b"no").unwrap();
    }
    clients.iter().for_each(|client| _ = expect(client, Rejected, b"no"));
}

pub fn connecting_again_at_once_loses_nothing_that_the_peer_had_sent(bed: &Bed) {
    let (mut client, mut server) = (connected(bed, 0), connected(bed, 1));
    establish(&mut client, &mut server);
    server.send(1, 1, 8);
    client.worker().shutdown(client.peer).unwrap();
    connect(&mut client, &server, b"again");
    expect(&server, Shutdown, b"");
    expect(&server, Requested, b"again");
    server.done(Operation::Send);
    client.receive(1, 8);
    client.expect(1, 8);
}

pub fn a_peer_stays_with_its_endpoint_until_its_last_connections_traffic_has_ended(bed: &Bed) {
    let (mut client, mut server) = (connected(bed, 0), connected(bed, 1));
    let (address, listener) = (server.address(), server.endpoint);
    connect(&mut client, &server, b"");
    server.peer = expect(&server, Requested, b"");
    server.endpoint = server.open(|queue| EndpointOptions::connected(queue));
    server.worker().accept(server.peer, server.endpoint, b"").unwrap();
    [&client, &server].iter().for_each(|host| _ = expect(host, Connected, b""));
    server.send(1, 1, PROTOCOLS[2]);
    client.worker().shutdown(client.peer).unwrap();
    client.worker().connect(client.endpoint, address, b"").unwrap();
    expect(&server, Shutdown, b"");
    expect(&client, Rejected, b"");

    client.receive(1, PROTOCOLS[2]);
    client.expect(1, PROTOCOLS[2]);
    assert_eq!(server.done(Operation::Send).endpoint(), server.endpoint);
    client.worker().connect(client.endpoint, address, b"").unwrap();
    server.endpoint = listener;
    expect(&server, Requested, b"");
}

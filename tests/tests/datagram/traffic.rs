//! What goes over the wire.

use std::time::Duration;

use barewire::DropReason;
use barewire::fabric::{Buffer, Buffers, EndpointOptions, Failure, Operation, WorkerPlan};
use barewire::mock::Fault;

use crate::{Host, Subnet, address};

#[test]
fn a_server_echoes_every_length_to_a_sender_that_it_never_heard_of() {
    for (name, model) in barewire_tests::models::all() {
        let subnet = Subnet::of(model);
        let (mut client, mut server) = (subnet.host(1), subnet.host(2));
        let (peer, most) = (client.peer(2), client.worker.max_datagram());
        let mut buffer = Buffer::zeroed(most);
        for len in (0..100).chain([511, most - 1, most]) {
            let payload: Vec<u8> = (0..len).map(|at| (at * 7 + len) as u8).collect();
            server.worker.receive(server.endpoint, buffer).post().unwrap();
            client.expect(most);
            client.worker.send(peer, Buffer::from(payload.clone())).post().unwrap();
            assert_eq!(client.next(&mut [&mut server]).operation(), Operation::Send);

            let request = server.next(&mut []);
            let (sender, len) = (request.sender().unwrap(), request.len());
            assert_eq!(sender.address(), address(1));
            server.worker.send(sender, request.into_buffer().unwrap()).range(..len).post().unwrap();
            buffer = server.next(&mut []).into_buffer().unwrap();
            assert_eq!(buffer.len(), most);
            assert_eq!(client.next(&mut []).bytes(), payload, "{name}");
        }
        assert_eq!(server.worker.find(server.endpoint, address(1)), None);
    }
}

#[test]
fn a_long_datagram_is_truncated_inside_its_range_and_the_next_is_whole() {
    let subnet = Subnet::new();
    let (mut a, mut b) = (subnet.host(1), subnet.host(2));
    b.worker.receive(b.endpoint, Buffer::from(vec![b'.'; 8])).range(2..6).post().unwrap();
    b.expect(10);
    let peer = a.peer(2);
    a.worker.inject(peer, b"0123456789").post().unwrap();
    a.worker.inject(peer, b"abcd").post().unwrap();

    let cut = b.next(&mut [&mut a]);
    assert_eq!((cut.result(), cut.len(), cut.overflow()), (Err(Failure::Truncated), 4, 6));
    assert_eq!(&*cut.into_buffer().unwrap(), b"..0123..");
    let whole = b.next(&mut [&mut a]);
    assert_eq!((whole.result(), whole.bytes(), whole.overflow()), (Ok(()), &b"abcd"[..], 0));
}

#[test]
fn parts_are_gathered_and_scattered() {
    let gather: [&[u8]; 3] = [b"one ", b"", b"two three"];
    let mut parts = [Buffer::zeroed(5), Buffer::zeroed(8)];
    let subnet = Subnet::new();
    let (mut a, mut b) = (subnet.host(1), subnet.host(2));
    b.worker.receive(b.endpoint, Buffers::new(&mut parts)).post().unwrap();
    let peer = a.peer(2);
    a.worker.send(peer, &gather[..]).post().unwrap();
    let parts = b.next(&mut [&mut a]).into_buffers().unwrap();
    assert_eq!(parts.iter().collect::<Vec<_>>(), [&b"one t"[..], b"wo three"]);
}

#[test]
fn injected_bytes_are_copied_even_while_arp_is_pending() {
    let subnet = Subnet::new();
    let (mut a, mut b) = (subnet.host(1), subnet.host(2));
    let (peer, mut bytes) = (a.peer(2), *b"..original");
    b.expect(16);
    a.worker.inject(peer, &bytes).range(2..).post().unwrap();
    bytes.fill(0);
    assert_eq!(b.next(&mut [&mut a]).bytes(), b"original");
    assert!(a.queue.pop().is_none());
}

#[test]
fn a_lone_send_leaves_with_no_poll_and_a_run_shares_doorbells() {
    let subnet = Subnet::new();
    let (mut a, mut b) = (subnet.host(1), subnet.host(2));
    (0..22).for_each(|_| b.expect(8));
    let peer = a.peer(2);
    a.worker.inject(peer, b"arp").post().unwrap();
    b.next(&mut [&mut a]);

    a.worker.inject(peer, b"lone").post().unwrap();
    assert_eq!(b.next(&mut []).bytes(), b"lone");
    let before = a.nic.observe().doorbells;
    (0..20).for_each(|number| a.worker.inject(peer, &[number]).post().unwrap());
    a.worker.poll().unwrap();
    assert!(a.nic.observe().doorbells - before <= 2);
    (0..20).for_each(|number| assert_eq!(b.next(&mut []).bytes(), [number]));
}

#[test]
fn a_peer_that_ignores_arp_fails_alone_and_works_once_it_answers() {
    let subnet = Subnet::new();
    let [mut a, mut b, mut c] = [1, 2, 3].map(|number| subnet.host(number));
    for number in [4, 2, 3] {
        let peer = a.peer(number);
        a.worker.inject(peer, b"hello").context(number.into()).signalled().post().unwrap();
    }
    let ends =
        [(); 3].map(|()| a.next(&mut [&mut b, &mut c])).map(|it| (it.context(), it.result()));
    assert_eq!(ends, [(2, Ok(())), (3, Ok(())), (4, Err(Failure::NoArpReply))]);
    assert!(Failure::NoArpReply.to_string().contains("ARP"));

    let (mut late, peer) = (subnet.host(4), a.peer(4));
    late.expect(8);
    a.worker.inject(peer, b"again").post().unwrap();
    assert_eq!(late.next(&mut [&mut a]).bytes(), b"again");
}

#[test]
fn endpoints_on_one_port_take_only_their_own_datagrams() {
    let subnet = Subnet::new();
    let mut host = subnet.host(1);
    let other = host.worker.endpoint(EndpointOptions::datagram(&host.queue)).unwrap();
    let to_other = host.worker.insert(host.endpoint, host.worker.address(other).unwrap()).unwrap();
    host.expect(8);
    host.worker.inject(to_other, b"dropped").post().unwrap();
    assert!(host.worker.next(&mut host.queue, Duration::from_millis(1)).unwrap().is_none());
    assert_eq!(host.worker.port_counters().drops.get(DropReason::NoReceive), 1);

    host.worker.receive(other, Buffer::zeroed(8)).post().unwrap();
    host.worker.inject(to_other, b"kept").post().unwrap();
    let done = host.next(&mut []);
    assert_eq!((done.endpoint(), done.bytes()), (other, &b"kept"[..]));
}

#[test]
fn early_datagrams_can_be_stored_until_the_store_is_half_full() {
    let subnet = Subnet::new();
    let mut host = subnet.host_with(1, WorkerPlan::new().stored_messages(4), 64);
    let options = EndpointOptions::datagram(&host.queue).store_datagrams();
    let other = host.worker.endpoint(options).unwrap();
    let to_other = host.worker.insert(host.endpoint, host.worker.address(other).unwrap()).unwrap();
    let long: &[u8] = (0..1000).map(|it| (it % 251) as u8).collect::<Vec<_>>().leak();
    for bytes in [long, b"", long, b"dropped"] {
        host.worker.send(to_other, bytes).silent().post().unwrap();
    }
    assert!(host.worker.next(&mut host.queue, Duration::from_millis(1)).unwrap().is_none());
    assert_eq!(host.worker.port_counters().drops.get(DropReason::NoReceive), 1);

    for (room, bytes, overflow) in [(1000, long, 0), (8, b"", 0), (300, &long[..300], 700)] {
        host.worker.receive(other, Buffer::zeroed(room + 1)).range(1..).post().unwrap();
        let done = host.queue.pop().unwrap();
        assert_eq!((done.endpoint(), done.bytes(), done.overflow()), (other, bytes, overflow));
        assert_eq!(done.sender().unwrap().address(), address(1));
    }
    assert_eq!(host.worker.statistics().stored_messages, 0);
}

#[test]
fn a_burst_waits_for_an_application_that_reposts_one_buffer() {
    let subnet = Subnet::new();
    let (mut a, mut b) = (subnet.host(1), subnet.host(2));
    let peer = a.peer(2);
    (0..20).for_each(|number| a.worker.inject(peer, &[number]).post().unwrap());
    for number in 0..20 {
        b.expect(1);
        assert_eq!(b.next(&mut [&mut a]).bytes(), [number]);
    }
}

#[test]
fn a_sleeper_wakes_for_a_datagram_however_it_races_with_falling_asleep() {
    let subnet = Subnet::new();
    let (mut a, mut b) = (subnet.host(1), subnet.host(2));
    let peer = a.peer(2);
    b.expect(8);
    a.worker.inject(peer, b"arp").post().unwrap();
    b.next(&mut [&mut a]);
    for head_start in 0..20 {
        b.expect(8);
        a.worker.poll().unwrap();
        a.worker.inject(peer, b"wake").post().unwrap();
        subnet.lab.advance(Duration::from_micros(head_start));
        let start = subnet.lab.elapsed();
        while b.queue.pop().is_none() {
            b.worker.wait(Duration::from_secs(1)).unwrap();
        }
        // Virtual time. A lost wake-up would cost a whole slice of sleep.
        assert!(subnet.lab.elapsed() - start < Duration::from_millis(5));
    }
}

#[test]
fn when_the_device_goes_each_operation_fails_once() {
    let subnet = Subnet::new();
    let mut host = subnet.host(1);
    let absent = host.peer(2);
    host.expect(8);
    host.worker.inject(absent, b"waits for ARP").post().unwrap();
    host.nic.inject(Fault::Gone);

    let Host { worker, queue, endpoint, .. } = &mut host;
    let mut next = || worker.next(queue, Duration::from_secs(5)).map(|it| it.unwrap().result());
    let failed = Ok(Err(Failure::Device));
    assert_eq!([next(), next(), next()], [failed, failed, Err(barewire::Fault::Gone)]);
    let refused = worker.receive(*endpoint, Buffer::zeroed(8)).post().unwrap_err();
    assert_eq!(refused.failure(), Failure::Device);
}

//! Nothing allocates after set-up. The count includes the mock NIC's own allocations.

use std::hint::black_box;
use std::time::Duration;

use barewire::fabric::{Buffer, Operation};
use barewire::{Arena, Burst, Port, PortSpec};
use barewire_tests::allocator::Counting;

use crate::Subnet;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

#[test]
fn the_allocator_counts() {
    assert_eq!(Counting::during(|| drop(black_box(Box::new(1)))), 1);
}

#[test]
fn frames_move_with_no_allocation() {
    for spec in ["mock:virtio,packed=on", "mock:virtio,packed=off", "mock:e1000e", "mock:igb"] {
        let spec: PortSpec = spec.parse().unwrap();
        let arena = Arena::for_port(&spec).unwrap();
        let mut queue = Port::open(&spec, &arena).unwrap().queue(0).unwrap();
        let allocations = Counting::during(|| {
            let mut burst = Burst::new();
            queue.allocate_burst(&mut burst, 64);
            burst.iter_mut().for_each(|frame| frame.fill(0xff));
            while queue.counters().rx_packets < 5000 {
                queue.send(&mut burst).unwrap();
                queue.receive(&mut burst).unwrap();
            }
        });
        assert_eq!(allocations, 0, "{spec}");
    }
}

#[test]
fn datagrams_move_with_no_allocation() {
    let subnet = Subnet::new();
    let (mut client, mut server) = (subnet.host(1), subnet.host(2));
    let (peer, absent) = (client.peer(2), client.peer(3));
    let mut buffers = Some((Buffer::zeroed(64), Buffer::zeroed(64)));
    let allocations = Counting::during(|| {
        client.worker.inject(absent, b"waits for ARP").post().unwrap();
        for _ in 0..500 {
            let (near, far) = buffers.take().unwrap();
            client.worker.receive(client.endpoint, near).post().unwrap();
            server.worker.receive(server.endpoint, far).post().unwrap();
            client.worker.inject(peer, b"ping").post().unwrap();
            let ping = server.next(&mut [&mut client]);
            server.worker.send(ping.sender().unwrap(), ping.into_buffer().unwrap()).post().unwrap();
            let far = server.next(&mut []).into_buffer().unwrap();
            let mut next = || client.worker.next(&mut client.queue, Duration::from_secs(1));
            let pong = std::iter::from_fn(|| next().unwrap())
                .find(|it| it.operation() == Operation::Receive);
            buffers = Some((pong.unwrap().into_buffer().unwrap(), far));
        }
    });
    assert_eq!(allocations, 0);
}

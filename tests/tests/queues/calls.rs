//! Calling, and being called.

use std::collections::HashSet;

use barewire::fabric::{EndpointOptions, WorkerPlan};
use barewire::mock::Model;
use barewire::{Burst, DropReason, ErrorKind};

use crate::Kind::{Datagram, Reliable};
use crate::{Node, Subnet, models, spec};

fn handed_over(nodes: &[Node<'_>]) -> u64 {
    nodes.iter().map(|node| node.worker.port_counters().handed_over).sum()
}

#[test]
fn each_worker_calls_and_is_called_by_other_hosts_and_by_each_other() {
    for model in models() {
        for kind in [Datagram, Reliable] {
            let subnet = Subnet::new();
            let mut nodes = subnet.near(model.clone(), kind, 0);
            nodes.extend([2, 3].map(|host| subnet.far(host, kind)));
            let addresses: Vec<_> = nodes.iter().map(Node::address).collect();
            let count = nodes.len() as u8;
            for (caller, node) in (0..).zip(&mut nodes) {
                (0..count).for_each(|to| node.call(addresses[usize::from(to)], caller * 16 + to));
            }
            subnet.await_answers(&mut nodes, usize::from(count * count));
            for (me, node) in (0..).zip(&mut nodes) {
                node.answers.sort();
                node.requests.sort();
                assert_eq!(node.answers, Vec::from_iter((0..count).map(|to| me * 16 + to)));
                assert_eq!(node.requests, Vec::from_iter((0..count).map(|from| from * 16 + me)));
            }
        }
    }
}

#[test]
fn workers_that_share_a_service_each_get_the_answers_to_their_own_calls() {
    for model in models() {
        // Reliable calls may all go to one peer. Plain datagrams to one peer are all one flow.
        for (kind, peers) in [(Reliable, 1), (Reliable, 4), (Datagram, 4)] {
            let subnet = Subnet::new();
            let mut nodes = subnet.near(model.clone(), kind, 7000);
            let workers = nodes.len();
            nodes.extend((2..2 + peers as u8).map(|host| subnet.far(host, kind)));
            for round in 1..=3 {
                for caller in 0..workers {
                    let peer = nodes[workers + caller % peers].address();
                    nodes[caller].call(peer, caller as u8);
                }
                subnet.await_answers(&mut nodes, round * workers);
            }
            (0..workers).for_each(|caller| assert_eq!(nodes[caller].answers, [caller as u8; 3]));
        }
    }
}

#[test]
fn a_shared_service_has_its_callers_spread_by_the_nic_with_nothing_handed_over() {
    for model in models().into_iter().filter(|(_, queues)| *queues == 4) {
        let subnet = Subnet::new();
        let mut nodes = subnet.near(model, Datagram, 7000);
        let (server, mut far) = (nodes[0].address(), subnet.far(2, Datagram));
        for number in 0..32 {
            far.worker.close(far.endpoint, std::time::Duration::ZERO).unwrap();
            while far.queue.pop().is_some() {}
            let options = EndpointOptions::datagram(&far.queue).service(100 + u16::from(number));
            far.endpoint = far.worker.endpoint(options).unwrap();
            far.worker.receive(far.endpoint, barewire::fabric::Buffer::zeroed(2)).post().unwrap();
            far.call(server, number);
            nodes.push(far);
            subnet.await_answers(&mut nodes, usize::from(number) + 1);
            far = nodes.pop().unwrap();
        }
        assert!(nodes.iter().all(|node| node.requests.len() >= 3));
        assert_eq!(handed_over(&nodes), 0);
    }
}

#[test]
fn a_connection_stays_with_its_worker_when_others_open_the_service() {
    for (model, queues) in models() {
        for first in 0..queues {
            let subnet = Subnet::new();
            let port = subnet.port(model.clone(), &spec(1, queues));
            let mut nodes = vec![Node::new(&port, first, Reliable, 7000), subnet.far(2, Reliable)];
            let server = nodes[0].address();
            nodes[1].call(server, 0);
            subnet.await_answers(&mut nodes, 1);
            let others = (0..queues).filter(|&index| index != first);
            nodes.extend(others.map(|index| Node::new(&port, index, Reliable, 7000)));
            nodes[1].call(server, 1);
            subnet.await_answers(&mut nodes, 2);
            assert_eq!(nodes[0].requests, [0, 1]);
        }
    }
}

#[test]
fn a_worker_is_held_up_by_none_that_stalls_is_dropped_or_was_never_made() {
    for (model, queues) in models() {
        for (live, fate) in (0..queues).flat_map(|live| [0, 1, 2].map(|fate| (live, fate))) {
            let subnet = Subnet::new();
            let port = subnet.port(model.clone(), &spec(1, queues));
            let others = (0..queues).filter(|&index| index != live && fate > 0);
            let mut stalled: Vec<_> = others.map(|it| Node::new(&port, it, Reliable, 0)).collect();
            stalled.iter_mut().for_each(Node::poll);
            stalled.retain(|_| fate == 1);

            let mut nodes = vec![Node::new(&port, live, Reliable, 0)];
            nodes.extend((2..6).map(|host| subnet.far(host, Reliable)));
            for far in 1..5 {
                let address = nodes[far].address();
                nodes[0].call(address, far as u8);
            }
            subnet.await_answers(&mut nodes, 4);
        }
    }
}

#[test]
fn a_flood_for_a_stalled_worker_is_kept_in_order_up_to_a_ring_and_starves_no_other() {
    for model in models() {
        let subnet = Subnet::new();
        let mut stalled = subnet.near(model, Datagram, 0);
        let mut nodes = vec![stalled.pop().unwrap(), subnet.far(2, Datagram)];
        let (live, targets) =
            (nodes[0].address(), Vec::from_iter(stalled.iter().map(Node::address)));
        for number in 0..200 {
            targets.iter().for_each(|&target| nodes[1].call(target, number));
            nodes[1].call(live, number);
            subnet.await_answers(&mut nodes, usize::from(number) + 1);
        }
        (0..20).for_each(|_| nodes[0].poll());
        let dropped = nodes[0].worker.port_counters().drops.get(DropReason::WorkerBehind);
        assert_eq!(dropped, (200 - 64) * targets.len() as u64);
        for node in &mut stalled {
            (0..3).for_each(|_| node.poll());
            assert_eq!(node.requests, Vec::from_iter(0..64));
        }
    }
}

#[test]
fn the_82576_steers_each_workers_frames_to_its_own_queue() {
    let subnet = Subnet::new();
    let mut nodes = subnet.near((Model::Igb, 4), Reliable, 0);
    // Filters are given back: there are only eight.
    for node in &mut nodes {
        for _ in 0..3 {
            let endpoint = node.worker.endpoint(EndpointOptions::reliable(&node.queue)).unwrap();
            node.worker.close(endpoint, std::time::Duration::ZERO).unwrap();
        }
    }

    let mut nodes: Vec<_> = nodes.into_iter().map(|it| Node::on(it.worker, Reliable, 0)).collect();
    nodes.extend((2..6).map(|host| subnet.far(host, Reliable)));
    for (caller, callee) in (0..4).flat_map(|near| (4..8).map(move |far| (near, far))) {
        let address = nodes[callee].address();
        nodes[caller].call(address, 0);
    }
    subnet.await_answers(&mut nodes, 16);
    assert_eq!(handed_over(&nodes), 0);
}

#[test]
fn a_queue_that_is_taken_for_raw_frames_keeps_them() {
    let subnet = Subnet::new();
    let port = subnet.port(Model::E1000e, &spec(1, 2));
    let (mut worker, mut raw) = (Node::new(&port, 1, Datagram, 0), port.queue(0).unwrap());
    let frame = barewire_tests::frames::numbered(port.info().mac.octets(), [2; 6], 1, 60);
    subnet.switch.tap().send(&frame);
    (0..1000).for_each(|_| worker.poll());
    let mut burst = Burst::new();
    raw.receive(&mut burst).unwrap();
    assert!(burst.iter().any(|arrived| **arrived == frame));
}

#[test]
fn workers_of_one_port_may_have_addresses_of_their_own() {
    let subnet = Subnet::new();
    let port = subnet.port(models()[0].0.clone(), &spec(1, 4));
    let worker = |index| {
        WorkerPlan::new().build(port.queue(index).unwrap(), &spec(10 + index as u8, 4)).unwrap()
    };
    let mut nodes: Vec<_> = (0..4).map(|index| Node::on(worker(index), Reliable, 7000)).collect();
    nodes.push(subnet.far(2, Reliable));
    for near in 0..4 {
        let address = nodes[near].address();
        [4, (near + 1) % 4].into_iter().for_each(|caller| nodes[caller].call(address, near as u8));
    }
    subnet.await_answers(&mut nodes, 8);
    (0..4).for_each(|near| assert_eq!(nodes[near].requests, [near as u8; 2]));
}

#[test]
fn services_are_picked_from_the_ports_range_and_never_twice() {
    for queues in [1, 4] {
        let subnet = Subnet::new();
        let port = subnet.port(Model::Igb, &spec(1, queues).with("services=50000-50007").unwrap());
        let mut nodes: Vec<_> = (0..queues).map(|it| Node::new(&port, it, Reliable, 0)).collect();
        let mut services: HashSet<_> = nodes.iter().map(|node| node.address().service()).collect();
        let Node { worker, queue, .. } = &mut nodes[0];
        for _ in queues..8 {
            let endpoint = worker.endpoint(EndpointOptions::datagram(queue)).unwrap();
            services.insert(worker.address(endpoint).unwrap().service());
        }
        assert_eq!(services, (50000..=50007).collect());
        let error = worker.endpoint(EndpointOptions::datagram(queue)).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Busy);
        assert!(error.to_string().contains("50000 to 50007"), "{error}");
        // A service that is named need not be in the range.
        worker.endpoint(EndpointOptions::datagram(queue).service(7)).unwrap();
    }
}

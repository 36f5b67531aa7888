//! Workers that sleep, and workers on threads.

use std::os::fd::BorrowedFd;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use barewire::Port;
use barewire::mock::Model;
use barewire_tests::rewired::Rewired;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::Kind::{Datagram, Reliable};
use crate::{Node, Subnet, models, spec};

fn is_readable(node: &Node<'_>) -> bool {
    // SAFETY: the worker keeps its descriptor open.
    let descriptor = unsafe { BorrowedFd::borrow_raw(node.worker.descriptor().unwrap()) };
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

#[test]
fn a_worker_that_is_handed_a_frame_in_its_sleep_is_woken() {
    let subnet = Subnet::new();
    let nic = subnet.lab.add(Model::E1000e);
    subnet.switch.connect(&nic);
    let function = Rewired::with_silent_interrupts(nic.function(), 2);
    let port = Port::from_pci(function, &spec(1, 2), &subnet.arena).unwrap();
    let mut nodes = [0, 1].map(|index| Node::new(&port, index, Datagram, 0));
    let mut far = subnet.far(2, Datagram);
    for _ in 0..2 {
        while nodes[0].worker.arm().unwrap().is_zero() {}
        assert!(!is_readable(&nodes[0]));
        far.call(nodes[0].address(), 1);
        (0..1000).for_each(|_| [&mut far, &mut nodes[1]].into_iter().for_each(Node::poll));
        assert!(is_readable(&nodes[0]));
        nodes[0].poll();
        assert_eq!(nodes[0].requests.pop(), Some(1));
        nodes.swap(0, 1);
    }
}

#[test]
fn a_sleeper_soon_finds_its_frame_on_the_ring_of_a_worker_that_has_stalled() {
    for sleeper in 0..2 {
        let subnet = Subnet::new();
        let nic = subnet.lab.add(Model::E1000e);
        subnet.switch.connect(&nic);
        let port = Port::from_pci(nic.function(), &spec(1, 2), &subnet.arena).unwrap();
        let mut nodes = Vec::from([0, 1].map(|index| Node::new(&port, index, Datagram, 0)));
        let (address, mut far) = (nodes[sleeper].address(), subnet.far(2, Datagram));
        far.call(address, 0);
        nodes.push(far);
        subnet.await_answers(&mut nodes, 1);

        nodes[2].call(address, 1);
        let (start, Node { worker, queue, .. }) = (subnet.lab.elapsed(), &mut nodes[sleeper]);
        while queue.pop().is_none() {
            worker.wait(Duration::from_secs(1)).unwrap();
            assert!(subnet.lab.elapsed() - start < Duration::from_millis(5));
        }
    }
}

#[test]
fn workers_on_threads_of_their_own_all_get_their_answers() {
    const CALLS: u8 = 50;
    let subnet = Subnet::new();
    let nic = subnet.lab.add(models()[0].0.clone());
    subnet.switch.connect(&nic);
    let port = Port::from_pci(nic.function(), &spec(1, 4), &subnet.arena).unwrap();
    let mut nodes: Vec<_> = (0..4).map(|index| Node::new(&port, index, Reliable, 0)).collect();
    nodes.push(subnet.far(2, Reliable));
    let addresses: Vec<_> = nodes.iter().map(Node::address).collect();
    // Virtual time runs on while a thread waits for a core, so the addresses are resolved first.
    (0..4).for_each(|near| nodes[near].call(addresses[4], 0));
    subnet.await_answers(&mut nodes, 4);

    let (finished, deadline) = (AtomicUsize::new(0), Instant::now() + Duration::from_secs(120));
    std::thread::scope(|scope| {
        for node in &mut nodes {
            scope.spawn(|| {
                let run = |node: &mut Node<'_>, is_done: &dyn Fn(&Node<'_>) -> bool| {
                    while !is_done(node) {
                        assert!(Instant::now() < deadline);
                        node.worker.wait(Duration::from_micros(500)).unwrap();
                        node.poll();
                        std::thread::yield_now();
                    }
                };
                node.answers.clear();
                (0..CALLS).for_each(|number| node.call(addresses[usize::from(number) % 5], number));
                run(node, &|node| node.answers.len() == usize::from(CALLS));
                finished.fetch_add(1, Relaxed);
                run(node, &|_| finished.load(Relaxed) == 5);
            });
        }
    });
    for node in &mut nodes {
        node.answers.sort();
        assert_eq!(node.answers, Vec::from_iter(0..CALLS));
    }
}

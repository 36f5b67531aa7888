//! What a program that uses the library sees of cables, the host and its own forks.

use std::net::UdpSocket;

use barewire::{Arena, Burst, Event, Fault, Port, PortSpec, Queue, devices};

use crate::machine::{in_a_child, statistic, wait_until};
use crate::nic::Nic;

fn with_port(nic: &Nic, case: impl FnOnce(Port<'_>)) {
    let spec: PortSpec = nic.port().parse().unwrap();
    let arena = Arena::for_port(&spec).unwrap();
    let mut port = Port::open(&spec, &arena).unwrap();
    wait_until("the link is up", || port.link().unwrap().up);
    while port.poll_event().unwrap().is_some() {}
    case(port);
}

fn next_event(port: &mut Port<'_>) -> Option<Event> {
    let mut event = None;
    wait_until("there is an event", || {
        event = port.poll_event().unwrap();
        event.is_some()
    });
    event
}

/// Has Linux broadcast `text` until the queue receives it, and sends that frame back.
fn check_both_ways(nic: &Nic, queue: &mut Queue<'_>, text: &str) {
    nic.prepare_peer();
    let socket = UdpSocket::bind("0.0.0.0:0").unwrap();
    socket.set_broadcast(true).unwrap();
    let mut burst = Burst::with_limit(1);
    wait_until("the broadcast arrives", || {
        socket.send_to(text.as_bytes(), (nic.host(255), 9)).unwrap();
        queue.free_burst(&mut burst);
        queue.receive(&mut burst).unwrap() == 1
            && burst[0].windows(text.len()).any(|it| it == text.as_bytes())
    });
    burst[0][6..12].copy_from_slice(&queue.info().mac.octets());
    let received = || statistic(&format!("/sys/class/net/{}/statistics/rx_bytes", nic.peer), "");
    let expected = received() + burst[0].len() as u64;
    assert_eq!(queue.send(&mut burst), Ok(1));
    wait_until("Linux receives it", || received() >= expected);
}

pub fn the_link_going_and_returning_are_events(nic: &Nic) {
    with_port(nic, |mut port| {
        for (plugged, event) in [(false, Event::LinkDown), (true, Event::LinkUp)] {
            nic.set_cable(plugged);
            assert_eq!(next_event(&mut port), Some(event));
            assert_eq!(port.link().unwrap().up, plugged);
        }
        check_both_ways(nic, &mut port.queue(0).unwrap(), "after the link returned");
    });
}

pub fn the_host_asking_for_the_nic_is_an_event(nic: &Nic) {
    std::thread::scope(|scope| {
        with_port(nic, |mut port| {
            let mut queue = port.queue(0).unwrap();
            scope.spawn(|| devices::unbind(nic.address, true).unwrap());
            assert_eq!(next_event(&mut port), Some(Event::ReleaseRequested));
            let mut burst = Burst::with_limit(1);
            wait_until("the queue fails", || queue.receive(&mut burst) == Err(Fault::Released));
        });
    });
    devices::bind(nic.address, false).unwrap();
}

pub fn a_forked_child_that_drops_the_port_leaves_it_working(nic: &Nic) {
    with_port(nic, |port| {
        let mut queue = port.queue(0).unwrap();
        check_both_ways(nic, &mut queue, "before the fork");
        // SAFETY: the child exits straight after, so its copies are neither used nor dropped again.
        in_a_child(|| drop(unsafe { (std::ptr::read(&port), std::ptr::read(&queue)) }));
        check_both_ways(nic, &mut queue, "after the child left");
    });
}

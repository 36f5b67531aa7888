//! A worker on each queue, where the kernel picks the queues.

use std::net::UdpSocket;
use std::os::fd::BorrowedFd;

use barewire::fabric::{Buffer, EndpointOptions, Worker, WorkerPlan};
use barewire_tests::program::wait_until;
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use crate::bench::{Bench, arena, open};

fn is_readable(worker: &Worker<'_>) -> bool {
    // SAFETY: the worker keeps its descriptor open.
    let descriptor = unsafe { BorrowedFd::borrow_raw(worker.descriptor().unwrap()) };
    poll(&mut [PollFd::new(&descriptor, PollFlags::IN)], Some(&Timespec::default())) == Ok(1)
}

pub fn each_of_four_workers_calls_linux_and_is_woken_by_the_others(bench: &Bench) {
    bench.at_both_ends("ethtool -L IFACE rx 4 tx 4");
    bench.away.sh("ip address add 198.18.0.9/24 dev far");
    let linux = bench.away.within(|| UdpSocket::bind("198.18.0.9:7").unwrap());
    linux.set_nonblocking(true).unwrap();
    let arena = arena("xdp:near,queues=4");
    let port = open("xdp:near,queues=4,ip=198.18.0.2/24", &arena);
    let build = |index| WorkerPlan::new().build(port.queue(index).unwrap(), port.spec()).unwrap();
    let mut workers: Vec<_> = (0..4).map(build).collect();

    for _ in 0..4 {
        let [caller, other, ..] = &mut workers[..] else { unreachable!() };
        let mut queue = caller.completion_queue(4).unwrap();
        let endpoint = caller.endpoint(EndpointOptions::datagram(&queue)).unwrap();
        let peer = caller.insert(endpoint, linux.local_addr().unwrap().into()).unwrap();
        caller.receive(endpoint, Buffer::zeroed(8)).post().unwrap();
        caller.inject(peer, b"call").post().unwrap();
        let mut sender = None;
        wait_until("the call arrives", || {
            caller.poll().unwrap();
            sender = linux.recv_from(&mut [0; 8]).ok().map(|(_, sender)| sender);
            sender.is_some()
        });

        wait_until("all is quiet", || !caller.arm().unwrap().is_zero() && !is_readable(caller));
        let before = other.port_counters().handed_over;
        linux.send_to(b"answer", sender.unwrap()).unwrap();
        wait_until("the answer is handed over", || {
            other.poll().unwrap();
            other.port_counters().handed_over > before
        });
        assert!(is_readable(caller));
        caller.poll().unwrap();
        assert_eq!(queue.pop().unwrap().bytes(), b"answer");
        workers.rotate_left(1);
    }
}

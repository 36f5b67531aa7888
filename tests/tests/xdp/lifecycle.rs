//! Processes that die, and interfaces that go down or away.

use barewire::{Burst, Event, Fault};
use barewire_tests::frames;
use barewire_tests::program::{PATIENCE, Program, wait_until};

use crate::bench::{Bench, arena, hardware_counter, next, open, send};

pub fn a_killed_process_leaves_nothing_and_the_next_starts_at_once(bench: &Bench) {
    bench.at_both_ends("ethtool -L IFACE rx 2 tx 2");
    let shown = || bench.home.sh("ip -details link show near");
    let forwarder = || Program::new("fwd --port xdp:near,queues=2 --idle sleep").start();
    let arena = arena("xdp:near,queues=2");
    let mut far = bench.far_queue("queues=2", &arena);
    for serial in 0..5 {
        let _killed = forwarder();
        let frame = frames::numbered([2; 6], [4; 6], serial, 60);
        send(&mut far, &frame);
        assert_eq!(*next(&mut far)[0], frame);
    }
    let running = forwarder();
    assert!(shown().contains("prog/xdp") && shown().contains("promiscuity 1"), "{}", shown());
    drop(running);
    wait_until("nothing is left", || !shown().contains("xdp") && shown().contains("promiscuity 0"));
}

pub fn the_link_going_and_returning_are_events_and_traffic_resumes(bench: &Bench) {
    let arena = arena("xdp:near");
    let (mut port, mut far) = (open("xdp:near", &arena), bench.far_queue("", &arena));
    let mut near = port.queue(0).unwrap();
    assert_eq!(port.link().unwrap().speed, Some(10_000));
    let [early, late] = [1, 2].map(|serial| frames::numbered([0xff; 6], [2; 6], serial, 60));

    // With no carrier the kernel drops a frame. With the interface down it leaves it in the ring.
    for (side, name, held) in [(&bench.away, "far", 0), (&bench.home, "near", 1)] {
        side.sh(&format!("ip link set {name} down"));
        assert_eq!((port.poll_event(), port.poll_event()), (Ok(Some(Event::LinkDown)), Ok(None)));
        send(&mut near, &early);
        assert_eq!((near.pending(), hardware_counter(&port, "tx_dropped")), (Ok(held), 1));

        side.sh(&format!("ip link set {name} up"));
        assert_eq!(port.poll_event(), Ok(Some(Event::LinkUp)));
        send(&mut near, &late);
        for frame in &[&early, &late][1 - held..] {
            assert_eq!(*next(&mut far)[0], **frame);
        }
        send(&mut far, &late);
        assert_eq!(*next(&mut near)[0], late);
    }
}

pub fn a_removed_interface_is_gone_and_its_frames_come_back(bench: &Bench) {
    let arena = arena("xdp:near");
    let (port, mut far) = (open("xdp:near", &arena), bench.far_queue("", &arena));
    let mut near = port.queue(0).unwrap();
    bench.home.sh("ip link set near down; ip link set near name renamed; ip link set renamed up");
    assert!(port.link().unwrap().up);

    bench.home.sh("ip link delete renamed");
    assert_eq!(near.wait(PATIENCE), Err(Fault::Gone));
    assert_eq!(near.receive(&mut Burst::new()), Err(Fault::Gone));
    assert!(port.link().unwrap_err().to_string().contains("gone"));
    let mut burst = Burst::new();
    far.allocate_burst(&mut burst, 60);
    assert_eq!(far.send(&mut burst), Err(Fault::Gone));
    drop((port, near, far, burst));
    assert_eq!(arena.free_frames(), arena.frames());
}

pub fn a_program_fails_when_its_interface_is_removed(bench: &Bench) {
    let sink = Program::new("sink --port xdp:near").start();
    bench.home.sh("ip link delete near");
    sink.fails_with(&["gone"]);
}

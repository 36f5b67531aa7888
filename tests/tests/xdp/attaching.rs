//! What drivers do as a program is attached: they refuse it, change their queues, or restart.
//!
//! A veth does none of the last two. So a case keeps a port from attaching for a moment, and changes
//! the veth meanwhile.

use std::time::Duration;
use std::{fs, thread};

use barewire_tests::frames;
use barewire_tests::program::{Program, Running, wait_until};

use crate::bench::{Bench, arena, hardware_counter, open, send};

/// Starts `sink`, and runs `change` after its first look at the interface and before it attaches.
fn sink_with_change_at_attach(change: impl FnOnce()) -> Running {
    let occupant = Program::new("sink --port xdp:near --idle sleep").start();
    let sink = Program::new("sink --port xdp:near --idle sleep --json").spawn();
    wait_until("it has loaded its program", || {
        let mut open = fs::read_dir(format!("/proc/{}/fd", sink.pid())).unwrap().flatten();
        open.any(|fd| fs::read_link(fd.path()).is_ok_and(|it| it.ends_with("anon_inode:bpf-prog")))
    });
    change();
    drop(occupant);
    sink
}

pub fn queues_that_appear_as_the_program_is_attached_are_found(bench: &Bench) {
    let sink = sink_with_change_at_attach(|| _ = bench.home.sh("ethtool -L near rx 3"));
    sink.fails_with(&["once an XDP program is attached", "over 3 queues", "ethtool -L near"]);
    assert!(!bench.home.sh("ip link show near").contains("xdp"));
}

pub fn opening_waits_for_a_link_that_drops_as_the_program_is_attached(bench: &Bench) {
    let sink = sink_with_change_at_attach(|| _ = bench.away.sh("ip link set far down"));
    thread::sleep(Duration::from_millis(700));
    assert_eq!(sink.errors(), "");
    bench.away.sh("ip link set far up");
    wait_until("it is ready", || sink.errors().starts_with("ready"));
}

pub fn frames_on_a_queue_that_the_port_does_not_hold_are_counted(bench: &Bench) {
    let arena = arena("xdp:near,queues=2");
    let mut port = open("xdp:near", &arena);
    port.set_promiscuous(true).unwrap();
    let mut near = port.queue(0).unwrap();
    bench.home.sh("ethtool -L near rx 2");
    bench.away.sh("ethtool -L far rx 2 tx 2");
    let far = bench.away.within(|| open("xdp:far,queues=2", &arena));
    // A veth keeps a frame on the queue that it was sent on.
    for (index, count) in [(0, 5), (1, 7)] {
        let mut queue = far.queue(index).unwrap();
        (0..count).for_each(|n| send(&mut queue, &frames::numbered([2; 6], [4; 6], n, 60)));
    }
    wait_until("every frame is accounted for", || {
        near.receive(&mut Default::default()).unwrap();
        (near.counters().rx_packets, hardware_counter(&port, "rx_other_queue")) == (5, 7)
    });
}

pub fn a_drivers_refusal_of_native_mode_is_reported_with_a_fix_that_works(bench: &Bench) {
    let report = |name| Program::new(&format!("sink --port xdp:{name}")).start().errors();
    bench.away.sh("ethtool -L far tx 2");
    let refused = report("near");
    for words in ["veth, refused native mode", "peer tx queues", "driver xdp-generic"] {
        assert!(refused.contains(words), "{refused}");
    }
    bench.away.sh(&refused.split('`').nth(1).unwrap().replace("PEER", "far"));
    let native = report("near");
    assert!(native.starts_with("ready") && native.contains("driver xdp,"), "{native}");

    bench.home.sh("ip link add bridge0 up type bridge");
    assert!(report("bridge0").contains("its driver, bridge, has no native mode"));
}

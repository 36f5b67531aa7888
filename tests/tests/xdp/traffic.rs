//! Several queues, several ports, and what the kernel drops.

use barewire::DropReason;
use barewire_tests::frames;
use barewire_tests::program::Program;

use crate::bench::{Bench, arena, hardware_counter, next, open, send};

pub fn every_frame_of_four_queues_is_received_or_counted(bench: &Bench) {
    bench.at_both_ends("ethtool -L IFACE rx 4 tx 4");
    let arena = arena("xdp:near,queues=4");
    let mut port = open("xdp:near,queues=4,ring=64", &arena);
    port.set_promiscuous(true).unwrap();
    let generator = Program::new("gen --port xdp:far,queues=4 --count 100000 --json");
    let summary = bench.away.within(|| generator.succeeds());
    let summary: serde_json::Value = serde_json::from_str(&summary).unwrap();
    assert_eq!(summary["tx_packets"], 100_000);

    // Nothing was polled meanwhile, so each queue that was used has a full ring.
    let drain = |index| {
        let mut queue = port.queue(index).unwrap();
        while queue.receive(&mut Default::default()).unwrap() > 0 {}
        queue.counters().rx_packets
    };
    let received: u64 = (0..4).map(drain).sum();
    let unsent = summary["hardware"]["tx_dropped"].as_u64().unwrap();
    assert!(received >= 64, "{received}");
    assert_eq!(received + hardware_counter(&port, "rx_dropped") + unsent, 100_000);
}

pub fn fwd_carries_frames_between_two_interfaces(bench: &Bench) {
    bench.home.cable("second", &bench.home, "beyond", 1);
    let forwarder = Program::new("fwd --port xdp:near --port xdp:second --json").start();
    let arena = arena("xdp:near");
    let mut ends = [bench.far_queue("", &arena), open("xdp:beyond", &arena).queue(0).unwrap()];
    for serial in 0..100 {
        let window = (0..30).map(|n| frames::numbered([0xff; 6], [2; 6], serial, 60 + 50 * n));
        window.clone().for_each(|frame| send(&mut ends[0], &frame));
        window.for_each(|frame| assert_eq!(*next(&mut ends[1])[0], frame));
        ends.reverse();
    }
    let summary = forwarder.stop();
    assert_eq!([&summary["rx_packets"], &summary["tx_packets"]], [3000, 3000]);
}

/// The arena's buffers are several of the kernel's chunks, which no descriptor may straddle.
pub fn frames_cross_to_another_kind_of_port_and_back_however_they_are_trimmed(bench: &Bench) {
    bench.at_both_ends("ip link set IFACE mtu 9000");
    let arena = arena("xdp:near,mtu=9000");
    for mtu in [1500, 3822, 3823, 9000] {
        let mut far = bench.far_queue("mtu=9000", &arena);
        let port = open(&format!("xdp:near,mtu={mtu}"), &arena);
        let mut near = port.queue(0).unwrap();
        let mut looped = open("mock:virtio", &arena).queue(0).unwrap();

        let frame = frames::numbered([0xff; 6], [2; 6], 1, 1514);
        send(&mut far, &frame);
        assert_eq!(looped.send(&mut next(&mut near)), Ok(1));
        assert_eq!(near.send(&mut next(&mut looped)), Ok(1));
        assert_eq!(*next(&mut far)[0], frame);

        for trim in [0, 100, 129, 200, 3000, 3963, 3968, 5000] {
            let len = (14 + mtu).min(arena.frame_size() - trim);
            let frame = frames::numbered([0xff; 6], [2; 6], trim as u32, len);
            let mut burst = barewire::Burst::with_limit(1);
            near.allocate_burst(&mut burst, trim);
            burst[0].extend_from_slice(&frame).unwrap();
            burst[0].trim_front(trim).unwrap();
            assert_eq!(near.send(&mut burst), Ok(1));
            assert_eq!(hardware_counter(&port, "invalid_descriptors"), 0, "{mtu} {trim}");
            assert!(*next(&mut far)[0] == frame, "{mtu} {trim}");
        }
    }
    assert_eq!(arena.free_frames(), arena.frames());
}

pub fn frames_over_the_ports_mtu_are_counted(bench: &Bench) {
    bench.at_both_ends("ip link set IFACE mtu 9000");
    let arena = arena("xdp:near,mtu=9000");
    let (mut far, port) = (bench.far_queue("mtu=9000", &arena), open("xdp:near", &arena));
    let mut near = port.queue(0).unwrap();
    for len in [1519, 3000, 9014, 1514] {
        send(&mut far, &frames::numbered([0xff; 6], [2; 6], 1, len));
    }
    assert_eq!(next(&mut near)[0].len(), 1514);
    assert_eq!(near.counters().drops.get(DropReason::Oversize), 2);
    assert_eq!(hardware_counter(&port, "rx_dropped"), 1);
}

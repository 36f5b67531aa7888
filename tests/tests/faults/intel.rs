//! What only Intel's controllers have: firmware, an NVM, a PHY, and their kind of descriptor.

use std::collections::HashMap;
use std::time::Duration;

use barewire::mock::{Fault as Injected, Impairments, Model};
use barewire::{Burst, DropReason, Event, Frame, Port, Queue};
use barewire_tests::{frames, models};

use crate::Bench;
use crate::setup::fails_cleanly;

fn on_both(keys: &str, case: impl Fn(&Bench)) {
    for (name, model) in models::intel() {
        println!("on {name}");
        case(&Bench::new(model, keys));
    }
}

fn counter(port: &Port<'_>, name: &str) -> u64 {
    port.hardware_counters().collect::<HashMap<_, _>>()[name]
}

fn frame<'m>(queue: &mut Queue<'m>, bytes: &[u8]) -> Frame<'m> {
    let mut frame = queue.allocate(bytes.len()).unwrap();
    frame.copy_from_slice(bytes);
    frame
}

/// Sends all of `burst`, and returns what reached the tap.
fn transmit<'m>(bench: &Bench, queue: &mut Queue<'m>, mut burst: Burst<'m>) -> Vec<Vec<u8>> {
    let mut sent = Vec::new();
    for _ in 0..2000 {
        queue.send(&mut burst).unwrap();
        sent.extend(std::iter::from_fn(|| bench.tap.receive()));
    }
    assert_eq!((burst.len(), queue.pending()), (0, Ok(0)));
    sent
}

#[test]
fn a_bad_nvm_a_silent_phy_and_stubborn_firmware_are_each_named() {
    on_both("", |bench| {
        fails_cleanly(bench, Injected::BadNvmChecksum, "checksum of the NIC's NVM is wrong");
        fails_cleanly(bench, Injected::NvmSilent, "timed out while reading its NVM");
        fails_cleanly(bench, Injected::PhySilent, "timed out while reaching its PHY");
        fails_cleanly(bench, Injected::FirmwareHoldsSemaphore(Duration::MAX), "free the PHY");
    });
}

#[test]
fn an_82574l_whose_power_saving_cannot_be_turned_off_is_refused_with_the_fix() {
    fails_cleanly(&Bench::new(Model::E1000e, ""), Injected::PowerSavingLocked, "`barewire bind");
}

#[test]
fn a_checksum_that_the_device_says_to_ignore_is_not_vouched_for() {
    on_both("", |bench| {
        let (_port, mut queue) = bench.start();
        bench.offer(1);
        bench.nic.lab().advance(Duration::from_millis(1));
        let mut burst = Burst::new();
        assert_eq!((queue.receive(&mut burst), burst[0].checksum_verified()), (Ok(1), false));
    });
}

#[test]
fn firmware_that_holds_the_phy_for_a_while_is_waited_for() {
    on_both("", |bench| {
        bench.nic.inject(Injected::FirmwareHoldsSemaphore(Duration::from_millis(300)));
        assert_eq!(bench.bounce(&mut bench.start().1, 10), Ok(10));
    });
}

#[test]
fn opening_waits_for_the_link_and_goes_ahead_without_a_cable() {
    on_both("", |bench| {
        let link = bench.open().unwrap().link().unwrap();
        assert_eq!((link.up, link.speed), (true, Some(1000)));

        bench.tap.cable().unplug();
        let (mut port, mut queue) = bench.start();
        assert!(!port.link().unwrap().up);
        bench.tap.cable().replug();
        bench.nic.lab().advance(Duration::from_millis(100));
        assert_eq!(port.poll_event(), Ok(Some(Event::LinkUp)));
        assert_eq!(bench.bounce(&mut queue, 10), Ok(10));
    });
}

/// Once it takes long frames, the 82574L takes any length, whatever its buffers are.
#[test]
fn a_frame_that_spans_descriptors_is_dropped_whole_and_counted_once() {
    let bench = Bench::new(Model::E1000e, "mtu=1600,ring=16");
    let (_port, mut queue) = bench.start();
    for (count, len) in (1..).zip([1619, 2048, 2049, 2048 + 60, 4096, 9000].repeat(5)) {
        bench.tap.send(&frames::numbered(bench.nic.mac(), [2; 6], 0, len));
        assert_eq!(bench.bounce(&mut queue, 3), Ok(3), "{len}");
        let drops = queue.counters().drops;
        assert_eq!((drops.get(DropReason::Oversize), drops.total()), (count, count));
    }
}

#[test]
fn what_the_device_drops_shows_in_its_counters() {
    on_both("vlan=7", |bench| {
        let (port, mut queue) = bench.start();
        for (len, vlan) in [(1515, 7), (60, 8), (1514, 7)] {
            let untagged = frames::numbered(bench.nic.mac(), [2; 6], 0, len);
            bench.tap.send(&frames::tagged(&untagged, vlan));
        }
        assert_eq!(bench.bounce(&mut queue, 0), Ok(1));
        assert_eq!((bench.nic.observe().frames_filtered, queue.counters().drops.total()), (1, 0));
        for _ in 0..2 {
            let names = ["rx_oversize", "rx_packets", "rx_bytes", "tx_bytes"];
            assert_eq!(names.map(|name| counter(&port, name)), [1, 1, 1522, 1522]);
        }
    });
}

#[test]
fn a_queue_that_nobody_polls_drops_its_own_frames_and_holds_up_no_other() {
    let bench = Bench::new(Model::Igb, "queues=2,ring=16");
    bench.tap.cable().set_back_pressure(false);
    let (port, mut queue) = bench.start();
    let mut returned = 0;
    for flow in 0..200 {
        bench.tap.send(&frames::udp(bench.nic.mac(), [2; 6], flow, &[0; 30]));
        returned += u64::from(bench.bounce(&mut queue, 0).unwrap());
    }
    let dropped = counter(&port, "rx_queue_drops");
    assert!(returned > 50 && dropped > 50, "{returned} returned, {dropped} dropped");
    assert_eq!(counter(&port, "rx_packets") + dropped, 200);
}

#[test]
fn a_bare_header_is_padded_with_zeros_even_at_the_end_of_its_buffer() {
    on_both("", |bench| {
        let (_port, mut queue) = bench.start();
        for (len, at_the_end) in (14..=17).flat_map(|len| [(len, false), (len, true)]) {
            let mut bytes = frames::numbered([2; 6], bench.nic.mac(), !0, len);
            let mut frame = queue.allocate(bench.arena.frame_size()).unwrap();
            frame.fill(0xee);
            frame.trim_front(if at_the_end { frame.len() - len } else { 0 }).unwrap();
            frame.set_len(len).unwrap();
            frame.copy_from_slice(&bytes);
            let mut burst = Burst::new();
            burst.push(frame).unwrap();
            bytes.resize(60, 0);
            assert_eq!(transmit(bench, &mut queue, burst), [bytes]);
        }
    });
}

/// A UDP or TCP packet over IPv4 or IPv6, whose segment is `len` bytes with a wrong checksum.
fn packet(to: [u8; 6], ipv6: bool, tcp: bool, len: u16) -> Vec<u8> {
    let mut frame = frames::udp(to, [2; 6], len, &vec![0x50; usize::from(len) - 8]);
    frame[frames::UDP_CHECKSUM].fill(0x55);
    let protocol = if tcp { 6 } else { 17 };
    if ipv6 {
        let [high, low] = len.to_be_bytes();
        let header = [0x86, 0xdd, 0x60, 0, 0, 0, high, low, protocol, 64];
        frame.splice(12..34, header.into_iter().chain(1..=32));
    } else if tcp {
        // The identification makes up the difference, so that the header's checksum stays right.
        (frame[23], frame[19]) = (protocol, 17 - protocol);
    }
    frame
}

/// Changes of kind need context descriptors, and jumbo frames several data descriptors, so the
/// smallest ring fills in every way. The model's receiver then checks what its transmitter did.
#[test]
fn checksums_of_every_kind_are_filled_in_and_vouched_for_as_the_smallest_ring_wraps() {
    on_both("mtu=9000,ring=16,hugepages=off", |bench| {
        let (_port, mut queue) = bench.start();
        let (mut burst, mut expected) = (Burst::with_limit(64), Vec::new());
        for serial in 0..64u16 {
            let len = [40, 41, 1400, 5000, 8960][usize::from(serial % 5)];
            let bytes = packet(bench.nic.mac(), serial % 7 < 3, serial % 3 == 0, len);
            let mut frame = frame(&mut queue, &bytes);
            if serial % 4 > 0 {
                frame.request_checksum();
            }
            expected.push((bytes.len(), frame.checksum_requested()));
            burst.push(frame).unwrap();
        }
        let sent = queue.send(&mut burst).unwrap();
        assert_eq!(queue.pending(), Ok(sent));
        transmit(bench, &mut queue, burst).iter().for_each(|frame| bench.tap.send(frame));

        let (mut burst, mut arrived) = (Burst::new(), Vec::new());
        for _ in 0..2000 {
            queue.receive(&mut burst).unwrap();
            arrived.extend(burst.drain().map(|frame| (frame.len(), frame.checksum_verified())));
        }
        assert_eq!(arrived, expected);
    });
}

#[test]
fn each_queue_is_woken_by_its_own_vector() {
    for (model, count) in [(Model::E1000e, 2), (Model::Igb, 10)] {
        let bench = Bench::new(model, &format!("queues={count},ring=16"));
        let (port, lab) = (bench.open().unwrap(), bench.nic.lab());
        let mut queues: Vec<_> = (0..count).map(|index| port.queue(index).unwrap()).collect();
        let offer = |flow| bench.tap.send(&frames::udp(bench.nic.mac(), [2; 6], flow, &[0; 30]));
        let take = |queue: &mut Queue<'_>| queue.receive(&mut Burst::new()) == Ok(1);
        let mut woken = vec![false; count.into()];
        for flow in 0..128 {
            bench.tap.cable().impair(Impairments::seeded(0));
            offer(flow);
            lab.advance(Duration::from_millis(1));
            let home = queues.iter_mut().position(take).unwrap();

            let delay = Duration::from_millis(5);
            bench.tap.cable().impair(Impairments::seeded(0).delay(delay));
            offer(flow);
            let start = lab.elapsed();
            queues[home].wait(Duration::from_secs(1)).unwrap();
            // Virtual time. Without its interrupt, the queue would sleep for a whole slice.
            woken[home] = lab.elapsed() - start < 2 * delay && take(&mut queues[home]);
            assert!(woken[home], "queue {home}");
        }
        assert_eq!(woken, vec![true; count.into()]);
    }
}

#[test]
fn an_alternate_address_in_the_nvm_is_the_ports_unless_it_is_unset_or_another_is_chosen() {
    const ALTERNATE: [u8; 6] = [0, 0x17, 0xa4, 0x77, 0, 0x10];
    on_both("", |bench| {
        bench.nic.inject(Injected::AlternateMac(ALTERNATE));
        let (port, mut queue) = bench.start();
        assert_eq!(port.info().mac.octets(), ALTERNATE);
        let frames = [bench.nic.mac(), ALTERNATE].map(|to| frames::numbered(to, [2; 6], 1, 60));
        frames.iter().for_each(|frame| bench.tap.send(frame));
        let mut burst = Burst::new();
        (0..100).for_each(|_| _ = queue.receive(&mut burst).unwrap());
        assert_eq!(Vec::from_iter(burst.iter().map(|frame| &frame[..])), [&frames[1]]);
    });
    on_both("", |bench| {
        bench.nic.inject(Injected::AlternateMac([0xff; 6]));
        assert_eq!(bench.open().unwrap().info().mac.octets(), bench.nic.mac());
    });
    on_both("mac=02:00:00:00:00:09", |bench| {
        bench.nic.inject(Injected::AlternateMac(ALTERNATE));
        assert_eq!(bench.open().unwrap().info().mac.octets(), [2, 0, 0, 0, 0, 9]);
    });
}

#[test]
fn counters_pass_32_bits_while_a_queue_is_polled_whether_frames_move_or_not() {
    for frames in [0, 1] {
        on_both("", |bench| {
            let (port, mut queue) = bench.start();
            for _ in 0..3 {
                bench.nic.inject(Injected::CrcErrors(3_000_000_000));
                for _ in 0..1500 {
                    bench.offer(frames);
                    bench.nic.lab().advance(Duration::from_millis(1));
                    queue.receive(&mut Burst::new()).unwrap();
                }
            }
            assert_eq!(counter(&port, "rx_crc_errors"), 9_000_000_000);
        });
    }
}

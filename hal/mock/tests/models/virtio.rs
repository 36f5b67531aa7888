use std::iter::from_fn;
use std::time::Duration;

use barewire_hal_mock::VirtioFeature::{self, *};
use barewire_hal_mock::{Direction, Fault, Lab, Model, VirtioOptions};
use smoltcp::wire::IpProtocol::{Tcp, Udp};

use crate::bench::{RSS_HASHES, RSS_KEY, assert_caught, frame, packet, tagged, unfinished};
use crate::virtio_driver::{Driver, RECEIVE, SIZE, STATUS, TRANSMIT, WRITE, areas, tapped};

const PLAIN: [u8; 12] = [0; 12];
const ANYONE: [u8; 6] = [0xff; 6];
const LAYOUTS: [&[VirtioFeature]; 2] = [&[], &[Packed]];

#[test]
fn frames_pass_both_ways_as_the_rings_wrap() {
    for features in [&[][..], &[InOrder, EventIndex], &[Packed], &[Packed, InOrder, EventIndex]] {
        let (mut driver, tap) = tapped(VirtioOptions::new(), features);
        for number in 0..5 * SIZE {
            let sent = frame(ANYONE, number as u16, 60 + number);
            driver.send(PLAIN, &sent);
            assert_eq!(driver.used(TRANSMIT), Some((number % SIZE, 0)));
            assert_eq!(tap.receive().as_ref(), Some(&sent));
            tap.send(&sent);
            driver.give_buffers(RECEIVE, 1, 2048);
            assert_eq!(driver.receive(RECEIVE).unwrap()[12..], sent);
        }
        let seen = driver.bench.nic.observe();
        assert_eq!([seen.frames_sent, seen.frames_received, seen.doorbells], [40, 40, 80]);
        assert_eq!(seen.negotiated(Packed), features.contains(&Packed));
    }
}

#[test]
fn the_device_acts_late_and_only_on_a_doorbell_unless_it_polls() {
    for polling in [false, true] {
        let (mut driver, _tap) = tapped(VirtioOptions::new().polling(polling), &[]);
        let suppressed = driver.bench.memory().read::<u16>(areas(TRANSMIT)[2]) == 1;
        assert_eq!(suppressed, polling);
        driver.post_frame(PLAIN, &frame(ANYONE, 0, 60));
        driver.bench.settle();
        assert_eq!(driver.used(TRANSMIT).is_some(), polling);
        driver.kick(TRANSMIT);
        driver.bench.function.simulator().unwrap().step();
        assert_eq!(driver.used(TRANSMIT), None);
        driver.bench.settle();
        assert_eq!(driver.bench.nic.observe().frames_sent, 1);
    }
}

#[test]
fn a_burst_completes_in_one_entry_if_in_order_and_shuffled_if_not() {
    for layout in LAYOUTS {
        let complete = |order: &[VirtioFeature]| {
            let (mut driver, _tap) = tapped(VirtioOptions::new(), &[layout, order].concat());
            (1..SIZE).for_each(|_| driver.post_frame(PLAIN, &frame(ANYONE, 0, 60)));
            driver.send(PLAIN, &frame(ANYONE, 0, 60));
            from_fn(|| driver.used(TRANSMIT)).map(|(id, _)| id).collect::<Vec<_>>()
        };
        assert_eq!(complete(&[InOrder]), [SIZE - 1]);
        let mut ids = complete(&[]);
        assert!(!ids.is_sorted());
        ids.sort();
        assert_eq!(ids, Vec::from_iter(0..SIZE));
    }
}

#[test]
fn an_event_index_gives_one_interrupt_at_the_entry_that_it_names() {
    for (features, field, event) in
        [(&[EventIndex][..], 4 + 2 * SIZE, 2), (&[EventIndex, Packed], 0, 2 << 16 | 0x8002u32)]
    {
        let (mut driver, _tap) = tapped(VirtioOptions::new(), features);
        assert!(driver.bench.function.enable_interrupts(2));
        driver.bench.memory().write(areas(TRANSMIT)[1] + field, event);
        let counts = [(); 5].map(|()| {
            driver.send(PLAIN, &frame(ANYONE, 0, 60));
            driver.bench.nic.observe().interrupts
        });
        assert_eq!(counts, [0, 0, 1, 1, 1]);
    }
}

#[test]
fn a_long_frame_waits_for_enough_mergeable_buffers() {
    for layout in LAYOUTS {
        let (mut driver, tap) =
            tapped(VirtioOptions::new(), &[layout, &[MergeableBuffers]].concat());
        let long = frame(ANYONE, 0, 1400);
        tap.send(&long);
        driver.give_buffers(RECEIVE, 2, 512);
        assert_eq!(driver.receive(RECEIVE), None);
        driver.give_buffers(RECEIVE, 1, 512);
        let whole = from_fn(|| driver.receive(RECEIVE)).collect::<Vec<_>>().concat();
        assert_eq!((whole[10], &whole[12..]), (3, &long[..]));
    }
}

#[test]
fn checksums_are_finished_vouched_for_or_left_partial() {
    const NEEDS_CHECKSUM: [u8; 12] = [1, 0, 0, 0, 0, 0, 34, 0, 6, 0, 0, 0];
    let good = packet(ANYONE, Udp, 7);
    for partial in [false, true] {
        let options = VirtioOptions::new().partial_checksums(partial);
        let (mut driver, tap) = tapped(options, &[Checksum, GuestChecksum]);
        driver.send(NEEDS_CHECKSUM, &unfinished(&good));
        assert_eq!(tap.receive().as_ref(), Some(&good));
        driver.give_buffers(RECEIVE, 2, 2048);
        tap.send(&good);
        tap.send(&unfinished(&good));
        let first = driver.receive(RECEIVE).unwrap();
        if partial {
            assert_eq!((&first[..10], &first[12..]), (&NEEDS_CHECKSUM[..10], &*unfinished(&good)));
        } else {
            assert_eq!((first[0], &first[12..]), (2, &good[..]));
        }
        assert_eq!(driver.receive(RECEIVE).unwrap()[0], 0);
    }
}

#[test]
fn control_commands_set_the_filters() {
    let features = [ControlQueue, ControlReceive, ControlVlan, ControlMac];
    let (mut driver, tap) = tapped(VirtioOptions::new(), &features);
    let (own, other, group) = (driver.bench.nic.mac(), [2, 1, 1, 1, 1, 1], [1, 0, 0x5e, 0, 0, 1]);
    let mut probes = [own, other, group, ANYONE].map(|to| frame(to, 0, 60)).to_vec();
    probes.push(tagged(&probes[3], 5));
    let table = [&[1, 0, 0, 0, 0, 0, 1, 0, 0, 0][..], &group].concat();
    for (command, expected) in [
        (&[0, 0, 1][..], [1, 1, 1, 1, 1]),
        (&[0, 0, 0], [1, 0, 0, 1, 0]),
        (&[0, 1, 1], [1, 0, 1, 1, 0]),
        (&[0, 1, 0], [1, 0, 0, 1, 0]),
        (&table, [1, 0, 1, 1, 0]),
        (&[2, 0, 5, 0], [1, 0, 1, 1, 1]),
        (&[1, 1, 2, 1, 1, 1, 1, 1], [0, 1, 1, 1, 1]),
    ] {
        assert_eq!(driver.command(2, command), 0);
        for (probe, passes) in probes.iter().zip(expected) {
            tap.send(probe);
            if passes == 1 {
                driver.give_buffers(RECEIVE, 1, 2048);
                assert_eq!(driver.receive(RECEIVE).unwrap()[12..], probe[..], "{command:?}");
            }
        }
    }
    assert_eq!(driver.bench.nic.observe().frames_filtered, 12);
    driver.bench.nic.inject(Fault::ControlRefuses);
    assert_eq!(driver.command(2, &[0, 0, 1]), 1);
    driver.bench.nic.inject(Fault::ControlSilent);
    assert_eq!(driver.command(2, &[0, 0, 1]), 0xff);
}

#[test]
fn flows_spread_over_the_queues_and_rss_follows_its_table() {
    let features = [ControlQueue, MultiQueue, Rss];
    let (mut driver, tap) = tapped(VirtioOptions::new().queue_pairs(4), &features);
    assert_eq!(driver.command(8, &[4, 0, 4, 0]), 0);
    (0..4).for_each(|pair| driver.give_buffers(2 * pair, 1, 2048));
    let pair_of = |driver: &mut Driver, frame: &[u8]| {
        tap.send(frame);
        let pair = (0..4).find(|pair| driver.receive(2 * pair).is_some()).unwrap();
        driver.give_buffers(2 * pair, 1, 2048);
        pair
    };
    let pairs = Vec::from_iter((0..64).map(|n| pair_of(&mut driver, &packet(ANYONE, Udp, n % 32))));
    assert_eq!(pairs[..32], pairs[32..]);
    assert!((0..4).all(|pair| pairs.contains(&pair)), "{pairs:?}");

    let mut table = [0; 256];
    table[2 * (RSS_HASHES[0] as usize % 128)] = 1;
    table[2 * (RSS_HASHES[1] as usize % 128)] = 2;
    let rss = [&[4, 1, 3, 0, 0, 0, 127, 0, 3, 0][..], &table, &[4, 0, 40], &RSS_KEY].concat();
    assert_eq!(driver.command(8, &rss), 0);
    let frames = [packet(ANYONE, Udp, 2794), packet(ANYONE, Tcp, 2794), frame(ANYONE, 0, 60)];
    assert_eq!(frames.map(|frame| pair_of(&mut driver, &frame)), [1, 2, 3]);
}

#[test]
fn the_link_follows_the_cable_and_a_change_interrupts() {
    let (driver, tap) = tapped(VirtioOptions::new(), &[Status]);
    assert!(driver.bench.function.enable_interrupts(3));
    driver.set(0x10, 2u16);
    assert_eq!(driver.structure(4).read::<u16>(6), 1);
    tap.cable().unplug();
    let before = driver.bench.nic.lab().elapsed();
    driver.bench.function.interrupt(2).unwrap().wait(Duration::from_secs(9));
    assert_eq!(driver.bench.nic.lab().elapsed(), before);
    assert_eq!(driver.structure(4).read::<u16>(6), 0);
    tap.cable().replug();
    assert_eq!(driver.structure(4).read::<u16>(6), 1);
}

#[test]
fn faults_spoil_the_next_completion() {
    for layout in LAYOUTS {
        let complete = |fault| {
            let (mut driver, tap) = tapped(VirtioOptions::new(), layout);
            driver.bench.nic.inject(fault);
            driver.give_buffers(RECEIVE, 1, 2048);
            tap.send(&frame(ANYONE, 0, 60));
            driver.bench.settle();
            from_fn(|| driver.used(RECEIVE)).collect::<Vec<_>>()
        };
        assert_eq!(complete(Fault::BadId(Direction::Transmit)), [(0, 72)]);
        assert_eq!(complete(Fault::BadId(Direction::Receive)), [(SIZE, 72)]);
        assert_eq!(complete(Fault::RepeatedId(Direction::Receive)), [(0, 72); 2]);
        assert_eq!(complete(Fault::UnpostedId(Direction::Receive)), [(SIZE - 1, 72)]);
        assert_eq!(complete(Fault::UndersizeLength), [(0, 1)]);
        assert!(complete(Fault::OversizeLength)[0].1 > 2048);
        let jump = complete(Fault::IndexJump(Direction::Receive));
        assert!(jump.len() > SIZE || jump[0].0 >= SIZE);
    }
}

#[test]
fn mistakes_in_setting_up_are_caught() {
    type Mistake = fn(&mut Driver);
    let mistakes: [(&str, Mistake); 9] = [
        ("4-byte access to DeviceStatus", |driver| driver.set(STATUS, 11u32)),
        ("2-byte read of field 0", |driver| _ = driver.structure(4).read::<u16>(0)),
        ("out of order", |driver| driver.set(STATUS, 7u8)),
        ("without VERSION_1", |driver| driver.set(STATUS, 11u8)),
        ("not offered", |driver| driver.negotiate(&[ControlQueue, MultiQueue])),
        ("need CTRL_VQ", |driver| driver.negotiate(&[ControlReceive])),
        ("set up in status 0x3", |driver| driver.set(0x18, 8u16)),
        ("without DRIVER_OK", |driver| driver.kick(RECEIVE)),
        ("before the reset was complete", |driver| {
            [0u8, 1].iter().for_each(|&s| driver.set(STATUS, s))
        }),
    ];
    for (words, mistake) in mistakes {
        let mut driver = Driver::greet(&Lab::new().add(Model::Virtio(VirtioOptions::new())));
        assert_caught(words, || mistake(&mut driver));
    }
}

#[test]
fn mistakes_in_the_rings_are_caught() {
    type Mistake = fn(&mut Driver);
    let mistakes: [(&str, Mistake); 9] = [
        ("num_buffers is 1", |d| d.post_frame([0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 0], &[0; 60])),
        ("flags are 0x1", |d| d.post_frame([1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0], &[0; 60])),
        ("1515 bytes exceeds the MTU", |d| d.post_frame(PLAIN, &[0; 1515])),
        ("wrong WRITE flags", |d| d.post(TRANSMIT, &[(d.bench.iova, 72, WRITE)])),
        ("indirect", |d| d.post(TRANSMIT, &[(d.bench.iova, 16, 4)])),
        ("unmapped", |d| d.post(TRANSMIT, &[(d.bench.region.start.as_ptr() as u64, 72, 0)])),
        ("unmapped", |d| d.post(TRANSMIT, &[(d.bench.address(d.bench.region.len - 71), 72, 0)])),
        ("unmapped", |d| d.bench.function.unmap(barewire_hal_core::Iova(d.bench.iova), 1 << 20)),
        ("bus mastering is off", |d| d.bench.function.set_bus_master(false)),
    ];
    for layout in LAYOUTS {
        for (words, mistake) in mistakes {
            let (mut driver, _tap) = tapped(VirtioOptions::new(), &[layout, &[Mtu]].concat());
            mistake(&mut driver);
            assert_caught(words, || driver.send(PLAIN, &[0; 60]));
        }
    }
}

use std::iter::from_fn;
use std::time::Duration;

use barewire_hal_mock::{Impairments, Lab, Model, Tap, VirtioOptions};

use crate::bench::frame;
use crate::virtio_driver::{Driver, RECEIVE, TRANSMIT, tapped};

const ANYONE: [u8; 6] = [0xff; 6];

fn numbered(count: u16) -> Vec<Vec<u8>> {
    (0..count).map(|number| frame(ANYONE, number, 60 + usize::from(number % 2))).collect()
}

fn drain(lab: &Lab, tap: &Tap) -> Vec<Vec<u8>> {
    lab.advance(Duration::from_millis(1));
    from_fn(|| tap.receive()).collect()
}

fn through(impairments: Impairments) -> Vec<Vec<u8>> {
    let lab = Lab::new();
    let switch = lab.switch();
    let (from, to) = (switch.tap(), switch.tap());
    from.cable().impair(impairments);
    numbered(1000).iter().for_each(|frame| from.send(frame));
    drain(&lab, &to)
}

#[test]
fn each_impairment_does_what_it_says_and_no_more() {
    let (sent, seeded) = (numbered(1000), Impairments::seeded(3));
    assert_eq!(through(seeded), sent);

    let thinned = through(seeded.loss(0.3));
    assert!((640..760).contains(&thinned.len()) && thinned.is_sorted());

    let mut doubled = through(seeded.duplication(0.3));
    assert!((1240..1360).contains(&doubled.len()));
    doubled.dedup();
    assert_eq!(doubled, sent);

    let mut shuffled = through(seeded.reordering(0.3));
    assert_ne!(shuffled, sent);
    shuffled.sort();
    assert_eq!(shuffled, sent);

    let (damaged, whole) = (through(seeded.corruption(1.0)).concat(), sent.concat());
    assert_eq!(damaged.iter().zip(whole).map(|(a, b)| (a ^ b).count_ones()).sum::<u32>(), 1000);

    assert_eq!(through(seeded.largest_frame(60)), Vec::from_iter(sent.into_iter().step_by(2)));
    assert_eq!(through(seeded.delay(Duration::from_micros(900))).len(), 1000);
    assert_eq!(through(seeded.delay(Duration::from_micros(1100))).len(), 0);
}

#[test]
fn the_seed_alone_decides_what_happens() {
    let run = |seed| through(Impairments::seeded(seed).loss(0.1).reordering(0.1).corruption(0.1));
    assert_eq!(run(1), run(1));
    assert_ne!(run(1), run(2));
}

#[test]
fn a_switch_floods_until_it_learns() {
    let lab = Lab::new();
    let switch = lab.switch();
    let taps = [(); 3].map(|()| switch.tap());
    let counts = || taps.each_ref().map(|tap| drain(&lab, tap).len());
    let question = frame([2, 0, 0, 0, 0, 1], 0, 60);
    let answer = [&question[6..12], &question[..6], &question[12..]].concat();
    for (from, frame, expected) in
        [(0, &question, [0, 1, 1]), (2, &answer, [1, 0, 0]), (0, &question, [0, 0, 1])]
    {
        taps[from].send(frame);
        assert_eq!(counts(), expected);
    }
}

#[test]
fn frames_wait_for_buffers_unless_back_pressure_is_off() {
    for (back_pressure, kept) in [(true, 100), (false, 32)] {
        let (mut driver, tap) = tapped(VirtioOptions::new(), &[]);
        tap.cable().set_back_pressure(back_pressure);
        numbered(100).iter().for_each(|frame| tap.send(frame));
        let received = Vec::from_iter(from_fn(|| {
            driver.give_buffers(RECEIVE, 1, 2048);
            Some(driver.receive(RECEIVE)?.split_off(12))
        }));
        assert_eq!(received, numbered(kept));
        assert_eq!(driver.bench.nic.observe().frames_missed, u64::from(100 - kept));
    }
}

#[test]
fn a_full_cable_holds_the_sender_back_until_it_is_read() {
    let (mut driver, tap) = tapped(VirtioOptions::new(), &[]);
    let sent = numbered(257);
    for (number, frame) in sent.iter().enumerate() {
        driver.send([0; 12], frame);
        assert_eq!(driver.used(TRANSMIT).is_some(), number < 256);
    }
    assert_eq!(drain(driver.bench.nic.lab(), &tap), sent);
}

#[test]
fn a_new_cable_takes_the_place_of_the_old() {
    let lab = Lab::new();
    let [a, b] = [(); 2].map(|()| lab.add(Model::Virtio(VirtioOptions::new())));
    let old = lab.connect(&a, &b);
    let mut drivers = [&a, &b].map(|nic| Driver::start(nic, &[]));
    let mut who_hears = || {
        drivers.iter_mut().for_each(|driver| driver.give_buffers(RECEIVE, 1, 2048));
        drivers[0].send([0; 12], &frame(ANYONE, 0, 60));
        drivers.each_mut().map(|driver| driver.receive(RECEIVE).is_some())
    };
    assert_eq!(who_hears(), [false, true]);
    old.unplug();
    assert_eq!(who_hears(), [false, false]);
    lab.loopback(&a);
    old.replug();
    assert_eq!(who_hears(), [true, false]);
    assert_eq!(drivers[1].structure(4).read::<u16>(6), 0);
}

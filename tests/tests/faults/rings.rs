//! Devices that write nonsense into their rings.

use std::cell::Cell;
use std::time::Duration;

use barewire::mock::{Direction, Fault as Injected};
use barewire::{Burst, DropReason, Fault};
use barewire_tests::frames;

use crate::{Bench, on_every_model, on_every_virtio};

/// Checks that `injected` fails the queue for good, and that no frame is lost or freed twice.
fn fault_after(bench: &Bench, injected: Injected) -> Fault {
    let (port, mut queue) = bench.start();
    assert_eq!(bench.bounce(&mut queue, 50), Ok(50));
    bench.nic.inject(injected);
    let fault = bench.bounce(&mut queue, 20).expect_err(&format!("{injected:?} went unnoticed"));
    assert_eq!(queue.receive(&mut Burst::new()), Err(fault));
    drop((port, queue));
    bench.assert_nothing_is_left();
    fault
}

#[test]
fn a_bad_repeated_or_unposted_id_fails_the_queue() {
    for keys in ["", "mergeable=on"] {
        for kind in
            [Injected::BadId, Injected::RepeatedId, Injected::UnpostedId, Injected::IndexJump]
        {
            for direction in [Direction::Receive, Direction::Transmit] {
                on_every_virtio(keys, |bench| {
                    let fault = fault_after(bench, kind(direction));
                    assert!(matches!(fault, Fault::BadId(_) | Fault::BadCount(_)), "{fault:?}");
                });
            }
        }
    }
}

#[test]
fn a_doorbell_that_the_device_missed_is_rung_again_even_while_frames_arrive() {
    let reminders = Cell::new(0);
    on_every_virtio("", |bench| {
        let (_port, mut queue) = bench.start();
        bench.nic.inject(Injected::DoorbellLost);
        let mut returned = bench.bounce(&mut queue, 1).unwrap();
        // A device that polls has no doorbell to miss.
        let missed = u64::from(returned == 0);
        for _ in 0..4 {
            bench.nic.lab().advance(Duration::from_millis(60));
            bench.offer(1);
            let mut burst = Burst::new();
            for _ in 0..200 {
                queue.receive(&mut burst).unwrap();
                queue.free_burst(&mut burst);
            }
            returned += std::iter::from_fn(|| bench.tap.receive()).count() as u32;
        }
        assert_eq!((returned, queue.counters().reminders), (1, missed));
        reminders.set(reminders.get() + missed);
    });
    assert!(reminders.get() > 0);
}

#[test]
fn a_length_past_the_buffer_fails_the_queue() {
    on_every_model("", |bench| {
        let fault = fault_after(bench, Injected::OversizeLength);
        assert!(matches!(fault, Fault::BadLength(_)), "{fault:?}");
    });
}

#[test]
fn a_length_shorter_than_any_header_is_a_runt() {
    on_every_model("", |bench| {
        let (_port, mut queue) = bench.start();
        bench.nic.inject(Injected::UndersizeLength);
        assert_eq!(bench.bounce(&mut queue, 1), Ok(0));
        assert_eq!(queue.counters().drops.get(DropReason::Runt), 1);
    });
}

#[test]
fn a_frame_over_the_mtu_is_dropped_whole_and_the_rest_go_on() {
    for (keys, len) in [("", 1519), ("mergeable=on", 1519), ("mergeable=on", 8000)] {
        on_every_virtio(keys, |bench| {
            let (_port, mut queue) = bench.start();
            bench.offer(3);
            bench.tap.send(&frames::numbered(bench.nic.mac(), [2; 6], 0, len));
            assert_eq!(bench.bounce(&mut queue, 10), Ok(13));
            assert_eq!(queue.counters().drops.get(DropReason::Oversize), 1);
        });
    }
}

/// A device that works in order need write no entry for such a buffer.
#[test]
fn frames_that_fill_their_buffers_to_the_last_byte_are_dropped_and_the_rest_go_on() {
    on_every_virtio("ring=32", |bench| {
        let (_port, mut queue) = bench.start();
        let full = frames::numbered(bench.nic.mac(), [2; 6], 0, bench.arena.frame_size());
        for round in 1..=20 {
            bench.offer(2);
            (0..3).for_each(|_| bench.tap.send(&full));
            assert_eq!(bench.bounce(&mut queue, 2), Ok(4));
            assert_eq!(queue.counters().drops.get(DropReason::Oversize), 3 * round);
        }
    });
}

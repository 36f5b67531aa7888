//! Moving frames.

use std::time::{Duration, Instant};

use barewire::{Burst, DropReason};
use barewire_tests::frames;

use crate::bed::{Bed, PATIENCE, Rig, WINDOW, assert_same, eventually};

/// Checks that frames of each length arrive whole and in order.
pub fn check_inbound(bed: &mut Bed<'_>, lengths: impl IntoIterator<Item = usize>) {
    let all: Vec<_> = lengths.into_iter().map(|len| bed.inbound(len as u32, len)).collect();
    for window in all.chunks(WINDOW) {
        window.iter().for_each(|frame| bed.far.send(frame));
        window.iter().for_each(|frame| assert_same(&bed.next(), frame));
    }
}

/// Checks that frames of each length leave whole and in order.
pub fn check_outbound(bed: &mut Bed<'_>, lengths: impl IntoIterator<Item = usize>) {
    let all: Vec<_> = lengths.into_iter().map(|len| bed.outbound(len as u32, len)).collect();
    for window in all.chunks(WINDOW) {
        window.iter().for_each(|frame| bed.send_bytes(frame));
        window.iter().for_each(|frame| assert_same(&bed.next_at_far(), frame));
    }
}

pub fn frames_of_every_size_arrive_whole(rig: &dyn Rig) {
    rig.run("", |bed| {
        let before = *bed.queue().counters();
        check_inbound(bed, 60..=1514);
        let after = bed.queue().counters();
        assert!(after.rx_packets - before.rx_packets >= 1455);
        assert!(after.rx_bytes - before.rx_bytes >= (60..=1514).sum());
        assert_eq!(after.drops.total(), 0);
    });
}

pub fn frames_of_every_size_leave_whole(rig: &dyn Rig) {
    rig.run("", |bed| check_outbound(bed, 14..=1514));
}

/// Returns each frame in the buffer that it came in, so it wraps both rings.
pub fn bursts_of_1_3_and_7_never_stall_as_indices_wrap(rig: &dyn Rig) {
    rig.run("ring=128", |bed| {
        let length = |serial| 60 + serial as usize % 11;
        let mut bursts = [1, 3, 7].map(Burst::with_limit);
        let (mut offered, mut turn) = (0, 0);
        for returned in 0..rig.long_run() {
            while offered < rig.long_run().min(returned - returned % 32 + 64) {
                bed.far.send(&bed.inbound(offered, length(offered)));
                offered += 1;
            }
            let back = eventually("a frame to come back", || {
                bed.far.receive().filter(|frame| frames::is_test_frame(frame)).or_else(|| {
                    let burst = &mut bursts[turn % 3];
                    if burst.is_empty() {
                        bed.queue().receive(burst).unwrap();
                        burst.retain(|frame| frames::is_test_frame(frame));
                        burst.iter_mut().for_each(|frame| frame[..12].rotate_left(6));
                    }
                    bed.queue().send(burst).unwrap();
                    turn += usize::from(burst.is_empty());
                    None
                })
            });
            assert_eq!(back, bed.outbound(returned, length(returned)));
        }
    });
}

pub fn frames_that_do_not_fit_the_ring_stay_in_order(rig: &dyn Rig) {
    rig.run("ring=32", |bed| {
        let all: Vec<_> = (0..64).map(|serial| bed.outbound(serial, 100)).collect();
        let mut burst = Burst::with_limit(64);
        all.iter().for_each(|bytes| burst.push(bed.frame(bytes)).unwrap());
        let sent = bed.queue().send(&mut burst).unwrap();
        assert!((1..64).contains(&sent));
        assert!(
            burst.iter().map(|frame| &frame[..]).eq(all[sent..].iter().map(|bytes| &bytes[..]))
        );
        for bytes in &all {
            let arrived = eventually("the rest", || {
                bed.queue().send(&mut burst).unwrap();
                bed.poll_far()
            });
            assert_eq!(&arrived, bytes);
        }
        eventually("an empty ring", || (bed.queue().pending() == Ok(0)).then_some(()));
    });
}

pub fn holding_every_frame_counts_drops_and_receive_resumes_unaided(rig: &dyn Rig) {
    rig.run("ring=128", |bed| {
        let mut held: Vec<_> = std::iter::from_fn(|| bed.queue().allocate(60)).collect();
        assert_eq!(bed.arena.free_frames(), 0);
        let dropped = |bed: &mut Bed<'_>| bed.queue().counters().drops.get(DropReason::NoBuffer);
        let earlier = held.len() as u64;
        // The device has the rest, which with zero copy includes the NIC's own ring.
        let posted = (bed.arena.frames() - held.len()) as u32;
        for sent in 1..=posted + 272 {
            bed.far.send(&bed.inbound(sent, 60));
            eventually("a frame to be received or counted", || {
                held.extend(bed.poll().map(|(_, frame)| frame));
                (held.len() as u64 - earlier + dropped(bed) >= sent.into()).then_some(())
            });
        }
        let drops = dropped(bed);
        assert!(drops >= 144, "{drops}");

        std::thread::scope(|scope| _ = scope.spawn(move || drop(held)));
        assert!(bed.poll().is_none());
        check_inbound(bed, 60..400);
        assert_eq!(dropped(bed), drops);
    });
}

pub fn a_sleeping_queue_wakes_for_each_frame(rig: &dyn Rig) {
    rig.run("", |bed| {
        bed.queue().wait(Duration::from_millis(5)).unwrap();
        assert!(bed.poll().is_none());
        for serial in 0..200 {
            let (frame, start) = (bed.inbound(serial, 60), Instant::now());
            bed.far.send(&frame);
            let arrived = eventually("a wake-up", || {
                bed.queue().wait(PATIENCE).unwrap();
                bed.poll()
            });
            assert_eq!(*arrived.1, frame);
            assert!(start.elapsed() < PATIENCE, "the queue slept through a frame");
        }
    });
}

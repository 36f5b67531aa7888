//! Rings of every size, under random schedules of the driver, the device and the wire.

use std::collections::VecDeque;
use std::time::Duration;

use barewire::Burst;
use barewire_tests::{frames, models};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::Bench;

#[derive(Clone, Copy, Debug)]
enum Step {
    Arrive(usize),
    Receive(usize),
    Send(usize),
    Reclaim,
    Pass(u64),
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        (1..50usize).prop_map(Step::Arrive),
        (0..=64usize).prop_map(Step::Receive),
        (0..=64usize).prop_map(Step::Send),
        Just(Step::Reclaim),
        (0..30u64).prop_map(Step::Pass),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 200, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn every_frame_is_forwarded_once_and_in_order(
        model in 0..models::all().len(),
        ring in prop::sample::select(vec![16, 32, 64, 256]),
        steps in prop::collection::vec(step(), 0..150),
    ) {
        let bench = Bench::new(models::all().swap_remove(model).1, &format!("ring={ring}"));
        let (port, mut queue) = bench.start();
        let (mut expected, mut held) = (VecDeque::new(), VecDeque::new());
        let mut serials = 0..;
        // The steps, and then enough of a fair schedule to finish.
        let fair = [Step::Receive(64), Step::Send(64), Step::Pass(10)].into_iter().cycle().take(600);
        for step in steps.into_iter().chain(fair) {
            match step {
                // Few enough are on their way that the pool never runs dry.
                Step::Arrive(count) => for serial in serials.by_ref().take(count.min(200 - expected.len())) {
                    let frame = frames::numbered(bench.nic.mac(), [2; 6], serial, 60 + serial as usize * 97 % 1455);
                    bench.tap.send(&frame);
                    expected.push_back(frame);
                },
                Step::Receive(limit) => {
                    let mut burst = Burst::with_limit(limit);
                    prop_assert_eq!(queue.receive(&mut burst), Ok(burst.len()));
                    held.extend(burst.drain());
                }
                Step::Send(limit) => {
                    let mut burst = Burst::with_limit(limit);
                    let offered = burst.fill_with(limit, || held.pop_front());
                    prop_assert_eq!(queue.send(&mut burst), Ok(offered - burst.len()));
                    std::iter::from_fn(|| burst.pop()).for_each(|frame| held.push_front(frame));
                }
                Step::Reclaim => prop_assert!(queue.pending().unwrap() <= ring),
                Step::Pass(micros) => {
                    bench.nic.lab().advance(Duration::from_micros(micros));
                    while let Some(frame) = bench.tap.receive() {
                        prop_assert_eq!(Some(frame), expected.pop_front());
                    }
                }
            }
        }
        prop_assert_eq!((expected.len(), queue.pending(), queue.counters().drops.total()), (0, Ok(0), 0));
        drop((port, queue, held));
        bench.assert_nothing_is_left();
    }
}

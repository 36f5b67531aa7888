//! The simulation of several queues, on fixed seeds.

use barewire_tests::sim::queues::{Tally, simulate};

#[test]
fn seeds_break_no_rule_and_meet_every_kind_of_trouble() {
    let mut total = Tally::new();
    for seed in 0..200 {
        println!("seed {seed}");
        simulate(seed)
            .into_iter()
            .for_each(|(what, count)| *total.entry(what).or_default() += count);
    }
    assert!(total.len() == 8 && total.values().all(|&count| count >= 20), "{total:#?}");
}

#[test]
fn a_seed_replays() {
    assert_eq!(simulate(7), simulate(7));
    assert_ne!(simulate(7), simulate(8));
}

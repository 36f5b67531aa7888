//! Every target on its seeds, and on a few changes to each, so that none rots between runs of the fuzzer.

use barewire_fuzz::TARGETS;
use barewire_tests::allocator::Counting;
use barewire_tests::sim::random::Random;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// Targets count the process's descriptors and mappings, so they run in turn.
#[test]
fn seeds_get_all_the_way_through_and_changed_ones_break_no_rule() {
    let mut random = Random::new(1);
    for target in TARGETS {
        let seeds = (target.seeds)();
        let deep = seeds.iter().filter(|seed| (target.run)(seed) > 0).count();
        println!("{}: {deep} of {} seeds get through", target.name, seeds.len());
        assert!(4 * deep >= seeds.len() && deep > 0);
        for mut input in seeds.into_iter().cycle().take(200) {
            for _ in 0..3 {
                let at = random.index(input.len());
                input[at] = random.word() as u8;
            }
            (target.run)(&input);
        }
    }
}

//! Every target in one libFuzzer program. `BAREWIRE_FUZZ` names the target, and its seeds are written
//! to the directory `BAREWIRE_CORPUS`, if that is set. With no target, it lists them.

#![no_main]

use std::path::Path;
use std::sync::LazyLock;
use std::{env, fs, process};

use barewire_fuzz::{TARGETS, Target};
use barewire_tests::allocator::Counting;

#[global_allocator]
static ALLOCATOR: Counting = Counting;

static TARGET: LazyLock<&Target> = LazyLock::new(|| {
    let name = env::var("BAREWIRE_FUZZ").unwrap_or_default();
    TARGETS.iter().find(|it| it.name == name).unwrap_or_else(|| {
        TARGETS.iter().for_each(|it| println!("{}", it.name));
        process::exit((!name.is_empty()).into())
    })
});

fn sow(target: &Target) {
    if let Some(corpus) = env::var_os("BAREWIRE_CORPUS") {
        for (number, seed) in (target.seeds)().into_iter().enumerate() {
            fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
        }
    }
}

libfuzzer_sys::fuzz_target!(init: sow(&TARGET), |input: &[u8]| {
    (TARGET.run)(input);
});

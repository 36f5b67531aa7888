extern crate std;

use std::collections::BTreeMap;
use std::string::ToString;
use std::sync::Mutex;
use std::vec::Vec;

use super::*;
use crate::{Instant, Trap};

/// Configuration space as words, by offset. Each has a value and the bits that can be written.
#[derive(Default)]
struct Space(Mutex<BTreeMap<usize, (u32, u32)>>);

impl Space {
    /// `bars` are values and writable bits.
    fn add(&self, [bus, device, number]: [usize; 3], class: u32, header: u32, bars: &[(u32, u32)]) {
        let start = bus << 20 | device << 15 | number << 12;
        let bars = bars.iter().copied().chain([(0, 0); BARS]).take(BARS);
        let words =
            [(0x1234, 0), (2, 0xffff), (class << 16, 0), (header, 0)].into_iter().chain(bars);
        self.0.lock().unwrap().extend((start..).step_by(4).zip(words));
    }

    fn scan(&self, devices: Range<usize>) -> Vec<EcamFunction<'_>> {
        // SAFETY: the tests never touch the registers that they find.
        unsafe { Ecam::new(Mmio::trapped(self, 2 << 20), devices, self) }.nics().collect()
    }
}

impl Trap for Space {
    fn read(&self, offset: usize, _width: usize) -> u32 {
        self.0.lock().unwrap().get(&offset).map_or(u32::MAX, |word| word.0)
    }

    fn write(&self, offset: usize, _width: usize, value: u32) {
        let is_bar = offset % FUNCTION_LEN >= FIRST_BAR;
        let command = self.read(offset - offset % FUNCTION_LEN + 4, 4);
        assert!(!is_bar || command == 0, "a BAR moved while it was claiming addresses");
        let mut words = self.0.lock().unwrap();
        let (word, writable) = words.get_mut(&offset).unwrap();
        *word = *word & !*writable | value & *writable;
    }
}

impl Clock for Space {
    fn now(&self) -> Instant {
        Instant(0)
    }
}

#[test]
fn the_scan_finds_each_nic_once_and_opens_the_bridges() {
    let space = Space::default();
    space.add([0, 1, 0], PCI_BRIDGE, 0, &[]);
    space.add([0, 2, 0], 0x0300, 0, &[]);
    for number in 0..8 {
        space.add([0, 3, number], ETHERNET, 0, &[]);
    }
    space.add([1, 0, 0], ETHERNET, MULTIFUNCTION, &[]);
    space.add([1, 0, 5], ETHERNET, 0, &[]);
    let found: Vec<_> = space.scan(0..0).iter().map(|it| it.address().to_string()).collect();
    assert_eq!(found, ["0000:00:03.0", "0000:01:00.0", "0000:01:00.5"]);
    assert_eq!([1, 2].map(|device| space.read(device << 15 | 4, 4)), [6, 2]);
}

#[test]
fn only_placed_memory_bars_in_the_mapped_range_are_used_and_all_are_put_back() {
    let space = Space::default();
    let (narrow, port) = ((0xc002_0000, !0x1_ffff), (0xc000_1005, !3));
    let wide = |high| [(0xc010_000c, !0x3fff), (high, !0)];
    space.add([0, 0, 0], ETHERNET, 0, &[&[narrow, port][..], &wide(0), &wide(8)].concat());
    space.add([0, 1, 0], ETHERNET, 0, &[(0, !0xfff), (0xcfff_f000, !0xfff), (0xd000_0000, !0xfff)]);
    let before = space.0.lock().unwrap().clone();
    let sizes = |nic: &EcamFunction<'_>| {
        [0, 1, 2, 3, 4, 6].map(|it| nic.bar(it).map_or(0, |bar| bar.size()))
    };
    let found: Vec<_> = space.scan(0xc000_0000..0xd000_0000).iter().map(sizes).collect();
    assert_eq!(found, [[0x2_0000, 0, 0x4000, 0, 0, 0], [0, 0x1000, 0, 0, 0, 0]]);
    assert_eq!(*space.0.lock().unwrap(), before);
}

//! Both ends of a pair's lanes, with a third party that writes where it likes.
//!
//! Until it does, each fragment arrives whole and in order. Whatever it writes, an end reads only its
//! peer's lanes, and writes only its own.

use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::NonNull;

use barewire_queues::lanes::{LEAST_ROOM, Lanes, Mapping, Side, memory_for};

use crate::input::{Input, random_scripts};

const HEADER: usize = memory_for(0);
const LANE: usize = 2048;
/// As much lies on each side of the memory, which nothing may touch.
const GUARD: usize = 1024;
const UNTOUCHED: u8 = 0xee;

#[repr(align(64))]
struct Block([u8; GUARD + memory_for(LANE) + GUARD]);

struct Memory(NonNull<[u8]>);

// SAFETY: it is only reached as shared memory is.
unsafe impl Send for Memory {}
// SAFETY: the block outlives both ends, and is borrowed only between their calls.
unsafe impl Mapping for Memory {
    fn bytes(&self) -> NonNull<[u8]> {
        self.0
    }
}

/// Where in the block a side writes a lane.
fn place(side: usize, lane: usize) -> Range<usize> {
    let start = GUARD + HEADER + (2 * side + lane) * LANE;
    start..start + LANE
}

pub fn run(input: &[u8]) -> usize {
    let (mut input, mut block) = (Input(input), Block([UNTOUCHED; _]));
    let shared = GUARD..GUARD + memory_for(LANE);
    block.0[shared.clone()].fill(0);
    let block = NonNull::from(&mut block.0);
    // SAFETY: each borrow ends before the next call of an end.
    let bytes = || unsafe { &mut *block.as_ptr() };
    // SAFETY: it is inside the block.
    let start = unsafe { block.cast::<u8>().add(GUARD) };
    let (memory, narrow) = (NonNull::slice_from_raw_parts(start, shared.len()), input.below(LANE));
    let mut ends =
        [Side::First, Side::Second].map(|it| Lanes::new(Memory(memory), it, narrow).unwrap());
    let mut sent: [[VecDeque<Vec<u8>>; 2]; 2] = Default::default();
    let (mut is_honest, mut taken) = (true, 0);

    while let Some(step) = input.step() {
        let (side, lane) = (usize::from(step & 1), usize::from(step >> 1 & 1));
        let end = &mut ends[side];
        let is_sound = match step >> 2 {
            0..24 => {
                let (before, wanted) = (*bytes(), input.pick(&[1, 56, 57, 300, 700, 5000]));
                let Some(room) = end.room(lane, wanted) else { continue };
                assert!(room.len() >= LEAST_ROOM);
                let fragment = vec![input.byte(); wanted.min(room.len())];
                room.prefix(fragment.len()).copy_from(&fragment[..]);
                end.publish(lane, fragment.len(), step & 4 != 0, step & 24 == 0);
                sent[side][lane].push_back(fragment);
                let Range { start, end } = place(side, lane);
                let is_inside =
                    before[..start] == bytes()[..start] && before[end..] == bytes()[end..];
                assert!(is_inside, "a fragment was written outside its lane");
                true
            }
            24..48 => {
                let mut fragment = None;
                let outcome = end.read(lane, |it| {
                    assert!(it.bytes.len() < LANE, "a fragment is longer than its lane");
                    it.bytes.copy_to(fragment.insert(vec![0; it.bytes.len()]));
                    true
                });
                end.acknowledge(lane);
                if is_honest {
                    assert_eq!(fragment, sent[1 - side][lane].pop_front());
                }
                if let Some(fragment) = fragment.filter(|it| !it.is_empty()) {
                    let mut lines = place(1 - side, lane).step_by(64).map(|line| line + 8);
                    let lane = &bytes()[..place(1 - side, lane).end];
                    assert!(lines.any(|at| lane[at..].starts_with(&fragment)), "it left its lane");
                    taken += 1;
                }
                outcome.is_ok()
            }
            48..61 => end.heed(lane).is_ok() && end.inspect().is_ok(),
            // Every word that means anything is at the start of a line.
            _ => {
                let at = GUARD + 64 * input.below(shared.len() / 64) + input.below(8);
                input.spoil(&mut bytes()[at..]);
                is_honest = false;
                true
            }
        };
        assert!(is_sound || !is_honest, "an honest peer was called a scribbler");
    }
    let guards = [&bytes()[..GUARD], &bytes()[shared.end..]];
    assert_eq!(guards, [[UNTOUCHED; GUARD]; 2], "an end wrote outside the memory");
    taken
}

pub fn seeds() -> Vec<Vec<u8>> {
    random_scripts(300)
}

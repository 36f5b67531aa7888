//! Both ends of a pair's lanes, with a third party that writes where it likes.
//!
//! Until it does, each fragment arrives whole and in order. Whatever it writes, an end reads only its
//! peer's lanes and pool, and writes only its own.

use std::collections::VecDeque;
use std::ops::Range;
use std::ptr::NonNull;

use barewire_queues::lanes::{Lanes, MIN_ROOM, Mapping, Shape, Side};

use crate::input::{Input, random_scripts};

const SHAPE: Shape = Shape { lanes: [1024, 768], block: 384 };
const HEADER: usize = SHAPE.memory() - 2 * SHAPE.side();
/// As much lies on each side of the memory, which nothing may touch.
const GUARD: usize = 1024;
const UNTOUCHED: u8 = 0xee;

#[repr(align(64))]
struct Block([u8; GUARD + SHAPE.memory() + GUARD]);

struct Memory(NonNull<[u8]>);

// SAFETY: it is only reached as shared memory is.
unsafe impl Send for Memory {}
// SAFETY: the block outlives both ends, and is borrowed only between their calls.
unsafe impl Mapping for Memory {
    fn bytes(&self) -> NonNull<[u8]> {
        self.0
    }
}

/// Where in the block a side writes a lane, and its pool.
fn places(side: usize, lane: usize) -> [Range<usize>; 2] {
    let start = GUARD + HEADER + side * SHAPE.side();
    let ends = [start, start + SHAPE.lanes[0], start + SHAPE.lanes[0] + SHAPE.lanes[1]];
    [ends[lane]..ends[lane + 1], ends[2]..start + SHAPE.side()]
}

pub fn run(input: &[u8]) -> usize {
    let (mut input, mut block) = (Input(input), Block([UNTOUCHED; _]));
    let shared = GUARD..GUARD + SHAPE.memory();
    block.0[shared.clone()].fill(0);
    let block = NonNull::from(&mut block.0);
    // SAFETY: each borrow ends before the next call of an end.
    let bytes = || unsafe { &mut *block.as_ptr() };
    // SAFETY: it is inside the block.
    let start = unsafe { block.cast::<u8>().add(GUARD) };
    let memory = NonNull::slice_from_raw_parts(start, shared.len());
    let mut ends =
        [Side::First, Side::Second].map(|it| Lanes::new(Memory(memory), it, SHAPE).unwrap());
    let mut sent: [[VecDeque<Vec<u8>>; 2]; 2] = Default::default();
    let (mut is_honest, mut taken) = (true, 0);

    while let Some(step) = input.step() {
        let (side, lane) = (usize::from(step & 1), usize::from(step >> 1 & 1));
        let end = &mut ends[side];
        let is_sound = match step >> 2 {
            0..24 => {
                let (mut before, wanted) = (*bytes(), input.pick(&[1, 56, 57, 300, 700, 5000]));
                let is_pooled = step & 8 == 0;
                let room =
                    if is_pooled { end.pooled_room(lane, wanted) } else { end.room(lane, wanted) };
                let Some(room) = room else { continue };
                assert!(room.len() >= MIN_ROOM);
                let fragment = vec![input.byte(); wanted.min(room.len())];
                room.prefix(fragment.len()).copy_from(&fragment[..]);
                let publish = if is_pooled { Lanes::publish_pooled } else { Lanes::publish };
                publish(end, lane, fragment.len(), step & 4 != 0);
                sent[side][lane].push_back(fragment);
                for own in places(side, lane) {
                    before[own.clone()].copy_from_slice(&bytes()[own]);
                }
                assert!(before == *bytes(), "a fragment was written outside its lane and pool");
                true
            }
            24..48 => {
                let mut fragment = None;
                let outcome = end.read(lane, |it| {
                    assert!(it.bytes.len() < SHAPE.side(), "a fragment is longer than its side");
                    it.bytes.copy_to(fragment.insert(vec![0; it.bytes.len()]));
                    true
                });
                end.acknowledge(lane);
                if is_honest {
                    assert_eq!(fragment, sent[1 - side][lane].pop_front());
                }
                if let Some(fragment) = fragment.filter(|it| !it.is_empty()) {
                    let is_in = |(area, skip): (Range<usize>, usize)| {
                        let area = &bytes()[area];
                        (skip..area.len()).step_by(64).any(|at| area[at..].starts_with(&fragment))
                    };
                    assert!(
                        places(1 - side, lane).into_iter().zip([8, 0]).any(is_in),
                        "it left its lane"
                    );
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

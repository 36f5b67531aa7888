//! The limits: a cache line that goes to and fro, a ring of lines, and a copy by both cores at once.

use std::hint::black_box;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use barewire_dma::borrowed::{Room, View};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use crate::Load;

const LINES: u64 = 512;
const CHUNK: usize = 32 << 10;
const CHUNKS: u64 = 8;

#[repr(align(64))]
struct Line(AtomicU64);

#[repr(C, align(4096))]
struct Shared {
    chunks: [[u8; CHUNK]; CHUNKS as usize],
    lines: [Line; LINES as usize],
    _apart: [Line; 2],
    taken: Line,
}

/// Waits for `word` to reach `least`, and gives its value.
fn reach(word: &AtomicU64, least: u64) -> u64 {
    std::iter::repeat_with(|| word.load(Acquire)).find(|&value| value >= least).unwrap()
}

pub fn run(load: Load) -> f64 {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the mapping is new, and is never unmapped. Zeros are a value, and the references are to
    // its atomics alone.
    let (chunks, lines, taken) = unsafe {
        let map =
            mmap_anonymous(std::ptr::null_mut(), size_of::<Shared>(), access, MapFlags::SHARED);
        let shared = map.unwrap().cast::<Shared>();
        ((&raw mut (*shared).chunks).cast::<u8>(), &(*shared).lines, &(*shared).taken.0)
    };
    let is_server = load.fork();
    let mut buffer = vec![1; load.size];
    let line = |number: u64| &lines[(number % LINES) as usize].0;
    let chunk = |number: u64| {
        NonNull::new(chunks.wrapping_add((number % CHUNKS) as usize * CHUNK)).unwrap()
    };
    let (mut number, mut free) = (0, 0);

    match (is_server, load.is_ping_pong, load.size <= 8) {
        (true, true, _) => loop {
            number += 1;
            line(LINES / 2 + number % (LINES / 2))
                .store(reach(line(number % (LINES / 2)), number), Release);
        },
        (false, true, _) => load.measure(|count| {
            for _ in 0..count {
                number += 1;
                line(number % (LINES / 2)).store(number, Release);
                reach(line(LINES / 2 + number % (LINES / 2)), number);
            }
        }),
        (true, false, true) => loop {
            number += 1;
            if reach(line(number), number).is_multiple_of(64) {
                taken.store(number, Release);
            }
        },
        (false, false, true) => load.measure(|count| {
            for _ in 0..count {
                number += 1;
                if number > free {
                    free = reach(taken, number.saturating_sub(LINES)) + LINES;
                }
                line(number).store(number, Release);
            }
        }),
        (true, false, false) => loop {
            for part in black_box(&mut buffer).chunks_mut(CHUNK) {
                number += 1;
                reach(line(number), number);
                // SAFETY: the chunk is ours until it is said to be taken.
                unsafe { View::from_raw(chunk(number), part.len()) }.copy_to(part);
                taken.store(number, Release);
            }
        },
        (false, false, false) => load.measure(|count| {
            for part in (0..count).flat_map(|_| buffer.chunks(CHUNK)) {
                number += 1;
                reach(taken, number.saturating_sub(CHUNKS));
                // SAFETY: the chunk's last use has been taken.
                unsafe { Room::from_raw(chunk(number), part.len()) }.copy_from(part);
                line(number).store(number, Release);
            }
            reach(taken, number);
        }),
    }
}

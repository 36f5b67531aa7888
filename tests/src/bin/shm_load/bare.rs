//! The limits: a cache line that goes to and fro, a ring of lines, and a copy by both cores at once.
//! Nothing is matched, and a stream's short messages share a chunk.

use std::hint::black_box;
use std::ptr::NonNull;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Release};

use barewire_buffers::{Bypass, VolatileSlice, VolatileSliceMut};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};

use crate::Load;

const LINES: u64 = 512;
const CHUNK: usize = 32 << 10;
/// As many as fill a pair's memory.
const CHUNKS: u64 = 30;
/// What a ping-pong copies before the other core can start.
const PIECE: usize = 8 << 10;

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

/// One end of a ring, which the two use in turn or in one direction.
struct Ring {
    chunks: NonNull<u8>,
    lines: &'static [Line; LINES as usize],
    taken: &'static AtomicU64,
    /// Of the last line or chunk that it used.
    number: u64,
    free: u64,
    /// From one line to the next.
    stride: u64,
    bypass: Bypass,
}

impl Ring {
    fn new(stride: u64) -> Self {
        let (len, access) = (size_of::<Shared>(), ProtFlags::READ | ProtFlags::WRITE);
        // SAFETY: the mapping is new, and is never unmapped. Zeros are a value, and the references are
        // to its atomics alone.
        unsafe {
            let map = mmap_anonymous(std::ptr::null_mut(), len, access, MapFlags::SHARED);
            let shared = map.unwrap().cast::<Shared>();
            let chunks = NonNull::new((&raw mut (*shared).chunks).cast()).unwrap();
            Self {
                chunks,
                lines: &(*shared).lines,
                taken: &(*shared).taken.0,
                number: 0,
                free: 0,
                stride,
                bypass: Bypass::NEW,
            }
        }
    }

    fn next_line(&mut self) -> &'static AtomicU64 {
        self.number += 1;
        &self.lines[(self.number * self.stride % LINES) as usize].0
    }

    /// Waits until the line or chunk that is `count` before the next has been taken.
    fn await_room(&mut self, count: u64) {
        if self.number >= self.free {
            self.free = reach(self.taken, (self.number + 1).saturating_sub(count)) + count;
        }
    }

    fn signal(&mut self) {
        self.next_line().store(self.number, Release);
    }

    fn await_signal(&mut self) {
        reach(self.next_line(), self.number);
    }

    fn next_chunk(&self) -> NonNull<u8> {
        // SAFETY: the offset is that of a chunk.
        unsafe { self.chunks.add((self.number % CHUNKS) as usize * CHUNK) }
    }

    /// Sends `bytes` in chunks of up to `piece`, each of which has `copies` of its part.
    fn send(&mut self, bytes: &[u8], piece: usize, copies: usize) {
        for part in bytes.chunks(piece) {
            self.await_room(CHUNKS);
            // SAFETY: the chunk's last use has been taken.
            let mut room = unsafe { VolatileSliceMut::from_raw(self.next_chunk(), CHUNK) };
            let is_long = part.len() * copies >= Bypass::MIN_LEN;
            if is_long {
                room = self.bypass.begin(room);
            }
            (0..copies).for_each(|_| room.take(part.len()).copy_from(black_box(part)));
            is_long.then(|| self.bypass.end(part.len() * copies));
            self.signal();
        }
    }

    fn receive(&mut self, bytes: &mut [u8], piece: usize, copies: usize) {
        for part in bytes.chunks_mut(piece) {
            // SAFETY: it is read only after its signal, and is ours until it is said to be taken.
            let mut view = unsafe { VolatileSlice::from_raw(self.next_chunk(), CHUNK) };
            self.await_signal();
            (0..copies).for_each(|_| view.take(part.len()).unwrap().copy_to(part));
            self.taken.store(self.number, Release);
        }
    }
}

pub fn run(load: Load) -> f64 {
    // Lines are fetched in twos, so in a ping-pong the two sides' are kept apart.
    let mut ring = Ring::new(if load.is_ping_pong { LINES / 2 + 1 } else { 1 });
    let (is_server, buffer) = (load.fork(), &mut vec![1; load.size][..]);
    let copies = (CHUNK / load.size).max(1);
    match (is_server, load.is_ping_pong, load.size <= 8) {
        (true, true, true) => loop {
            ring.await_signal();
            ring.signal();
        },
        (false, true, true) => load.measure(|count| {
            for _ in 0..count {
                ring.signal();
                ring.await_signal();
            }
        }),
        (true, true, false) => loop {
            ring.receive(buffer, PIECE, 1);
            ring.send(buffer, PIECE, 1);
        },
        (false, true, false) => load.measure(|count| {
            for _ in 0..count {
                ring.send(buffer, PIECE, 1);
                ring.receive(buffer, PIECE, 1);
            }
        }),
        (true, false, true) => loop {
            ring.await_signal();
            if ring.number.is_multiple_of(64) {
                ring.taken.store(ring.number, Release);
            }
        },
        (false, false, true) => load.measure(|count| {
            for _ in 0..count {
                ring.await_room(LINES);
                ring.signal();
            }
        }),
        (true, false, false) => loop {
            ring.receive(buffer, CHUNK, copies);
        },
        (false, false, false) => {
            let rate = load.measure(|count| {
                (0..count).for_each(|_| ring.send(buffer, CHUNK, copies));
                reach(ring.taken, ring.number);
            });
            rate * copies as f64
        }
    }
}

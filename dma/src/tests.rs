//! The arena's parts, working together.

use std::boxed::Box;
use std::collections::BTreeSet;
use std::sync::Mutex;
use std::vec::Vec;

use barewire_firmware_if::Field;
use barewire_hal_core::{Iova, Region};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const FRAMES: usize = 700;
const STRIDE: usize = 320;

#[derive(Clone)]
#[repr(align(4096))]
struct Page(#[expect(dead_code, reason = "only its address is used")] [u8; 4096]);

fn with_arena<T>(test: impl FnOnce(&Arena) -> T) -> T {
    let layout = Layout::new(FRAMES, STRIDE, 8192, 2048).unwrap();
    let mut memory: [Box<[Page]>; 2] = [layout.dma_len(), layout.private_len()]
        .map(|len| std::vec![Page([0xaa; _]); len / 4096].into());
    let [dma, private] = memory.each_mut().map(|pages| {
        let len = size_of_val(&**pages);
        Region::new(core::ptr::NonNull::from(&mut **pages).cast(), len, 4096, None)
    });
    // SAFETY: the pages outlive the arena, and nothing else uses them.
    test(&unsafe { Arena::new(layout, dma, private) }.unwrap())
}

#[derive(Clone, Debug)]
enum Step {
    Allocate { cache: usize, count: usize },
    Free { cache: usize, count: usize },
    Drop(usize),
    Post(usize),
    Release { cache: usize, first: usize, count: usize },
}

fn step() -> impl Strategy<Value = Step> {
    prop_oneof![
        4 => (0..2usize, 0..=64usize).prop_map(|(cache, count)| Step::Allocate { cache, count }),
        2 => (0..2usize, 0..=64usize).prop_map(|(cache, count)| Step::Free { cache, count }),
        1 => (0..40usize).prop_map(Step::Drop),
        1 => (0..200usize).prop_map(Step::Post),
        1 => (0..2usize, 0..1000usize, 0..=256usize).prop_map(|(cache, first, count)| Step::Release { cache, first, count }),
    ]
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 100, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn no_buffer_has_two_owners_and_none_is_lost(steps in prop::collection::vec(step(), 0..150)) {
        with_arena(|arena| {
            let lease = Lease::new(arena).unwrap();
            let mut shadow = Shadow::new(&lease, 256).unwrap();
            let mut caches = [Cache::new(arena.pool()), Cache::new(arena.pool())];
            let (mut held, mut posted) = (Vec::new(), [None; 256]);
            for step in steps {
                let mut burst = Burst::with_limit(64);
                match step {
                    Step::Allocate { cache, count } => {
                        let mut burst = Burst::with_limit(count);
                        caches[cache].allocate_burst(&mut burst, 1);
                        held.extend(burst.drain());
                    }
                    Step::Free { cache, count } => {
                        burst.fill_with(count, || held.pop());
                        caches[cache].free_burst(&mut burst);
                    }
                    Step::Drop(count) => drop(held.drain(..count.min(held.len()))),
                    Step::Post(count) => {
                        for (slot, entry) in posted.iter_mut().enumerate().filter(|it| it.1.is_none()).take(count) {
                            let Some(frame) = held.pop() else { break };
                            *entry = Some(frame.as_ptr());
                            // SAFETY: there is one pool.
                            unsafe { shadow.post(slot, frame) };
                        }
                    }
                    Step::Release { cache, first, count } => {
                        (first..first + count).for_each(|slot| posted[slot % 256] = None);
                        // SAFETY: there is one pool, and no device.
                        unsafe { shadow.release(first, count, &mut caches[cache]) };
                    }
                }
                let out: Vec<_> = held.iter().map(|frame| frame.as_ptr()).chain(posted.into_iter().flatten()).collect();
                assert_eq!(out.iter().collect::<BTreeSet<_>>().len(), out.len());
            }
            caches.iter_mut().for_each(Cache::flush);
            assert_eq!(arena.pool().free() + held.len() + posted.iter().flatten().count(), FRAMES);
        });
    }

    #[test]
    fn a_frame_behaves_as_a_bounded_deque_of_bytes(edits in prop::collection::vec((0..3u8, 0..220usize), 0..30)) {
        with_arena(|arena| {
            let mut frame = Cache::new(arena.pool()).allocate(0).unwrap();
            let (mut model, mut head) = (Vec::new(), Pool::HEADROOM);
            for (serial, (kind, count)) in (0u8..).zip(edits) {
                let bytes = std::vec![serial; count];
                match kind {
                    0 if head + model.len() + count <= STRIDE => {
                        frame.extend_from_slice(&bytes).unwrap();
                        model.extend(bytes);
                    }
                    1 if count + 16 <= head => {
                        frame.grow_front(count).unwrap().fill(serial);
                        model.splice(..0, bytes);
                        head -= count;
                    }
                    2 if count <= model.len() => {
                        frame.trim_front(count).unwrap();
                        model.drain(..count);
                        head += count;
                    }
                    0 => assert!(frame.extend_from_slice(&bytes).is_err()),
                    1 => assert!(frame.grow_front(count).is_err()),
                    _ => assert!(frame.trim_front(count).is_err()),
                }
                assert_eq!(*frame, model);
            }
            drop(frame);
            assert_eq!(arena.pool().free(), FRAMES);
        });
    }
}

#[test]
fn a_slot_gives_its_buffer_once_and_never_past_its_end() {
    with_arena(|arena| {
        let mut lease = Lease::new(arena).unwrap();
        lease.set_base(Iova(1 << 40));
        let (mut shadow, mut cache) = (Shadow::new(&lease, 4).unwrap(), Cache::new(arena.pool()));
        let buffer = cache.take(1).next().unwrap();
        let expected = Iova(1 << 40) + (buffer.offset() + Pool::HEADROOM);
        let size = arena.pool().frame_size();
        // SAFETY: there is one pool, and no device.
        unsafe {
            assert_eq!(shadow.lend(1, buffer), expected);
            for (slot, head, len) in
                [(0, 128, 1), (1, 128, size + 1), (1, 127, 1), (1, usize::MAX, 2)]
            {
                assert!(shadow.take(slot, head, len).is_none());
            }
            assert_eq!(shadow.take(1, Pool::HEADROOM, size).unwrap().len(), size);
            assert!(shadow.take(1, Pool::HEADROOM, size).is_none());
        }
    });
}

#[test]
fn a_lease_drops_its_values_newest_first_and_its_room_comes_back_zeroed() {
    struct Noisy<'a>(u8, &'a Mutex<Vec<u8>>);

    impl Drop for Noisy<'_> {
        fn drop(&mut self) {
            self.1.lock().unwrap().push(self.0);
        }
    }

    let dropped = Mutex::new(Vec::new());
    with_arena(|arena| {
        for _ in 0..2 {
            let lease = Lease::new(arena).unwrap();
            let ring = lease.block(8192).unwrap().ring::<8>(0, 1024);
            assert_eq!(ring.read(1023, Field::<u64>::at(0)), 0);
            ring.write(1023, Field::at(0), u64::MAX);
            assert_eq!(lease.block(1).err(), Some(Exhausted::Room(1)));
            assert_eq!(lease.reserve_frames(FRAMES), Ok(()));
            (1..=2).for_each(|name| _ = lease.place(Noisy(name, &dropped)).unwrap());
            assert!(arena.is_leased());
            // SAFETY: there is no device, and nothing from the lease is used again.
            unsafe { lease.end() };
            assert!(!arena.is_leased());
        }
    });
    assert_eq!(*dropped.lock().unwrap(), [2, 1, 2, 1]);
}

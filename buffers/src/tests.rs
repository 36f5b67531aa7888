use std::vec;
use std::vec::Vec;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn parts_read_and_write_like_one_run(
        lens in prop::collection::vec(0..70usize, 0..5),
        ends in any::<[prop::sample::Index; 2]>(),
    ) {
        let total = lens.iter().sum::<usize>();
        let [a, b] = ends.map(|end| end.index(total + 1));
        let range = a.min(b)..a.max(b);
        let bytes: Vec<u8> = range.clone().map(|at| at as u8 | 0x80).collect();
        let mut model = vec![0; total];
        model[range.clone()].copy_from_slice(&bytes);

        let mut storage: Vec<_> = lens.iter().map(|&len| vec![0; len]).collect();
        let mut parts: Vec<_> = storage.iter_mut().map(|it| Buffer::from(&mut it[..])).collect();
        let mut buffer = Buffers::new(&mut parts).lend();
        prop_assert_eq!(buffer.len(), total);
        buffer.write(range.start, &bytes);
        let handle = buffer.into_buffers().unwrap();
        let gather: Vec<_> = handle.iter().collect();
        prop_assert_eq!(&gather.concat(), &model);

        for buffer in [gather[..].lend(), model[..].lend()] {
            let mut read = vec![0; range.len()];
            buffer.read(range.start, &mut read);
            prop_assert_eq!(&read, &bytes);
        }
    }
}

#[test]
fn only_an_exclusive_handle_comes_back() {
    let mut bytes = [1, 2, 3];
    assert!((&bytes).lend().into_buffer().is_none());
    // SAFETY: the user buffer is not used.
    assert!(unsafe { RawBuffer::new(bytes.as_mut_ptr(), 3) }.lend().into_buffer().is_none());
    assert_eq!(*(&mut bytes).lend().into_buffer().unwrap(), [1, 2, 3]);
}

#[test]
#[should_panic = "is_writable"]
fn shared_bytes_are_never_written() {
    b"read only".lend().write(0, b"x");
}

//! Atomics, against Rust's own arithmetic.

use barewire::fabric::AtomicOp::{self, *};
use barewire::fabric::{Access, Atomic, Buffer, Element, Failure, Operation, WorkerPlan};

use crate::bed::Bed;
use crate::host::Host;

const OPS: [AtomicOp; 19] = [
    Min,
    Max,
    Sum,
    Product,
    LogicalOr,
    LogicalAnd,
    BitOr,
    BitAnd,
    LogicalXor,
    BitXor,
    Read,
    Write,
    SwapIfEqual,
    SwapIfNotEqual,
    SwapIfLessOrEqual,
    SwapIfLess,
    SwapIfGreaterOrEqual,
    SwapIfGreater,
    MaskedSwap,
];

trait Number: Element + Copy + PartialOrd + Default + From<bool> {
    /// Six of each: targets, operands, and compare values that are below, at and above the targets.
    fn samples() -> [[Self; 6]; 3];
    fn bytes(values: &[Self]) -> Vec<u8>;
    /// The operations that differ between integers and floats, unless it lacks `op`.
    fn arithmetic(self, op: AtomicOp, operand: Self, compare: Self) -> Option<Self>;

    fn after(self, op: AtomicOp, operand: Self, compare: Self) -> Option<Self> {
        let (a, b) = (self != Self::default(), operand != Self::default());
        let takes = match op {
            LogicalOr => return Some((a || b).into()),
            LogicalAnd => return Some((a && b).into()),
            LogicalXor => return Some((a != b).into()),
            Min => operand < self,
            Max => operand > self,
            Read => false,
            Write => true,
            SwapIfEqual => compare == self,
            SwapIfNotEqual => compare != self,
            SwapIfLessOrEqual => compare <= self,
            SwapIfLess => compare < self,
            SwapIfGreaterOrEqual => compare >= self,
            SwapIfGreater => compare > self,
            _ => return self.arithmetic(op, operand, compare),
        };
        Some(if takes { operand } else { self })
    }
}

macro_rules! numbers {
    ($($type:ty),*: $samples:expr, |$t:ident, $op:ident, $o:ident, $c:pat_param| $arithmetic:expr) => {$(
        impl Number for $type {
            fn samples() -> [[Self; 6]; 3] {
                $samples
            }

            fn bytes(values: &[Self]) -> Vec<u8> {
                values.iter().flat_map(|it| it.to_ne_bytes()).collect()
            }

            fn arithmetic(self, $op: AtomicOp, $o: Self, $c: Self) -> Option<Self> {
                let $t = self;
                Some($arithmetic)
            }
        }
    )*};
}

numbers!(i8, u8, i16, u16, i32, u32, i64, u64, i128, u128:
    [[5, 5, 5, 0, Self::MAX, !2], [9, 0, !0, 0, 3, Self::MIN], [4, 5, 6, !0, Self::MIN, 1]],
    |target, op, operand, compare| match op {
        Sum => target.wrapping_add(operand),
        Product => target.wrapping_mul(operand),
        BitOr => target | operand,
        BitAnd => target & operand,
        BitXor => target ^ operand,
        _ => operand & compare | target & !compare,
    }
);

numbers!(f32, f64:
    [
        [0.1, 5.0, -5.0, 0.0, Self::MAX, -0.0],
        [0.2, 0.0, -7.5, 3.0, Self::MAX, 1.0],
        [0.0, 5.0, 6.0, -0.0, Self::NAN, -1.0],
    ],
    |target, op, operand, _| match op {
        Sum => target + operand,
        Product => target * operand,
        _ => return None,
    }
);

fn check<T: Number>(a: &Host, b: &Host) {
    let [targets, operands, compare] = T::samples();
    // The elements are at an odd offset, between guards.
    let framed = |values: &[T]| [&[0xee], &T::bytes(values)[..], &[0xee]].concat();
    let (region, mut remote) = b.window(framed(&targets), Access::ReadWrite);
    remote.offset = 1;
    for (op, fetches) in OPS.into_iter().flat_map(|op| [(op, true), (op, false)]) {
        b.worker().store(region, 0, &framed(&targets)).unwrap();
        let atomic = Atomic::comparing(op, &operands, if op.compares() { &compare } else { &[] });
        let posted = if fetches {
            a.worker()
                .fetch_atomic(a.peer, atomic, Buffer::zeroed(size_of_val(&targets)), remote)
                .post()
        } else {
            a.worker().atomic(a.peer, atomic, remote).post()
        };
        let results = (0..6).map(|it| targets[it].after(op, operands[it], compare[it]));
        let Some(results) = results.collect::<Option<Vec<_>>>().filter(|_| fetches || op != Read)
        else {
            assert_eq!(posted.unwrap_err().failure(), Failure::Unsupported);
            continue;
        };
        posted.unwrap();
        let done = a.done(if fetches { Operation::FetchAtomic } else { Operation::Atomic });
        assert_eq!(done.bytes(), T::bytes(if fetches { &targets } else { &[] }));
        assert_eq!(b.contents(region), framed(&results), "{op:?} of {:?}", T::DATATYPE);
    }
}

pub fn every_atomic_works_on_every_type(bed: &Bed) {
    let (a, b) = bed.pair();
    let signed = [check::<i8>, check::<i16>, check::<i32>, check::<i64>, check::<i128>];
    let unsigned = [check::<u8>, check::<u16>, check::<u32>, check::<u64>, check::<u128>];
    let floats = [check::<f32>, check::<f64>];
    signed.iter().chain(&unsigned).chain(&floats).for_each(|check| check(&a, &b));
}

pub fn an_atomic_that_makes_no_sense_is_refused(bed: &Bed) {
    let (a, _b) = bed.pair();
    let fetch = |atomic, room| {
        let posted = a
            .worker()
            .fetch_atomic(a.peer, atomic, Buffer::zeroed(room), Default::default())
            .post();
        posted.unwrap_err().failure()
    };
    let too_long = Failure::TooLong { most: Atomic::MOST_BYTES as u32 };
    assert_eq!(fetch(Atomic::new(Sum, &[0u8; Atomic::MOST_BYTES + 1]), 200), too_long);
    assert_eq!(fetch(Atomic::new(Sum, &[0u64]), 7), Failure::Range);
    assert_eq!(fetch(Atomic::new(SwapIfEqual, &[0u64]), 8), Failure::Unsupported);
    assert_eq!(
        fetch(Atomic::from_bytes(Sum, u64::DATATYPE, &[0; 7], &[]), 8),
        Failure::Unsupported
    );
}

/// Has each of `hosts` add one to a word of `target` `each` times, and checks what they fetched.
pub fn count_together(hosts: &[&Host], target: &Host, each: u64) {
    let (region, remote) = target.window(vec![0; 8], Access::ReadWrite);
    let add = Atomic::new(Sum, &[1u64]);
    for host in hosts.repeat(each as usize) {
        let peer = host.meet(target);
        host.worker().fetch_atomic(peer, add, Buffer::zeroed(8), remote).post().unwrap();
    }
    let fetched = |host: &Host| {
        u64::from_ne_bytes(host.done(Operation::FetchAtomic).bytes().try_into().unwrap())
    };
    let mut results: Vec<_> = hosts.repeat(each as usize).into_iter().map(fetched).collect();
    results.sort_unstable();
    assert!(results.iter().copied().eq(0..each * hosts.len() as u64), "{results:?}");
    assert_eq!(target.contents(region), (results.len() as u64).to_ne_bytes());
}

pub fn fetch_adds_from_several_peers_each_get_a_value_of_their_own(bed: &Bed) {
    let [a, b, target] = [(); 3].map(|()| bed.host(&WorkerPlan::new()));
    count_together(&[&a, &b, &target], &target, 300);
}

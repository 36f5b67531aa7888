//! What atomics do to their elements.

use core::cmp::Ordering;

use barewire_buffers::UserBuffer;
use zerocopy::IntoBytes;

use crate::Access;

/// The type of an atomic's elements, which are in the host's byte order and need not be aligned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each is the Rust type of that name")]
pub enum Datatype {
    I8,
    U8,
    I16,
    U16,
    I32,
    U32,
    I64,
    U64,
    I128,
    U128,
    F32,
    F64,
}

impl Datatype {
    /// In the order of their numbers on the wire.
    const ALL: [Self; 12] = {
        use Datatype::*;
        [I8, U8, I16, U16, I32, U32, I64, U64, I128, U128, F32, F64]
    };

    /// The bytes of one element.
    pub const fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 => 8,
            Self::I128 | Self::U128 => 16,
        }
    }

    /// Whether `op` means anything for it: floats have no bitwise operations.
    pub const fn supports(self, op: AtomicOp) -> bool {
        use AtomicOp::*;
        !(matches!(self, Self::F32 | Self::F64)
            && matches!(op, BitOr | BitAnd | BitXor | MaskedSwap))
    }

    fn float(self, bits: u128) -> Option<f64> {
        match self {
            Self::F32 => Some(f32::from_bits(bits as u32).into()),
            Self::F64 => Some(f64::from_bits(bits as u64)),
            _ => None,
        }
    }

    /// A sum or a product of two `f32`s, rounded to `f64` and then to `f32`, is rounded correctly.
    fn float_bits(self, value: f64) -> u128 {
        if self == Self::F32 { (value as f32).to_bits().into() } else { value.to_bits().into() }
    }

    fn compare(self, a: u128, b: u128) -> Option<Ordering> {
        let signed = |bits: u128| (bits << (128 - 8 * self.size())).cast_signed();
        match self {
            Self::F32 | Self::F64 => self.float(a).partial_cmp(&self.float(b)),
            Self::I8 | Self::I16 | Self::I32 | Self::I64 | Self::I128 => {
                Some(signed(a).cmp(&signed(b)))
            }
            _ => Some(a.cmp(&b)),
        }
    }
}

/// What an atomic does to each target element. Integers wrap, and logical results are 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum AtomicOp {
    /// Takes the operand if that is less.
    Min,
    /// Takes the operand if that is greater.
    Max,
    /// Adds the operand.
    Sum,
    /// Multiplies by the operand.
    Product,
    /// Whether either is not zero.
    LogicalOr,
    /// Whether neither is zero.
    LogicalAnd,
    /// `target | operand`.
    BitOr,
    /// `target & operand`.
    BitAnd,
    /// Whether exactly one is zero.
    LogicalXor,
    /// `target ^ operand`.
    BitXor,
    /// Changes nothing. The operands only say how many elements to fetch.
    Read,
    /// Takes the operand.
    Write,
    /// Takes the operand if `compare == target`.
    SwapIfEqual,
    /// Takes the operand if `compare != target`.
    SwapIfNotEqual,
    /// Takes the operand if `compare <= target`.
    SwapIfLessOrEqual,
    /// Takes the operand if `compare < target`.
    SwapIfLess,
    /// Takes the operand if `compare >= target`.
    SwapIfGreaterOrEqual,
    /// Takes the operand if `compare > target`.
    SwapIfGreater,
    /// Takes the bits of the operand that are set in `compare`.
    MaskedSwap,
}

impl AtomicOp {
    /// In the order of their numbers on the wire.
    #[rustfmt::skip]
    const ALL: [Self; 19] = {
        use AtomicOp::*;
        [
            Min, Max, Sum, Product, LogicalOr, LogicalAnd, BitOr, BitAnd, LogicalXor, BitXor, Read, Write,
            SwapIfEqual, SwapIfNotEqual, SwapIfLessOrEqual, SwapIfLess, SwapIfGreaterOrEqual,
            SwapIfGreater, MaskedSwap,
        ]
    };

    /// Whether it needs values to compare with.
    pub const fn compares(self) -> bool {
        self as u8 >= Self::SwapIfEqual as u8
    }

    fn apply(self, of: Datatype, target: u128, operand: u128, compare: u128) -> u128 {
        let take_if = |left, test: fn(Ordering) -> bool| {
            if of.compare(left, target).is_some_and(test) { operand } else { target }
        };
        let floats = of.float(target).zip(of.float(operand));
        let logical = |combine: fn(bool, bool) -> bool| {
            let [a, b] = [target, operand].map(|bits| of.compare(bits, 0) != Some(Ordering::Equal));
            let truth = u8::from(combine(a, b));
            floats.map_or(truth.into(), |_| of.float_bits(truth.into()))
        };
        match self {
            Self::Min => take_if(operand, Ordering::is_lt),
            Self::Max => take_if(operand, Ordering::is_gt),
            Self::Sum => floats.map_or(target.wrapping_add(operand), |(a, b)| of.float_bits(a + b)),
            Self::Product => {
                floats.map_or(target.wrapping_mul(operand), |(a, b)| of.float_bits(a * b))
            }
            Self::LogicalOr => logical(|a, b| a | b),
            Self::LogicalAnd => logical(|a, b| a & b),
            Self::LogicalXor => logical(|a, b| a ^ b),
            Self::BitOr => target | operand,
            Self::BitAnd => target & operand,
            Self::BitXor => target ^ operand,
            Self::Read => target,
            Self::Write => operand,
            Self::SwapIfEqual => take_if(compare, Ordering::is_eq),
            // A NaN is unequal to everything.
            Self::SwapIfNotEqual if of.compare(compare, target).is_none() => operand,
            Self::SwapIfNotEqual => take_if(compare, Ordering::is_ne),
            Self::SwapIfLessOrEqual => take_if(compare, Ordering::is_le),
            Self::SwapIfLess => take_if(compare, Ordering::is_lt),
            Self::SwapIfGreaterOrEqual => take_if(compare, Ordering::is_ge),
            Self::SwapIfGreater => take_if(compare, Ordering::is_gt),
            Self::MaskedSwap => operand & compare | target & !compare,
        }
    }
}

/// A Rust type that atomics work on: any integer of a fixed width, `f32` or `f64`.
pub trait Element: sealed::Sealed {
    /// Its name on the wire.
    const DATATYPE: Datatype;
}

mod sealed {
    pub trait Sealed: Sized {
        fn wire_bytes(elements: &[Self]) -> &[u8];
    }
}

macro_rules! elements {
    ($($type:ty = $name:ident),*) => {$(
        impl sealed::Sealed for $type {
            #[inline]
            fn wire_bytes(elements: &[Self]) -> &[u8] {
                elements.as_bytes()
            }
        }

        impl Element for $type {
            const DATATYPE: Datatype = Datatype::$name;
        }
    )*};
}
elements!(i8 = I8, u8 = U8, i16 = I16, u16 = U16, i32 = I32, u32 = U32, i64 = I64, u64 = U64);
elements!(i128 = I128, u128 = U128, f32 = F32, f64 = F64);

/// An operation on one or more consecutive elements. Its operands are copied when it is posted.
#[derive(Clone, Copy, Debug)]
pub struct Atomic<'a> {
    pub(crate) op: AtomicOp,
    pub(crate) datatype: Datatype,
    pub(crate) operands: &'a [u8],
    pub(crate) compare: &'a [u8],
}

impl<'a> Atomic<'a> {
    /// The most bytes of operands that one atomic has.
    pub const MOST_BYTES: usize = 96;

    /// Applies `op` to as many elements as there are `operands`.
    pub fn new<T: Element>(op: AtomicOp, operands: &'a [T]) -> Self {
        Self::comparing(op, operands, &[])
    }

    /// As [`new`](Self::new), for an `op` that [compares](AtomicOp::compares) each element with one
    /// of `compare`.
    pub fn comparing<T: Element>(op: AtomicOp, operands: &'a [T], compare: &'a [T]) -> Self {
        Self::from_bytes(op, T::DATATYPE, T::wire_bytes(operands), T::wire_bytes(compare))
    }

    /// As [`comparing`](Self::comparing), for a type that is chosen at run time.
    pub const fn from_bytes(
        op: AtomicOp,
        datatype: Datatype,
        operands: &'a [u8],
        compare: &'a [u8],
    ) -> Self {
        Self { op, datatype, operands, compare }
    }

    /// The operation and the type, as the wire has them.
    pub(crate) const fn code(&self) -> u64 {
        self.op as u64 | (self.datatype as u64) << 8
    }

    /// The valid atomic that has this [`code`](Self::code), and its operands then its compare values
    /// in `bytes`.
    pub(crate) fn decode(code: u64, bytes: &'a [u8]) -> Option<Self> {
        let [op, datatype] = u16::try_from(code).ok()?.to_le_bytes();
        let op = *AtomicOp::ALL.get(usize::from(op))?;
        let (operands, compare) = bytes.split_at(bytes.len() >> u8::from(op.compares()));
        let datatype = *Datatype::ALL.get(usize::from(datatype))?;
        Some(Self { op, datatype, operands, compare })
            .filter(|it| it.is_valid() && operands.len() <= Self::MOST_BYTES)
    }

    pub(crate) const fn is_valid(&self) -> bool {
        let len = self.operands.len();
        self.datatype.supports(self.op)
            && len.is_multiple_of(self.datatype.size())
            && self.compare.len() == if self.op.compares() { len } else { 0 }
    }

    /// The right that it takes.
    pub(crate) const fn needs(&self, fetches: bool) -> Access {
        match (fetches, self.op) {
            (false, _) => Access::Write,
            (true, AtomicOp::Read) => Access::Read,
            (true, _) => Access::ReadWrite,
        }
    }

    /// Changes each element from `offset` in `memory`, which has them all, by one of the processor's
    /// own atomics, and fills `old`. It does nothing if they are too wide for that, or not aligned.
    pub(crate) fn apply_atomically(
        &self,
        memory: &mut UserBuffer,
        offset: usize,
        old: &mut [u8],
    ) -> Option<()> {
        let size = self.datatype.size();
        old.chunks_mut(size).zip((0..).step_by(size)).try_for_each(|(old, at)| {
            let compare = self.compare.get(at..at + size).unwrap_or_default();
            let one = Self { operands: &self.operands[at..at + size], compare, ..*self };
            memory.update(offset + at, old, |element| one.apply(element)).then_some(())
        })
    }

    /// Changes `targets`, which is as long as the operands.
    pub(crate) fn apply(&self, targets: &mut [u8]) {
        let size = self.datatype.size();
        // Where an element lies among the bytes of a `u128` that has its value.
        let low = if cfg!(target_endian = "little") { 0..size } else { 16 - size..16 };
        let widen = |element: Option<&[u8]>| {
            let mut bytes = [0; 16];
            element.inspect(|element| bytes[low.clone()].copy_from_slice(element));
            u128::from_ne_bytes(bytes)
        };
        let (mut operands, mut compare) = (self.operands.chunks(size), self.compare.chunks(size));
        for target in targets.chunks_mut(size) {
            let [old, operand, compare] =
                [Some(&*target), operands.next(), compare.next()].map(widen);
            let new = self.op.apply(self.datatype, old, operand, compare);
            target.copy_from_slice(&new.to_ne_bytes()[low.clone()]);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::AtomicOp::*;
    use super::*;

    #[track_caller]
    fn check<T: Element + Copy + IntoBytes + zerocopy::Immutable>(
        op: AtomicOp,
        [target, operand, compare, expected]: [T; 4],
    ) {
        let mut bytes = std::vec::Vec::from(target.as_bytes());
        Atomic::comparing(op, &[operand], &[compare]).apply(&mut bytes);
        assert_eq!(bytes, expected.as_bytes(), "{op:?}");
    }

    #[test]
    fn integers_keep_their_sign_and_wrap_at_their_width() {
        check(Min, [1i8, -1, 0, -1]);
        check(Min, [1u8, 255, 0, 1]);
        check(Max, [i128::MIN, 3, 0, 3]);
        check(Sum, [u16::MAX, 2, 0, 1]);
        check(Product, [-3i32, 5, 0, -15]);
        check(LogicalXor, [7u64, 0, 0, 1]);
        check(MaskedSwap, [0x1234u16, 0xabcd, 0x0ff0, 0x1bc4]);
    }

    #[test]
    fn floats_follow_their_own_arithmetic() {
        check(Sum, [0.1f32, 0.2, 0.0, 0.1 + 0.2]);
        check(Min, [-1.0f64, -2.0, 0.0, -2.0]);
        check(LogicalOr, [-0.0f32, 0.0, 0.0, 0.0]);
        check(LogicalAnd, [2.0f64, -3.0, 0.0, 1.0]);
        check(SwapIfEqual, [0.0f32, 5.0, -0.0, 5.0]);
        check(SwapIfNotEqual, [f64::NAN, 5.0, f64::NAN, 5.0]);
    }

    #[test]
    fn the_compare_value_is_the_left_operand() {
        check(SwapIfLess, [5i32, 9, 4, 9]);
        check(SwapIfLess, [5i32, 9, 5, 5]);
        check(SwapIfLessOrEqual, [5i32, 9, 5, 9]);
        check(SwapIfGreater, [5i32, 9, 4, 5]);
        check(SwapIfGreaterOrEqual, [5i32, 9, 6, 9]);
    }
}

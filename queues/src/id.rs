//! Indices that cannot be mixed up.

/// The index of a record in one kind of table.
pub trait Id: Copy + Eq {
    /// The id of the record at `index`.
    fn from_index(index: u32) -> Self;
    /// Where its record is.
    fn index(self) -> u32;

    /// The same, to index a slice with.
    #[inline(always)]
    fn at(self) -> usize {
        self.index() as usize
    }
}

impl Id for u32 {
    #[inline(always)]
    fn from_index(index: u32) -> Self {
        index
    }

    #[inline(always)]
    fn index(self) -> u32 {
        self
    }
}

/// Declares types that are each an [`Id`].
#[macro_export]
macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident;)*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub struct $name(pub u32);

        impl $crate::Id for $name {
            #[inline(always)]
            fn from_index(index: u32) -> Self {
                Self(index)
            }

            #[inline(always)]
            fn index(self) -> u32 {
                self.0
            }
        }
    )*};
}

//! libfabric's binary interface, under its own names, so that no C header is needed to build.
//!
//! Each macro also lists what it declares, and the `abi` test has a C compiler check those lists
//! against the installed headers. A field marked `since` is missing from older libraries, whose
//! structs end before it.

#![allow(non_camel_case_types, dead_code, reason = "the names and the fields are C's")]

/// A version as libfabric encodes it.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// A field's name, the first version that has it, its offset and its size.
pub type Field = (&'static str, u32, usize, usize);
/// A struct's name, its size and its fields.
pub type Layout = (&'static str, usize, &'static [Field]);

macro_rules! since {
    () => {
        0
    };
    ($major:literal $minor:literal) => {
        super::version($major, $minor)
    };
}

macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr $(, since $major:literal $minor:literal)?;)* })*) => {
        $($(pub const $name: $type = $value;)*)*

        pub const VALUES: &[(&str, u32, u64)] =
            &[$($((stringify!($name), since!($($major $minor)?), $name as u64),)*)*];
    };
}

macro_rules! structs {
    ($list:ident: $($name:ident {
        $($field:ident: $type:ty $(; since $major:literal $minor:literal)?,)*
    })*) => {
        $(
            #[derive(Clone, Copy, Default)]
            #[repr(C)]
            pub struct $name {
                $(pub $field: $type,)*
            }
        )*

        pub const $list: &[super::Layout] = &[$((stringify!($name), size_of::<$name>(), &[$((
            stringify!($field),
            since!($($major $minor)?),
            std::mem::offset_of!($name, $field),
            size_of::<$type>(),
        ),)*]),)*];
    };
}

mod constants;
mod structs;
mod tables;

pub use self::constants::*;
pub use self::structs::*;
pub use self::tables::*;

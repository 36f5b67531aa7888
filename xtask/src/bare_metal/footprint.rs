//! How large a kernel is, by its ELF sections.

use std::fmt;

use anyhow::{Context, Result};
use object::{Object, ObjectSection, ObjectSegment, SectionKind};

/// Sizes in bytes.
pub struct Footprint {
    /// Instructions.
    pub code: u64,
    /// Messages, tables and other constants.
    pub constants: u64,
    /// From its first byte to its last when it runs, the above included. It maps no other memory.
    pub memory: u64,
}

impl Footprint {
    pub fn of(image: &[u8]) -> Result<Self> {
        let elf = object::File::parse(image)?;
        let start = elf.segments().map(|it| it.address()).min();
        let end = elf.segments().map(|it| it.address() + it.size()).max();
        let (start, end) = start.zip(end).context("the kernel has no segments")?;
        let loaded: u64 = elf.segments().map(|it| it.file_range().1).sum();
        let text = elf.sections().filter(|it| it.kind() == SectionKind::Text);
        let code = text.map(|it| it.size()).sum();
        Ok(Self { code, constants: loaded - code, memory: end - start })
    }
}

impl fmt::Display for Footprint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { code, constants, memory } = self;
        write!(f, "{code} bytes of code and {constants} of constants, in {memory} of memory")
    }
}

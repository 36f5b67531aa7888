//! The guest's file system.

use std::path::Path;

use anyhow::{Context, Result};
use xshell::{Shell, cmd};

use crate::tools::GuestFiles;

/// A cpio archive in the "newc" format, which the kernel unpacks as its root.
#[derive(Clone, Default)]
pub struct Initramfs {
    archive: Vec<u8>,
    paths: Vec<String>,
}

const DIRECTORY: usize = 0o040_755;
const EXECUTABLE: usize = 0o100_755;

impl Initramfs {
    pub fn new(sh: &Shell, files: &GuestFiles) -> Result<Self> {
        let mut root = Self::default();
        root.add("/init", include_bytes!("init.sh"));
        root.add("/bin/busybox", &sh.read_binary_file(&files.busybox)?);
        for module in &files.modules {
            root.add(&format!("/modules/{}", file_name(module)?), &sh.read_binary_file(module)?);
        }
        Ok(root)
    }

    /// Puts a file of this host on the guest's path, with any libraries that it loads.
    pub fn add_program(&mut self, sh: &Shell, name: &str, program: &Path) -> Result<()> {
        self.add(&format!("/usr/bin/{name}"), &sh.read_binary_file(program)?);
        let needs = cmd!(sh, "ldd {program}").ignore_status().ignore_stderr().read()?;
        for library in needs.split_whitespace().filter(|word| word.starts_with('/')) {
            self.add(library, &sh.read_binary_file(library)?);
        }
        Ok(())
    }

    pub fn add(&mut self, path: &str, contents: &[u8]) {
        for (end, _) in path.match_indices('/').skip(1) {
            self.entry(&path[..end], DIRECTORY, &[]);
        }
        self.entry(path, EXECUTABLE, contents);
    }

    pub fn finish(mut self) -> Vec<u8> {
        self.entry("TRAILER!!!", 0, &[]);
        self.archive
    }

    fn entry(&mut self, path: &str, mode: usize, contents: &[u8]) {
        if self.paths.iter().any(|earlier| earlier == path) {
            return;
        }
        self.paths.push(path.into());
        // Inode, mode, owner, group, links, time, size, four device numbers, name's size, checksum.
        let fields =
            [self.paths.len(), mode, 0, 0, 1, 0, contents.len(), 0, 0, 0, 0, path.len() + 1, 0];
        let header = format!("070701{}{path}\0", fields.map(|it| format!("{it:08x}")).concat());
        for part in [header.as_bytes(), contents] {
            self.archive.extend(part);
            self.archive.resize(self.archive.len().next_multiple_of(4), 0);
        }
    }
}

pub fn file_name(path: &Path) -> Result<&str> {
    path.file_name().and_then(|it| it.to_str()).with_context(|| format!("{path:?} names no file"))
}

//! libfabric. conda-forge has a recent library, and only Debian has headers.

use std::path::PathBuf;

use anyhow::Result;
use xshell::Shell;

use super::{conda, unpacked};

/// The directory that has `rdma/fabric.h`.
pub fn headers(sh: &Shell) -> Result<PathBuf> {
    Ok(unpacked(sh, "libfabric-dev", &["libfabric-dev"])?.join("usr/include"))
}

/// The directory that has version 2.6 of `libfabric.so.1`.
pub fn library(sh: &Shell) -> Result<PathBuf> {
    Ok(conda::environment(sh, "libfabric-2.6", &["libfabric=2.6"])?.join("lib"))
}

//! Building for other targets, with the standard library from its source.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use xshell::{Cmd, Shell, cmd};

use super::{Unavailable, conda, find};
use crate::workspace::side_target;

const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// `cargo SUBCOMMAND` for `targets`, on a standard library that is `core` alone.
///
/// `core` is built from source even where rustup has the target, because rustup's copy comes with
/// `alloc`, and a crate that used it would build.
pub fn cargo_on_core<'a>(sh: &'a Shell, subcommand: &str, targets: &[&str]) -> Result<Cmd<'a>> {
    let targets = targets.iter().flat_map(|target| ["--target", target]);
    let cargo = with_source(sh, cmd!(sh, "cargo {subcommand} -Zbuild-std=core {targets...}"))?;
    Ok(cargo.env("CARGO_TARGET_DIR", side_target(sh, "no-std")))
}

/// `cargo SUBCOMMAND` for `target`, on a whole standard library: rustup's, if it has that.
pub fn cargo_on_std<'a>(sh: &'a Shell, subcommand: &str, target: &str) -> Result<Cmd<'a>> {
    let cargo = cmd!(sh, "cargo {subcommand} --target {target}");
    let installed = cmd!(sh, "rustc --print target-libdir --target {target}").read()?;
    if sh.path_exists(installed) {
        return Ok(cargo);
    }
    // Unless `test` is named, a suite with a harness of its own gets a second build of everything.
    with_source(sh, cargo.arg("-Zbuild-std=std,test"))
}

fn with_source<'a>(sh: &Shell, cargo: Cmd<'a>) -> Result<Cmd<'a>> {
    Ok(cargo.env("RUSTC_BOOTSTRAP", "1").env("__CARGO_TESTS_ONLY_SRC_ROOT", library(sh)?))
}

/// The source of this compiler's standard library.
fn library(sh: &Shell) -> Result<PathBuf> {
    let installed = Path::new(&cmd!(sh, "rustc --print sysroot").read()?).join(LIBRARY);
    if installed.exists() {
        return Ok(installed);
    }
    if find(sh, "micromamba").is_some() {
        let banner = cmd!(sh, "rustc --version").read()?;
        let version = banner.split(' ').nth(1).context("rustc printed no version")?;
        let (name, package) = (format!("rust-src-{version}"), format!("rust-src={version}"));
        let prefix = conda::environment(sh, &name, &["--no-deps", &package])?;
        return Ok(prefix.join(LIBRARY));
    }
    println!("xtask: installing rust-src with rustup");
    cmd!(sh, "rustup component add rust-src").run().map_err(|_| {
        Unavailable::new("the standard library's source", "run `rustup component add rust-src`")
    })?;
    Ok(installed)
}

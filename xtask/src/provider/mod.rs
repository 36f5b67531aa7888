//! The libfabric provider: installing it, and putting it before programs that we did not write.

pub mod fabtests;
pub mod lan;
pub mod mpi;
pub mod running;
pub mod suite;

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};
use xshell::{Shell, cmd};

use crate::workspace::side_target;

pub const LIBRARY: &str = "libbarewire_fi.so";

#[derive(clap::Args)]
pub struct Install {
    /// Put the library in DIR/lib/libfabric, where a libfabric under DIR looks by itself
    #[arg(long, value_name = "DIR")]
    prefix: PathBuf,
}

pub fn install(sh: &Shell, options: &Install) -> Result<()> {
    let directory = std::path::absolute(&options.prefix)?.join("lib/libfabric");
    fs::create_dir_all(&directory).with_context(|| format!("making {}", directory.display()))?;
    cmd!(sh, "cargo build --release --package barewire-provider").run()?;
    copy(&side_target(sh, "release").join(LIBRARY), &directory)?;
    println!("Installed {}. To use it:\n", directory.join(LIBRARY).display());
    let quoted = directory.display().to_string().replace('\'', r"'\''");
    println!("    export FI_PROVIDER_PATH='{quoted}' FI_PROVIDER=barewire");
    Ok(())
}

/// Replaces the library in `directory` at one stroke, so that programs which have it loaded run on.
fn copy(library: &Path, directory: &Path) -> Result<()> {
    let failed = || format!("copying {} to {}", library.display(), directory.display());
    let copy = tempfile::NamedTempFile::new_in(directory).with_context(failed)?;
    fs::copy(library, &copy).with_context(failed)?;
    copy.as_file().set_permissions(PermissionsExt::from_mode(0o755))?;
    copy.persist(directory.join(LIBRARY)).map(drop).with_context(failed)
}

/// A scratch directory that has a fresh build of the library, for `FI_PROVIDER_PATH`.
pub struct Stage(tempfile::TempDir);

impl Stage {
    /// The whole workspace and a test are selected, so as to share the build of `cargo test --workspace`.
    pub fn debug(sh: &Shell) -> Result<Self> {
        cmd!(sh, "cargo build --workspace --lib --test abi").run()?;
        Self::of(&side_target(sh, "debug").join(LIBRARY))
    }

    pub fn of(library: &Path) -> Result<Self> {
        let stage = tempfile::tempdir()?;
        copy(library, stage.path()).map(|()| Self(stage))
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    /// `program`, in here and with the provider within reach. It is stopped after `seconds`.
    pub fn command(&self, program: impl AsRef<Path>, seconds: u32) -> Command {
        let mut command = Command::new("timeout");
        command.args(["--verbose", "--kill-after=5", &seconds.to_string()]).arg(program.as_ref());
        command.env("FI_PROVIDER_PATH", self.path()).env("TMPDIR", self.path());
        command.current_dir(self.path()).stdin(Stdio::null());
        command
    }
}

/// Runs `command`, which must succeed, and gives all that it printed.
pub fn transcript(command: &mut Command) -> Result<String> {
    let output = command.output().with_context(|| format!("starting {command:?}"))?;
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    if !output.status.success() {
        bail!("{command:?} ended with {}:\n{text}", output.status);
    }
    Ok(text)
}

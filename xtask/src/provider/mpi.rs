//! conda-forge's Open MPI and MPICH, and the flags that leave each no way to fall back.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::Stage;
use super::lan::Lan;
use crate::tools::conda;

/// What carries an MPI program's messages.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Stack<'a> {
    /// Open MPI, with this provider matching tags.
    Mtl(&'a str),
    /// Open MPI, matching tags itself and moving bytes through this provider.
    Btl(&'a str),
    Mpich(&'a str),
    /// Open MPI, with these flags.
    OpenMpi(&'a str),
}

impl Stack<'_> {
    /// Where its MPI is installed.
    pub fn prefix(self, sh: &Shell) -> Result<PathBuf> {
        match self {
            Self::Mpich(_) => conda::environment(sh, "mpich-5.0", &["mpich=5.0", "libfabric=2.6"]),
            _ => {
                conda::environment(sh, "openmpi-5.0", &["openmpi=5.0", "libfabric=2.6", "ucx=1.22"])
            }
        }
    }

    pub fn compile(self, sh: &Shell, source: &str, program: &Path) -> Result<()> {
        let prefix = self.prefix(sh)?;
        let paths = ["-I{}/include", "-L{}/lib", "-Wl,-rpath,{}/lib"];
        let paths = paths.map(|it| it.replace("{}", &prefix.to_string_lossy()));
        Ok(cmd!(sh, "cc -O2 -Wall -pthread -o {program} {source} {paths...} -lmpi")
            .quiet()
            .run()?)
    }

    /// The launcher, up to the program's name. Its ranks are shared out among the hosts of `lan`, in the
    /// first of which it is to run.
    pub fn launcher(
        self,
        sh: &Shell,
        stage: &Stage,
        lan: &Lan,
        ranks: usize,
        seconds: u32,
    ) -> Result<Command> {
        let mut command = stage.command(self.prefix(sh)?.join("bin/mpiexec"), seconds);
        let (hosts, shell) = (lan.addresses(), lan.remote_shell(stage.path())?);
        command.args(["-n", &ranks.to_string()]);
        if let Self::Mtl(provider) | Self::Btl(provider) | Self::Mpich(provider) = self {
            command.env("FI_PROVIDER", provider);
        }
        if let Self::Mpich(_) = self {
            command.envs([("MPIR_CVAR_CH4_NETMOD", "ofi"), ("MPIR_CVAR_NOLOCAL", "1")]);
            match hosts.len() {
                1 => command.args(["-launcher", "fork"]),
                _ => command
                    .args([
                        "-iface",
                        "wire",
                        "-hosts",
                        &hosts.join(","),
                        "-launcher",
                        "rsh",
                        "-launcher-exec",
                    ])
                    .arg(shell),
            };
            return Ok(command);
        }
        command.args(["--allow-run-as-root", "--map-by", ":oversubscribe", "--bind-to", "none"]);
        command.args(self.open_mpi_flags().split(' '));
        if hosts.len() > 1 {
            command.args(["--host", &hosts.join(","), "--prtemca", "plm_ssh_agent"]).arg(shell);
        }
        Ok(command)
    }

    pub fn open_mpi_flags(self) -> String {
        let rest = "--mca btl self,ofi --mca osc sm,rdma --mca opal_common_ofi_provider_include";
        match self {
            Self::Mtl(provider) => format!("--mca pml cm --mca mtl ofi {rest} {provider}"),
            Self::Btl(provider) => format!("--mca pml ob1 --mca btl_ofi_mode 2 {rest} {provider}"),
            Self::OpenMpi(flags) => flags.into(),
            Self::Mpich(_) => String::new(),
        }
    }
}

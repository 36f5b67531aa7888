//! conda-forge's packages, for what Debian lacks or has too old.

use std::path::PathBuf;

use anyhow::Result;
use xshell::{Shell, cmd};

use super::{Unavailable, cache, find};

/// The prefix of the cached environment `name`, which `micromamba create ARGUMENTS` makes if it is
/// not there. The name should change whenever the arguments do.
pub fn environment(sh: &Shell, name: &str, arguments: &[&str]) -> Result<PathBuf> {
    let cache = cache()?;
    // Packages have their prefix written into them, so one cannot be made elsewhere and moved.
    let (prefix, whole) = (cache.join(name), cache.join(name).join("conda-meta/whole"));
    let lock = std::fs::File::create(cache.join(format!("{name}.lock")))?;
    lock.lock()?;
    if !whole.exists() {
        if find(sh, "micromamba").is_none() {
            Err(Unavailable::new(format!("conda-forge's {name}"), "put micromamba on the path"))?;
        }
        println!("xtask: installing {name} from conda-forge into {}", cache.display());
        sh.remove_path(&prefix)?;
        let channel = ["--override-channels", "-c", "conda-forge"];
        cmd!(sh, "micromamba create -qy -p {prefix} {channel...} {arguments...}").run()?;
        sh.write_file(whole, "")?;
    }
    Ok(prefix)
}

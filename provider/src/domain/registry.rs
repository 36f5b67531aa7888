//! The workers of this process, and who shares one.
//!
//! A NIC has one worker, so every domain on it shares that. On kernel UDP each domain has its own,
//! so that threads with a domain each never meet. The exception is a fabric's connected endpoints: a
//! connection stays on the worker that it was requested on.

use std::sync::{Arc, Mutex, Weak};

use barewire::{ErrorKind, PortSpec};

use super::{DomainCore, hold};
use crate::info::{Info, Place};
use crate::settings;
use crate::status::{Errno, Result};

/// A worker that is shared, with its port and the fabric that it is kept for.
struct Entry(PortSpec, Option<usize>, Weak<DomainCore>);

static SHARED: Mutex<Vec<Entry>> = Mutex::new(Vec::new());

/// Why a port did not open.
pub struct Failed {
    errno: Errno,
    is_taken: bool,
    why: String,
}

impl From<barewire::Error> for Failed {
    fn from(error: barewire::Error) -> Self {
        let (is_taken, mut why) = (error.kind() == ErrorKind::Busy, error.to_string());
        if error.kind() == ErrorKind::Exhausted && why.contains("address space") {
            why += &format!(": {}", settings::SIZES.map(settings::variable_of).join(", "));
            return Self { is_taken, why, errno: Errno(libc::ENOMEM) };
        }
        Self { is_taken, why, errno: error.into() }
    }
}

impl From<std::io::Error> for Failed {
    fn from(error: std::io::Error) -> Self {
        Self { is_taken: false, why: error.to_string(), errno: error.into() }
    }
}

impl Failed {
    pub(super) fn no_thread(error: std::io::Error) -> Self {
        let why =
            format!("cannot start the progress thread: {error}; check `ulimit -u` and `ulimit -v`");
        Self { why, ..error.into() }
    }
}

/// A worker on the first port that suits `info` and is free, or is this process's already. For
/// connected endpoints, `fabric` is the address of theirs.
pub fn open(info: &Info, fabric: Option<usize>) -> Result<Arc<DomainCore>> {
    let settings = settings::get()?;
    let places = Place::all(info, settings).map_err(|why| refusal!(libc::ENODEV, "{why}"))?;
    let owner = |place: &Place| fabric.filter(|_| !place.is_exclusive());
    let mut shared = hold(&SHARED);
    shared.retain(|it| it.2.strong_count() > 0);
    let find = |place: &Place| {
        let same = shared.iter().filter(|it| (&it.0, it.1) == (&place.spec, owner(place)));
        same.filter_map(|it| it.2.upgrade()).find(|it| !it.is_inherited())
    };
    if let Some(core) = places.iter().find_map(find) {
        return Ok(core);
    }
    let mut reasons = Vec::new();
    for place in &places {
        match DomainCore::new(place, settings).map(Arc::new) {
            Ok(core) => {
                if place.is_exclusive() || fabric.is_some() {
                    shared.push(Entry(place.spec.clone(), owner(place), Arc::downgrade(&core)));
                }
                return Ok(core);
            }
            Err(Failed { is_taken: true, why, .. }) => reasons.push(why),
            // Launchers show no more than the number, and these errors say what to do.
            Err(Failed { errno, why, .. }) => {
                eprintln!("barewire: {why}");
                return Err(errno);
            }
        }
    }
    eprintln!("barewire: no port of FI_BAREWIRE_PORT is free: {}", reasons.join("; "));
    Err(Errno(libc::EBUSY))
}

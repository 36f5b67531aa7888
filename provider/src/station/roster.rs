//! The stations of this process, and who shares one.
//!
//! A NIC has one worker, so every domain on it shares that. On kernel UDP each domain has its own,
//! so that threads with a domain each never meet. The exception is a fabric's connected endpoints: a
//! connection stays on the worker that it was requested on.

use std::sync::{Arc, Mutex, Weak};

use barewire::{ErrorKind, PortSpec};

use super::{Keeper, Station, hold};
use crate::info::{Info, Place};
use crate::settings;
use crate::status::{Errno, Result};

/// A station that is shared, with its port and the fabric that it is kept for.
struct Shared(PortSpec, Option<usize>, Weak<Keeper>);

static SHARED: Mutex<Vec<Shared>> = Mutex::new(Vec::new());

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

fn start(station: Station) -> std::result::Result<Arc<Keeper>, Failed> {
    Keeper::start(station).map(Arc::new).map_err(|error| {
        let why =
            format!("cannot start the progress thread: {error}; check `ulimit -u` and `ulimit -v`");
        Failed { why, ..error.into() }
    })
}

/// A station on the first port that suits `info` and is free, or is this process's already. For
/// connected endpoints, `fabric` is the address of theirs.
pub fn open(info: &Info, fabric: Option<usize>) -> Result<Arc<Keeper>> {
    let settings = settings::get()?;
    let places = Place::all(info, settings).map_err(|why| refusal!(libc::ENODEV, "{why}"))?;
    let owner = |place: &Place| fabric.filter(|_| !place.is_exclusive());
    let mut shared = hold(&SHARED);
    shared.retain(|it| it.2.strong_count() > 0);
    let find = |place: &Place| {
        let same = shared.iter().filter(|it| (&it.0, it.1) == (&place.spec, owner(place)));
        same.filter_map(|it| it.2.upgrade()).find(|it| !it.is_inherited())
    };
    if let Some(keeper) = places.iter().find_map(find) {
        return Ok(keeper);
    }
    let mut reasons = Vec::new();
    for place in &places {
        match Station::new(place, settings).and_then(start) {
            Ok(keeper) => {
                if place.is_exclusive() || fabric.is_some() {
                    shared.push(Shared(place.spec.clone(), owner(place), Arc::downgrade(&keeper)));
                }
                return Ok(keeper);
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

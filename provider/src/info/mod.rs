//! `fi_getinfo`. libfabric checks no hint for a provider, so every one is checked here.

mod offer;
mod place;
mod record;

use std::ffi::c_char;
use std::ptr;

use libc::ENODATA;

pub use self::offer::{IOV_LIMIT, MAX_MESSAGE, RECEIVE_FLAGS, TRANSMIT_FLAGS};
pub use self::place::Place;
pub use self::record::Info;
use crate::abi::*;
use crate::c::{self, Out, given};
use crate::status::{Errno, Status, guard};
use crate::{host, settings};

/// The name of the fabric.
pub const FABRIC: &str = "barewire";
/// Set when one of libfabric's utility providers asks, so as to layer itself on top.
const FOR_LAYERING: u64 = 1 << 59;

/// Something, or why a request for it was turned down.
type Answer<T> = std::result::Result<T, String>;

pub unsafe extern "C" fn getinfo(
    version: u32,
    node: *const c_char,
    service: *const c_char,
    flags: u64,
    hints: *const fi_info,
    out: Out<*mut fi_info>,
) -> Status {
    guard(|| {
        let (out, settings) = (given(out)?, settings::get().map_err(|_| Errno(ENODATA))?);
        if flags & FOR_LAYERING != 0 {
            return Err(Errno(ENODATA));
        }
        // SAFETY: each is null, or as the manual says.
        let (node, service, hints) =
            unsafe { (c::text(node), c::text(service), Info::read(hints)) };
        let decline = |what: &str, why: String| {
            host::log(FI_LOG_INFO, format_args!("no {what}: {why}"));
            Errno(ENODATA)
        };
        let mut hints =
            hints.map_err(|_| decline("endpoint", "a hinted address is not IP".into()))?;
        let found = place::look_up(&mut hints, node.as_deref(), service.as_deref(), flags);
        let places = found.and_then(|()| Place::all(&hints, settings));
        let places = places.map_err(|why| decline("endpoint", why))?;

        let kinds =
            [(FI_EP_RDM, "FI_EP_RDM"), (FI_EP_MSG, "FI_EP_MSG"), (FI_EP_DGRAM, "FI_EP_DGRAM")];
        let offer = |(kind, name)| {
            offer::make(kind, version, &hints, &places, settings)
                .map_err(|why| decline(name, why))
                .ok()
        };
        let wanted = kinds.into_iter().filter(|it| [0, it.0].contains(&hints.ep.r#type));
        let mut list = ptr::null_mut();
        for offer in wanted.rev().filter_map(offer) {
            // SAFETY: the list is one that this loop made.
            list = unsafe { offer.prepend_to(list) }?;
        }
        if out.write(list).is_null() { Err(Errno(ENODATA)) } else { Ok(()) }
    })
}

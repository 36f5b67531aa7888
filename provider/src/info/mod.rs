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

/// The name of the best domain's fabric. That of any other is this, a colon and the domain's name.
pub const FABRIC: &str = "barewire";
/// Set when one of libfabric's utility providers asks, so as to layer itself on top.
const FOR_LAYERING: u64 = 1 << 59;

/// Something, or why a request for it was turned down.
type Answer<T> = std::result::Result<T, String>;

/// The domain that the name of a fabric implies, if it implies one.
pub fn domain_of_fabric(name: &str) -> Answer<Option<&str>> {
    let (fabric, domain) = name.split_once(':').map_or((name, None), |it| (it.0, Some(it.1)));
    if fabric == FABRIC { Ok(domain) } else { Err(format!("the fabric is {FABRIC}, not {name}")) }
}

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
        let mut hints = hints.map_err(|_| {
            decline("endpoint", "a hinted address is not IP, or a key is too long".into())
        })?;
        if let Some(name) = &hints.fabric_name {
            let domain = domain_of_fabric(name).map_err(|why| decline("endpoint", why))?;
            hints.domain_name = hints.domain_name.take().or(domain.map(String::from));
        }
        let found = place::look_up(&mut hints, node.as_deref(), service.as_deref(), flags);
        let choices = found.and_then(|()| Place::choices(&hints, settings));
        let choices = choices.map_err(|why| decline("endpoint", why))?;

        let kinds =
            [(FI_EP_RDM, "FI_EP_RDM"), (FI_EP_MSG, "FI_EP_MSG"), (FI_EP_DGRAM, "FI_EP_DGRAM")];
        let mut offers = Vec::new();
        for (rank, places) in choices.iter().enumerate() {
            // Open MPI deals a host's ranks out among the domains that have the first one's fabric.
            let own = || match rank {
                0 => FABRIC.into(),
                _ => format!("{FABRIC}:{}", places[0].location.name),
            };
            let fabric_name = Some(hints.fabric_name.clone().unwrap_or_else(own));
            for (kind, name) in kinds.into_iter().filter(|it| [0, it.0].contains(&hints.ep.r#type))
            {
                match offer::make(kind, version, &hints, places, settings) {
                    Ok(offer) => offers.push(Info { fabric_name: fabric_name.clone(), ..offer }),
                    Err(why) => _ = decline(name, why),
                }
            }
        }
        let mut list = ptr::null_mut();
        for offer in offers.iter().rev() {
            // SAFETY: the list is one that this loop made.
            list = unsafe { offer.prepend_to(list) }?;
        }
        if out.write(list).is_null() { Err(Errno(ENODATA)) } else { Ok(()) }
    })
}

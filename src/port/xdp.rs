//! The `xdp:` port.

use core::net::IpAddr;
use std::string::String;
use std::vec::Vec;

use barewire_host::xdp;
use barewire_port::Config;

use crate::{Arena, Error, ErrorKind, PortSpec};

pub(super) fn open<'m>(
    interface: &str,
    spec: &PortSpec,
    config: &Config,
    arena: &'m Arena,
) -> Result<(barewire_port::Port<'m>, Vec<String>), Error> {
    // A port with frames parses no other kind of address.
    let ip = if let Some((IpAddr::V4(ip), _)) = spec.ip() { Some(ip) } else { None };
    xdp::open(&arena.inner, interface, ip, config, arena.spare_frames).map_err(|error| {
        use xdp::Error::*;
        let kind = match error {
            Setup(error) => return Error::setup(error),
            Absent { .. } => ErrorKind::NotFound,
            Permission { .. } => ErrorKind::Permission,
            ProgramAttached { .. } | QueueTaken { .. } => ErrorKind::Busy,
            LockedMemory { .. } | Arena { .. } => ErrorKind::Exhausted,
            NotEthernet { .. } | Stacked { .. } | Aggregate { .. } => ErrorKind::Unsupported,
            TooFewQueues { .. } | Mtu { .. } => ErrorKind::Unsupported,
            Down { .. } | TooManyQueues { .. } | StripsTags { .. } => ErrorKind::Host,
            OldKernel { .. } | Os { .. } => ErrorKind::Host,
        };
        Error::new(kind, error)
    })
}

//! The `xdp:` port.

use barewire_drivers::{self as drivers, Config};

use crate::{Arena, Error, ErrorKind, PortSpec};

pub(super) fn open<'m>(
    _interface: &str,
    _spec: &PortSpec,
    _config: &Config,
    _arena: &'m Arena,
) -> Result<drivers::Port<'m>, Error> {
    Err(Error::new(ErrorKind::Unsupported, "this version has no AF_XDP port"))
}

//! The NICs that Linux leads to: through VFIO, and through vhost-user.

use std::hash::{BuildHasher, RandomState};
use std::io;

use barewire_drivers::{self as drivers, Config, probe};
use barewire_hal_linux::{Host, VfioFunction};
use barewire_host::vhost_user;

use crate::{Arena, Error, ErrorKind, MacAddress, PciAddress};

pub(super) fn random_mac() -> MacAddress {
    MacAddress::local(RandomState::new().hash_one(std::process::id()))
}

pub(super) fn vfio(address: PciAddress) -> Result<VfioFunction, Error> {
    // First, so that nobody is told to bind a NIC that would then be refused.
    Host::system()
        .check_supported(address, |ids| probe::find(ids).is_some())
        .and_then(|()| VfioFunction::open(address))
        .map_err(Error::linux)
}

pub(super) fn vhost_user<'m>(
    path: &str,
    config: &Config,
    arena: &'m Arena,
) -> Result<drivers::Port<'m>, Error> {
    vhost_user::open(&arena.inner, path.as_ref(), config).map_err(|error| match error {
        vhost_user::Error::Setup(error) => Error::setup(error),
        vhost_user::Error::Linux(error) => Error::linux(error),
        vhost_user::Error::Unshareable => Error::new(ErrorKind::Unsupported, error),
        vhost_user::Error::Connect(ref cause) => match cause.kind() {
            io::ErrorKind::PermissionDenied => Error::new(ErrorKind::Permission, cause),
            _ => Error::new(ErrorKind::NotFound, error),
        },
    })
}

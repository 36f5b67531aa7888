//! The kernel's network interfaces on a function, and whether the host is using them.

use std::ffi::CStr;
use std::io;
use std::net::IpAddr;
use std::path::PathBuf;

use barewire_hal_core::PciAddress;

use super::{Host, attribute};
use crate::Error;

impl Host {
    /// The function's `net` directories. virtio-net keeps its own a level down, under `virtioN`.
    fn net_directories(&self, address: PciAddress) -> impl Iterator<Item = PathBuf> {
        let below = self.list(attribute(address, "")).into_iter();
        let virtio = below.filter(|name| name.starts_with("virtio")).map(|name| name + "/net");
        let candidates = virtio.chain(["net".into()]).map(move |net| attribute(address, &net));
        candidates.filter(|net| self.root.join(net).is_dir())
    }

    pub(super) fn interfaces(&self, address: PciAddress) -> Vec<String> {
        self.net_directories(address).flat_map(|net| self.list(net)).collect()
    }

    /// Fails if taking the function away could cut the host off.
    pub(super) fn check_interfaces_idle(&self, address: PciAddress) -> Result<(), Error> {
        // sysfs hides the interfaces of other network namespaces, but not their directory.
        if self.net_directories(address).any(|net| self.list(net).is_empty()) {
            return Err(Error::InterfaceHidden(address));
        }
        let (mut pending, mut uplink) = (self.interfaces(address), None);
        while let Some(interface) = pending.pop() {
            let directory = format!("sys/class/net/{interface}");
            if self
                .hex(format!("{directory}/flags"))
                .is_some_and(|it| it & libc::IFF_UP as u32 == 0)
            {
                continue;
            }
            // Every interface that is up gives itself a link-local IPv6 address.
            let assigned =
                |ip: &IpAddr| !matches!(ip, IpAddr::V6(ip) if ip.is_unicast_link_local());
            // A process that entered a namespace without mounting sysfs again sees another's there.
            let addresses = (self.addresses)(&interface)
                .map_err(Error::os("listing the host's addresses"))?
                .ok_or(Error::InterfaceHidden(address))?;
            if let Some(ip) = addresses.into_iter().find(assigned) {
                return Err(Error::InterfaceUp { address, interface, ip });
            }
            // The address may be on a bond, bridge or VLAN that stands on this interface.
            let names = self.list(&directory);
            let above: Vec<_> = names.iter().filter_map(|it| it.strip_prefix("upper_")).collect();
            pending.extend(above.iter().map(|&it| it.into()));
            // A switch, or a guest's macvtap, carries traffic with no address of the host's.
            let is_macvtap =
                |it: &&str| self.root.join(format!("sys/class/net/{it}/macvtap")).exists();
            let master = self.link(format!("{directory}/master"));
            if let Some(upper) = master.or(above.into_iter().find(is_macvtap).map(Into::into)) {
                uplink.get_or_insert(Error::Uplink { address, interface, upper });
            }
        }
        uplink.map_or(Ok(()), Err)
    }
}

/// The addresses of `interface`, those with a label such as `eth0:1` included.
pub(super) fn addresses(interface: &str) -> io::Result<Option<Vec<IpAddr>>> {
    let mut first = std::ptr::null_mut();
    // SAFETY: the call only stores a pointer in `first`.
    if unsafe { libc::getifaddrs(&mut first) } != 0 {
        return Err(io::Error::last_os_error());
    }
    let mut addresses = None;
    // SAFETY: the list is valid until it is freed here. Each entry has a name, and an address that
    // is null or of the type that its family says.
    unsafe {
        for entry in std::iter::successors(first.as_ref(), |entry| entry.ifa_next.as_ref()) {
            let label = CStr::from_ptr(entry.ifa_name).to_string_lossy();
            if label.split(':').next() != Some(interface) {
                continue;
            }
            let found: &mut Vec<_> = addresses.get_or_insert_default();
            match entry.ifa_addr.as_ref().map(|address| address.sa_family.into()) {
                Some(libc::AF_INET) => {
                    let address = entry.ifa_addr.cast::<libc::sockaddr_in>().read_unaligned();
                    found.push(address.sin_addr.s_addr.to_ne_bytes().into());
                }
                Some(libc::AF_INET6) => {
                    let address = entry.ifa_addr.cast::<libc::sockaddr_in6>().read_unaligned();
                    found.push(address.sin6_addr.s6_addr.into());
                }
                _ => {}
            }
        }
        libc::freeifaddrs(first);
    }
    Ok(addresses)
}

//! What the kernel says of a network device. It is asked by ioctl, since /sys may show another
//! network namespace than the thread's.

use std::ffi::{CStr, c_int, c_ulong};
use std::os::fd::{AsRawFd, OwnedFd};
use std::{io, mem};

use rustix::net::{AddressFamily, SocketFlags, SocketType, netdevice, socket_with};

/// How Docker, Podman, Kubernetes, LXC, libvirt, VirtualBox and VMware start the names of the
/// interfaces that face their containers and guests. Not all of those are bridges.
const GUEST_PREFIXES: [&str; 14] = [
    "docker",
    "podman",
    "cni",
    "flannel",
    "cali",
    "vxlan.calico",
    "cilium_",
    "kube-",
    "lxcbr",
    "lxdbr",
    "incusbr",
    "virbr",
    "vboxnet",
    "vmnet",
];
/// The drivers of the ports by which containers and guests join a bridge.
const GUEST_DRIVERS: [&str; 3] = ["veth", "tun", "dummy"];

const ETHTOOL_GDRVINFO: u32 = 3;
/// The size of `ethtool_drvinfo`, which has the driver's name after the command.
const DRIVER_INFO: usize = 196;
const SIOCDEVPRIVATE: c_ulong = 0x89f0;
const BRCTL_GET_PORT_LIST: usize = 7;
/// The most ports that a bridge can have.
const MAX_PORTS: usize = 1024;

/// Whom an interface leads to, from the best for reaching other hosts to the worst.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    Network,
    /// A bridge with no port but those of containers and guests.
    NoUplink,
    /// Its name says that it is for containers or guests.
    Guests,
}

/// A socket to ask through.
pub(super) struct Devices(OwnedFd);

impl Devices {
    pub fn new() -> io::Result<Self> {
        Ok(Self(socket_with(AddressFamily::INET, SocketType::DGRAM, SocketFlags::CLOEXEC, None)?))
    }

    pub fn index(&self, name: &str) -> io::Result<u32> {
        Ok(netdevice::name_to_index(&self.0, name)?)
    }

    pub fn mtu(&self, name: &str) -> io::Result<u16> {
        // SAFETY: the call follows no pointer, and sets the field that is then read.
        let mtu =
            unsafe { self.ask(name, libc::SIOCGIFMTU, std::ptr::null_mut())?.ifr_ifru.ifru_mtu };
        Ok(mtu.try_into().unwrap_or(u16::MAX))
    }

    pub fn reach(&self, name: &str) -> Reach {
        // Docker names a network's bridge by the first 12 digits of its id.
        let is_id = |id: &str| id.len() == 12 && id.bytes().all(|it| it.is_ascii_hexdigit());
        let is_uplink =
            |port: &String| self.driver(port).is_none_or(|it| !GUEST_DRIVERS.contains(&&*it));
        if GUEST_PREFIXES.iter().any(|it| name.starts_with(it))
            || name.strip_prefix("br-").is_some_and(is_id)
        {
            Reach::Guests
        } else if self.ports(name).is_some_and(|ports| !ports.iter().any(is_uplink)) {
            Reach::NoUplink
        } else {
            Reach::Network
        }
    }

    fn driver(&self, name: &str) -> Option<String> {
        let mut info = [0; DRIVER_INFO];
        info[..4].copy_from_slice(&ETHTOOL_GDRVINFO.to_ne_bytes());
        // SAFETY: that command fills a struct of this size.
        unsafe { self.ask(name, libc::SIOCETHTOOL, info.as_mut_ptr()) }.ok()?;
        Some(CStr::from_bytes_until_nul(&info[4..]).ok()?.to_string_lossy().into_owned())
    }

    /// The names of a bridge's ports, or none if it is no bridge.
    fn ports(&self, name: &str) -> Option<Vec<String>> {
        self.driver(name).filter(|it| it == "bridge")?;
        let mut indices = [0 as c_int; MAX_PORTS];
        let mut arguments =
            [BRCTL_GET_PORT_LIST, indices.as_mut_ptr().expose_provenance(), MAX_PORTS, 0];
        // SAFETY: a bridge reads four words, and for that command fills that many indices.
        unsafe { self.ask(name, SIOCDEVPRIVATE, arguments.as_mut_ptr().cast()) }.ok()?;
        let name = |&index: &c_int| netdevice::index_to_name(&self.0, index as u32).ok();
        Some(indices.iter().filter(|&&index| index != 0).filter_map(name).collect())
    }

    /// # Safety
    ///
    /// `command` takes an `ifreq`, and `data` points to all that it reads and writes besides.
    unsafe fn ask(&self, name: &str, command: c_ulong, data: *mut u8) -> io::Result<libc::ifreq> {
        // SAFETY: zeros are a valid request.
        let mut request: libc::ifreq = unsafe { mem::zeroed() };
        request.ifr_name.iter_mut().zip(name.bytes()).for_each(|(place, byte)| *place = byte as _);
        request.ifr_ifru.ifru_data = data.cast();
        // SAFETY: the caller's promise.
        match unsafe { libc::ioctl(self.0.as_raw_fd(), command as _, &mut request) } {
            0.. => Ok(request),
            _ => Err(io::Error::last_os_error()),
        }
    }
}

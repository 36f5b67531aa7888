//! What the kernel knows of an interface. It is asked by ioctl and netlink, because sysfs may show another
//! network namespace than the caller's.

use std::os::fd::{AsRawFd, OwnedFd};

use barewire_port::Link;
use barewire_wire::ethernet::MacAddress;
use rustix::io::Errno;
use rustix::net::netdevice::{index_to_name_inlined, name_to_index};
use rustix::net::{AddressFamily, SocketFlags, SocketType, socket_with};

use super::{Error, checked, netlink};

// From linux/ethtool.h. Each command's structure is taken as 32-bit words, the command first.
const GET_SETTINGS: u32 = 0x01;
const GET_DRIVER: u32 = 0x03;
const GET_LINK: u32 = 0x0a;
const GET_RINGS: u32 = 0x10;
const GET_FLAGS: u32 = 0x25;
const GET_RSS_TABLE: u32 = 0x38;
const GET_FEATURES: u32 = 0x3a;
const GET_CHANNELS: u32 = 0x3c;
const FLAG_RX_VLAN: u32 = 1 << 8;
const FLAG_LRO: u32 = 1 << 15;
/// `rx-vlan-filter`, in the first block of features.
const FEATURE_VLAN_FILTER: u32 = 1 << 9;
/// The words of the longest fixed structure, `ethtool_drvinfo`.
const ANSWER_WORDS: usize = 49;

/// The drivers that had zero copy before Linux 6.3, from which the kernel says so itself.
const EARLY_ZERO_COPY: [&str; 8] =
    ["i40e", "ice", "igc", "ixgbe", "mlx5_core", "nfp", "st_gmac", "fsl_dpaa2_eth"];

pub(super) struct Interface {
    /// Any socket will do. It keeps the namespace that it was made in.
    socket: OwnedFd,
    name: String,
    index: u32,
    mac: MacAddress,
    mtu: u16,
    driver: String,
    is_ethernet: bool,
    is_up: bool,
}

/// An interface's receive queues.
#[derive(Clone, Copy, Debug)]
pub struct Channels {
    pub(super) count: u32,
    pub(super) most: u32,
    pub(super) combined: bool,
}

impl Channels {
    /// The arguments of `ethtool -L` for `count` queue pairs.
    pub(super) fn setting(&self, count: u32) -> String {
        if self.combined { format!("combined {count}") } else { format!("rx {count} tx {count}") }
    }
}

impl Interface {
    pub fn find(name: &str) -> Result<Self, Error> {
        let failed = |errno| match errno {
            Errno::NODEV => Error::Absent { name: name.into() },
            _ => Error::at("asking about the interface")(errno),
        };
        let socket =
            socket_with(AddressFamily::UNIX, SocketType::DGRAM, SocketFlags::CLOEXEC, None)
                .map_err(failed)?;
        let index = name_to_index(&socket, name).map_err(failed)?;
        let mut this = Self {
            socket,
            name: name.into(),
            index,
            mac: [0; 6].into(),
            mtu: 0,
            driver: String::new(),
            is_ethernet: false,
            is_up: false,
        };
        // SAFETY: each request fills the member that is read, and nothing else.
        let (address, mtu, flags) = unsafe {
            let ask = |request| this.ask(request, &mut []).map_err(failed);
            (
                ask(libc::SIOCGIFHWADDR)?.ifr_ifru.ifru_hwaddr,
                ask(libc::SIOCGIFMTU)?.ifr_ifru.ifru_mtu,
                ask(libc::SIOCGIFFLAGS)?.ifr_ifru.ifru_flags,
            )
        };
        this.is_ethernet = address.sa_family == libc::ARPHRD_ETHER;
        this.is_up = i32::from(flags) & libc::IFF_UP != 0;
        this.mac = MacAddress::new(std::array::from_fn(|at| address.sa_data[at] as u8));
        this.mtu = mtu.try_into().unwrap_or(u16::MAX);
        let words = this.ethtool(GET_DRIVER).unwrap_or([0; _]);
        let bytes = words[1..9].iter().flat_map(|word| word.to_ne_bytes());
        this.driver = bytes.take_while(|&byte| byte != 0).map(char::from).collect();
        Ok(this)
    }

    /// Fails unless it is an Ethernet interface that is up.
    pub fn check_usable(&self) -> Result<(), Error> {
        match (self.is_ethernet, self.is_up) {
            (false, _) => Err(Error::NotEthernet { name: self.name.clone() }),
            (_, false) => Err(Error::Down { name: self.name.clone() }),
            _ => Ok(()),
        }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn index(&self) -> u32 {
        self.index
    }

    pub fn mac(&self) -> MacAddress {
        self.mac
    }

    pub fn mtu(&self) -> u16 {
        self.mtu
    }

    /// Fails with `NODEV` once the interface is gone.
    pub fn link(&self) -> Result<Link, Errno> {
        // The carrier changes at once, and the flag up to a second later.
        let up = match self.ethtool(GET_LINK) {
            Some([_, carrier, ..]) => carrier != 0,
            None => {
                // SAFETY: the request fills this member.
                let flags = unsafe { self.ask(libc::SIOCGIFFLAGS, &mut [])?.ifr_ifru.ifru_flags };
                i32::from(flags) & libc::IFF_RUNNING != 0
            }
        };
        let speed = self.ethtool(GET_SETTINGS).map(|words| {
            let half =
                |word: u32| u32::from(u16::from_ne_bytes([0, 1].map(|at| word.to_ne_bytes()[at])));
            half(words[7]) << 16 | half(words[3])
        });
        Ok(Link::new(up, speed.filter(|&speed| up && !matches!(speed, 0 | 0xffff | u32::MAX))))
    }

    /// A driver that does not say has one queue.
    pub fn channels(&self) -> Channels {
        let [_, most_rx, _, _, most_combined, rx, _, _, combined, ..] =
            self.ethtool(GET_CHANNELS).unwrap_or([0; _]);
        let count = rx.saturating_add(combined).max(1);
        Channels { count, most: most_rx.max(most_combined).max(count), combined: combined > 0 }
    }

    /// One more than the highest queue in the RSS table, if there is a table.
    pub fn queues_reached(&self) -> Option<u32> {
        let [_, size, ..] = self.ethtool(GET_RSS_TABLE)?;
        let mut words = vec![0; 2 + size as usize];
        words[..2].copy_from_slice(&[GET_RSS_TABLE, size]);
        // SAFETY: the kernel refuses if the table has outgrown the size that it is told.
        unsafe { self.ask(libc::SIOCETHTOOL, &mut words) }.ok()?;
        words[2..].iter().max().map(|highest| highest.saturating_add(1))
    }

    pub fn strips_vlan_tags(&self) -> bool {
        self.ethtool(GET_FLAGS).is_some_and(|[_, flags, ..]| flags & FLAG_RX_VLAN != 0)
    }

    pub fn filters_vlans(&self) -> bool {
        // One block: the features that are available, requested, active and fixed.
        let mut words = [GET_FEATURES, 1, 0, 0, 0, 0];
        // SAFETY: the kernel writes no more blocks than it is told there is room for.
        let asked = unsafe { self.ask(libc::SIOCETHTOOL, &mut words) };
        asked.is_ok() && words[4] & FEATURE_VLAN_FILTER != 0
    }

    pub fn has_lro(&self) -> bool {
        self.ethtool(GET_FLAGS).is_some_and(|[_, flags, ..]| flags & FLAG_LRO != 0)
    }

    /// The name of its kernel driver, or nothing.
    pub fn driver(&self) -> &str {
        &self.driver
    }

    /// Whether its far end is software that may leave checksums open even in native mode: a veth, a
    /// tap or Xen's back end.
    pub fn is_virtual_wire(&self) -> bool {
        matches!(self.driver(), "veth" | "tun" | "vif")
    }

    /// Whether the kernel would send a frame now. This allocates, unlike [`link`](Self::link).
    pub fn has_carrier(&self) -> bool {
        netlink::has_carrier(self.index).unwrap_or_else(|| self.link().is_ok_and(|link| link.up))
    }

    pub fn lower_interfaces(&self) -> Vec<String> {
        netlink::lower_interfaces(self.index)
    }

    /// The entries in each of the NIC's receive rings. An interface made of software has none.
    pub fn receive_ring(&self) -> u16 {
        self.ethtool(GET_RINGS)
            .map_or(0, |[_, _, _, _, _, rx, ..]| rx.try_into().unwrap_or(u16::MAX))
    }

    /// The same, but zero unless the driver can fill the rings with a port's buffers.
    pub fn zero_copy_ring(&self) -> u16 {
        let offered = netlink::offers_zero_copy(self.index)
            .unwrap_or_else(|| EARLY_ZERO_COPY.contains(&self.driver()));
        if offered { self.receive_ring() } else { 0 }
    }

    fn ethtool(&self, command: u32) -> Option<[u32; ANSWER_WORDS]> {
        let mut words = [0; ANSWER_WORDS];
        words[0] = command;
        // SAFETY: there is room for the answer to each command above, and for a table of no entries.
        unsafe { self.ask(libc::SIOCETHTOOL, &mut words) }.ok().map(|_| words)
    }

    /// # Safety
    ///
    /// The answer to `request` must fit the `ifreq`, or for ethtool, `words`.
    unsafe fn ask(&self, request: libc::c_ulong, words: &mut [u32]) -> Result<libc::ifreq, Errno> {
        // The interface may have been renamed.
        let name = index_to_name_inlined(&self.socket, self.index)?;
        // SAFETY: the structure is plain data.
        let mut question: libc::ifreq = unsafe { std::mem::zeroed() };
        question.ifr_name.iter_mut().zip(name.as_bytes()).for_each(|(to, &from)| *to = from as _);
        question.ifr_ifru.ifru_data = words.as_mut_ptr().cast();
        // SAFETY: the caller's promise.
        checked(unsafe { libc::ioctl(self.socket.as_raw_fd(), request as _, &raw mut question) })?;
        Ok(question)
    }
}

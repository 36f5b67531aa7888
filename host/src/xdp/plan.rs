//! Checking a port's settings against its interface and its arena, before either is disturbed.

use barewire_dma::Pool;
use barewire_port::{Capability, Config, SetupError};
use barewire_wire::ethernet::{STANDARD_MTU, longest_frame};

use super::Error;
use super::interface::Interface;
use super::socket::{CHUNK, KERNEL_HEADROOM};
use super::spread::Spread;

/// The largest power of two that a ring's size can be.
const MAX_BUFFERS: u16 = 1 << 15;
/// mlx5 takes receive buffers up to 64 at a time, or not at all.
const MLX5_MIN_BUFFERS: u16 = 128;

/// The settings of a port, once they are known to suit the interface and the arena.
pub(super) struct Plan {
    pub mtu: u16,
    pub queues: u16,
    pub ring: u16,
    pub spread: Spread,
    pub buffers: Buffers,
    /// A frame may be longer than a chunk, and then moves in pieces.
    pub pieces: bool,
    /// Whether to finish checksums that a sender on this host left open.
    pub finish_checksums: bool,
}

impl Plan {
    pub fn new(
        interface: &Interface,
        pool: &Pool,
        config: &Config,
        spare_frames: usize,
    ) -> Result<Self, Error> {
        let name = || interface.name().to_owned();
        if config.checksum == Some(true) {
            return Err(SetupError::Lacks(Capability::TxChecksum).into());
        }
        check_is_lowest(interface.name(), interface.driver(), interface.lower_interfaces())?;
        let most = interface.mtu();
        let mtu = config.mtu.unwrap_or(STANDARD_MTU.min(most));
        if mtu > most {
            return Err(Error::Mtu { name: name(), asked: mtu, most });
        }
        let needed = (KERNEL_HEADROOM + longest_frame(mtu)).next_multiple_of(CHUNK);
        if !pool.stride().is_multiple_of(CHUNK) || pool.stride() < needed {
            return Err(Error::Arena { stride: pool.stride(), needed });
        }

        let spread = Spread::of(interface);
        spread.check(interface.name(), config.queues, None)?;
        match (config.vlan, interface.driver()) {
            // A veth claims to strip tags, and does not.
            (None, _) | (_, "veth") => {}
            (_, "bridge" | "macvlan" | "ipvlan") => return Err(Error::Stacked { name: name() }),
            _ if interface.strips_vlan_tags() => return Err(Error::StripsTags { name: name() }),
            _ => {}
        }
        let ring = config.ring_within(u16::MAX)?;
        Ok(Self {
            mtu,
            queues: config.queues_within(config.queues)?,
            ring,
            spread,
            buffers: Buffers::new(
                interface.driver(),
                ring,
                interface.zero_copy_ring(),
                spare_frames,
            ),
            pieces: needed > CHUNK,
            finish_checksums: config.checksum.is_none(),
        })
    }
}

/// Refuses an interface that stands for others. Its frames arrive on their queues, and the kernel
/// drops what a program steers from those to a socket that is not bound to them.
fn check_is_lowest(name: &str, driver: &str, lower: Vec<String>) -> Result<(), Error> {
    match driver {
        // It is an ordinary NIC unless the hypervisor has paired a virtual function with it.
        "hv_netvsc" if lower.is_empty() => Ok(()),
        "bonding" | "team" | "net_failover" | "hv_netvsc" => {
            Err(Error::Aggregate { name: name.into(), driver: driver.into(), lower })
        }
        _ => Ok(()),
    }
}

/// How many receive buffers a queue keeps with the kernel.
///
/// With zero copy the NIC's own ring is filled from them. A driver that cannot fill it asks for a
/// system call at every poll, so they are the NIC's ring and the port's together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Buffers {
    /// The size of the NIC's ring, or zero if its driver has no zero copy.
    pub nic_ring: u16,
    /// The count with zero copy.
    pub zero_copy: u16,
    /// With so few, zero copy would receive nothing.
    pub must_copy: bool,
}

impl Buffers {
    fn new(driver: &str, ring: u16, nic_ring: u16, spare_frames: usize) -> Self {
        let extra = nic_ring.min(spare_frames.try_into().unwrap_or(u16::MAX));
        let zero_copy = ring.saturating_add(extra).min(MAX_BUFFERS);
        Self {
            nic_ring,
            zero_copy,
            must_copy: driver == "mlx5_core" && zero_copy < MLX5_MIN_BUFFERS,
        }
    }

    /// Whether there are too few to keep the NIC's ring full.
    pub fn are_short(&self) -> bool {
        self.zero_copy <= self.nic_ring
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hyper_vs_nic_is_refused_only_while_it_has_a_virtual_function() {
        check_is_lowest("eth0", "hv_netvsc", Vec::new()).unwrap();
        let refusal = check_is_lowest("eth0", "hv_netvsc", vec!["enP1s1".into()]).unwrap_err();
        assert!(refusal.to_string().ends_with("open xdp:enP1s1"), "{refusal}");
    }

    #[test]
    fn a_queue_has_buffers_for_the_nics_ring_as_well_as_its_own() {
        let plan = |driver, ring, nic_ring, spare| {
            let buffers = Buffers::new(driver, ring, nic_ring, spare);
            (buffers.zero_copy, buffers.are_short(), buffers.must_copy)
        };
        assert_eq!(plan("ice", 512, 2048, 2048), (2560, false, false));
        assert_eq!(plan("mlx5_core", 32, 1024, 2048), (1056, false, false));
        assert_eq!(plan("i40e", 32768, 8160, 8160), (32768, false, false));
        assert_eq!(plan("veth", 512, 0, 2048), (512, false, false));
        // The arena has no frames to spare.
        assert_eq!(plan("ice", 512, 2048, 0), (512, true, false));
        assert_eq!(plan("mlx5_core", 32, 1024, 0), (32, true, true));
    }
}

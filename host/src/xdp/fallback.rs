//! Why a port is in generic mode, and how to get native mode.

use std::fmt;

use barewire_wire::ethernet::STANDARD_MTU;
use rustix::io::Errno;

use super::interface::{Channels, Interface};

/// In the kernel's words for a driver that has no XDP at all.
const NO_SUPPORT: &str = "does not support XDP in native mode";
/// A page, less the headroom, the headers and `skb_shared_info`.
const ENA_MAX_MTU: u16 = 3498;

/// A driver's refusal of a program, with the settings for which drivers refuse.
pub(super) struct Fallback {
    name: String,
    driver: String,
    errno: Errno,
    /// Some drivers give a reason, and some write it only to the kernel's log.
    words: Option<String>,
    mtu: u16,
    channels: Channels,
    lro: bool,
    /// The port's queues.
    queues: u16,
}

impl Fallback {
    pub fn new(interface: &Interface, queues: u16, errno: Errno, words: Option<String>) -> Self {
        Self {
            name: interface.name().into(),
            driver: interface.driver().into(),
            errno,
            words,
            mtu: interface.mtu(),
            channels: interface.channels(),
            lro: interface.has_lro(),
            queues,
        }
    }

    fn explain_absence(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("has no native mode")?;
        // The kernel gives these a local sender's packets unsegmented, and tells XDP no segment size.
        if matches!(self.driver.as_str(), "bridge" | "macvlan" | "ipvlan" | "openvswitch") {
            f.write_str(
                "; a sender on this host that uses TCP or UDP segmentation needs \
                 `ethtool -K ITS_INTERFACE tso off tx-udp-segmentation off`",
            )?;
        }
        Ok(())
    }

    fn fixes(&self) -> Vec<String> {
        let Self { name, channels, .. } = self;
        let (driver, mut fixes) = (self.driver.as_str(), Vec::new());
        let max_mtu = if driver == "ena" { ENA_MAX_MTU } else { STANDARD_MTU };
        if self.mtu > max_mtu && driver != "veth" {
            fixes.push(format!("run `ip link set {name} mtu {max_mtu}`"));
        }
        // These take a second transmit queue for each channel.
        let half = channels.most / 2;
        if matches!(driver, "ena" | "gve") && (1..channels.count).contains(&half) {
            let count = half.min(self.queues.into());
            fixes.push(format!("run `ethtool -L {name} {}`", channels.setting(count)));
            if count < self.queues.into() {
                fixes.push(format!("use queues={count}"));
            }
        }
        if self.lro {
            fixes.push(format!("run `ethtool -K {name} lro off`"));
        }
        if driver == "veth" && self.errno == Errno::NOSPC {
            fixes.push(format!("run `ethtool -L PEER tx {}` at its other end", channels.count));
        }
        fixes
    }
}

impl fmt::Display for Fallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, driver, .. } = self;
        write!(f, "{name} is in generic XDP mode, which is slower: its driver, {driver}, ")?;
        match &self.words {
            Some(words) if words.contains(NO_SUPPORT) => return self.explain_absence(f),
            Some(words) => write!(f, "refused native mode: \"{words}\"")?,
            None => write!(f, "refused native mode: {}", self.errno)?,
        }
        match self.fixes().join(" and ").as_str() {
            "" => f.write_str("; the kernel's log may say more"),
            fixes => write!(f, "; {fixes}"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A refusal with no words, by a NIC that has `count` of its 8 channels.
    fn refusal(driver: &str, mtu: u16, count: u32, queues: u16) -> Fallback {
        let channels = Channels { count, most: 8, combined: driver == "ena" };
        let (name, driver) = ("eth1".into(), driver.into());
        Fallback {
            name,
            driver,
            errno: Errno::INVAL,
            words: None,
            mtu,
            channels,
            lro: false,
            queues,
        }
    }

    #[test]
    fn each_setting_for_which_a_cloud_nic_refuses_has_its_fix() {
        for (refusal, fix) in [
            (refusal("ena", 9001, 4, 4), "run `ip link set eth1 mtu 3498`"),
            (refusal("ena", 3498, 8, 8), "run `ethtool -L eth1 combined 4` and use queues=4"),
            (
                refusal("ena", 9001, 8, 1),
                "run `ip link set eth1 mtu 3498` and run `ethtool -L eth1 combined 1`",
            ),
            (refusal("gve", 1460, 8, 2), "run `ethtool -L eth1 rx 2 tx 2`"),
            (Fallback { lro: true, ..refusal("gve", 1460, 4, 4) }, "run `ethtool -K eth1 lro off`"),
            (refusal("ixgbe", 1500, 8, 8), "the kernel's log may say more"),
        ] {
            assert_eq!(refusal.to_string().split_once("; ").unwrap().1, fix);
        }
    }
}

//! AF_XDP on a veth pair, in a fresh namespace for each port.

use barewire::{Arena, Error, Port, PortSpec};
use barewire_tests::veth::Namespace;

use crate::bed::{FarEnd, Rig};
use crate::kernel::PacketSocket;

enum Veth {
    /// The program runs in the veth driver.
    Native,
    /// The driver refuses the program, because the far end sends on more queues than this end has.
    /// That is always one: outside its own XDP, a veth receives everything on its first.
    Generic,
}

pub fn rigs() -> Vec<Box<dyn Rig>> {
    vec![Box::new(Veth::Native), Box::new(Veth::Generic)]
}

impl Rig for Veth {
    fn name(&self) -> String {
        match self {
            Self::Native => "xdp",
            Self::Generic => "xdp-generic",
        }
        .into()
    }

    fn port(&self) -> String {
        "xdp:near".into()
    }

    fn open<'m>(
        &self,
        spec: &PortSpec,
        arena: &'m Arena,
    ) -> Result<(Port<'m>, Box<dyn FarEnd + 'm>), Error> {
        let (home, mtu) = (Namespace::enter_new(), spec.mtu().unwrap_or(1500));
        match self {
            Self::Native => home.cable("near", &home, "far", spec.queues()),
            Self::Generic => {
                home.cable("near", &home, "far", 1);
                home.sh("ethtool -L far tx 2");
            }
        }
        home.sh(&format!("ip link set near mtu {mtu}; ip link set far mtu {mtu}"));
        let port = Port::open(spec, arena)?;
        assert_eq!(port.info().driver, self.name());
        Ok((port, Box::new(PacketSocket::open("far", None))))
    }
}

//! The machines that the suites run in, as data, and how QEMU and the guest are told of them.

/// The kernel modules that a guest loads.
pub const MODULES: &[&str] = &[
    "vfio_iommu_type1",
    "vfio-pci",
    "virtio_pci",
    "virtio_console",
    "virtio_net",
    "e1000e",
    "igb",
    "igbvf",
    "pci-stub",
    "bridge",
    "bonding",
    "team",
];

const SPLIT: &str = "virtio-net-pci,disable-legacy=on,iommu_platform=on";
const PACKED: &str = "virtio-net-pci,disable-legacy=on,iommu_platform=on,packed=on,in_order=on";

/// The slowest is first, so that the others run beside it.
pub const MACHINES: &[Machine] = &[
    Machine {
        name: "intel",
        iommu_bits: Some(48),
        slots: &[
            Slot::Cabled { name: "e1000e", model: "e1000e" },
            Slot::Cabled { name: "igb", model: "igb" },
            Slot::VirtualFunctions { name: "igbvf", model: "igb" },
        ],
    },
    Machine {
        name: "virtio",
        iommu_bits: Some(48),
        slots: &[
            Slot::Cabled { name: "split", model: SPLIT },
            Slot::Cabled { name: "packed", model: PACKED },
            Slot::SharedGroup { model: SPLIT },
            Slot::Spare { variable: "BAREWIRE_UNSUPPORTED", model: "vmxnet3" },
        ],
    },
    Machine {
        name: "narrow",
        iommu_bits: Some(39),
        slots: &[
            Slot::Cabled { name: "narrow", model: PACKED },
            Slot::Spare { variable: "BAREWIRE_SCRATCH", model: SPLIT },
        ],
    },
    Machine {
        name: "no-iommu",
        iommu_bits: None,
        slots: &[Slot::Spare { variable: "BAREWIRE_NO_IOMMU", model: SPLIT }],
    },
];

/// Two machines with a cable between them.
pub const PAIR: [Machine; 2] = [
    Machine { name: "server", iommu_bits: Some(48), slots: &[Slot::Outward { model: PACKED }] },
    Machine { name: "client", iommu_bits: Some(48), slots: &[Slot::Outward { model: "igb" }] },
];

/// Where two MPI ranks run.
pub const MPI: Machine = Machine {
    name: "mpi",
    iommu_bits: Some(48),
    slots: &[Slot::VirtualFunctions { name: "igbvf", model: "igb" }],
};

pub struct Machine {
    pub name: &'static str,
    /// The width of an I/O address, if there is an IOMMU.
    iommu_bits: Option<u8>,
    slots: &'static [Slot],
}

/// What is behind one PCIe root port. `model` is QEMU's `-device`.
enum Slot {
    /// A NIC on vfio-pci, which QEMU knows as `name`. It is cabled to a virtio NIC that keeps
    /// Linux's driver, as the interface `to-NAME`.
    Cabled { name: &'static str, model: &'static str },
    /// The same, but the NIC keeps Linux's driver, and two virtual functions of it are on vfio-pci.
    /// The suites run on the first.
    VirtualFunctions { name: &'static str, model: &'static str },
    /// Two functions that the IOMMU cannot tell apart, cabled to each other and left with Linux.
    SharedGroup { model: &'static str },
    /// A NIC with no cable, left with Linux. Its address is in `variable`, by which name QEMU knows it.
    Spare { variable: &'static str, model: &'static str },
    /// A NIC on vfio-pci, whose cable is the `-netdev` called `outside`.
    Outward { model: &'static str },
}

impl Machine {
    /// Whether there is a port for the conformance suite.
    pub fn has_ports(&self) -> bool {
        self.slots
            .iter()
            .any(|slot| matches!(slot, Slot::Cabled { .. } | Slot::VirtualFunctions { .. }))
    }

    /// QEMU's arguments for the devices, and the calls to `init.sh` that set them up.
    pub fn wiring(&self) -> (Vec<String>, String) {
        let (mut qemu, mut setup) = (String::new(), String::new());
        if let Some(bits) = self.iommu_bits {
            qemu += &format!("-device intel-iommu,intremap=on,aw-bits={bits} ");
        }
        // The firmware numbers the buses in the order of their root ports.
        for (bus, slot) in (1..).zip(self.slots) {
            let address = format!("0000:{bus:02x}:00");
            let acs = if matches!(slot, Slot::SharedGroup { .. }) { ",disable-acs=on" } else { "" };
            qemu +=
                &format!("-device pcie-root-port,id=port{bus},chassis={bus},addr={bus:x}{acs} ");
            let nic = |model: &str, end: u8, place: String| {
                format!(
                    "-netdev hubport,id=cable{bus}-{end},hubid={bus} -device {model},romfile=,\
                     netdev=cable{bus}-{end},mac=52:54:00:00:{bus:02x}:{end:02x},{place} "
                )
            };
            match *slot {
                Slot::Cabled { name, model } | Slot::VirtualFunctions { name, model } => {
                    let peer = 0x10 + bus;
                    qemu += &nic(model, 0, format!("bus=port{bus},id={name}"));
                    // Behind the IOMMU, QEMU loses frames in Linux's split rings of this size. With
                    // the event index, it stops asking for doorbells once a packed ring has had to wait.
                    qemu +=
                        &nic(PACKED, 1, format!("addr={peer:x},rx_queue_size=1024,event_idx=off"));
                    let call = if matches!(slot, Slot::Cabled { .. }) {
                        "cabled"
                    } else {
                        "virtual_functions"
                    };
                    setup += &format!("{call} {name} {address}.0 0000:00:{peer:02x}.0\n");
                }
                Slot::SharedGroup { model } => {
                    qemu += &nic(model, 0, format!("bus=port{bus},addr=0.0,multifunction=on"));
                    qemu += &nic(model, 1, format!("bus=port{bus},addr=0.1"));
                    setup += &format!("export BAREWIRE_SHARED_GROUP='{address}.0 {address}.1'\n");
                }
                Slot::Spare { variable, model } => {
                    qemu += &nic(model, 0, format!("bus=port{bus},id={variable}"));
                    setup += &format!("export {variable}={address}.0\n");
                }
                Slot::Outward { model } => {
                    let mac = format!("52:54:00:01:{bus:02x}:{:02x}", self.name.as_bytes()[0]);
                    qemu += &format!(
                        "-device {model},romfile=,netdev=outside,mac={mac},bus=port{bus} "
                    );
                    setup += &format!("take {address}.0\n");
                }
            }
        }
        (qemu.split_whitespace().map(Into::into).collect(), setup)
    }
}

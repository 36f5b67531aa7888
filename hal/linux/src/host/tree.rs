//! A host made of ordinary files in a temporary directory.

use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};

use barewire_hal_core::PciAddress;
use tempfile::TempDir;

use super::{DEVICES, Host};

pub const NIC: u32 = 0x02_0000;
pub const DISK: u32 = 0x01_0601;
pub const BRIDGE: u32 = 0x06_0400;

pub struct Tree {
    host: Host,
    directory: TempDir,
}

impl Tree {
    /// An empty host. Interfaces whose names begin with `used` have an address of their own.
    pub fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let addresses = |name: &str| {
            let ips = ["fe80::1", "192.0.2.7"].map(|ip| ip.parse().unwrap());
            Ok(Some(ips[..if name.starts_with("used") { 2 } else { 1 }].to_vec()))
        };
        let tree = Self { host: Host { root: directory.path().into(), addresses }, directory };
        tree.file("dev/vfio/vfio", "");
        tree.file("sys/bus/pci/drivers_probe", "");
        tree.add_driver("vfio-pci");
        tree
    }

    fn place(&self, path: &str) -> PathBuf {
        let path = self.directory.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }

    pub fn file(&self, path: &str, text: &str) {
        fs::write(self.place(path), format!("{text}\n")).unwrap();
    }

    /// A link to `target`, which is inside the tree unless it is absolute.
    pub fn symlink(&self, path: &str, target: impl AsRef<Path>) {
        std::os::unix::fs::symlink(self.directory.path().join(target), self.place(path)).unwrap();
    }

    fn add_driver(&self, name: &str) {
        for file in ["bind", "unbind"] {
            self.file(&format!("sys/bus/pci/drivers/{name}/{file}"), "");
        }
    }

    pub fn function(
        &self,
        address: &str,
        class: u32,
        driver: Option<&str>,
        group: Option<u32>,
    ) -> PciAddress {
        let at = format!("{DEVICES}/{address}");
        for (name, text) in [
            ("vendor", "0x8086"),
            ("device", "0x10c9"),
            ("class", &format!("{class:#08x}")),
            ("numa_node", "-1"),
            ("driver_override", "(null)"),
        ] {
            self.file(&format!("{at}/{name}"), text);
        }
        if let Some(driver) = driver {
            self.add_driver(driver);
            self.symlink(&format!("{at}/driver"), format!("sys/bus/pci/drivers/{driver}"));
        }
        if let Some(group) = group {
            self.file(&format!("dev/vfio/{group}"), "");
            let group = format!("sys/kernel/iommu_groups/{group}");
            self.symlink(&format!("{group}/devices/{address}"), &at);
            self.symlink(&format!("{at}/iommu_group"), group);
        }
        address.parse().unwrap()
    }

    /// An interface in the function's directory `net`.
    pub fn interface(&self, address: PciAddress, net: &str, name: &str, up: bool) {
        self.file(&format!("sys/class/net/{name}/flags"), if up { "0x1003" } else { "0x1002" });
        self.symlink(&format!("{DEVICES}/{address}/{net}/{name}"), format!("sys/class/net/{name}"));
    }
}

impl Deref for Tree {
    type Target = Host;

    fn deref(&self) -> &Host {
        &self.host
    }
}

//! The drivers for Intel's gigabit controllers: e1000e (82574L), igb (82576) and igbvf.
//!
//! All three work the same rings, in [`rx`] and [`tx`]. The first two own a MAC, an NVM and a PHY,
//! which [`controller`] brings up. A virtual function asks for those things through its [`mailbox`].

mod bar;
mod controller;
mod e1000e;
mod express;
mod filter;
mod igb;
mod igbvf;
mod mailbox;
mod nvm;
mod pair;
mod phy;
mod plan;
mod ring;
mod rx;
mod statistics;
mod steering;
mod tx;

use barewire_firmware_if::intel as ids;
use barewire_hal_core::pci::Ids;
use barewire_port::OpenPci;

use crate::probe::Model;

/// The Intel functions that have a driver.
pub(crate) const MODELS: &[Model] = &[
    model(ids::e1000e::DEVICE, e1000e::FAMILY.driver, e1000e::open),
    model(ids::igb::DEVICES[0], igb::FAMILY.driver, igb::open),
    model(ids::igb::DEVICES[1], igb::FAMILY.driver, igb::open),
    model(ids::igb::DEVICES[2], igb::FAMILY.driver, igb::open),
    model(ids::igb::DEVICES[3], igb::FAMILY.driver, igb::open),
    model(ids::igbvf::DEVICE, igbvf::FAMILY.driver, igbvf::open),
];

const fn model(device: u16, driver: &'static str, open: OpenPci) -> Model {
    Model { ids: Ids { vendor: ids::VENDOR, device }, driver, open }
}

//! The `mock:` ports.

use barewire_hal_core::PciFunction;
use barewire_hal_mock::{Lab, Model, VirtioOptions};

use crate::MockModel;

/// A NIC in a lab of its own, with a loopback plug.
pub(super) fn looped(model: MockModel) -> impl PciFunction {
    let lab = Lab::new();
    let nic = lab.add(match model {
        MockModel::Virtio => Model::Virtio(VirtioOptions::new()),
        MockModel::E1000e => Model::E1000e,
        MockModel::Igb => Model::Igb,
    });
    // A program that only sends must not be held up by its own frames.
    lab.loopback(&nic).set_back_pressure(false);
    nic.function()
}

//! The test's handles on cables, switches and taps.

use std::sync::Arc;
use std::time::Duration;

use super::network::Wire;
use super::{End, Impairments};
use crate::{Lab, Nic};

/// Long enough for a frame to get from a doorbell, through a switch, to a tap.
const TAP_PATIENCE: Duration = Duration::from_micros(20);

/// Cabling. A NIC has one socket, so giving it a new cable pulls the old one out for good.
///
/// # Panics
///
/// Each of these panics if a NIC is from another lab.
impl Lab {
    /// Joins two NICs.
    pub fn connect(&self, a: &Nic, b: &Nic) -> Cable {
        let (cable, far) = self.cable_from(a, a.index == b.index);
        if a.index != b.index {
            self.plug(b, far);
        }
        cable
    }

    /// Gives `nic` a loopback plug: it receives what it sends.
    pub fn loopback(&self, nic: &Nic) -> Cable {
        self.connect(nic, nic)
    }

    /// Gives `nic` a cable whose other end is in the test's hands.
    pub fn tap(&self, nic: &Nic) -> Tap {
        let (cable, end) = self.cable_from(nic, false);
        Tap { cable, end }
    }

    /// Adds a learning switch, with nothing connected.
    pub fn switch(&self) -> Switch {
        Switch { lab: self.clone(), index: self.0.with(|world| world.network.add_switch()) }
    }

    fn cable(&self, looped: bool) -> (Cable, End) {
        let [near, far] = self.0.with(|world| world.network.add_cable(looped));
        (Cable { lab: self.clone(), end: near }, far)
    }

    fn cable_from(&self, nic: &Nic, looped: bool) -> (Cable, End) {
        let (cable, far) = self.cable(looped);
        self.plug(nic, cable.end);
        (cable, far)
    }

    fn plug(&self, nic: &Nic, end: End) {
        assert!(Arc::ptr_eq(&self.0, &nic.lab.0), "a cable cannot reach a NIC in another lab");
        self.0.change(|world| {
            if let Some(old) = world.cards[nic.index].slot.end.replace(end) {
                world.network.wire(old).retire();
            }
        });
    }
}

/// A cable. It stays in place when this handle is dropped.
///
/// At first it loses nothing: when the receiver has no buffer, up to 256 frames wait, and then the
/// sender does.
#[derive(Clone, Debug)]
pub struct Cable {
    lab: Lab,
    end: End,
}

impl Cable {
    /// Sets what happens to frames from now on. `Impairments::default()` mends the cable.
    pub fn impair(&self, impairments: Impairments) {
        self.change(|wire| wire.impair(impairments));
    }

    /// Without back-pressure, 32 frames wait for a receive buffer, and the rest are
    /// [missed](crate::Observed::frames_missed).
    pub fn set_back_pressure(&self, on: bool) {
        self.change(|wire| wire.back_pressure = on);
    }

    /// Takes the link down at both ends. Frames in flight are lost.
    pub fn unplug(&self) {
        self.change(|wire| wire.set_plugged(false));
    }

    /// Brings the link back.
    pub fn replug(&self) {
        self.change(|wire| wire.set_plugged(true));
    }

    fn change(&self, change: impl FnOnce(&mut Wire)) {
        self.lab.0.change(|world| change(world.network.wire(self.end)));
    }
}

/// A switch. It learns addresses, and floods frames for those that it does not know.
#[derive(Clone, Debug)]
pub struct Switch {
    lab: Lab,
    index: usize,
}

impl Switch {
    /// Joins `nic` to the switch.
    ///
    /// # Panics
    ///
    /// If the NIC is from another lab.
    pub fn connect(&self, nic: &Nic) -> Cable {
        let (cable, far) = self.lab.cable_from(nic, false);
        self.join(far);
        cable
    }

    /// Gives the test a port of the switch.
    pub fn tap(&self) -> Tap {
        let (cable, end) = self.lab.cable(false);
        self.join(cable.end);
        Tap { cable, end }
    }

    fn join(&self, end: End) {
        self.lab.0.with(|world| world.network.join_switch(self.index, end));
    }
}

/// The end of a cable at which a test sends and receives raw frames, without their CRC.
///
/// A tap that is not read holds the sender back, once 256 frames wait in the cable.
#[derive(Clone, Debug)]
pub struct Tap {
    cable: Cable,
    end: End,
}

impl Tap {
    /// Sends any bytes as a frame. It never has to wait.
    pub fn send(&self, frame: &[u8]) {
        self.cable.lab.0.with(|world| world.network.send(self.end, frame, &mut world.schedule));
    }

    /// The next frame. If none is there yet, the lab runs for up to 20 µs to bring one.
    pub fn receive(&self) -> Option<Vec<u8>> {
        let lab = &self.cable.lab.0;
        lab.pause_until(TAP_PATIENCE, |world| world.network.has_arrival(self.end, &world.schedule));
        lab.with(|world| {
            let frame = world.network.take(self.end, &world.schedule)?;
            let bytes = frame.bytes.clone();
            world.network.release(self.end, frame, &mut world.schedule);
            Some(bytes)
        })
    }

    /// The cable that it is an end of.
    pub fn cable(&self) -> &Cable {
        &self.cable
    }
}

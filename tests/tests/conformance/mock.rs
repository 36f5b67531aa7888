//! Mock NICs, each cabled to a tap.

use barewire::mock::{Lab, Model, Tap};
use barewire::{Arena, Error, Port, PortSpec};
use barewire_tests::models;

use crate::bed::{FarEnd, Rig};

struct Mock(String, Model);

pub fn rigs() -> Vec<Box<dyn Rig>> {
    models::all().into_iter().map(|(name, model)| Box::new(Mock(name, model)) as _).collect()
}

impl Rig for Mock {
    fn name(&self) -> String {
        self.0.clone()
    }

    fn port(&self) -> String {
        "pci:00:00.0".into()
    }

    fn is_prompt(&self) -> bool {
        true
    }

    fn open<'m>(
        &self,
        spec: &PortSpec,
        arena: &'m Arena,
    ) -> Result<(Port<'m>, Box<dyn FarEnd + 'm>), Error> {
        let lab = Lab::new();
        let nic = lab.add(self.1.clone());
        let tap = lab.tap(&nic);
        Ok((Port::from_pci(nic.function(), spec, arena)?, Box::new(tap)))
    }
}

impl FarEnd for Tap {
    fn send(&mut self, frame: &[u8]) {
        Tap::send(self, frame);
    }

    fn receive(&mut self) -> Option<Vec<u8>> {
        Tap::receive(self)
    }
}

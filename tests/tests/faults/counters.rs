//! A stand-in for a NIC that has many counters of its own.

use barewire::{Fault, Link, MacAddress, PortInfo};
use barewire_dma::{Arena, Layout};
use barewire_hal_linux::{MonotonicClock, PrivateMemory};
use barewire_port::{Config, Device, Driver, Filter, Port, SetupError};

struct Talkative;

impl Device for Talkative {
    fn info(&self) -> PortInfo {
        PortInfo::new("talkative", MacAddress::local(1), 1500, 0, 16, &[])
    }

    fn check(&mut self) -> Result<Link, Fault> {
        Ok(Link::new(true, None))
    }

    fn set_filter(&mut self, _: &Filter) -> Result<(), SetupError> {
        Ok(())
    }

    fn hardware_counters(&mut self, report: &mut dyn FnMut(&'static str, u64)) {
        (0..200).for_each(|value| report("a counter", value));
    }

    fn stop(&mut self) -> bool {
        true
    }
}

#[test]
fn none_of_200_counters_is_left_out() {
    let layout = Layout::new(1, Layout::spread_stride(2048), 0, 8192).unwrap();
    let memory =
        [layout.dma_len(), layout.private_len()].map(|len| PrivateMemory::new(len).unwrap());
    // SAFETY: both mappings are fresh, and outlast the arena.
    let arena = unsafe { Arena::new(layout, memory[0].region(), memory[1].region()) }.unwrap();
    let config = Config::new(MacAddress::local(1));
    // SAFETY: the device is kept only in the driver, and touches no memory.
    let port = unsafe {
        Port::open_with(
            &arena,
            &MonotonicClock,
            &config,
            || 0,
            |lease| {
                Ok::<_, SetupError>(Driver {
                    device: lease.place(Talkative)?,
                    queues: Default::default(),
                })
            },
        )
    };
    assert!(port.unwrap().hardware_counters().iter().map(|counter| counter.1).eq(0..200));
}

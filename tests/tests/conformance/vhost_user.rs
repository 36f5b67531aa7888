//! DPDK's testpmd as the device. It forwards between the port under test and a second port.

use std::sync::{Arc, OnceLock};

use barewire::{Arena, Burst, Error, Port, PortSpec, Queue};
use barewire_tests::testpmd::Testpmd;
use tempfile::TempDir;

use crate::bed::{FarEnd, Rig, eventually};

const QUEUES: u16 = 4;

struct VhostUser {
    keys: &'static str,
    back_end: Arc<(Testpmd, TempDir)>,
}

pub fn rigs() -> Vec<Box<dyn Rig>> {
    let directory = TempDir::new().unwrap();
    let back_end = Arc::new((Testpmd::start(directory.path(), 2, QUEUES), directory));
    ["packed=on", "packed=off", "packed=on,event-index=on", "packed=off,event-index=on"]
        .map(|keys| Box::new(VhostUser { keys, back_end: back_end.clone() }) as _)
        .into()
}

impl VhostUser {
    fn named(&self, port: usize) -> String {
        format!("vhost-user:{}", Testpmd::socket(self.back_end.1.path(), port).display())
    }
}

impl Rig for VhostUser {
    fn name(&self) -> String {
        format!("vhost-user,{}", self.keys)
    }

    fn port(&self) -> String {
        format!("{},{}", self.named(0), self.keys)
    }

    fn open<'m>(
        &self,
        spec: &PortSpec,
        arena: &'m Arena,
    ) -> Result<(Port<'m>, Box<dyn FarEnd + 'm>), Error> {
        static FAR_ARENA: OnceLock<Arena> = OnceLock::new();
        let far_spec = |queues| {
            format!("{},mtu=9000,ring=1024,queues={queues}", self.named(1)).parse().unwrap()
        };
        let far_arena = FAR_ARENA.get_or_init(|| Arena::for_port(&far_spec(QUEUES)).unwrap());

        let port = Port::open(spec, arena)?;
        let far = Port::open(&far_spec(spec.queues()), far_arena).unwrap();
        let queues = (0..spec.queues()).map(|index| far.queue(index).unwrap()).collect();
        Ok((port, Box::new(SecondPort(queues))))
    }
}

struct SecondPort(Vec<Queue<'static>>);

impl FarEnd for SecondPort {
    fn send(&mut self, frame: &[u8]) {
        // testpmd keeps a frame on the queue that it came by, so spreading flows falls to this end.
        let flow = if frame[12..14] == [8, 0] { usize::from(frame[29]) } else { 0 };
        let index = flow % self.0.len();
        let queue = &mut self.0[index];
        let mut burst = Burst::with_limit(1);
        eventually("a frame at the far end", || {
            (queue.allocate_burst(&mut burst, frame.len()) > 0).then_some(())
        });
        burst[0].copy_from_slice(frame);
        eventually("room at the far end", || (queue.send(&mut burst).unwrap() > 0).then_some(()));
    }

    fn receive(&mut self) -> Option<Vec<u8>> {
        let mut burst = Burst::with_limit(1);
        self.0.iter_mut().for_each(|queue| _ = queue.receive(&mut burst).unwrap());
        burst.pop().map(|frame| frame.to_vec())
    }
}

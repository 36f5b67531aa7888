//! Messages of 8 bytes from one worker to another. The work of both is counted.

use std::time::Duration;

use barewire::fabric::{Buffer, CompletionQueue, Endpoint, EndpointOptions, Worker, WorkerPlan};
use barewire::mock::{Lab, Model, VirtioOptions};
use barewire::{Arena, Error, Port, PortSpec};

use crate::{BURST, accesses, counted};

const BYTES: &[u8; 8] = &[7; 8];

struct End<'m> {
    worker: Worker<'m>,
    queue: CompletionQueue<'m>,
    endpoint: Endpoint,
}

impl<'m> End<'m> {
    fn new(mut worker: Worker<'m>, is_tagged: bool) -> Result<Self, Error> {
        let queue = worker.completion_queue(BURST)?;
        let kind = if is_tagged { EndpointOptions::reliable } else { EndpointOptions::datagram };
        let endpoint = worker.endpoint(kind(&queue))?;
        Ok(Self { worker, queue, endpoint })
    }

    #[inline(always)]
    fn expect<const TAGGED: bool>(&mut self, buffer: Buffer<'m>) {
        let receive = self.worker.receive(self.endpoint, buffer);
        if TAGGED { receive.tag(1) } else { receive }.post().expect("room for a receive");
    }
}

/// Sends `at_once` messages and waits for them, again and again. `pass` lets the network work. A message
/// is injected, unless it is to be `SIGNALLED`.
fn exchange<const TAGGED: bool, const SIGNALLED: bool>(
    [a, b]: [Worker<'_>; 2],
    (rounds, at_once): (u32, usize),
    pass: impl Fn(),
) -> Result<(), Error> {
    let (mut a, mut b) = (End::new(a, TAGGED)?, End::new(b, TAGGED)?);
    let peer = a.worker.insert(a.endpoint, b.worker.address(b.endpoint)?)?;
    (0..BURST).for_each(|_| b.expect::<TAGGED>(Buffer::zeroed(8)));
    for _ in 0..rounds as usize * BURST / at_once {
        counted(|| {
            for _ in 0..at_once {
                let worker = &mut a.worker;
                let send =
                    if SIGNALLED { worker.send(peer, BYTES) } else { worker.inject(peer, BYTES) };
                if TAGGED { send.tag(1) } else { send }.post().expect("room for a send");
            }
        });
        let (mut unreceived, mut unsignalled) = (at_once, if SIGNALLED { at_once } else { 0 });
        while unreceived + unsignalled > 0 {
            counted(|| {
                a.worker.poll().map(|_| {
                    while SIGNALLED && let Some(done) = a.queue.pop() {
                        assert_eq!(done.result(), Ok(()));
                        unsignalled -= 1;
                    }
                })
            })?;
            pass();
            if unreceived > 0 {
                counted(|| {
                    b.worker.poll().map(|_| {
                        while let Some(done) = b.queue.pop() {
                            assert_eq!(done.bytes(), BYTES);
                            b.expect::<TAGGED>(done.into_buffer().expect("its buffer"));
                            unreceived -= 1;
                        }
                    })
                })?;
                pass();
            }
        }
    }
    // Each would wait for the other's goodbye.
    std::mem::forget((a, b));
    Ok(())
}

pub fn run(case: &str, rounds: u32) -> Result<[u64; 2], Error> {
    let (case, at_once) = case.strip_suffix("-alone").map_or((case, BURST), |it| (it, 1));
    let (work, open) = ((rounds, at_once), || Worker::open(&"shm".parse()?));
    match case {
        "shm" => exchange::<true, false>([open()?, open()?], work, || {}).map(|()| [0; 2]),
        "shm-signalled" => exchange::<true, true>([open()?, open()?], work, || {}).map(|()| [0; 2]),
        "datagram" => between_nics::<false>(work),
        "tagged" => between_nics::<true>(work),
        _ => panic!("{case:?} is not a case"),
    }
}

fn between_nics<const TAGGED: bool>(work: (u32, usize)) -> Result<[u64; 2], Error> {
    let lab = Lab::new();
    let (switch, nics) =
        (lab.switch(), [(); 2].map(|()| lab.add(Model::Virtio(VirtioOptions::new()))));
    let open = |number: usize| -> Result<Worker<'static>, Error> {
        let spec: PortSpec = format!("pci:00:00.0,ip=10.0.0.{}/24", number + 1).parse()?;
        let arena = Box::leak(Box::new(Arena::for_port(&spec)?));
        switch.connect(&nics[number]);
        let queue = Port::from_pci(nics[number].function(), &spec, arena)?.queue(0)?;
        WorkerPlan::new().build(queue, &spec)
    };
    let (workers, pass) = ([open(0)?, open(1)?], || lab.advance(Duration::from_micros(5)));
    lab.advance(Duration::from_millis(100));
    exchange::<TAGGED, false>(workers, work, pass)?;
    Ok(accesses(&nics[0]))
}

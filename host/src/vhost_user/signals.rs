use barewire_hal_core::Trap;
use barewire_hal_linux::{Error, EventInterrupt};

/// The eventfds of each virtqueue. They outlast connections, so queues never see them change.
pub(super) struct Signals {
    /// To the back end: the doorbells.
    pub kicks: Vec<EventInterrupt>,
    /// From the back end: the interrupts.
    pub calls: Vec<EventInterrupt>,
}

impl Signals {
    pub fn new(pairs: u16) -> Result<Self, Error> {
        let set = || (0..2 * pairs).map(|_| EventInterrupt::new()).collect::<Result<_, _>>();
        Ok(Self { kicks: set()?, calls: set()? })
    }

    pub fn kick(&self, virtqueue: usize) {
        if let Some(kick) = self.kicks.get(virtqueue) {
            // It fails only if the count is full, and then the back end has been told.
            let _ = kick.event().write(1);
        }
    }
}

/// One doorbell register, which takes a virtqueue's index.
impl Trap for Signals {
    fn read(&self, _offset: usize, _width: usize) -> u32 {
        u32::MAX
    }

    fn write(&self, _offset: usize, _width: usize, virtqueue: u32) {
        self.kick(virtqueue as usize);
    }
}

//! Making a queue pair, and telling the device where its rings are.

use barewire_dma::Lease;
use barewire_firmware_if::intel::descriptor;
use barewire_firmware_if::intel::queue::{BAH, BAL, Block, HEAD, LEN, TAIL};
use barewire_hal_core::{Iova, PciFunction};
use barewire_port::{QueuePair, SetupError};

use super::bar::Bar;
use super::plan::Plan;
use super::ring::Ring;
use super::rx::{Rx, Vector};
use super::tx::Tx;

/// The control path's view of a queue pair: its number, and where its rings are.
#[derive(Clone, Copy)]
pub(super) struct Pair {
    pub index: u16,
    addresses: [Iova; 2],
}

impl Pair {
    /// Makes pair `index`, with empty rings that the device does not know of yet.
    pub fn new<'m>(
        function: &'m dyn PciFunction,
        bar: &Bar<'m>,
        lease: &Lease<'m>,
        plan: &Plan,
        index: u16,
    ) -> Result<(Self, QueuePair<'m>), SetupError> {
        let rx = Ring::new(lease, bar, Block::rx(index), plan.ring)?;
        let tx = Ring::new(lease, bar, Block::tx(index), plan.ring)?;
        let addresses = [rx.descriptors.iova(), tx.descriptors.iova()];
        let vector = Vector {
            interrupt: function.interrupt(index).filter(|_| plan.interrupts),
            registers: bar.registers,
            unmask_and_mask: plan.family.unmask_and_mask,
            cause: (plan.family.cause)(index),
        };
        let rings = QueuePair::place(lease, Rx::new(rx, plan, vector), Tx::new(tx, plan, lease)?)?;
        Ok((Self { index, addresses }, rings))
    }

    /// Gives the device both rings, empty. Neither queue may be running.
    pub fn install(&self, bar: &Bar<'_>, plan: &Plan) {
        let blocks = [Block::rx(self.index), Block::tx(self.index)];
        for (block, address) in blocks.iter().zip(&self.addresses) {
            bar.write(block.at(BAL), address.halves().0);
            bar.write(block.at(BAH), address.halves().1);
            bar.write(block.at(LEN), u32::from(plan.ring) * descriptor::LEN as u32);
            bar.write(block.at(HEAD), 0);
            bar.write(block.at(TAIL), 0);
        }
    }
}

//! Making a queue pair, and telling the device where its rings are.

use barewire_dma::Lease;
use barewire_firmware_if::intel::descriptor;
use barewire_firmware_if::intel::queue::{BAH, BAL, BLOCK_LEN, HEAD, LEN, TAIL, blocks};
use barewire_hal_core::{Iova, PciFunction};

use super::bar::Bar;
use super::plan::Plan;
use super::ring::Ring;
use super::rx::{Rx, Vector};
use super::tx::Tx;
use crate::{QueuePair, SetupError};

/// The control path's view of a queue pair: the registers of its two rings.
pub(super) struct Pair<'m> {
    pub rx: Bar<'m>,
    pub tx: Bar<'m>,
    addresses: [Iova; 2],
    size: u16,
}

impl<'m> Pair<'m> {
    /// Makes pair `index`, with empty rings that the device does not know of yet.
    pub fn new(
        function: &'m dyn PciFunction,
        bar: &Bar<'m>,
        lease: &Lease<'m>,
        plan: &Plan,
        index: u16,
    ) -> Result<(Self, QueuePair<'m>), SetupError> {
        let [rx, tx] = blocks(index).map(|offset| bar.block(offset, BLOCK_LEN));
        let (rx, tx, size) = (rx?, tx?, plan.ring);
        let (rx_ring, tx_ring) = (Ring::new(lease, &rx, size)?, Ring::new(lease, &tx, size)?);
        let addresses = [rx_ring.descriptors.iova(), tx_ring.descriptors.iova()];
        let vector = Vector {
            interrupt: function.interrupt(index).filter(|_| plan.interrupts),
            registers: bar.registers,
            unmask_and_mask: plan.family.unmask_and_mask,
            cause: (plan.family.cause)(index),
        };
        let (receiver, sender) = (Rx::new(rx_ring, plan, vector), Tx::new(tx_ring, plan, lease)?);
        Ok((Self { rx, tx, addresses, size }, QueuePair::place(lease, receiver, sender)?))
    }

    /// Gives the device both rings, empty. Neither queue may be running.
    pub fn install(&self) {
        for (block, address) in [self.rx, self.tx].iter().zip(self.addresses) {
            block.write(BAL, address.halves().0);
            block.write(BAH, address.halves().1);
            block.write(LEN, u32::from(self.size) * descriptor::LEN as u32);
            block.write(HEAD, 0);
            block.write(TAIL, 0);
        }
    }
}

//! The 82576. Its virtual functions' queues are handled by the functions at the end.

use core::time::Duration;

use barewire_dma::Lease;
use barewire_firmware_if::intel::descriptor::Format;
use barewire_firmware_if::intel::igb::*;
use barewire_firmware_if::intel::mac::CTRL_EXT;
use barewire_firmware_if::intel::queue::{
    BLOCK_LEN, DCTL, RQDPC, SRRCTL, TDWBAL, blocks, dctl, srrctl,
};
use barewire_hal_core::PciFunction;

use super::bar::{Bar, allow_timeout, when};
use super::controller::{self, Chip, SEMAPHORE_TIME, port_number};
use super::filter;
use super::pair::Pair;
use super::plan::{Family, Plan};
use crate::{Config, Driver, Fault, SetupError};

const QUEUE_SWITCH_TIME: Duration = Duration::from_millis(100);
const WAITING_FOR_PHY: &str = "waiting for its firmware to free the PHY";

pub(super) const FAMILY: Family = Family {
    driver: "igb",
    queues: QUEUES,
    largest_mtu: LARGEST_MTU,
    format: Format::Advanced,
    promiscuous: true,
    unmask_and_mask: [EIMS, EIMC],
    cause: |queue| 1 << queue,
};

pub(super) fn open<'m>(
    function: &'m dyn PciFunction,
    lease: &Lease<'m>,
    config: &Config,
) -> Result<Driver<'m>, SetupError> {
    controller::open(&Igb, function, lease, config)
}

struct Igb;

impl Chip for Igb {
    fn family(&self) -> &'static Family {
        &FAMILY
    }

    fn resets_holding_phy(&self) -> bool {
        false
    }

    /// Only this function's driver sets this port's bit, so one that is set already is from a
    /// process that was killed.
    fn claim_phy(&self, bar: &Bar<'_>) -> Result<(), SetupError> {
        let port = port_number(bar)?;
        let (ours, firmwares) = (sw_fw_sync::SW_PHY << port, sw_fw_sync::FW_PHY << port);
        bar.retry(WAITING_FOR_PHY, SEMAPHORE_TIME, &mut || {
            let owners =
                change_owners(bar, &|owners| owners | when(owners & firmwares == 0, ours))?;
            Ok((owners & firmwares == 0).then_some(()))
        })
    }

    fn release_phy(&self, bar: &Bar<'_>) -> Result<(), SetupError> {
        let ours = sw_fw_sync::SW_PHY << port_number(bar)?;
        change_owners(bar, &|owners| owners & !ours).map(drop)
    }

    fn prepare_phy(&self, bar: &Bar<'_>) -> Result<(), SetupError> {
        (bar.read(CTRL_EXT)? & CTRL_EXT_LINK_MODE == 0).then_some(()).ok_or(SetupError::Unusable(
            "the port is wired for SerDes or SGMII, and the igb driver serves copper alone; \
             give the NIC to its kernel driver and use xdp:IFACE",
        ))
    }

    fn configure(&self, bar: &Bar<'_>, plan: &Plan) -> Result<(), SetupError> {
        bar.fill(RA2, |_| 0);
        bar.write(RLPML, plan.longest_on_wire());
        if plan.queues > 1 {
            filter::spread(bar, plan.queues, MRQC_RSS, 0);
        }
        if plan.interrupts {
            bar.write(GPIE, gpie::MULTIPLE_MSIX | gpie::PBA_SUPPORT);
            route_interrupts(bar, plan)?;
        }
        Ok(())
    }

    /// A lone queue can wait for buffers, with its frames in the FIFO.
    fn install(&self, pair: &Pair<'_>, plan: &Plan) -> Result<(), SetupError> {
        install(pair, plan, plan.queues > 1)
    }

    fn enable(&self, pair: &Pair<'_>) -> Result<(), SetupError> {
        switch(pair, true)
    }

    fn queue_drops(&self, bar: &Bar<'_>, plan: &Plan) -> Result<u64, SetupError> {
        let drops = |[rx, _]: [usize; 2]| Ok(u64::from(bar.block(rx, BLOCK_LEN)?.read(RQDPC)?));
        (0..plan.queues).map(blocks).map(drops).sum()
    }
}

/// "Access to Shared Resources": changes SW_FW_SYNC under both of the semaphores that guard it, and
/// returns what it was.
fn change_owners(bar: &Bar<'_>, change: &dyn Fn(u32) -> u32) -> Result<u32, SetupError> {
    // A driver holds SMBI for microseconds. One that outlasts the wait is dead, and loses it.
    allow_timeout(bar.wait(WAITING_FOR_PHY, SEMAPHORE_TIME, SWSM, |it| it & swsm::SMBI == 0))?;
    let owners = bar.retry(WAITING_FOR_PHY, SEMAPHORE_TIME, &mut || {
        bar.change(SWSM, 0, swsm::SWESMBI)?;
        if bar.read(SWSM)? & swsm::SWESMBI == 0 {
            return Ok(None);
        }
        let owners = bar.read(SW_FW_SYNC)?;
        bar.write(SW_FW_SYNC, change(owners));
        Ok(Some(owners))
    });
    bar.change(SWSM, swsm::SMBI | swsm::SWESMBI, 0)?;
    owners
}

/// Gives each receive queue its vector, masked.
pub(super) fn route_interrupts(bar: &Bar<'_>, plan: &Plan) -> Result<(), Fault> {
    bar.write(EIAC, plan.causes());
    (0..plan.queues)
        .map(route)
        .try_for_each(|(register, [field, bits])| bar.change(register, field, bits))
}

/// Stops a pair, as the first is running after a reset, and gives the device its rings.
pub(super) fn install(pair: &Pair<'_>, plan: &Plan, drop: bool) -> Result<(), SetupError> {
    switch(pair, false)?;
    pair.install();
    pair.rx.write(SRRCTL, plan.buffer_kib() | srrctl::ADVANCED | when(drop, srrctl::DROP_EN));
    pair.tx.write(TDWBAL, 0);
    Ok(())
}

/// Starts or stops both queues of a pair, and waits until that has taken effect.
pub(super) fn switch(pair: &Pair<'_>, on: bool) -> Result<(), SetupError> {
    let (enable, doing) =
        (when(on, dctl::ENABLE), if on { "starting a queue" } else { "stopping a queue" });
    pair.rx.write(DCTL, enable | dctl::PREFETCH | dctl::WRITE_BACK_EACH);
    pair.tx.write(DCTL, enable | dctl::PREFETCH);
    for block in [&pair.rx, &pair.tx] {
        block.wait(doing, QUEUE_SWITCH_TIME, DCTL, |it| it & dctl::ENABLE == enable)?;
    }
    Ok(())
}

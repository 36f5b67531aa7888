//! Bringing up an 82574L or an 82576, and its control path.
//!
//! The steps are those of each datasheet's "Software Initialization" section, which differ only in
//! what a [`Chip`] supplies.

use core::time::Duration;

use barewire_dma::Lease;
use barewire_firmware_if::ethernet::MacAddress;
use barewire_firmware_if::intel::mac::*;
use barewire_firmware_if::intel::statistics::CONTROLLER;
use barewire_hal_core::PciFunction;

use super::bar::{Bar, allow_timeout, has_stopped, when};
use super::pair::Pair;
use super::plan::{Family, Plan};
use super::statistics::Statistics;
use super::{filter, nvm, phy};
use crate::{
    Config, Device, Driver, Fault, Filter, Link, MOST_QUEUES, PortInfo, QueuePair, SetupError,
};

const MASTER_DISABLE_TIME: Duration = Duration::from_millis(100);
/// For the frames that the MAC is in the middle of.
const DRAIN_TIME: Duration = Duration::from_millis(10);
/// After a reset begins, an access can hang the bus.
const DEAF_TIME: Duration = Duration::from_millis(1);
const RESET_TIME: Duration = Duration::from_millis(500);
/// The longest that loading the NVM takes, and setting up the PHY from it. Not every card, nor QEMU,
/// says when they end, so running out of time is no failure: the NVM's checksum is the test.
const AUTO_READ_TIME: Duration = Duration::from_millis(50);
const PHY_CONFIG_TIME: Duration = Duration::from_millis(100);
/// How long the firmware may keep a semaphore.
pub(super) const SEMAPHORE_TIME: Duration = Duration::from_secs(1);
/// 1000BASE-T takes about three seconds to negotiate.
const LINK_TIME: Duration = Duration::from_secs(5);

/// What differs between the controllers.
pub(super) trait Chip: Sync {
    fn family(&self) -> &'static Family;

    /// Whether the PHY must be claimed before a reset, so that none cuts an access short.
    fn resets_holding_phy(&self) -> bool;

    /// Takes the semaphore that keeps the management firmware off the PHY.
    fn claim_phy(&self, bar: &Bar<'_>) -> Result<(), SetupError>;

    fn release_phy(&self, bar: &Bar<'_>) -> Result<(), SetupError>;

    /// Makes the PHY's standard registers reachable, once it is claimed.
    fn prepare_phy(&self, bar: &Bar<'_>) -> Result<(), SetupError>;

    /// Sets what only this chip has: errata, buffer sizes, RSS and interrupt routes.
    fn configure(&self, bar: &Bar<'_>, plan: &Plan) -> Result<(), SetupError>;

    /// Gives the device a pair's rings, while the MAC is off.
    fn install(&self, pair: &Pair<'_>, plan: &Plan) -> Result<(), SetupError>;

    /// Starts a pair, once the MAC is on.
    fn enable(&self, pair: &Pair<'_>) -> Result<(), SetupError>;

    /// How many frames were dropped since the last call because their own queue had no buffer.
    fn queue_drops(&self, bar: &Bar<'_>, plan: &Plan) -> Result<u64, SetupError>;
}

struct Controller<'m> {
    chip: &'static dyn Chip,
    bar: Bar<'m>,
    plan: Plan,
    mac: MacAddress,
    statistics: Statistics<{ CONTROLLER.len() }>,
    queue_drops: u64,
}

/// Starts a controller. If that fails, the controller is stopped.
pub(super) fn open<'m>(
    chip: &'static dyn Chip,
    function: &'m dyn PciFunction,
    lease: &Lease<'m>,
    config: &Config,
) -> Result<Driver<'m>, SetupError> {
    let device = lease.place(Controller {
        chip,
        bar: Bar::new(function)?,
        plan: Plan::new(chip.family(), function, lease, config)?,
        mac: config.spare_mac,
        statistics: Statistics::new(&CONTROLLER),
        queue_drops: 0,
    })?;
    device.reset()?;
    match device.start(function, lease, config) {
        Ok(queues) => Ok(Driver { device, queues }),
        Err(error) => {
            device.stop();
            Err(error)
        }
    }
}

impl<'m> Controller<'m> {
    /// "Master Disable", then "Global Reset". It leaves every interrupt masked.
    fn reset(&self) -> Result<(), SetupError> {
        let Self { chip, bar, .. } = self;
        let [_, mask] = self.plan.family.unmask_and_mask;
        let mask_all = || [IMC, mask].map(|register| bar.write(register, u32::MAX));
        mask_all();
        bar.change(RCTL, rctl::EN, 0)?;
        bar.change(TCTL, tctl::EN, 0)?;

        // Only a reset can help a device whose DMA or firmware is stuck, so neither holds it up.
        bar.change(CTRL, 0, ctrl::GIO_MASTER_DISABLE)?;
        let is_quiet = |it| it & status::GIO_MASTER_ENABLE == 0;
        allow_timeout(bar.wait("ending its DMA", MASTER_DISABLE_TIME, STATUS, is_quiet))?;
        bar.clock.pause(DRAIN_TIME);
        let claimed = chip.resets_holding_phy() && allow_timeout(chip.claim_phy(bar))?.is_some();

        bar.change(CTRL, 0, ctrl::RST)?;
        bar.clock.pause(DEAF_TIME);
        if claimed {
            chip.release_phy(bar)?;
        }
        bar.wait("resetting", RESET_TIME, CTRL, |it| it & ctrl::RST == 0)?;
        allow_timeout(
            bar.wait("loading its NVM", AUTO_READ_TIME, EEC, |it| it & eec::AUTO_RD != 0),
        )?;
        mask_all();
        Ok(())
    }

    fn start(
        &mut self,
        function: &'m dyn PciFunction,
        lease: &Lease<'m>,
        config: &Config,
    ) -> Result<heapless::Vec<QueuePair<'m>, MOST_QUEUES>, SetupError> {
        let Self { chip, bar, plan, .. } = *self;

        // "General Configuration". The PHY is set up from the NVM first, and both are busy till then.
        let done = eemngctl::CFG_DONE << port_number(&bar)?;
        allow_timeout(
            bar.wait("setting up its PHY", PHY_CONFIG_TIME, EEMNGCTL, |it| it & done != 0),
        )?;
        nvm::verify(&bar)?;
        bar.change(CTRL_EXT, 0, ctrl_ext::DRV_LOAD)?;
        bar.write(WUC, 0);
        chip.configure(&bar, &plan)?;

        self.set_up_link()?;

        // "Receive Initialization" and "Transmit Initialization".
        self.mac = config.mac.or(filter::factory_address(&bar)?).unwrap_or(config.spare_mac);
        filter::set_address(&bar, self.mac);
        filter::set_vlan(&bar, plan.vlan)?;
        filter::apply(&bar, &Filter::default())?;
        bar.write(RXCSUM, rxcsum::PCSD | when(plan.checksums, rxcsum::OFFLOAD));
        let (mut pairs, mut queues) =
            (heapless::Vec::<_, MOST_QUEUES>::new(), heapless::Vec::new());
        for index in 0..plan.queues {
            let (pair, rings) = Pair::new(function, &bar, lease, &plan, index)?;
            chip.install(&pair, &plan)?;
            // The plan has no more pairs than fit.
            _ = (pairs.push(pair), queues.push(rings));
        }

        // With no cable the port opens all the same, and its link is down.
        allow_timeout(bar.wait("negotiating", LINK_TIME, STATUS, |it| it & status::LU != 0))?;

        // "Initialization of Statistics".
        self.statistics.skip(&bar)?;
        chip.queue_drops(&bar, &plan)?;

        function.set_bus_master(true);
        bar.change(TCTL, 0, tctl::EN | tctl::PSP | tctl::CT)?;
        let long = when(plan.is_jumbo(), rctl::LPE);
        bar.change(RCTL, 0, rctl::EN | rctl::BAM | rctl::SECRC | long)?;
        pairs.iter().try_for_each(|pair| chip.enable(pair))?;
        Ok(queues)
    }

    /// "Link Setup": the PHY negotiates, and the MAC follows it.
    fn set_up_link(&self) -> Result<(), SetupError> {
        let Self { chip, bar, .. } = self;
        bar.change(CTRL, ctrl::FORCE_SPEED_AND_DUPLEX | ctrl::FLOW_CONTROL | ctrl::VME, ctrl::SLU)?;
        chip.claim_phy(bar)?;
        let outcome = chip.prepare_phy(bar).and_then(|()| phy::negotiate(bar));
        outcome.and(chip.release_phy(bar))
    }
}

/// Which of its card's ports a function is. The 82574L has one, and reads as the first.
pub(super) fn port_number(bar: &Bar<'_>) -> Result<u32, Fault> {
    Ok((bar.read(STATUS)? & status::SECOND_PORT != 0).into())
}

impl Device for Controller<'_> {
    fn info(&self) -> PortInfo {
        self.plan.info(self.mac)
    }

    fn check(&mut self) -> Result<Link, Fault> {
        self.bar.link()
    }

    fn set_filter(&mut self, wanted: &Filter) -> Result<(), SetupError> {
        Ok(filter::apply(&self.bar, wanted)?)
    }

    fn hardware_counters(&mut self, report: &mut dyn FnMut(&'static str, u64)) {
        // A device that is gone keeps the totals that it had.
        _ = self.statistics.collect(&self.bar);
        self.queue_drops += self.chip.queue_drops(&self.bar, &self.plan).unwrap_or(0);
        self.statistics.report(report);
        report("rx_queue_drops", self.queue_drops);
    }

    fn stop(&mut self) -> bool {
        has_stopped(self.reset())
    }
}

//! A virtual function of the 82576.
//!
//! It has an 82576's rings. The link and the filters are the physical function's, whose driver
//! may reset the card at any time; the virtual function then introduces itself again.

use barewire_dma::Lease;
use barewire_firmware_if::intel::igb::EIMC;
use barewire_firmware_if::intel::igbvf::Request;
use barewire_firmware_if::intel::mac::address_from;
use barewire_firmware_if::intel::statistics::VIRTUAL_FUNCTION;
use barewire_hal_core::PciFunction;
use barewire_port::SetupError::Refused;
use barewire_port::{Config, Device, Driver, Fault, Filter, Link, PortInfo, SetupError};
use barewire_wire::ethernet::MacAddress;

use super::bar::{Bar, Outcome, has_stopped};
use super::igb;
use super::mailbox::Mailbox;
use super::pair::Pair;
use super::plan::{Family, Plan};
use super::statistics::Statistics;

/// It has a second pair, but only the physical function's driver could steer frames to that.
pub(super) const FAMILY: Family =
    Family { driver: "igbvf", queues: 1, promiscuous: false, steers: false, ..igb::FAMILY };

const ADDRESS_REFUSED: &SetupError =
    &Refused("the MAC address; if the host has set one, leave out mac=, or trust the function");
const VLAN_REFUSED: &SetupError =
    &Refused("the VLAN; if the host has put the function on one, leave out vlan=");

struct Igbvf<'m> {
    bar: Bar<'m>,
    mailbox: Mailbox<'m>,
    pair: Pair,
    plan: Plan,
    mac: MacAddress,
    /// The address that the host gave the function, if it gave one.
    assigned: Option<MacAddress>,
    filter: Filter,
    /// Whether the physical function has all of the above.
    introduced: bool,
    restarts: u32,
    statistics: Statistics,
}

/// Starts a virtual function. If that fails, it is stopped.
pub(super) fn open<'m>(
    function: &'m dyn PciFunction,
    lease: &Lease<'m>,
    config: &Config,
) -> Result<Driver<'m>, SetupError> {
    let (bar, plan) = (Bar::new(function)?, Plan::new(&FAMILY, function, lease, config)?);
    let (pair, rings) = Pair::new(function, &bar, lease, &plan, 0)?;
    let device = lease.place(Igbvf {
        bar,
        mailbox: Mailbox::new(bar),
        pair,
        plan,
        mac: config.spare_mac,
        assigned: None,
        filter: Filter::default(),
        introduced: false,
        restarts: 0,
        statistics: Statistics::new(&VIRTUAL_FUNCTION),
    })?;
    match device.start(function, config) {
        Ok(()) => Ok(Driver { device, queues: [rings].into_iter().collect() }),
        Err(error) => {
            device.stop();
            Err(*error)
        }
    }
}

impl Igbvf<'_> {
    fn start(&mut self, function: &dyn PciFunction, config: &Config) -> Outcome {
        self.assigned = self.reset()?;
        self.mac = config.mac.or(self.assigned).unwrap_or(config.spare_mac);
        self.introduce(self.assigned)?;
        function.set_bus_master(true);
        self.start_queues()
    }

    /// Starts afresh with the physical function, and returns the address that it has for this one.
    fn reset(&mut self) -> Outcome<Option<MacAddress>> {
        self.stop_queues()?;
        self.mailbox.reset()?;
        let answer = self.mailbox.ask(Request::Reset)?;
        Ok(Some(address_from(answer.body)).filter(|it| answer.header.granted() && it.is_unicast()))
    }

    /// Tells the physical function, which knows this one as `known_as`, what the port receives.
    fn introduce(&mut self, known_as: Option<MacAddress>) -> Outcome {
        if known_as != Some(self.mac) {
            self.mailbox.demand(Request::Address(self.mac), ADDRESS_REFUSED)?;
        }
        if let Some(vlan) = self.plan.vlan {
            self.mailbox.demand(Request::Vlan(vlan), VLAN_REFUSED)?;
        }
        let longest = Request::LongestFrame(self.plan.longest_on_wire());
        self.mailbox.demand(longest, &Refused("the MTU"))?;
        send_filter(&mut self.mailbox, &self.filter)?;
        self.statistics.skip(&self.bar)?;
        self.introduced = true;
        Ok(())
    }

    fn start_queues(&self) -> Outcome {
        if self.plan.interrupts {
            igb::route_interrupts(&self.bar, &self.plan)?;
        }
        // The card has one FIFO, so a function that waited for buffers would hold up the others.
        igb::install(&self.bar, &self.plan, &self.pair, true)?;
        igb::switch(&self.bar, self.pair.index, true)
    }

    fn stop_queues(&self) -> Outcome {
        self.bar.write(EIMC, u32::MAX);
        igb::switch(&self.bar, self.pair.index, false)
    }

    /// Notices that the physical function was reset, and starts again once its driver is back.
    fn keep_up(&mut self) -> Outcome {
        if self.introduced && self.mailbox.is_forgotten()? {
            self.introduced = false;
        }
        if self.introduced {
            // The counters wrap within a minute at line rate.
            self.statistics.collect(&self.bar)?;
        } else if !self.mailbox.is_closed()? {
            let known_as = self.reset()?;
            self.introduce(known_as)?;
            self.restarts = self.restarts.wrapping_add(1);
        }
        Ok(())
    }
}

fn send_filter(mailbox: &mut Mailbox<'_>, filter: &Filter) -> Outcome {
    let all = filter.all_multicast || filter.groups.len() > Request::MAX_GROUPS;
    mailbox.demand(Request::Groups(&filter.groups), &Refused("the multicast groups"))?;
    mailbox.demand(Request::AllMulticast(all), &Refused("the multicast mode"))
}

impl Device for Igbvf<'_> {
    fn info(&self) -> PortInfo {
        self.plan.info(self.mac)
    }

    fn check(&mut self) -> Result<Link, Fault> {
        match self.keep_up() {
            Ok(()) if self.introduced => self.bar.link(),
            // The next check tries again.
            Ok(()) | Err(SetupError::Timeout(_)) => Ok(Link::new(false, None)),
            Err(&SetupError::Fault(fault)) => Err(fault),
            // The host no longer allows the port's settings. Opening it again says which.
            Err(_) => Err(Fault::NeedsReset),
        }
    }

    fn restarts(&self) -> u32 {
        self.restarts
    }

    fn resume(&mut self, _queue: u16) {
        self.introduced = self.introduced && self.start_queues().is_ok();
    }

    /// While the physical function is away, the filter waits for the next introduction.
    fn set_filter(&mut self, filter: &Filter) -> Result<(), SetupError> {
        self.check()?;
        if self.introduced {
            send_filter(&mut self.mailbox, filter)?;
        }
        self.filter.clone_from(filter);
        Ok(())
    }

    /// A reset of the card clears the counters, and the next check starts the function again.
    fn collect_counters(&mut self) {
        if self.introduced && self.mailbox.is_forgotten() == Ok(false) {
            _ = self.statistics.collect(&self.bar);
        } else {
            self.introduced = false;
        }
    }

    fn hardware_counters(&mut self, report: &mut dyn FnMut(&'static str, u64)) {
        // A device that is gone keeps the totals that it had.
        _ = self.check();
        self.statistics.report(report);
    }

    fn stop(&mut self) -> bool {
        let stopped = has_stopped(self.stop_queues());
        // The rest is tidiness: the host would keep the port's address, VLAN and groups.
        if matches!(self.mailbox.is_closed(), Ok(false)) {
            if let Some(assigned) = self.assigned.filter(|&it| it != self.mac) {
                _ = self.mailbox.ask(Request::Address(assigned));
            }
            _ = self.mailbox.reset();
        }
        stopped
    }
}

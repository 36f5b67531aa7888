//! The control queue (5.1.6.5): one command at a time, each waited for.

use core::time::Duration;

use barewire_dma::{Lease, Ring};
use barewire_firmware_if::Field;
use barewire_firmware_if::ethernet::MacAddress;
use barewire_firmware_if::virtio::net::{Command, HASH_IP_TCP_UDP};
use barewire_firmware_if::virtio::{Features, WRITE};
use barewire_hal_core::Clock;
use barewire_queues::Doorbell;

use super::Transport;
use super::format::{Descriptor, Format};
use super::negotiate::Plan;
use crate::{Config, Filter, SetupError, rss};

const ANSWER_TIME: Duration = Duration::from_secs(2);
const LARGEST_RING: u16 = 16;
/// Room for the longest request, which is RSS's.
const REQUEST_LEN: usize = 512;
const RSS_TABLE_LEN: u16 = 128;
const BYTE: Field<u8> = Field::at(0);

pub(super) struct Control<'m, F> {
    format: F,
    doorbell: Doorbell<'m, u16>,
    index: u16,
    clock: &'m dyn Clock,
    request: Ring<'m, 1>,
    answer: Ring<'m, 1>,
    /// How many commands have finished, or `None` once the device has kept one.
    finished: Option<usize>,
    /// An address that the device can only be told through its table.
    extra_address: Option<MacAddress>,
}

impl<'m, F: Format<'m>> Control<'m, F> {
    pub fn new(
        transport: &mut impl Transport<'m>,
        lease: &Lease<'m>,
        plan: &Plan,
    ) -> Result<Self, SetupError> {
        // It follows all of the device's pairs, used or not.
        let index = plan.limits.pairs.unwrap_or(1).saturating_mul(2);
        let size = transport.largest_ring(index).min(LARGEST_RING);
        if size < 2 {
            return Err(SetupError::Unusable("the device offers a control queue, and has none"));
        }
        let format = F::new(lease, 1 << size.ilog2(), plan.event_index())?;
        let block = lease.block(REQUEST_LEN + 1)?;
        Ok(Self {
            doorbell: transport.add_ring(index, &format.areas())?,
            format,
            index,
            clock: transport.clock(),
            request: block.ring(0, REQUEST_LEN),
            answer: block.ring(REQUEST_LEN, 1),
            finished: Some(0),
            extra_address: None,
        })
    }

    /// Tells a device that has just started what the plan needs.
    pub fn configure(&mut self, plan: &Plan, config: &Config) -> Result<(), SetupError> {
        let has = |feature| plan.features.contains(feature);
        if plan.limits.mac != Some(plan.mac) {
            if has(Features::CTRL_MAC_ADDR) {
                self.run(Command::MAC_ADDRESS, plan.mac.octets())?;
            } else {
                self.extra_address = Some(plan.mac);
            }
        }
        if has(Features::CTRL_RX) {
            self.set_filter(&Filter::default())?;
        }
        if let Some(vlan) = config.vlan.filter(|_| has(Features::CTRL_VLAN)) {
            self.run(Command::ADD_VLAN, vlan.to_le_bytes())?;
        }
        if has(Features::RSS) {
            self.spread_flows(plan)?;
        } else if has(Features::MQ) {
            self.run(Command::QUEUE_PAIRS, plan.pairs.to_le_bytes())?;
        }
        Ok(())
    }

    pub fn set_filter(&mut self, filter: &Filter) -> Result<(), SetupError> {
        fn table(addresses: &[MacAddress]) -> impl Iterator<Item = u8> {
            let count = (addresses.len() as u32).to_le_bytes();
            count.into_iter().chain(addresses.iter().flat_map(|address| address.octets()))
        }

        let extra = self.extra_address;
        self.run(Command::MAC_TABLE, table(extra.as_slice()).chain(table(&filter.groups)))?;
        self.run(Command::ALL_MULTICAST, [filter.all_multicast.into()])?;
        self.run(Command::PROMISCUOUS, [filter.promiscuous.into()])
    }

    fn spread_flows(&mut self, plan: &Plan) -> Result<(), SetupError> {
        let entries: u16 = 1 << plan.limits.rss_table_len.clamp(1, RSS_TABLE_LEN).ilog2();
        let key = &rss::KEY[..rss::KEY.len().min(plan.limits.rss_key_len.into())];
        let table = (0..entries).map(|entry| entry % plan.pairs);
        let words = [entries - 1, 0].into_iter().chain(table).chain([plan.pairs]);
        let data = (plan.limits.hash_types & HASH_IP_TCP_UDP)
            .to_le_bytes()
            .into_iter()
            .chain(words.flat_map(u16::to_le_bytes))
            .chain([key.len() as u8])
            .chain(key.iter().copied());
        self.run(Command::RSS, data)
    }

    fn run(
        &mut self,
        command: Command,
        data: impl IntoIterator<Item = u8>,
    ) -> Result<(), SetupError> {
        // A command that timed out may still be read or answered, so its memory is never reused.
        let serial = self.finished.take().ok_or(SetupError::Timeout(command.name))?;
        let mut len = 0;
        for byte in command.code.into_iter().chain(data) {
            self.request.write(len, BYTE, byte);
            len += 1;
        }
        self.answer.write(0, BYTE, !Command::OK);
        let request = Descriptor { address: self.request.iova(), len: len as u32, id: 0, flags: 0 };
        let answer = Descriptor { address: self.answer.iova(), len: 1, id: 0, flags: WRITE };
        self.format.publish_command(serial, [request, answer]);
        self.doorbell.ring(self.index);

        self.clock
            .wait_for(ANSWER_TIME, || self.format.command_finished(serial).then_some(()))
            .ok_or(SetupError::Timeout(command.name))?;
        self.finished = Some(serial + 1);
        match self.answer.read(0, BYTE) {
            Command::OK => Ok(()),
            _ => Err(SetupError::Refused(command.name)),
        }
    }
}

//! Totals of a device's own counters, which are narrow, or forget when they are read.

use barewire_firmware_if::intel::statistics::{Counter, MAX_COUNTERS};

use super::bar::{Bar, Outcome};

pub(super) struct Statistics {
    counters: &'static [(&'static str, Counter)],
    totals: [u64; MAX_COUNTERS],
    /// The last reading of each counter that wraps.
    readings: [u32; MAX_COUNTERS],
}

impl Statistics {
    pub fn new(counters: &'static [(&'static str, Counter)]) -> Self {
        Self { counters, totals: [0; MAX_COUNTERS], readings: [0; MAX_COUNTERS] }
    }

    /// Adds what the device has counted since the last call.
    pub fn collect(&mut self, bar: &Bar<'_>) -> Outcome {
        let records = self.totals.iter_mut().zip(&mut self.readings);
        for ((total, reading), &(_, counter)) in records.zip(self.counters) {
            *total = total.saturating_add(match counter {
                Counter::Clearing(register) => bar.read(register)?.into(),
                Counter::Wide([low, high]) => {
                    u64::from(bar.read(low)?) | u64::from(bar.read(high)?) << 32
                }
                Counter::Wrapping(register) => {
                    let now = bar.read(register)?;
                    now.wrapping_sub(core::mem::replace(reading, now)).into()
                }
            });
        }
        Ok(())
    }

    /// Passes over what the counters hold now, which after a reset is not this port's traffic.
    pub fn skip(&mut self, bar: &Bar<'_>) -> Outcome {
        let totals = self.totals;
        let outcome = self.collect(bar);
        self.totals = totals;
        outcome
    }

    pub fn report(&self, report: &mut dyn FnMut(&'static str, u64)) {
        self.counters.iter().zip(&self.totals).for_each(|(&(name, _), &total)| report(name, total));
    }
}

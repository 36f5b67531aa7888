//! What barewire has warned of on this thread, through the `log` crate.

use std::cell::RefCell;
use std::fmt::Write;

thread_local! {
    static LINES: RefCell<String> = const { RefCell::new(String::new()) };
}

struct Recorder;

impl log::Log for Recorder {
    fn enabled(&self, _: &log::Metadata) -> bool {
        true
    }

    fn log(&self, record: &log::Record) {
        let _ = LINES.try_with(|lines| writeln!(lines.borrow_mut(), "{}", record.args()));
    }

    fn flush(&self) {}
}

/// Gives the warnings since the last call. From the first call on, a few can come without allocating.
pub fn take() -> Vec<String> {
    if log::max_level() == log::LevelFilter::Off {
        let _ = log::set_logger(&Recorder);
        log::set_max_level(log::LevelFilter::Warn);
    }
    LINES.with_borrow_mut(|lines| {
        let taken = lines.lines().map(String::from).collect();
        lines.clear();
        lines.reserve(1 << 16);
        taken
    })
}

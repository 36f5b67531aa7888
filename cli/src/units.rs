//! Numbers as people read them.

/// Three significant digits and a decimal prefix: `25.3 Mpps`.
pub fn scaled(mut value: f64, unit: &str) -> String {
    let mut prefix = "";
    for larger in ["k", "M", "G", "T"] {
        if value >= 999.5 {
            (value, prefix) = (value / 1000.0, larger);
        }
    }
    format!("{} {prefix}{unit}", significant(value))
}

/// A time, in three significant digits: `4.20 µs`.
pub fn nanoseconds(mut value: f64) -> String {
    let mut unit = "ns";
    for larger in ["µs", "ms", "s"] {
        if value >= 999.5 {
            (value, unit) = (value / 1000.0, larger);
        }
    }
    format!("{} {unit}", significant(value))
}

fn significant(value: f64) -> String {
    let decimals = usize::from(value < 99.95) + usize::from(value < 9.995);
    format!("{value:.decimals$}")
}

/// A size in the largest binary unit that divides it: `64 KiB`.
pub fn bytes(mut size: u64) -> String {
    let mut unit = "B";
    for larger in ["KiB", "MiB", "GiB"] {
        if size > 0 && size.is_multiple_of(1024) {
            (size, unit) = (size / 1024, larger);
        }
    }
    format!("{size} {unit}")
}

/// How many there were a second, or zero if no time passed.
pub fn rate(count: u64, seconds: f64) -> f64 {
    if seconds > 0.0 { count as f64 / seconds } else { 0.0 }
}

use super::{invalid, tidy};
use crate::Error;

/// Reads a size as people type it. `k`, `M` and `G` are powers of 1024, however they are spelled.
///
/// ```
/// for text in ["65536", "65_536", "64k", "64 KiB", "64KB"] {
///     assert_eq!(barewire::parse_size(text), Ok(65536));
/// }
/// ```
pub fn parse_size(text: &str) -> Result<u64, Error> {
    let text = tidy(text);
    let digits = text.find(|letter: char| !letter.is_ascii_digit() && letter != '_');
    let (number, unit) = text.split_at(digits.unwrap_or(text.len()));
    let units: [&[&str]; 4] = [
        &["", "b"],
        &["k", "kb", "ki", "kib"],
        &["m", "mb", "mi", "mib"],
        &["g", "gb", "gi", "gib"],
    ];
    let is_unit = |names: &&[&str]| names.iter().any(|name| name.eq_ignore_ascii_case(unit.trim()));
    let size = || {
        let scale = 1 << (10 * units.iter().position(is_unit)?);
        let mut digits = number.chars().filter_map(|digit| digit.to_digit(10)).map(u64::from);
        let first = digits.next()?;
        digits
            .try_fold(first, |value, digit| value.checked_mul(10)?.checked_add(digit))?
            .checked_mul(scale)
    };
    size().ok_or_else(|| invalid("expected a whole size such as 65536, 64k or 64KiB"))
}

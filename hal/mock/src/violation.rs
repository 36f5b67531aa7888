//! How a model says that the driver broke a rule.

/// A broken rule, in words. It travels out of the lab's lock as a value, and only then becomes a
/// panic, so the lock is never poisoned by one.
#[derive(Debug)]
pub struct Violation(pub String);

/// The outcome of anything that checks the driver.
pub type Checked<T = ()> = Result<T, Violation>;

/// A [`Violation`] with a formatted message.
macro_rules! violation {
    ($($message:tt)+) => {
        $crate::violation::Violation(format!($($message)+))
    };
}

/// Returns a [`Violation`] unless the rule holds.
macro_rules! require {
    ($rule:expr, $($message:tt)+) => {
        let holds: bool = $rule;
        if !holds {
            return Err($crate::violation::violation!($($message)+));
        }
    };
}

pub(crate) use {require, violation};

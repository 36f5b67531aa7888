//! Intel's gigabit controllers.

use crate::probe::Model;

/// The Intel functions that have a driver.
pub(crate) const MODELS: &[Model] = &[];

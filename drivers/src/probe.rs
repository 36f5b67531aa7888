//! Which driver serves which PCI function.

use barewire_dma::Lease;
use barewire_hal_core::PciFunction;
use barewire_hal_core::pci::Ids;

use crate::{Config, Driver, SetupError, intel, virtio};

/// Brings up a function whose registers answer and whose bus mastering is off. It turns that on only
/// after a reset, so that rings which an earlier owner left running cannot write anywhere.
pub(crate) type Open =
    for<'m> fn(&'m dyn PciFunction, &Lease<'m>, &Config) -> Result<Driver<'m>, SetupError>;

/// A kind of PCI function that has a driver.
pub struct Model {
    /// Its ids.
    pub ids: Ids,
    /// Its driver's name.
    pub driver: &'static str,
    pub(crate) open: Open,
}

/// Every supported function.
pub fn models() -> impl Iterator<Item = &'static Model> {
    virtio::MODELS.iter().chain(intel::MODELS)
}

/// The model with these ids, if it is supported.
pub fn find(ids: Ids) -> Option<&'static Model> {
    models().find(|model| model.ids == ids)
}

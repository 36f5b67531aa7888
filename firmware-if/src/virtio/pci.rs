//! Virtio over PCI (4.1).

use crate::Field;

/// The vendor id of every virtio device.
pub const VENDOR: u16 = 0x1af4;
/// A network device with the modern interface alone.
pub const NET: u16 = 0x1041;
/// A network device with the legacy interface, and usually the modern one too.
pub const NET_TRANSITIONAL: u16 = 0x1000;

/// The capability that says where a block of registers is (4.1.4). Offsets are of 32-bit words.
pub mod capability {
    /// Its PCI capability id.
    pub const ID: u8 = 0x09;
    /// The top byte is the kind of block.
    pub const KIND: u16 = 0;
    /// The low byte is the BAR.
    pub const BAR: u16 = 4;
    /// Where in the BAR.
    pub const OFFSET: u16 = 8;
    /// How long.
    pub const LENGTH: u16 = 12;
    /// For [`NOTIFY`]: the distance between doorbells.
    pub const NOTIFY_MULTIPLIER: u16 = 16;

    /// The kind of the common configuration.
    pub const COMMON: u8 = 1;
    /// The kind of the doorbells.
    pub const NOTIFY: u8 = 2;
    /// The kind of the network configuration.
    pub const DEVICE: u8 = 4;
}

/// The size of the common configuration (4.1.4.3).
pub const COMMON_LEN: usize = 0x38;
/// Which half of the features [`DEVICE_FEATURE`] shows.
pub const DEVICE_FEATURE_SELECT: Field<u32> = Field::at(0x00);
/// Features offered.
pub const DEVICE_FEATURE: Field<u32> = Field::at(0x04);
/// Which half of the features [`DRIVER_FEATURE`] takes.
pub const DRIVER_FEATURE_SELECT: Field<u32> = Field::at(0x08);
/// Features accepted.
pub const DRIVER_FEATURE: Field<u32> = Field::at(0x0c);
/// A [`Status`](super::Status). Writing zero resets the device.
pub const DEVICE_STATUS: Field<u8> = Field::at(0x14);
/// It changes whenever the network configuration does.
pub const CONFIG_GENERATION: Field<u8> = Field::at(0x15);
/// Which queue the fields below are about.
pub const QUEUE_SELECT: Field<u16> = Field::at(0x16);
/// The largest size, until the driver writes its own.
pub const QUEUE_SIZE: Field<u16> = Field::at(0x18);
/// The queue's interrupt.
pub const QUEUE_MSIX_VECTOR: Field<u16> = Field::at(0x1a);
/// One, once the queue is set up.
pub const QUEUE_ENABLE: Field<u16> = Field::at(0x1c);
/// Which doorbell is the queue's.
pub const QUEUE_NOTIFY_OFF: Field<u16> = Field::at(0x1e);
/// The descriptors' address, low half then high.
pub const QUEUE_DESC: [Field<u32>; 2] = [Field::at(0x20), Field::at(0x24)];
/// The address of the area that the driver writes.
pub const QUEUE_DRIVER: [Field<u32>; 2] = [Field::at(0x28), Field::at(0x2c)];
/// The address of the area that the device writes.
pub const QUEUE_DEVICE: [Field<u32>; 2] = [Field::at(0x30), Field::at(0x34)];

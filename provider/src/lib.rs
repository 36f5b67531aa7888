//! `libbarewire_fi.so`: the libfabric provider `barewire`.
//!
//! It turns libfabric's C interface into calls on [`barewire::fabric`], and knows nothing below that
//! but a few facts of the process.
//!
//! | Module | Job |
//! |---|---|
//! | `abi`, `host` | libfabric's types; the functions of the library that loaded this one |
//! | `info` | `fi_getinfo`: what is offered, and whether that meets the hints |
//! | `objects` | What C opens, binds and closes |
//! | `calls` | The data path's entries, each of which describes one operation |
//! | `domain` | A worker behind its lock: where operations start, complete and are waited for |
//!
//! An `unsafe extern "C" fn` is an entry of an operation table. It takes its arguments to be as
//! libfabric's manual says, and runs its body under `status::guard`.

/// A table of operations, of which those that are not named are unsupported.
macro_rules! table {
    ($type:ident { $($name:ident $(: $function:expr)?),* $(,)? }) => {{
        #[allow(clippy::needless_update, reason = "some tables are complete")]
        const TABLE: &$crate::abi::Padded<$crate::abi::$type> = &$crate::abi::Padded::new($crate::abi::$type {
            $($name: $crate::abi::Entry(table!(@function $name $($function)?) as *const ()),)*
            ..$crate::abi::$type::UNSUPPORTED
        });
        &TABLE.table
    }};
    (@function $name:ident) => { $name };
    (@function $name:ident $function:expr) => { $function };
}

#[macro_use]
mod status;

mod abi;
mod address;
mod c;
mod calls;
mod domain;
mod host;
mod info;
mod objects;
mod settings;

use self::abi::{Entry, fi_provider, version};

/// libfabric writes to this, and Rust only takes its address.
static mut PROVIDER: fi_provider = fi_provider {
    version: version(0, 1),
    // A caller that asks for a later interface than this does not see the provider. Within a major
    // version libfabric only appends to its structs and tables, and what is appended has a capability
    // or a flag of its own, which is refused.
    fi_version: version(2, 0xffff),
    context: [0; 4],
    name: c"barewire".as_ptr(),
    getinfo: Entry(info::getinfo as *const ()),
    fabric: Entry(objects::fabric::open as *const ()),
    cleanup: Entry(cleanup as *const ()),
};

/// What libfabric calls when it loads the library. It starts no thread and opens no port.
#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    let start = || host::find().map(|_| settings::define()).map(|()| host::start_logging());
    std::panic::catch_unwind(start)
        .ok()
        .flatten()
        .map_or(std::ptr::null_mut(), |()| &raw mut PROVIDER)
}

/// All that the provider holds belongs to an object, and goes when that is closed.
extern "C" fn cleanup() {}

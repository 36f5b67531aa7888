//! The libfabric that loaded this library. Its functions are found at run time, so that one binary
//! serves every release.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::fmt;
use std::sync::OnceLock;

use log::Level;

use crate::PROVIDER;
use crate::abi::*;

type Provider = *mut fi_provider;
type Text = *const c_char;

pub struct Host {
    pub version: u32,
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    tostr: unsafe extern "C" fn(*mut c_char, usize, *const u64, c_int) -> Text,
    log_enabled: unsafe extern "C" fn(Provider, c_int, c_int) -> c_int,
    log: unsafe extern "C" fn(Provider, c_int, c_int, Text, c_int, Text, ...),
    param_define: unsafe extern "C" fn(Provider, Text, c_int, Text, ...) -> c_int,
}

static HOST: OnceLock<Option<Host>> = OnceLock::new();

/// It is there whenever libfabric has loaded the provider.
pub fn find() -> Option<&'static Host> {
    // SAFETY: each type is that of the function with that name.
    let load = || unsafe {
        Some(Host {
            version: function::<unsafe extern "C" fn() -> u32>(c"fi_version")?(),
            dupinfo: function(c"fi_dupinfo")?,
            freeinfo: function(c"fi_freeinfo")?,
            tostr: function(c"fi_tostr_r")?,
            log_enabled: function(c"fi_log_enabled")?,
            log: function(c"fi_log")?,
            param_define: function(c"fi_param_define")?,
        })
    };
    HOST.get_or_init(load).as_ref()
}

pub fn get() -> &'static Host {
    find().expect("the provider registers only if its host is found")
}

/// # Safety
///
/// `F` is a pointer to a function of the type that `name` has.
unsafe fn function<F>(name: &CStr) -> Option<F> {
    // SAFETY: nothing new is loaded, and the type is the caller's promise.
    unsafe {
        // A library that was loaded as a plug-in's dependency is not in the global scope. If there is
        // none of this name, the null handle means that scope.
        let library = libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        let found = libc::dlsym(library, name.as_ptr());
        (!found.is_null()).then(|| std::mem::transmute_copy::<*mut c_void, F>(&found))
    }
}

/// Writes a line to libfabric's log, which `FI_LOG_LEVEL` turns on.
#[cold]
#[track_caller]
pub fn log(level: c_int, line: fmt::Arguments<'_>) {
    let place = std::panic::Location::caller();
    log_from((place.file(), place.line()), level, line);
}

fn log_from((file, number): (&str, u32), level: c_int, line: fmt::Arguments<'_>) {
    let (Some(host), provider) = (find(), &raw mut PROVIDER) else { return };
    // SAFETY: the strings outlive the calls, and the format takes one.
    unsafe {
        if (host.log_enabled)(provider, level, FI_LOG_CORE) != 0 {
            let [file, line] = [file.into(), line.to_string()].map(c_string);
            let (number, format) = (number as c_int, c"%s\n".as_ptr());
            (host.log)(provider, level, FI_LOG_CORE, file.as_ptr(), number, format, line.as_ptr());
        }
    }
}

/// Passes the log of barewire's own crates on to libfabric's.
struct Logger;

fn level_of(level: Level) -> c_int {
    match level {
        Level::Error | Level::Warn => FI_LOG_WARN,
        Level::Info => FI_LOG_INFO,
        Level::Debug | Level::Trace => FI_LOG_DEBUG,
    }
}

fn is_shown(level: Level) -> bool {
    // SAFETY: it only reads the provider's settings.
    find().is_some_and(
        |it| unsafe { (it.log_enabled)(&raw mut PROVIDER, level_of(level), FI_LOG_CORE) } != 0,
    )
}

impl log::Log for Logger {
    fn enabled(&self, metadata: &log::Metadata) -> bool {
        is_shown(metadata.level())
    }

    fn log(&self, record: &log::Record) {
        let place = (record.file().unwrap_or_default(), record.line().unwrap_or(0));
        log_from(place, level_of(record.level()), *record.args());
    }

    fn flush(&self) {}
}

pub fn start_logging() {
    if log::set_logger(&Logger).is_ok() {
        let finest = [Level::Debug, Level::Info].into_iter().find(|&level| is_shown(level));
        log::set_max_level(finest.unwrap_or(Level::Warn).to_level_filter());
    }
}

/// The names of some capabilities.
pub fn caps_text(caps: u64) -> String {
    let mut text = [0; 512];
    // SAFETY: it writes a string that fits.
    let text = unsafe {
        crate::c::text((get().tostr)(text.as_mut_ptr(), text.len(), &caps, FI_TYPE_CAPS))
    };
    text.unwrap_or_default()
}

/// Has `fi_info -e` list `FI_BAREWIRE_` and `name`.
pub fn define(name: &CStr, help: &CStr) {
    let (provider, format) = (&raw mut PROVIDER, c"%s".as_ptr());
    // SAFETY: libfabric copies the strings, and the format takes one.
    unsafe {
        (get().param_define)(provider, name.as_ptr(), FI_PARAM_STRING, format, help.as_ptr())
    };
}

pub fn c_string(text: String) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

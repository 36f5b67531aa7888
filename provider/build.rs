//! Keeps the library mapped when libfabric unloads it, since a progress thread may still be running.

fn main() {
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
}

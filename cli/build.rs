//! Packs the program's relocations, which every process would otherwise read in as it starts.

use std::process::Command;

/// An older glibc cannot load such a program.
const FIRST_GLIBC: (u32, u32) = (2, 36);

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    let is_for_this_machine = std::env::var_os("TARGET") == std::env::var_os("HOST");
    if is_for_this_machine && glibc() >= Some(FIRST_GLIBC) {
        println!("cargo::rustc-link-arg-bins=-Wl,-z,pack-relative-relocs");
    }
}

fn glibc() -> Option<(u32, u32)> {
    let answer = Command::new("getconf").arg("GNU_LIBC_VERSION").output().ok()?.stdout;
    let version = str::from_utf8(&answer).ok()?.trim().strip_prefix("glibc ")?;
    let mut numbers = version.split('.').map(|number| number.parse().ok());
    Some((numbers.next()??, numbers.next()??))
}

//! `devices` and `doctor`.

use std::io::{self, Write};

use anyhow::Result;
use pix2seq_wgpu::diagnostics::{self, DRIVER_ADVICE};
use pix2seq_wgpu::{Device, DeviceChoice, Opener};
use pollster::block_on;

use crate::terminal::status;

/// An opener that checks a new driver in a child process of this program, and prints what it finds.
pub fn opener() -> Opener {
    let opener = Opener::default().with_notices(|notice| status(notice));
    match std::env::current_exe() {
        Ok(program) => opener.with_checker(program),
        Err(_) => opener,
    }
}

pub fn list() -> Result<()> {
    let automatic = block_on(opener().open(DeviceChoice::Auto))?.index();
    let (mut out, adapters) = (io::stdout().lock(), block_on(diagnostics::adapters()));
    let mark = |index| if automatic == index { "  (auto)" } else { "" };
    for (index, adapter) in adapters.iter().enumerate() {
        writeln!(out, "{index:<4} {}, {}{}", adapter.description, adapter.driver, mark(Some(index)))?;
    }
    writeln!(out, "cpu  {}{}", Device::cpu(), mark(None))?;
    if adapters.iter().all(|adapter| adapter.software) {
        writeln!(out, "\nNo hardware GPU was found. {DRIVER_ADVICE}")?;
    }
    Ok(())
}

/// False if any check fails.
pub fn doctor(only: Option<DeviceChoice>) -> Result<bool> {
    let (os, architecture) = (std::env::consts::OS, std::env::consts::ARCH);
    writeln!(io::stdout(), "pix2seq-wgpu {} on {os} {architecture}", env!("CARGO_PKG_VERSION"))?;
    let all = || (0..block_on(diagnostics::adapters()).len()).map(DeviceChoice::Index).collect();
    let (mut out, mut healthy) = (io::stdout().lock(), true);
    for choice in only.map_or_else(all, |choice| vec![choice]) {
        let device = match block_on(opener().checking_again().open(choice)) {
            Ok(device) => device,
            Err(error) => {
                healthy = false;
                writeln!(out, "\nFAILED: {error}")?;
                continue;
            }
        };
        writeln!(out, "\n{device}")?;
        for (name, value) in diagnostics::properties(&device) {
            writeln!(out, "  {name:<22} {value}")?;
        }
        for (family, results) in block_on(diagnostics::check_kernels(&device)) {
            healthy &= results.iter().all(Result::is_ok);
            let [full, half] = results.map(|result| {
                result.map_or_else(|error| format!("FAILED: {error}"), |error| format!("ok ({error:.0e})"))
            });
            writeln!(out, "  {family:<22} f32 {full:<11} f16 {half}")?;
        }
    }
    // The list comes last, so that its `(auto)` mark reflects the checks that were just made.
    writeln!(out)?;
    list()?;
    Ok(healthy)
}

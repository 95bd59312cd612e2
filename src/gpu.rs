//! Runs graphs on hand-written WGSL: the device, kernel choice, buffer planning and dispatch.

mod adapter;
mod context;
mod defines;
mod executor;
pub mod launch;
mod layout;
pub mod lower;
mod pipelines;
mod profile;
mod program;
mod shaders;
pub mod steps;
#[cfg(test)]
mod tests;
pub mod variants;
#[cfg(any(windows, target_os = "linux", target_os = "android", target_os = "freebsd"))]
mod vulkan;

pub use adapter::{
    COOPERATIVE, SUBGROUPS, adapters, describe, features, is_software, offered, request_device,
};
pub use context::{Counts, Gpu};
pub use executor::Executor;
pub use profile::Timing;
pub use program::{Program, Snapshot};
pub use shaders::shaders_checksum;

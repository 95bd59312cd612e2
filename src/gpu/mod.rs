//! Runs graphs on hand-written WGSL: the device, kernel choice, buffer planning and dispatch.

mod adapter;
mod device;
mod executor;
pub mod launch;
mod layout;
pub mod lower;
mod pipelines;
mod profile;
mod program;
mod shaders;
pub mod steps;
pub mod variants;

pub use adapter::{adapters, describe, is_software, request_device};
pub use device::{Counts, Gpu};
pub use executor::Executor;
pub use profile::Timing;
pub use program::{Program, Snapshot};
pub use shaders::shaders_checksum;

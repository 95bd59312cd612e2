//! Where outputs go, and when one may take an existing file's place.

pub(crate) mod disk;
#[cfg(feature = "datasets")]
mod ledger;
#[cfg(feature = "datasets")]
mod mirror;
#[cfg(feature = "datasets")]
mod outputs;

#[cfg(feature = "datasets")]
pub(crate) use mirror::safe_name;
#[cfg(feature = "datasets")]
pub use mirror::{Mirror, resolved};
#[cfg(feature = "datasets")]
pub use outputs::Outputs;

//! The kinds of kernel whose check decides whether a GPU is used, and with which fast paths.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::gpu;
use crate::gpu::variants::Capabilities;

/// Why each kind of kernel that is not used is not.
pub type Faults = BTreeMap<Kernels, String>;

/// Kernels that a driver may get wrong while it gets the others right.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kernels {
    Plain,
    Subgroups,
    Cooperative,
}

impl Kernels {
    pub const ALL: [Self; 3] = [Self::Plain, Self::Subgroups, Self::Cooperative];

    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "plain kernels",
            Self::Subgroups => "subgroups",
            Self::Cooperative => "cooperative matrices",
        }
    }

    pub fn features(self) -> wgpu::Features {
        match self {
            Self::Plain => wgpu::Features::empty(),
            Self::Subgroups => gpu::SUBGROUPS,
            Self::Cooperative => gpu::COOPERATIVE,
        }
    }

    pub fn are_among(self, capabilities: Capabilities) -> bool {
        match self {
            Self::Plain => true,
            Self::Subgroups => capabilities.subgroups,
            Self::Cooperative => capabilities.cooperative.is_some(),
        }
    }
}

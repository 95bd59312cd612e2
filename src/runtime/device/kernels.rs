//! The three kinds of kernel that are checked separately on each driver. The plain ones decide whether the GPU is used
//! at all, and the other two are optional fast paths.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::gpu;
use crate::gpu::variants::Capabilities;

/// The kinds of kernel that must not be used, each with the reason, in words for the user.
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

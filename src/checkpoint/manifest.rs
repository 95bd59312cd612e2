//! Everything about a model but its weights and tokenizer.

use crate::Labels;
use crate::nets::Architecture;
use crate::nets::config::{Detr, Pix2Seq};
use crate::tasks::Recipes;

#[derive(Clone, Debug, PartialEq)]
pub struct Manifest {
    /// The name that a published or built-in model goes by.
    pub name: Option<String>,
    pub family: Family,
    pub labels: Labels,
}

/// A net, with the tasks that it was trained for. DETR only detects.
#[derive(Clone, Debug, PartialEq)]
#[allow(clippy::large_enum_variant, reason = "there is one for each model")]
pub enum Family {
    Pix2Seq(Pix2Seq, Recipes),
    Detr(Detr),
}

impl Family {
    /// The net alone, which is all that the runtime knows.
    pub fn architecture(&self) -> Architecture {
        match self {
            Self::Pix2Seq(net, _) => Architecture::Pix2seq(net.clone()),
            Self::Detr(net) => Architecture::Detr(net.clone()),
        }
    }
}

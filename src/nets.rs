//! ResNet, ViT, Pix2Seq's decoder and DETR, written in the graph's ops as their papers describe them.

mod architecture;
pub mod config;
pub mod decoder;
pub mod detr;
pub mod encoder;
mod resnet;
mod transformer;

pub use architecture::Architecture;

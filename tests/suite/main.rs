//! Every test, in one binary, since linking wgpu takes longer than most of them. `tools/test` runs it.

mod backends;
mod cases;
mod cli;
mod convert;
mod detr;
mod download;
mod eval;
mod faults;
mod fixtures;
mod kernels;
mod library;
mod outputs;
mod overwriting;
mod pictures;
mod pipeline;
mod plans;
mod prompts;
mod published;
mod resuming;
mod sampling;
mod shapes;
mod support;
mod tasks;
mod windows;
mod yolo;

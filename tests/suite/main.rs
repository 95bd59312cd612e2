//! Every test, in one binary, since linking wgpu takes longer than most of them. `tools/test` runs it.

mod backends;
mod cli;
mod convert;
mod detr;
mod download;
mod drivers;
mod eval;
mod faults;
mod fixtures;
mod kernels;
mod library;
mod outputs;
mod pictures;
mod plans;
mod published;
mod sampling;
mod shapes;
mod stored;
mod support;
mod tasks;
mod windows;

//! Every test, in one binary, since linking wgpu takes longer than most of them. `tools/test` runs it.

mod backends;
mod fixtures;
mod kernels;
mod sampling;
mod support;

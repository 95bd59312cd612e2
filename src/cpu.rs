//! Runs graphs on the CPU's vectors and threads, from one source for AVX2, AVX-512 and NEON.
//!
//! Activations and the encoder's weights are f32. The decoder is bound by memory, so its weights and caches may be f16.

mod add_rows;
mod attention;
mod embed;
mod executor;
mod head;
mod layer_norm;
mod live;
mod machine;
mod matmul;
mod max_pool;
mod multiply;
mod panels;
mod program;
mod sample;
mod storage;
#[cfg(feature = "train")]
mod training;
mod winograd;

pub use executor::Executor;
pub use machine::has_fast_half;
pub use program::Program;

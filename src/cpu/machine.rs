//! What lets plain loops use this CPU's vectors and cores.

use rten_simd::ops::BitOps;
use rten_simd::{Isa, SimdOp};

/// Multiply-adds that take about as long as handing a task to another thread.
const LEAST_TASK: usize = 32 << 10;

/// Compiles an `#[inline(always)]` closure for each instruction set, and runs the best one.
pub fn vectorized<T>(body: impl FnOnce() -> T) -> T {
    struct Body<F>(F);
    impl<T, F: FnOnce() -> T> SimdOp for Body<F> {
        type Output = T;

        #[inline(always)]
        fn eval<I: Isa>(self, _: I) -> T {
            self.0()
        }
    }
    Body(body).dispatch()
}

/// Values of f32 in one of this CPU's vectors.
pub fn lanes() -> usize {
    struct Lanes;
    impl SimdOp for Lanes {
        type Output = usize;

        fn eval<I: Isa>(self, isa: I) -> usize {
            isa.f32().len()
        }
    }
    Lanes.dispatch()
}

/// Whether f16 widens in one instruction, as it does with AVX2, AVX-512 and NEON.
pub fn has_fast_half() -> bool {
    cfg!(target_arch = "aarch64") || lanes() >= 8
}

/// How many threads this many multiply-adds are worth.
pub fn threads_for(work: usize) -> usize {
    (work / LEAST_TASK).clamp(1, rayon::current_num_threads())
}

//! Loops over slices of any length, a vector at a time.

use std::ops::Range;

use rten_simd::Isa;

use crate::cpu::multiply::load;

/// Runs the body with `at` as each vector's range of `0..length`. The body is compiled twice, so that the loop over
/// whole vectors has none of the last one's masks. A closure would not be compiled for the CPU's instruction set.
macro_rules! each_vector {
    ($at:ident in $length:expr, $isa:ident, $body:block) => {
        let (length, lanes) = ($length, $isa.f32().len());
        for index in 0..length / lanes {
            let $at = index * lanes..index * lanes + lanes;
            $body
        }
        if !length.is_multiple_of(lanes) {
            let $at = length / lanes * lanes..length;
            $body
        }
    };
}
pub(super) use each_vector;

/// With zeros past the end of `at`.
#[inline(always)]
pub fn get<I: Isa>(isa: I, values: &[f32], at: &Range<usize>) -> I::F32 {
    load::<I, 1>(isa, &values[at.clone()])[0]
}

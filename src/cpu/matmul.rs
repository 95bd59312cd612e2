use rayon::prelude::*;
use rten_gemm::{GemmExecutor, GemmInputA, GemmInputB, GemmOptions, PackedBMatrix};
use rten_simd::SimdUnaryOp;
use rten_tensor::NdTensorView;
use rten_vecmath::Gelu;

use super::machine::vectorized;
use crate::graph::{Activation, Matmul, Window};

/// Rows per task: few enough that the epilogue finds them in cache, and a multiple of the library's tiles.
const BLOCK: usize = 66;

thread_local! {
    static GEMM: GemmExecutor = GemmExecutor::new();
}

/// A right-hand matrix, packed for the library's kernels.
pub struct Matrix(PackedBMatrix<f32>);

/// A view of `[rows, columns]` values with the given strides.
pub fn view(values: &[f32], shape: [usize; 2], strides: [usize; 2]) -> NdTensorView<'_, f32, 2> {
    NdTensorView::from_slice_with_strides(shape, values, strides).expect("the graph checked its shapes")
}

impl Matrix {
    pub fn new(values: &[f32], columns: usize) -> Self {
        Self::from_view(view(values, [values.len() / columns, columns], [columns, 1]))
    }

    pub fn from_view(view: NdTensorView<f32, 2>) -> Self {
        Self(GEMM.with(|gemm| gemm.prepack_b(view)))
    }

    /// `out = alpha · x · self`.
    pub fn multiply(&self, x: NdTensorView<f32, 2>, alpha: f32, out: &mut [f32]) {
        let options = GemmOptions { alpha, ..Default::default() };
        GEMM.with(|gemm| gemm.gemm(out, GemmInputA::Unpacked(x), GemmInputB::Packed(&self.0), options))
            .expect("the graph checked its shapes");
    }
}

pub fn matmul(
    op: &Matmul,
    x: &[f32],
    weight: &Matrix,
    bias: &[f32],
    residual: Option<&[f32]>,
    out: &mut [f32],
) {
    let (depth, columns) = (op.linear.weight.rows, op.out.channels);
    out.par_chunks_mut(BLOCK * columns).enumerate().for_each_init(Vec::new, |patches, (block, out)| {
        let (first, rows) = (block * BLOCK, out.len() / columns);
        let x = match op.window {
            Some(window) => {
                patches.resize(rows * depth, 0.0);
                for (row, patch) in (first..).zip(patches.chunks_mut(depth)) {
                    gather_patch(op, window, x, row, patch);
                }
                patches
            }
            None => &x[first * depth..],
        };
        weight.multiply(view(x, [rows, depth], [depth, 1]), 1.0, out);
        finish(op.activation, bias, residual.map(|residual| &residual[first * columns..]), out);
    });
}

/// Copies the pixels under the window of one output `row`, with zeros for padding.
fn gather_patch(op: &Matmul, window: Window, x: &[f32], row: usize, patch: &mut [f32]) {
    let (input, channels) = (op.x, op.x.channels);
    let (image, cell) = (row / op.out.tokens(), row % op.out.tokens());
    let (top, left) = (cell / op.out.width * window.stride, cell % op.out.width * window.stride);
    let skipped = window.before[1].saturating_sub(left);
    let start = left + skipped - window.before[1];
    let kept = (window.size - skipped).min(input.width - start);
    for (y, line) in (top..).zip(patch.chunks_mut(window.size * channels)) {
        let y = y.wrapping_sub(window.before[0]);
        if y >= input.height || kept < window.size {
            line.fill(0.0);
        }
        if y < input.height {
            let source = ((image * input.height + y) * input.width + start) * channels;
            line[skipped * channels..][..kept * channels].copy_from_slice(&x[source..][..kept * channels]);
        }
    }
}

pub fn finish(activation: Activation, bias: &[f32], residual: Option<&[f32]>, out: &mut [f32]) {
    vectorized(
        #[inline(always)]
        || {
            for row in out.chunks_mut(bias.len()) {
                row.iter_mut().zip(bias).for_each(|(value, bias)| *value += bias);
            }
            if let Some(residual) = residual {
                out.iter_mut().zip(residual).for_each(|(value, added)| *value += added);
            }
            match activation {
                Activation::None => {}
                // Unlike `max`, this keeps a NaN, so that it reaches the check on the logits.
                Activation::Relu => out.iter_mut().for_each(|x| *x = if *x < 0.0 { 0.0 } else { *x }),
                Activation::Gelu => Gelu {}.map_mut(out),
            }
        },
    );
}

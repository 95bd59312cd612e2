//! 3×3 convolutions by Winograd's F(4×4, 3×3), as in Lavin and Gray (arXiv 1509.09308).
//!
//! A 6×6 tile of pixels and each 3×3 kernel are transformed to 36 points. There the convolution is 36 plain products
//! over the channels, and transforming back gives 4×4 outputs for a quarter of the multiply-adds.

use rayon::prelude::*;
use rten_simd::ops::{BitOps, NumOps};
use rten_simd::{Isa, SimdOp};

use super::machine::lanes;
use super::multiply::{Epilogue, Rows, TILE_ROWS, multiply, rectify};
use super::panels::{Layout, Panels};
use super::storage::Aligned;
use crate::graph::{Activation, Matmul, Tensor, Window};

/// The polynomials are evaluated at 0, ±A, ±B and infinity. These round less than the usual ±1 and ±2.
const A: f32 = 0.625;
const B: f32 = 1.5;
const POINTS: usize = 36;
/// The transformed kernel is four times the size. With fewer tiles than this, making and reading it costs too much.
const LEAST_TILES: usize = 64;

/// Tiles down and across a picture.
fn grid(x: Tensor) -> [usize; 2] {
    [x.height.div_ceil(4), x.width.div_ceil(4)]
}

pub fn suits(op: &Matmul) -> bool {
    op.window == Some(Window::new(3, 1, 1))
        && op.residual.is_none()
        && op.activation == Activation::Relu
        && [op.x, op.out].iter().all(|tensor| tensor.channels.is_multiple_of(2 * lanes()))
        && op.x.batch * grid(op.x).iter().product::<usize>() >= LEAST_TILES
}

/// A matrix `[inputs, outputs]` for each point.
pub struct Kernel {
    values: Aligned,
    layout: Layout,
}

impl Kernel {
    /// `taps` is `[3, 3, inputs, outputs]`.
    pub fn new(taps: &[f32], outputs: usize) -> Self {
        let layout = Layout::new(taps.len() / 9 / outputs, outputs);
        let factors = |point: f32, other: f32| {
            [1.0, point, point * point]
                .map(|power| power / (2.0 * point * point * (point * point - other * other)))
        };
        let spread = [
            [1.0 / (A * A * B * B), 0.0, 0.0],
            factors(A, B),
            factors(-A, B),
            factors(B, A),
            factors(-B, A),
            [0.0, 0.0, 1.0],
        ];

        let mut values = Aligned::zeros(POINTS * layout.values());
        values.par_chunks_mut(layout.values()).enumerate().for_each(|(point, matrix)| {
            let mut row = vec![0.0; outputs];
            for input in 0..layout.depth {
                super::machine::vectorized(
                    #[inline(always)]
                    || {
                        row.fill(0.0);
                        for tap in 0..9 {
                            let factor = spread[point / 6][tap / 3] * spread[point % 6][tap % 3];
                            let weights = &taps[(tap * layout.depth + input) * outputs..];
                            row.iter_mut().zip(weights).for_each(|(sum, weight)| *sum += factor * weight);
                        }
                    },
                );
                layout.set_row(matrix, input, &row);
            }
        });
        Self { values, layout }
    }
}

pub fn convolve(op: &Matmul, x: &[f32], kernel: &Kernel, bias: &[f32], out: &mut [f32]) {
    let (inputs, outputs, across) = (op.x.channels, op.out.channels, grid(op.x)[1]);
    // A band is one row of tiles. Each task reads the whole kernel, so a layer with more channels gives it more bands.
    let line = op.out.width * outputs;
    let mut bands: Vec<_> =
        out.chunks_mut(op.out.height * line).flat_map(|image| image.chunks_mut(4 * line)).collect();
    let wanted = (inputs / 4).max(4 * TILE_ROWS).div_ceil(across);
    let tasks = bands.len().div_ceil(wanted).next_multiple_of(rayon::current_num_threads());
    let share = bands.len().div_ceil(tasks);

    // The 36 points' arrays are padded by one cache line each, so that they do not all map to the same cache sets.
    let [in_stride, out_stride] = [inputs, outputs].map(|channels| share * across * channels + 16);
    let scratch = || [in_stride, out_stride].map(|stride| Aligned::zeros(POINTS * stride));
    bands.par_chunks_mut(share).enumerate().for_each_init(scratch, |[spread, products], (task, bands)| {
        let tiles = bands.len() * across;
        for tile in 0..tiles {
            let (band, column) = (task * share + tile / across, tile % across);
            Spread { input: op.x, x, band, column, out: &mut spread[tile * inputs..], stride: in_stride }
                .dispatch();
        }
        for point in 0..POINTS {
            let x = Rows { values: &spread[point * in_stride..], stride: inputs };
            let weight =
                Panels { values: &kernel.values[point * kernel.layout.values()..], layout: kernel.layout };
            let mut out: Vec<_> = products[point * out_stride..].chunks_mut(outputs).take(tiles).collect();
            multiply(x, weight, 0..inputs, 0, Epilogue::default(), &mut out);
        }
        for tile in 0..tiles {
            let products = Rows { values: &products[tile * outputs..], stride: out_stride };
            Gather { products, bias, width: op.out.width, column: tile % across, band: bands[tile / across] }
                .dispatch();
        }
    });
}

/// Transforms one tile of pixels. Each point's channels go `stride` values apart.
struct Spread<'a> {
    input: Tensor,
    x: &'a [f32],
    band: usize,
    column: usize,
    out: &'a mut [f32],
    stride: usize,
}

impl SimdOp for Spread<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, Tensor { height, width, channels, .. }) = (isa.f32(), self.input);
        let (image, band) = (self.band / grid(self.input)[0], self.band % grid(self.input)[0]);
        // An empty slice stands for a pixel of zero padding.
        let pixels: [&[f32]; POINTS] = std::array::from_fn(|cell| {
            let (y, x) =
                ((4 * band + cell / 6).wrapping_sub(1), (4 * self.column + cell % 6).wrapping_sub(1));
            if y < height && x < width {
                &self.x[((image * height + y) * width + x) * channels..]
            } else {
                &[]
            }
        });
        for channel in (0..channels).step_by(ops.len()) {
            let mut columns = [[ops.zero(); 6]; 6];
            for (y, pixels) in pixels.as_chunks::<6>().0.iter().enumerate() {
                let mut line = [ops.zero(); 6];
                for (value, pixel) in line.iter_mut().zip(pixels).filter(|(_, pixel)| !pixel.is_empty()) {
                    *value = ops.load(&pixel[channel..]);
                }
                for (column, value) in columns.iter_mut().zip(spread(isa, line)) {
                    column[y] = value;
                }
            }
            for (x, &column) in columns.iter().enumerate() {
                for (y, &value) in spread(isa, column).iter().enumerate() {
                    ops.store(value, &mut self.out[(6 * y + x) * self.stride + channel..]);
                }
            }
        }
    }
}

/// Six pixels along one axis, to six points.
#[inline(always)]
fn spread<I: Isa>(isa: I, d: [I::F32; 6]) -> [I::F32; 6] {
    let ops = isa.f32();
    let mut out = d;
    for (index, start) in [(0, 0), (5, 1)] {
        let outer = ops.mul_add(ops.splat(A * A * B * B), d[start], d[start + 4]);
        out[index] = ops.mul_add(ops.splat(-(A * A + B * B)), d[start + 2], outer);
    }
    for (index, point, other) in [(1, A, B), (3, B, A)] {
        let even = ops.mul_add(ops.splat(-other * other), d[2], d[4]);
        let odd = ops.mul_add(ops.splat(-other * other), d[1], d[3]);
        out[index] = ops.mul_add(ops.splat(point), odd, even);
        out[index + 1] = ops.mul_add(ops.splat(-point), odd, even);
    }
    out
}

/// Transforms one tile's products back, and stores it in its band with the bias and ReLU.
struct Gather<'a> {
    /// A row for each point.
    products: Rows<'a>,
    bias: &'a [f32],
    width: usize,
    column: usize,
    band: &'a mut [f32],
}

impl SimdOp for Gather<'_> {
    type Output = ();

    #[inline(always)]
    fn eval<I: Isa>(self, isa: I) {
        let (ops, channels, left) = (isa.f32(), self.bias.len(), 4 * self.column);
        let height = self.band.len() / (self.width * channels);
        for channel in (0..channels).step_by(ops.len()) {
            let mut columns = [[ops.zero(); 6]; 4];
            for y in 0..6 {
                let mut line = [ops.zero(); 6];
                for (x, value) in line.iter_mut().enumerate() {
                    *value = ops.load(&self.products.row(6 * y + x)[channel..]);
                }
                for (column, value) in columns.iter_mut().zip(gather(isa, line)) {
                    column[y] = value;
                }
            }
            let bias = ops.load(&self.bias[channel..]);
            for (x, &column) in (left..self.width).zip(&columns) {
                for (y, value) in (0..height).zip(gather(isa, column)) {
                    let pixel = &mut self.band[(y * self.width + x) * channels + channel..];
                    ops.store(rectify(isa, ops.add(value, bias)), pixel);
                }
            }
        }
    }
}

/// Six points along one axis, to four outputs.
#[inline(always)]
fn gather<I: Isa>(isa: I, m: [I::F32; 6]) -> [I::F32; 4] {
    let ops = isa.f32();
    let (even_a, odd_a, even_b, odd_b) =
        (ops.add(m[1], m[2]), ops.sub(m[1], m[2]), ops.add(m[3], m[4]), ops.sub(m[3], m[4]));
    [
        ops.add(ops.add(even_a, even_b), m[0]),
        ops.mul_add(ops.splat(A), odd_a, ops.mul(ops.splat(B), odd_b)),
        ops.mul_add(ops.splat(A * A), even_a, ops.mul(ops.splat(B * B), even_b)),
        ops.mul_add(ops.splat(A * A * A), odd_a, ops.mul_add(ops.splat(B * B * B), odd_b, m[5])),
    ]
}

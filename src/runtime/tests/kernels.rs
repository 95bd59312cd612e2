//! The CPU and every shader variant against the reference, in f32 and f16. Shaders get poisoned outputs and guard regions.

#[cfg(feature = "train")]
mod training;

use std::sync::Arc;

use crate::Error;
use crate::gpu::lower::Target;
use crate::gpu::steps::RowStep;
use crate::gpu::variants::{Cooperative, Variant};
use crate::graph::Activation::{Gelu, Relu};
use crate::graph::Generated;
use crate::graph::Kind::{Compact, Full, Raw};
use crate::graph::Window;
use crate::nets::config::Stack;
use crate::nets::decoder::Decoding;
use crate::runtime::cases::{Case, Product};
use crate::runtime::{Executor, check};
use pollster::block_on;

use crate::testing::offered;

/// Checks each case in both precisions: on the CPU, and with every target that `vary` makes from the device's own.
fn check_each(cases: impl IntoIterator<Item = Case>, vary: impl Fn(&Case, Target) -> Vec<Target>) {
    for case in cases {
        let expected = block_on(case.run(&check::reference())).unwrap();
        for (gpu, target) in [false, true].map(offered) {
            let outcome = block_on(case.compare(&Executor::cpu(Arc::new(Generated), target.half), &expected));
            outcome.unwrap_or_else(|error| panic!("{error}\non the CPU"));
            for target in vary(&case, target) {
                let outcome = block_on(case.compare(&check::guarded(&gpu, &target), &expected));
                outcome.unwrap_or_else(|error| panic!("{error}\nwith {target:?}"));
            }
        }
    }
}

fn defaults(_: &Case, target: Target) -> Vec<Target> {
    vec![target]
}

fn every_variant(case: &Case, target: Target) -> Vec<Target> {
    let variants = case.variants(&target).unwrap();
    assert!(!variants.is_empty());
    variants.into_iter().map(|variant| Target { forced: vec![variant], ..target.clone() }).collect()
}

fn with_and_without_subgroups(_: &Case, target: Target) -> Vec<Target> {
    let mut plain = target.clone();
    plain.capabilities.subgroups = false;
    if target.capabilities.subgroups { vec![target, plain] } else { vec![plain] }
}

fn convolution(size: usize, stride: usize) -> Product {
    Product { window: Some(Window::new(size, stride, (size - 1) / 2)), activation: Relu, ..Product::PLAIN }
}

#[test]
fn matmul_in_every_tile() {
    let shapes =
        [(1, 1, 1), (7, 13, 5), (129, 17, 129), (65, 129, 65), (33, 257, 33), (17, 67, 17), (128, 128, 128)];
    let product = Product { activation: Gelu, residual: true, ..Product::PLAIN };
    check_each(
        shapes.map(|(rows, depth, columns)| Case::matmul([1, 1, rows, depth], columns, product)),
        every_variant,
    );
}

/// Mesa's software driver runs NVIDIA's 16×16 matrices, although it does not list them. Its subgroups have 8 lanes, so
/// it also stands in for a driver that makes more, smaller subgroups than a kernel was sized for.
#[test]
#[ignore = "needs lavapipe 26 or later; tools/test ci"]
fn cooperative_kernels_as_other_gpus_would_run_them() {
    let (gpu, mut target) = offered(true);
    assert!(target.capabilities.cooperative.is_some() && gpu.info.name.contains("llvmpipe"));
    for (size, lanes) in [(16, 32), (16, 64), (8, 32)] {
        target.capabilities.cooperative = Some(Cooperative { size, lanes });
        let product = Case::matmul([1, 13, 11, 24], 137, convolution(3, 1));
        for case in [product, Case::attention([1, 67, 75], 2, 64), Case::rising_attention()] {
            for target in every_variant(&case, target.clone()).iter().filter(|t| t.forced[0].is_cooperative())
            {
                block_on(case.check(&gpu, target)).unwrap_or_else(|error| panic!("{error}\nwith {target:?}"));
            }
        }
    }
}

#[test]
fn matmul_at_real_shapes() {
    let stream = Product { residual: true, kinds: [Compact, Full], ..Product::PLAIN };
    let cases = [
        Case::matmul([1, 1, 400, 256], 768, Product::PLAIN),
        Case::matmul([1, 1, 400, 1024], 256, stream),
        Case::matmul([1, 1, 200, 768], 3072, Product { activation: Gelu, ..Product::PLAIN }),
        Case::matmul([1, 1, 100, 256], 92, Product { kinds: [Full, Full], ..Product::PLAIN }),
        Case::matmul([32, 1, 1, 512], 3000, Product { kinds: [Compact, Full], ..Product::PLAIN }),
    ];
    check_each(cases, defaults);
}

#[test]
fn convolution_in_every_tile() {
    let picture = Product { kinds: [Raw, Compact], ..convolution(7, 2) };
    let cases = [
        Case::matmul([2, 13, 11, 13], 19, Product { residual: true, ..convolution(3, 1) }),
        Case::matmul([1, 1, 1, 13], 1, Product { residual: true, ..convolution(3, 1) }),
        Case::matmul([2, 23, 18, 3], 17, picture),
        Case::matmul([1, 1, 2, 3], 8, picture),
    ];
    check_each(cases, every_variant);
}

#[test]
fn convolution_at_real_shapes() {
    let patches = Product { window: Some(Window::new(16, 16, 0)), kinds: [Raw, Full], ..Product::PLAIN };
    let cases = [
        Case::matmul([1, 161, 160, 3], 64, Product { kinds: [Raw, Compact], ..convolution(7, 2) }),
        Case::matmul([1, 40, 40, 64], 64, convolution(3, 1)),
        Case::matmul([1, 21, 20, 512], 512, convolution(3, 2)),
        Case::matmul([2, 21, 20, 256], 512, convolution(1, 2)),
        Case::matmul([1, 165, 133, 3], 768, patches),
    ];
    check_each(cases, defaults);
}

#[test]
fn convolution_that_pads_or_crops() {
    let padded = Product { kinds: [Raw, Compact], grid: Some([20, 17]), ..convolution(7, 2) };
    let cropped = Product { grid: Some([3, 5]), ..Product::PLAIN };
    check_each(
        [Case::matmul([1, 23, 18, 3], 17, padded), Case::matmul([1, 6, 7, 24], 16, cropped)],
        defaults,
    );
}

#[test]
fn max_pool() {
    let shapes = [
        ([1, 1, 1, 1], [1, 1]),
        ([1, 2, 2, 8], [0, 0]),
        ([3, 17, 14, 13], [1, 0]),
        ([1, 320, 320, 64], [0, 0]),
        ([1, 6, 6, 9], [1, 1]),
    ];
    check_each(shapes.map(|(shape, before)| Case::max_pool(shape, before)), defaults);
}

#[test]
fn layer_norm() {
    let shapes = [
        (1, 1, Full),
        (3, 7, Compact),
        (400, 256, Compact),
        (5, 513, Full),
        (67, 768, Compact),
        (2, 1031, Full),
    ];
    check_each(
        shapes.map(|(rows, width, kind)| Case::layer_norm(rows, width, kind)),
        with_and_without_subgroups,
    );
    // More rows than one dispatch takes, and a variance that f16 could not hold.
    let large: Vec<f32> = (0..256).map(|i| 900.0 * (i as f32).sin()).collect();
    check_each(
        [Case::layer_norm(65_537, 7, Compact), Case::layer_norm(1, 256, Compact).with("x", &large)],
        defaults,
    );
}

#[test]
fn add_rows() {
    check_each(
        [([1, 1, 1], 0), ([3, 17, 13], 1), ([2, 400, 256], 0)]
            .map(|(shape, lead)| Case::add_rows(shape, lead)),
        defaults,
    );
}

#[test]
fn attention_in_every_variant() {
    let shapes = [
        ([1, 13, 1], 1, 32),
        ([2, 65, 33], 3, 32),
        ([1, 400, 400], 8, 32),
        ([1, 67, 1601], 2, 64),
        ([1, 64, 17], 2, 8),
        ([1, 29, 37], 1, 24),
        ([1, 13, 19], 1, 128),
    ];
    check_each(shapes.map(|(shape, heads, width)| Case::attention(shape, heads, width)), every_variant);
}

#[test]
fn attention_with_scores_that_keep_rising() {
    check_each([Case::rising_attention()], every_variant);
}

#[test]
fn attention_for_few_queries_and_wide_heads() {
    let shapes = [([1, 1, 1], 1, 32), ([3, 2, 513], 2, 64), ([2, 7, 67], 2, 48), ([1, 1, 257], 1, 128)];
    let plain = |case: &Case, target| {
        with_and_without_subgroups(case, Target { forced: vec![Variant::Attention], ..target })
    };
    let cases = shapes.map(|(shape, heads, width)| Case::attention(shape, heads, width));
    check_each(cases.clone(), plain);
    check_each(cases, defaults);
}

#[test]
fn convolution_in_winograd_tiles() {
    // The CPU takes these with Winograd's method, in tiles of 4×4 pixels that need not divide the picture.
    let cases = [([1, 33, 35, 13], 19), ([3, 18, 21, 64], 72), ([1, 1, 300, 16], 16)];
    check_each(cases.map(|(shape, columns)| Case::matmul(shape, columns, convolution(3, 1))), defaults);
}

/// Two passes from `position` on.
fn pass(stack: [usize; 3], keys: usize, [images, per_image, window]: [usize; 3], position: usize) -> Case {
    let [width, hidden, heads] = stack;
    let decoding = Decoding { images, per_image, length: position + 2 * window + 1, window };
    Case::decoder(Stack { layers: 1, width, hidden, heads }, keys, decoding, position)
}

fn plans(plans: &[Variant]) -> impl Fn(&Case, Target) -> Vec<Target> {
    move |_, target| plans.iter().map(|&plan| Target { forced: vec![plan], ..target.clone() }).collect()
}

const fn rows(rows: usize, fused: bool, key_splits: usize, mlp_slices: Option<usize>) -> Variant {
    Variant::RowStep(RowStep { rows, fused, key_splits, mlp_slices })
}

#[test]
fn decoder_pass_in_every_plan() {
    let every_plan = |case: &Case, target| {
        every_variant(case, target).into_iter().filter(|t| t.forced[0].is_step()).collect()
    };
    check_each([pass([64, 256, 2], 67, [2, 1, 3], 0)], every_plan);
}

#[test]
fn decoder_pass_at_real_shapes() {
    let (resnet, vit) = ([256, 1024, 8], [512, 2048, 16]);
    check_each(
        [pass(resnet, 400, [1, 1, 1], 508)],
        plans(&[rows(1, true, 1, Some(32)), Variant::MatrixStep]),
    );
    check_each([pass(resnet, 400, [1, 1, 8], 250)], plans(&[rows(1, true, 1, Some(8))]));
    check_each([pass(vit, 1600, [1, 1, 8], 61)], plans(&[rows(2, true, 4, None)]));
    check_each([pass(vit, 1600, [3, 1, 4], 61)], plans(&[rows(8, false, 1, None)]));
}

#[test]
fn decoder_pass_at_awkward_shapes() {
    check_each(
        [pass([72, 101, 3], 1, [1, 2, 1], 512), pass([64, 256, 2], 9, [1, 1, 5], 3)],
        with_and_without_subgroups,
    );
    check_each(
        [pass([72, 1033, 3], 1031, [2, 13, 1], 1)],
        plans(&[rows(8, true, 2, None), Variant::MatrixStep]),
    );
    check_each([pass([128, 40, 1], 33, [1, 1, 2], 7), pass([16, 40, 2], 33, [1, 3, 7], 7)], defaults);
}

#[test]
fn decoder_pass_with_pinned_loads() {
    let pinned = |_: &Case, mut target: Target| {
        target.capabilities.sinks_loads = true;
        vec![target]
    };
    check_each([pass([64, 256, 2], 9, [1, 1, 5], 3)], pinned);
}

#[test]
fn decoder_pass_with_long_windows() {
    check_each([pass([72, 101, 3], 37, [1, 1, 32], 0), pass([64, 256, 2], 37, [2, 3, 11], 30)], defaults);
}

#[test]
fn f16_overflow_is_never_a_finite_value() {
    let (gpu, target) = offered(true);
    let case = Case::matmul([1, 1, 1, 256], 64, Product { activation: Relu, ..Product::PLAIN })
        .with("x", &[60_000f32; 256]);
    let expected = block_on(case.run(&check::reference())).unwrap().remove(0);
    let got = block_on(case.run(&check::guarded(&gpu, &target))).unwrap().remove(0);
    assert!(expected.iter().any(|&value| value > 66_000.0));
    assert!(got.iter().zip(&expected).all(|(got, &expected)| got.is_finite() == (expected < 65_520.0)));

    let poisoned = case.with("x", &[f32::NAN; 256]);
    assert!(
        block_on(poisoned.run(&check::guarded(&gpu, &target))).unwrap()[0].iter().all(|value| value.is_nan())
    );
}

#[test]
fn very_long_loops_are_right_or_refused() {
    let (gpu, target) = offered(true);
    for keys in [50_000, 1_100_000] {
        match block_on(Case::attention([1, 13, keys], 1, 8).check(&gpu, &target)) {
            Ok(_) => {}
            Err(Error::Device(message)) if keys > 65_535 => {
                assert!(message.contains("cuts long loops"), "{message}")
            }
            Err(error) => panic!("{error}"),
        }
    }
}

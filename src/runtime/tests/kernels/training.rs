//! The ops that training adds, on the CPU and in every tile, against the reference.

use super::{check_each, defaults, every_variant};
use crate::graph::training::Form;
use crate::runtime::cases::Case;

const FORMS: [Form; 3] = [Form::Plain, Form::RightTransposed, Form::LeftTransposed];

const SHAPES: [([usize; 3], bool); 4] =
    [([1, 1, 1], false), ([7, 13, 5], true), ([131, 261, 137], true), ([270, 9, 290], false)];

#[test]
fn products() {
    let shapes = SHAPES.into_iter().chain([([24, 3000, 40], true)]);
    check_each(shapes.flat_map(|(shape, adds)| FORMS.map(|form| Case::product(form, shape, adds))), defaults);
}

/// This form gathers both operands, and is the only one whose threads divide a tile otherwise than in inference.
#[test]
fn weight_gradients_in_every_tile() {
    check_each(SHAPES.map(|(shape, adds)| Case::product(Form::LeftTransposed, shape, adds)), every_variant);
}

#[test]
fn norm_gradient() {
    let cases = [(1, 96, false), (33, 96, true), (17, 2060, true)];
    check_each(cases.map(|(rows, width, adds)| Case::norm_gradient(rows, width, adds)), defaults);
}

/// Heads of 8 channels have one thread to a row, as all do without subgroups.
#[test]
fn attention_gradient() {
    let cases = [
        ([1, 2], None, [3, 32]),
        ([2, 150], None, [3, 32]),
        ([2, 83], Some(71), [3, 32]),
        ([1, 5], Some(130), [2, 64]),
        ([2, 66], None, [2, 8]),
    ];
    check_each(cases.map(|(queries, keys, heads)| Case::attention_gradient(queries, keys, heads)), defaults);
}

#[test]
fn simple_kernels() {
    let cases = [
        Case::gelu(1, 1),
        Case::gelu(70, 131),
        Case::dropout([5, 33, 21], false),
        Case::dropout([16, 3, 21], true),
        Case::patches([2, 33, 50], 16),
        Case::patches([1, 3, 2], 1),
        Case::lookup([1, 1, 4], 2),
        Case::lookup([7, 40, 100], 317),
        Case::sum_and_trim([1, 2, 1]),
        Case::sum_and_trim([5, 71, 300]),
        Case::cross_entropy(1, 3),
        Case::cross_entropy(19, 3001),
        Case::adam_w(2, 1),
        Case::adam_w(50, 301),
    ];
    check_each(cases, defaults);
}

#[test]
fn dropout_drops_its_share_and_keeps_the_mean() {
    for whole_items in [false, true] {
        let case = Case::dropout([4000, 2, 4], whole_items).with("x", &[1.0f32; 32_000]);
        let case = if whole_items { case.with("plus", &[0.0f32; 32_000]) } else { case };
        let out = pollster::block_on(case.run(&crate::runtime::check::reference())).unwrap().remove(0);
        let dropped = out.iter().filter(|&&value| value == 0.0).count() as f32 / 32_000.0;
        assert!((dropped - 0.25).abs() < 0.02 && (out.iter().sum::<f32>() / 32_000.0 - 1.0).abs() < 0.03);
        assert_eq!(out.chunks(8).all(|item| item.iter().all(|&value| value == item[0])), whole_items);
    }
}

use rayon::prelude::*;
use rten_simd::SimdOp;
use rten_vecmath::MaxNum;

use crate::cpu::head::Weigh;
use crate::graph::training::Position;

pub fn cross_entropy(logits: &[f32], positions: &[Position], losses: &mut [f32], out: &mut [f32]) {
    let vocabulary = out.len() / losses.len();
    let rows = (out.par_chunks_mut(vocabulary), logits.par_chunks(vocabulary), positions, losses);
    rows.into_par_iter().with_min_len(16).for_each(|(out, logits, position, loss)| {
        let (target, peak) = (position.target as usize, MaxNum::new(logits).dispatch());
        out.copy_from_slice(logits);
        let total = Weigh { scores: out, scale: 1.0 }.dispatch();
        *loss = position.weight * (total.ln() + (peak - logits[target]));
        let scale = position.weight / total;
        out.iter_mut().for_each(|value| *value *= scale);
        out[target] -= position.weight;
    });
}

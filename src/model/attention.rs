//! Attention maps for a prediction's tokens.

use image::DynamicImage;

use super::Model;
use crate::checkpoint::Family;
use crate::error::ensure;
use crate::runtime::{Engine, cross_attention};
use crate::{AttentionMap, AttentionMaps, Error, Options, Result, Sampling};

impl Model {
    /// Where the decoder looked as it wrote each of `tokens`: the picture's [`Prediction::tokens`](crate::Prediction),
    /// or only the first of them. This runs the picture through the model again, so predictions pay nothing for it.
    pub async fn attention_async(&self, picture: &DynamicImage, tokens: &[u32]) -> Result<AttentionMaps> {
        let Family::Pix2Seq(net, recipes) = self.family() else {
            return Err(Error::Options("attention maps are of tokens, and DETR generates none".into()));
        };
        let Some(task) = recipes.detect else {
            return Err(Error::Options("attention maps need a model that was trained to detect".into()));
        };
        let is_known = tokens.iter().all(|&token| (token as usize) < net.vocabulary);
        ensure!(is_known, Options, "a token lies outside the model's vocabulary of {}", net.vocabulary);
        let input = self.prepare(picture, &Options::default())?;

        let mut weights = vec![];
        if let Some((_, earlier)) = tokens.split_last() {
            // The decoder chooses a token in the row that takes in the one before it.
            let inputs = [&[task.recipe.prompt], earlier].concat();
            let sampler = recipes.vocabulary.sampler(Sampling::GREEDY, 0);
            let on = async |engine: &Engine| {
                cross_attention(&engine.executor, net, &input.pixels, inputs.clone(), sampler).await
            };
            weights = match on(&self.engine).await {
                Err(Error::NonFinite) => on(self.wide().ok_or(Error::NonFinite)?).await?,
                weights => weights?,
            };
            self.device.remember();
        }

        let map = |(&token, weights): (&u32, &[f32])| AttentionMap {
            token,
            text: recipes.vocabulary.spell(token, self.file.labels()).1,
            weights: weights[usize::from(net.class_token)..].to_vec(),
        };
        let maps = tokens.iter().zip(weights.chunks(net.memory_tokens())).map(map).collect();
        let ([rows, columns], frame) = (net.grid(), input.frame);
        let pixels_per_input_pixel = |axis: usize| frame.original[axis] as f32 / frame.resized[axis] as f32;
        let cell_size = [0, 1].map(|axis| net.cell_side() as f32 * pixels_per_input_pixel(axis));
        Ok(AttentionMaps { columns, rows, cell_size, maps })
    }
}

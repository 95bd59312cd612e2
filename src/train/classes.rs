//! Gives each of the annotations' classes a token, and makes the model that has only those classes.

use std::collections::HashSet;

use crate::checkpoint::{Family, Manifest};
use crate::error::ensure;
use crate::graph::{Stored, noise};
use crate::nets::config::Pix2Seq;
use crate::nets::decoder::output_layer;
use crate::tasks::{FIRST_CLASS, Recipes};
use crate::{Label, Labels, ModelFile, Result};

/// The bias of a class that the model must never report. It is far below any logit, and f16 holds it.
const NEVER: f32 = -1000.0;

pub struct Classes {
    /// The model's id for each of the annotations' classes.
    pub ids: Vec<u32>,
    /// Those among them that the model did not know.
    pub new: Vec<u32>,
    pub labels: Labels,
}

impl Classes {
    /// A name that the model knows keeps its id. A new one takes an unused id or, when there are no more, that of a
    /// class which the annotations lack.
    pub fn assign(names: &[String], model: &ModelFile) -> Result<Self> {
        let (range, old) = (model.class_range(), model.labels());
        let (count, most) = (names.len(), range.len());
        ensure!(
            count <= most,
            Dataset,
            "the annotations have {count} classes, and this model has tokens for only {most}"
        );
        let known = |name: &String| {
            let is_same = |label: &&Label| label.name.trim().to_lowercase() == name.trim().to_lowercase();
            old.iter().filter(|label| range.contains(&label.id)).find(is_same).map(|label| label.id)
        };
        let kept: HashSet<_> = names.iter().filter_map(known).collect();
        let mut spare: Vec<_> = range.clone().filter(|id| !kept.contains(id)).collect();
        spare.sort_by_key(|&id| old.get(id).is_some());

        let mut new = vec![];
        let mut id = |name: &String| {
            known(name).unwrap_or_else(|| {
                // A label that only repeats its id counts as no name, and would be matched by id.
                let place = spare.iter().position(|id| id.to_string() != name.trim()).unwrap_or(0);
                *new.push_mut(spare.remove(place))
            })
        };
        let ids: Vec<_> = names.iter().map(&mut id).collect();
        let labels = ids.iter().zip(names).map(|(&id, name)| Label::named(id, name.trim().to_owned()));
        Ok(Self { labels: Vec::from_iter(labels).try_into()?, ids, new })
    }

    /// The model to start from, which only detects.
    ///
    /// A token that was never a target has been trained to be all but impossible, and a low rate would take most of a
    /// run to undo that. So a new class starts as the mean of those that the model knew, plus noise of their size.
    /// Without the noise new classes would start alike, and take hundreds of steps to come apart.
    pub fn starting_model(&self, model: &ModelFile, net: &Pix2Seq, recipes: &Recipes) -> Result<ModelFile> {
        let (store, known) = (model.store(), model.class_ids());
        let start = |tensor: Stored| {
            let (mut values, width) = (store.values(&tensor).into_owned(), tensor.values() / net.vocabulary);
            let row = |id: u32| (FIRST_CLASS + id) as usize * width;
            let mean =
                |column| known.iter().map(|&id| values[row(id) + column]).sum::<f32>() / known.len() as f32;
            let mean: Vec<_> = (0..width).map(mean).collect();
            let squares: f32 =
                known.iter().flat_map(|&id| &values[row(id)..][..width]).map(|value| value * value).sum();
            // Noise that is even from -1 to 1 has a mean square of a third. A bias, of width 1, gets none.
            let spread = if width > 1 { (3.0 * squares / (known.len() * width) as f32).sqrt() } else { 0.0 };
            for &id in &self.new {
                let start = mean.iter().zip(noise(id, width)).map(|(mean, noise)| mean + spread * noise);
                values.splice(row(id)..row(id) + width, start);
            }
            (tensor, values)
        };
        // A model without labels does not tell which tokens it was trained on. The first are likely, so they stay.
        let (layer, has_labels) = (output_layer(net), model.labels().iter().next().is_some());
        let tensors =
            [layer.weight, layer.bias].into_iter().filter(|_| has_labels).flat_map(|weight| weight.stored());
        let recipes = Recipes { segment: None, keypoints: None, caption: None, ..*recipes };
        let manifest = Manifest {
            name: None,
            family: Family::Pix2Seq(net.clone(), recipes),
            labels: self.labels.clone(),
        };
        model.retrained(manifest, tensors.map(start).collect())
    }
}

/// The starting model with trained `tensors`. If it has an output bias, that rules out every class without a label.
pub fn trained_model(
    start: &ModelFile,
    net: &Pix2Seq,
    mut tensors: Vec<(Stored, Vec<f32>)>,
) -> Result<ModelFile> {
    let bias = output_layer(net).bias.stored();
    for (_, values) in tensors.iter_mut().filter(|(tensor, _)| bias.contains(tensor)) {
        let others = (0..start.class_range().end).filter(|&id| start.labels().get(id).is_none());
        others.for_each(|id| values[(FIRST_CLASS + id) as usize] = NEVER);
    }
    start.retrained(start.manifest.clone(), tensors)
}

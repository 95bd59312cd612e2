//! The AP of the model so far, found as `eval` finds it.

use std::path::PathBuf;

use pollster::block_on;
use rayon::prelude::*;

use super::{Event, Listener};
use crate::dataset::eval::{Annotations, Results};
use crate::{Batch, Device, Model, ModelFile, Options, Precision, Result, picture};

/// The most pictures to run together. Training's buffers stay allocated meanwhile, so it is small.
const MOST_TOGETHER: usize = 8;

pub struct Validation {
    pub annotations: Annotations,
    pub paths: Vec<PathBuf>,
}

impl Validation {
    /// None if the listener asks to stop first. `together` is how many pictures training runs at a time.
    pub fn ap(
        &self,
        file: ModelFile,
        device: &Device,
        together: usize,
        listener: &mut Listener,
    ) -> Result<Option<f32>> {
        let together = together.min(MOST_TOGETHER).min(self.paths.len());
        let mut results = Results::for_model(&file, &self.annotations)?;
        let options = Options { confidence: 0.0, batch: Batch::Preferred(together), ..Options::default() };
        let model = Model::new(file, device, Precision::Auto)?;
        for (done, paths) in (0..).step_by(together).zip(self.paths.chunks(together)) {
            listener.tell(Event::Validating { done, pictures: self.paths.len() });
            if listener.wants_to_stop {
                return Ok(None);
            }
            let inputs = paths.par_iter().map(|path| model.prepare(&picture::open(path)?, &options));
            let inputs: Vec<_> = inputs.collect::<Result<_>>()?;
            for (place, prediction) in (done..).zip(block_on(model.predict_batch_async(&inputs, &options))?) {
                results.add(&self.annotations, place, &prediction?);
            }
        }
        let scores = self.annotations.clone().score(results, usize::MAX)?;
        Ok(Some(scores.figures[0].1.max(0.0) as f32))
    }
}

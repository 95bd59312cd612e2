//! What the benchmarks and the tuner share.

use crate::gpu::Counts;
use crate::model::Workload;
use crate::{Batch, Model, Options, Result};

pub fn workload(model: &Model, batch: usize) -> Result<Workload> {
    model.check(&Options { batch: Batch::Exact(batch), ..Options::default() })?;
    Ok(Workload::new(model, batch))
}

pub fn counts(model: &Model) -> Counts {
    model.engine.executor.gpu().map(|executor| executor.gpu.counts()).unwrap_or_default()
}

pub fn median(mut times: Vec<f64>) -> f64 {
    times.sort_by(f64::total_cmp);
    (times[(times.len() - 1) / 2] + times[times.len() / 2]) / 2.0
}

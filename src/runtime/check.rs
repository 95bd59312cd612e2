//! Runs a case on an executor and on the reference, and compares the two.

use std::sync::Arc;

use bytemuck::cast_slice;

use super::cases::Case;
use super::{Executor, Program};
use crate::Result;
use crate::error::ensure;
use crate::gpu::lower::{Target, lower};
use crate::gpu::variants::Variant;
use crate::gpu::{self, Gpu};
use crate::graph::Generated;
use crate::graph::sequence::{RECORDS, Record};

/// Limits on `‖got − expected‖ / ‖expected‖`.
const F32_LIMIT: f64 = 1e-5;
const F16_LIMIT: f64 = 2e-3;

/// `‖got − expected‖ / ‖expected‖`. A NaN is an infinite error, except where one is expected.
pub fn relative_error(got: &[f32], expected: &[f32]) -> f64 {
    assert_eq!(got.len(), expected.len());
    let pairs = got.iter().zip(expected).filter(|(got, expected)| !(got.is_nan() && expected.is_nan()));
    let (difference, size) = pairs.fold((0.0, f64::MIN_POSITIVE), |(difference, size), (&got, &expected)| {
        (difference + f64::from(got - expected).powi(2), size + f64::from(expected).powi(2))
    });
    if difference.is_nan() { f64::INFINITY } else { (difference / size).sqrt() }
}

impl Case {
    /// Compiles the case and writes its inputs.
    pub async fn load(&self, executor: &Executor) -> Result<Program> {
        let mut setup = match &self.setup {
            Some(graph) => Some(executor.compile(graph, None).await?),
            None => None,
        };
        let mut program = executor.compile(&self.graph, setup.as_ref()).await?;
        self.inputs.iter().for_each(|(name, values)| program.write(name, 0, values));
        if let Some(setup) = &mut setup {
            setup.run(1).await?;
        }
        Ok(program)
    }

    pub async fn run(&self, executor: &Executor) -> Result<Vec<Vec<f32>>> {
        let mut program = self.load(executor).await?;
        program.run(1 + self.repeats).await?;
        let mut outputs = vec![];
        for name in &self.outputs {
            outputs.push(program.read(name).await?);
        }
        if let Some(program) = program.gpu_mut() {
            ensure!(program.guards_are_intact().await?, Device, "{} wrote outside its buffers", self.name);
        }
        Ok(outputs)
    }

    /// The worst error among the outputs, or an `Err` if that is over the limit.
    pub async fn check(&self, gpu: &Arc<Gpu>, target: &Target) -> Result<f64> {
        self.compare(&guarded(gpu, target), &self.run(&reference()).await?).await
    }

    /// The same for any executor, against outputs that the reference has already given.
    pub async fn compare(&self, executor: &Executor, expected: &[Vec<f32>]) -> Result<f64> {
        let (got, mut expected) = (self.run(executor).await?, expected.to_vec());
        if executor.gpu().is_some() && executor.is_half() {
            expected[0][..self.overflowing].fill(f32::NAN);
        }
        let error = |(name, (got, expected)): (&String, (&Vec<f32>, &Vec<f32>))| match name.as_str() {
            RECORDS => records_error(cast_slice(got), cast_slice(expected)),
            _ => relative_error(got, expected),
        };
        let worst = self.outputs.iter().zip(got.iter().zip(&expected)).map(error).fold(0.0, f64::max);
        let limit = if executor.is_half() { F16_LIMIT } else { F32_LIMIT };
        ensure!(worst <= limit, Device, "{} differs from the reference by {worst:.1e}", self.name);
        Ok(worst)
    }

    /// Every variant that could run this case.
    pub fn variants(&self, target: &Target) -> Result<Vec<Variant>> {
        Ok(lower(&self.graph, target)?.candidates.into_iter().collect())
    }
}

pub fn reference() -> Executor {
    Executor::Reference(Arc::new(Generated))
}

/// An executor with generated weights, poisoned outputs and guard regions.
pub fn guarded(gpu: &Arc<Gpu>, target: &Target) -> Executor {
    let mut executor = gpu::Executor::new(gpu.clone(), target.clone(), Arc::new(Generated));
    executor.guarded = true;
    Executor::Gpu(executor)
}

fn records_error(got: &[Record], expected: &[Record]) -> f64 {
    let tokens = |record: &Record| (record.token, record.reported, record.class_token, record.settled_in);
    let scores = |records: &[Record]| {
        records.iter().flat_map(|r| [r.probability, r.class_probability]).collect::<Vec<_>>()
    };
    match got.iter().map(tokens).eq(expected.iter().map(tokens)) {
        true => relative_error(&scores(got), &scores(expected)),
        false => f64::INFINITY,
    }
}

/// Checks `variant` on the first of [`Case::families`] that can use it. A plan for a pass is checked on the last
/// instead, whose window has several rows.
pub async fn check_variant(gpu: &Arc<Gpu>, target: &Target, variant: Variant) -> Result<f64> {
    let families = Case::families();
    let uses = |case: &&Case| {
        let is_alike = |other: &Variant| *other == variant || (other.is_step() && variant.is_step());
        case.variants(target).is_ok_and(|variants| variants.iter().any(is_alike))
    };
    let mut cases = families.iter().map(|(_, case)| case).filter(uses);
    let case = if variant.is_step() { cases.next_back() } else { cases.next() };
    let case = case.expect("the families cover every variant");
    case.check(gpu, &Target { forced: vec![variant], ..target.clone() }).await
}

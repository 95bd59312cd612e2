//! Times every variant in place, on the model's own data, and keeps the winners.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::workload::{Workload, milliseconds};
use crate::engine::{Engine, Executor, Program, check};
use crate::gpu::variants::{Variant, Winners};
use crate::gpu::{self, lower::Target};
use crate::{Error, Model, Result};

/// Each time is the least of this many, the first of which warms up.
const REPEATS: usize = 4;
/// A variant must beat the default by more than the noise.
const MARGIN: f64 = 0.97;
/// The most decoder steps to time a plan over.
const STEPS: usize = 100;

/// The outcome at one shape.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tuned {
    /// The op and its shape.
    pub site: String,
    /// What runs there without tuning.
    pub default: String,
    /// Over one run of the encoder, or one step.
    pub default_ms: f64,
    /// What runs there from now on.
    pub winner: String,
    /// Over the same work.
    pub winner_ms: f64,
}

/// Milliseconds by site. The first variant timed at a site is its default.
#[derive(Default)]
struct Times(BTreeMap<String, Vec<(Variant, f64)>>);

impl Times {
    fn record(&mut self, (site, variant): (String, Variant), ms: f64) {
        let times = self.0.entry(site).or_default();
        match times.iter_mut().find(|(known, _)| *known == variant) {
            Some((_, least)) => *least = least.min(ms),
            None => times.push((variant, ms)),
        }
    }

    fn best(times: &[(Variant, f64)]) -> (Variant, f64) {
        let faster = times.iter().filter(|(_, ms)| *ms < MARGIN * times[0].1);
        *faster.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or(&times[0])
    }

    fn winners(&self) -> Winners {
        self.0.iter().map(|(site, times)| (site.clone(), Self::best(times).0)).collect()
    }

    /// Times each tunable op of a program. A step's plan is timed whole instead.
    async fn profile(&mut self, program: &mut Program) -> Result<()> {
        let mut sums = BTreeMap::new();
        for timing in program.gpu_mut().expect("only GPUs are tuned").profile().await? {
            if let Some(choice) = timing.launch.choice.filter(|(_, variant)| !variant.is_step()) {
                *sums.entry(choice).or_default() += 1e3 * timing.seconds;
            }
        }
        sums.into_iter().for_each(|(choice, ms)| self.record(choice, ms));
        Ok(())
    }
}

/// Tunes the model's shapes at one batch size. The winners are cached for this adapter and driver, and apply to
/// models that are created afterwards. `progress` hears of each variant in turn.
pub async fn tune(model: &Model, batch: usize, mut progress: impl FnMut(&str)) -> Result<Vec<Tuned>> {
    let (Some(executor), Some(opened)) = (model.engine.executor.gpu(), &model.device().0) else {
        return Err(Error::Options("only a GPU has kernels to tune, and this run is on the CPU".into()));
    };
    let (workload, mut times) = (Workload::new(model, batch)?, Times::default());
    let tuner = Tuner { model, executor, workload };
    let candidates = tuner.time(None, Winners::new(), &mut times).await?;

    // Ops come before plans, so that the matrix plan competes with its best tiles.
    let (plans, ops): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|variant| variant.is_step());
    for variant in ops.into_iter().chain(plans) {
        if let Err(error) = check::check_variant(&executor.gpu, &executor.target, variant).await {
            progress(&format!("{variant}: left out, since {error}"));
            continue;
        }
        progress(&variant.to_string());
        tuner.time(Some(variant), times.winners(), &mut times).await?;
    }
    opened.memory.add_winners(times.winners())?;
    model.device().remember();

    let outcome = |(site, times): (String, Vec<(Variant, f64)>)| {
        let ((default, default_ms), (winner, winner_ms)) = (times[0], Times::best(&times));
        Tuned { site, default: default.to_string(), default_ms, winner: winner.to_string(), winner_ms }
    };
    Ok(times.0.into_iter().map(outcome).collect())
}

struct Tuner<'a> {
    model: &'a Model,
    executor: &'a gpu::Executor,
    workload: Workload,
}

impl Tuner<'_> {
    /// Times the model with `forced` wherever it applies. With none, it times the defaults and returns all candidates.
    async fn time(
        &self,
        forced: Option<Variant>,
        winners: Winners,
        times: &mut Times,
    ) -> Result<BTreeSet<Variant>> {
        let engine = |forced: &[Option<Variant>]| {
            let mut executor = self.executor.clone();
            let forced = forced.iter().flatten().copied().collect();
            executor.target = Target { forced, winners: winners.clone(), ..executor.target };
            Engine::new(Executor::Gpu(executor), self.model.engine.architecture.clone())
        };
        let mut candidates = BTreeSet::new();
        let mut note = |program: &Program| {
            candidates.extend(program.gpu().iter().flat_map(|program| program.plan.candidates.clone()))
        };

        if forced.is_none_or(|variant| !variant.is_step()) {
            let engine = engine(&[forced, Some(Variant::MatrixStep)]);
            let mut session = self.workload.session(&engine).await?;
            note(&session.encoder);
            for _ in 0..REPEATS {
                times.profile(&mut session.encoder).await?;
                if let Some(request) = self.workload.request() {
                    let step = session.start(request).await?;
                    times.profile(step).await?;
                    note(step);
                }
            }
        }
        if let Some(request) = self.workload.request().filter(|_| forced.is_none_or(Variant::is_step)) {
            let engine = engine(&[forced]);
            let mut session = self.workload.session(&engine).await?;
            session.encode().await?;
            let steps = request.new_tokens.min(STEPS);
            for _ in 0..REPEATS {
                let step = session.start(request).await?;
                step.finish().await?;
                let decode = async {
                    step.run(steps).await?;
                    step.finish().await
                };
                let ms = milliseconds(decode).await? / steps as f64;
                let choice = step.gpu().and_then(|program| program.plan.body.last()?.choice.clone());
                times.record(choice.expect("a step's last launch names its plan"), ms);
            }
        }
        Ok(candidates)
    }
}

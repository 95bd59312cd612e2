//! Times every kernel variant within the model's own graphs, and keeps the fastest at each site, which is one kind of
//! op at one shape and precision.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::measure::workload;
use crate::gpu::variants::{Variant, Winners};
use crate::model::Workload;
use crate::runtime::calibrate::{Contest, MARGIN, Trial, WINDOWS};
use crate::runtime::{Choices, Engine, Program, Request, check};
use crate::{Error, Model, Result};

/// Each time is the least of this many, the first of which warms up.
const REPEATS: usize = 4;

/// The outcome at one shape.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct Tuned {
    /// The op and its shape.
    pub site: String,
    /// What runs there without tuning.
    pub default: String,
    /// The default's time at this site in one run of the encoder or one pass. For the whole decoder, the time per
    /// token.
    pub default_ms: f64,
    /// What runs there from now on.
    pub winner: String,
    /// The winner's time for the same work.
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

    /// Times each tunable op of a program. A pass's plan is timed whole instead.
    async fn profile(&mut self, program: &mut Program) -> Result<()> {
        let mut sums = BTreeMap::new();
        for timing in program.gpu_mut().expect("only GPUs are tuned").profile().await? {
            if let Some(choice) = timing.launch.choice {
                *sums.entry(choice).or_default() += 1e3 * timing.seconds;
            }
        }
        sums.into_iter().for_each(|(choice, ms)| self.record(choice, ms));
        Ok(())
    }
}

/// Tunes the model's shapes at one batch size. The winners are cached for this adapter and driver, and apply to models
/// that are created afterwards. `progress` is called with the name of each variant in turn.
pub async fn tune(model: &Model, batch: usize, progress: impl FnMut(&str)) -> Result<Vec<Tuned>> {
    let Some(opened) = &model.device().0 else {
        return Err(Error::Options("only a GPU has kernels to tune, and this run is on the CPU".into()));
    };
    let workload = workload(model, batch)?;
    let mut tuner = Tuner { model, workload: &workload, times: Times::default(), progress };

    // Single ops are tuned before the pass's plans, so that the matrix plan is timed with its best tiles.
    for variant in tuner.time_ops(None).await?.into_iter().filter(|variant| !variant.is_step()) {
        if tuner.is_right(variant).await {
            tuner.time_ops(Some(variant)).await?;
        }
    }
    let (mut winners, mut choices, mut outcomes) = (tuner.times.winners(), Choices::default(), vec![]);
    if let Some(request) = workload.request() {
        let (default, best) = tuner.time_passes(request).await?;
        let name = |trial: &Trial| format!("window {}, {}", trial.window(), trial.steps[0]);
        outcomes.push(Tuned {
            site: format!("decoder at batch {batch}"),
            default: name(&default),
            default_ms: default.token_ms(),
            winner: name(&best),
            winner_ms: best.token_ms(),
        });
        choices.window = best.choices.window;
        winners.insert(best.site, best.steps[0]);
    }
    opened.tuning.set_tuned(winners, &model.choices_name(batch), choices)?;
    model.device().remember();

    let outcome = |(site, times): (String, Vec<(Variant, f64)>)| {
        let ((default, default_ms), (winner, winner_ms)) = (times[0], Times::best(&times));
        Tuned { site, default: default.to_string(), default_ms, winner: winner.to_string(), winner_ms }
    };
    Ok(tuner.times.0.into_iter().map(outcome).chain(outcomes).collect())
}

struct Tuner<'a, Progress> {
    model: &'a Model,
    workload: &'a Workload,
    times: Times,
    progress: Progress,
}

impl<Progress: FnMut(&str)> Tuner<'_, Progress> {
    async fn is_right(&mut self, variant: Variant) -> bool {
        let executor = self.model.engine.executor.gpu().expect("only GPUs are tuned");
        let outcome = check::check_variant(&executor.gpu, &executor.target, variant).await;
        match &outcome {
            Ok(_) => (self.progress)(&variant.to_string()),
            Err(error) => (self.progress)(&format!("{variant}: left out, since {error}")),
        }
        outcome.is_ok()
    }

    /// The model with the winners so far, and `forced` wherever it applies.
    fn engine(&self, forced: Vec<Variant>) -> Engine {
        let (engine, winners) = (&self.model.engine, self.times.winners());
        let executor =
            engine.executor.retargeted(|target| (target.forced, target.winners) = (forced, winners));
        Engine::new(executor, engine.architecture.clone())
    }

    /// Times every op with `forced` wherever it applies, or with none, the defaults. Returns all candidates.
    async fn time_ops(&mut self, forced: Option<Variant>) -> Result<BTreeSet<Variant>> {
        let engine = self.engine(forced.into_iter().chain([Variant::MatrixStep]).collect());
        let mut session = self.workload.session(&engine, Choices::default()).await?;
        let offered = |program: &Program| program.gpu().expect("only GPUs are tuned").plan.candidates.clone();
        let mut candidates = offered(&session.encoder);
        for _ in 0..REPEATS {
            self.times.profile(&mut session.encoder).await?;
            if let Some(request) = self.workload.request() {
                let decoder = session.decoder(Request { window: None, ..request }).await?;
                decoder.start(request, 0);
                self.times.profile(&mut decoder.pass).await?;
                candidates.extend(offered(&decoder.pass));
            }
        }
        Ok(candidates)
    }

    /// Returns the default way to decode and the fastest. It times every window, and then other plans at the best two.
    async fn time_passes(&mut self, request: Request<'_>) -> Result<(Trial, Trial)> {
        let engine = self.engine(vec![]);
        let mut session = self.workload.session(&engine, Choices::default()).await?;
        session.encode().await?;
        let default = Trial::run(&mut session, request, Choices::default()).await?;
        let mut trials = vec![];
        for (window, _) in WINDOWS {
            (self.progress)(&format!("window {window}"));
            trials.push(
                Trial::run(&mut session, request, Choices { window: Some(window), ..Choices::default() })
                    .await?,
            );
        }
        trials.sort_by(|a, b| a.token_ms().total_cmp(&b.token_ms()));
        let mut best = default.clone();
        for start in trials.into_iter().take(2) {
            let mut contest = Contest::new(&mut session, request, start);
            contest.try_steps(async |step| self.is_right(step).await).await?;
            if contest.best.beats(&best) {
                best = contest.best;
            }
        }
        Ok((default, best))
    }
}

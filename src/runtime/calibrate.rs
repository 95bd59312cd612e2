//! On a model's first use of a GPU, times the few choices that matter most: whether to use tensor cores, the window's
//! length, and the plan that divides a pass into dispatches.

use std::sync::Arc;

use web_time::Instant;

use super::cases::{Case, Product};
use super::check::relative_error;
use super::{Choices, Engine, Executor, Program, Request, Session, Shape};
use crate::gpu::variants::Variant;
use crate::graph::Generated;
use crate::nets::decoder::LOGITS;
use crate::{Error, Result, gpu};

/// The most seconds that a model's first use spends on this.
pub const FIRST_USE_SECONDS: f64 = 5.0;
/// A candidate wins only if its time is under this fraction of the best so far, so that noise does not decide.
pub const MARGIN: f64 = 0.97;
/// The windows to try, each with the mean number of tokens that a pass settles with trained weights. Timing runs on
/// noise and cannot measure that number, so it uses these to turn time per pass into time per token.
pub const WINDOWS: [(usize, f64); 5] = [(1, 1.0), (2, 1.4), (4, 1.85), (8, 2.25), (16, 2.5)];
/// Each timing is of up to this many runs, and of fewer where they would take longer than `SAMPLE_MS`.
const MOST_RUNS: usize = 15;
const SAMPLE_MS: f64 = 20.0;

pub async fn milliseconds<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let start = Instant::now();
    work.await?;
    Ok(start.elapsed().as_secs_f64() * 1e3)
}

async fn each_run_ms(program: &mut Program, runs: usize) -> Result<f64> {
    program.finish().await?;
    let work = async {
        program.run(runs).await?;
        program.finish().await
    };
    Ok(milliseconds(work).await? / runs as f64)
}

fn runs_for(run_ms: f64, most: usize) -> usize {
    ((SAMPLE_MS / run_ms) as usize).min(most).max(1)
}

/// One way to decode, timed.
#[derive(Clone)]
pub struct Trial {
    pub choices: Choices,
    pub pass_ms: f64,
    /// The name of the pass's site, and its plan followed by those worth trying instead.
    pub site: String,
    pub steps: Vec<Variant>,
    /// The logits of the first sequence's first pass, to check that two trials compute the same thing.
    logits: Vec<f32>,
}

impl Trial {
    /// Times passes that start halfway through the sequences, where the caches have their average length. Their
    /// contents do not affect the time, so the earlier tokens are not decoded.
    pub async fn run(session: &mut Session, request: Request<'_>, choices: Choices) -> Result<Self> {
        session.choices = choices;
        // The choices decide the window, whatever the caller would ask for.
        let request = Request { window: None, ..request };
        let decoder = session.decoder(request).await?;
        let (middle, window) = (request.new_tokens / 2, decoder.decoding.window);
        decoder.start(request, 0);
        let first_ms = each_run_ms(&mut decoder.pass, 1).await?;
        let (all, mut pass_ms) = (decoder.pass.read(LOGITS).await?, f64::INFINITY);
        let logits = all[..all.len() / request.prompts.len()].to_vec();
        for _ in 0..3 {
            let runs = runs_for(pass_ms.min(first_ms), MOST_RUNS.min(middle / window));
            decoder.start(request, middle);
            pass_ms = pass_ms.min(each_run_ms(&mut decoder.pass, runs).await?);
        }
        let plan = &decoder.pass.gpu().expect("only GPUs are timed").plan;
        let (site, steps) = plan.steps.clone().expect("a model's pass has blocks");
        Ok(Self { choices: Choices { window: Some(window), ..choices }, pass_ms, site, steps, logits })
    }

    pub fn window(&self) -> usize {
        self.choices.window.expect("a trial knows its window")
    }

    pub fn token_ms(&self) -> f64 {
        let (_, tokens) =
            WINDOWS.iter().rfind(|entry| entry.0 <= self.window()).expect("a window is at least 1");
        self.pass_ms / tokens
    }

    /// Whether this trial is faster than `best` and gives the same logits. A miscompiled plan may well be fast.
    pub fn beats(&self, best: &Self) -> bool {
        let shared = self.logits.len().min(best.logits.len());
        let agrees = relative_error(&self.logits[..shared], &best.logits[..shared]) < 0.02;
        agrees && self.token_ms() < MARGIN * best.token_ms()
    }
}

/// Whether a mid-sized product is faster without cooperative matrices, which some drivers only emulate.
async fn is_plain_faster(executor: &gpu::Executor) -> Result<bool> {
    if executor.target.capabilities.cooperative.is_none() || !executor.target.half {
        return Ok(false);
    }
    let case = Case::matmul([1, 1, 2048, 512], 768, Product::PLAIN);
    let cooperative =
        Executor::Gpu(gpu::Executor::new(executor.gpu.clone(), executor.target.clone(), Arc::new(Generated)));
    let plain = cooperative.retargeted(|target| target.capabilities.cooperative = None);
    let mut programs =
        [(case.load(&cooperative).await?, f64::INFINITY), (case.load(&plain).await?, f64::INFINITY)];
    // In turns, so that a GPU whose clock is still rising favours neither.
    for round in 0..3 {
        for (program, least) in &mut programs {
            if round == 0 || *least < 5.0 * SAMPLE_MS {
                *least = least.min(each_run_ms(program, runs_for(*least, MOST_RUNS)).await?);
            }
        }
    }
    // Attention gains more from tensor cores than a product does, so a near tie goes to them.
    Ok(programs[1].1 < 0.9 * programs[0].1)
}

/// Times other choices against the best so far, while there is time, and keeps the best.
pub struct Contest<'a> {
    session: &'a mut Session,
    request: Request<'a>,
    pub best: Trial,
    seconds_left: f64,
    longest_trial: f64,
}

impl<'a> Contest<'a> {
    /// With no time limit.
    pub fn new(session: &'a mut Session, request: Request<'a>, best: Trial) -> Self {
        Self { session, request, best, seconds_left: f64::INFINITY, longest_trial: 0.0 }
    }

    async fn challenge(&mut self, choices: Choices) -> Result<bool> {
        // Skip a trial that might overrun: a longer window can take twice as long to compile and to run.
        if 2.0 * self.longest_trial > self.seconds_left {
            return Ok(false);
        }
        let start = Instant::now();
        let trial = Trial::run(self.session, self.request, choices).await;
        self.seconds_left -= start.elapsed().as_secs_f64();
        self.longest_trial = self.longest_trial.max(start.elapsed().as_secs_f64());
        match trial {
            Ok(trial) if trial.beats(&self.best) => self.best = trial,
            Err(error @ Error::DeviceLost(_)) => return Err(error),
            // A candidate that is slower, that the driver refuses, or that does not fit in memory has simply lost.
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Halves the window for as long as that helps, or else doubles it.
    async fn try_windows(&mut self) -> Result<()> {
        let start = self.best.window();
        let windows = WINDOWS.map(|(window, _)| window);
        let (shorter, longer) =
            (windows.iter().rev().filter(|&&w| w < start), windows.iter().filter(|&&w| w > start));
        for direction in [Vec::from_iter(shorter), Vec::from_iter(longer)] {
            for &window in direction {
                if !self.challenge(Choices { window: Some(window), ..self.best.choices }).await? {
                    break;
                }
            }
            if self.best.window() != start {
                break;
            }
        }
        Ok(())
    }

    /// Moves to a faster neighbouring plan for as long as there is one, among those that `admits` lets in.
    pub async fn try_steps(&mut self, mut admits: impl AsyncFnMut(Variant) -> bool) -> Result<()> {
        let mut tried = vec![self.best.steps[0]];
        while let Some(&step) = self.best.steps.iter().find(|step| !tried.contains(step)) {
            tried.push(step);
            if admits(step).await {
                self.challenge(Choices { step: Some(step), ..self.best.choices }).await?;
            }
        }
        Ok(())
    }
}

/// Finds the choices for one shape on a GPU, in about [`FIRST_USE_SECONDS`] at most. DETR has no `request`.
pub async fn calibrate(engine: &Engine, shape: Shape, request: Option<Request<'_>>) -> Result<Choices> {
    let start = Instant::now();
    let plain = is_plain_faster(engine.executor.gpu().expect("only GPUs are timed")).await?;
    let (choices, spent) = (Choices { plain, ..Choices::default() }, start.elapsed().as_secs_f64());
    let Some(request) = request else { return Ok(choices) };

    // Uploading the weights and compiling the encoder are needed anyway, and do not count.
    let mut session = engine.session(shape, choices).await?;
    let start = Instant::now();
    let best = Trial::run(&mut session, request, choices).await?;
    let longest_trial = start.elapsed().as_secs_f64();
    let seconds_left = FIRST_USE_SECONDS - spent - longest_trial;
    let mut contest = Contest { session: &mut session, request, best, seconds_left, longest_trial };
    contest.try_windows().await?;
    contest.try_steps(async |_| true).await?;
    let choices = contest.best.choices;
    session.choices = choices;
    Ok(choices)
}

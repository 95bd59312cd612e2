//! `bench` and `tune`.

use std::io::{self, Write};

use anyhow::{Result, ensure};
use pix2seq_wgpu::diagnostics::{self, Benchmark, MaskBenchmark, Tuned};
use pix2seq_wgpu::{Model, ModelFile, Task};
use pollster::block_on;
use serde_json::{Value, json};

use crate::args::{BenchArgs, TimingArgs};
use crate::models::{find, resolve};
use crate::terminal::status;

/// Never downloads: a published model that is not cached gets generated weights.
fn load(args: &TimingArgs) -> Result<Model> {
    let uncached =
        find(&args.model.model).filter(|model| !model.cache_path().is_ok_and(|path| path.exists()));
    let model = args.model.load(|| match uncached {
        Some(model) => Ok(ModelFile::generated(&model.name)?),
        None => resolve(&args.model.model),
    })?;
    args.model.announce(&model);
    if model.device().is_software() {
        status("this adapter is software, so its times say nothing about a GPU");
    }
    Ok(model)
}

/// Prints the figures as JSON, or else calls `table`.
fn report(
    args: &TimingArgs,
    model: &Model,
    mut figures: Value,
    table: impl FnOnce() -> io::Result<()>,
) -> Result<()> {
    if !args.json {
        return Ok(table()?);
    }
    figures["model"] = json!(args.model.model.to_string_lossy());
    figures["weights"] = json!(if model.file().is_generated() { "generated" } else { "stored" });
    figures["device"] = json!(model.device().to_string());
    figures["precision"] = json!(model.storage());
    Ok(writeln!(io::stdout(), "{figures}")?)
}

pub fn bench(BenchArgs { timing, task, runs, profile }: BenchArgs) -> Result<()> {
    let wants_masks = task == Task::Segment;
    ensure!(wants_masks || task == Task::Detect, "bench takes --task detect or segment");
    ensure!(
        !wants_masks || (timing.batch == 1 && !profile),
        "--batch and --profile do not apply to --task segment"
    );
    ensure!(runs > 0 || !profile, "--profile needs at least one run");
    let model = load(&timing)?;
    if runs == 0 {
        let figures = block_on(diagnostics::footprint(&model, timing.batch, wants_masks))?;
        let (dispatches, megabytes) = (figures.dispatches_per_pass, figures.gpu_bytes as f64 / 1e6);
        report(&timing, &model, json!(figures), || {
            writeln!(io::stdout(), "dispatches per pass {dispatches}, GPU memory {megabytes:.1} MB")
        })
    } else if wants_masks {
        let figures = block_on(diagnostics::bench_masks(&model, runs))?;
        report(&timing, &model, json!(figures), || print_masks(&figures, &model))
    } else {
        let figures = block_on(diagnostics::bench(&model, timing.batch, runs, profile))?;
        report(&timing, &model, json!(figures), || print_table(&figures, &model))
    }
}

fn print_table(figures: &Benchmark, model: &Model) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "encode  {:>10.2} ms  batch {}", figures.encode_ms, figures.batch)?;
    let Benchmark { decode_ms, tokens, passes, window, .. } = figures;
    let pace = if *tokens == 0 { String::new() } else { format!(" in {passes} passes of window {window}") };
    writeln!(out, "decode  {decode_ms:>10.2} ms  {tokens} tokens{pace}")?;
    writeln!(out, "total   {:>10.2} ms  {:.2} images/s", figures.total_ms, figures.images_per_second)?;
    if model.device().is_gpu() {
        let Benchmark {
            dispatches_per_pass,
            dispatches_per_token,
            waits_per_image,
            allocations,
            gpu_bytes,
            ..
        } = figures;
        writeln!(
            out,
            "dispatches per pass {dispatches_per_pass} and per token {dispatches_per_token:.1}, waits per image {waits_per_image:.2}"
        )?;
        writeln!(
            out,
            "GPU memory {:.1} MB, allocations while timing {allocations}",
            *gpu_bytes as f64 / 1e6
        )?;
    }
    if !figures.profile.is_empty() {
        writeln!(out, "\nSTAGE          MS  CALLS   GFLOP/S     GB/S  KERNEL")?;
    }
    figures.profile.iter().try_for_each(|row| {
        let (rate, traffic) = (row.gflops, row.gigabytes_per_second);
        writeln!(
            out,
            "{} {:>10.3} {:>6} {rate:>9.1} {traffic:>8.1}  {}",
            row.stage, row.ms, row.calls, row.kernel
        )
    })
}

fn print_masks(figures: &MaskBenchmark, model: &Model) -> io::Result<()> {
    let (mut out, share) = (io::stdout().lock(), figures.together_ms / figures.separate_ms);
    writeln!(out, "{} outlines of {} tokens", figures.sequences, figures.tokens)?;
    writeln!(out, "one at a time {:>10.1} ms", figures.separate_ms)?;
    writeln!(out, "together      {:>10.1} ms  {share:.3} of that", figures.together_ms)?;
    if model.device().is_gpu() {
        let [before, after] = [figures.detect_gpu_bytes, figures.gpu_bytes].map(|bytes| bytes as f64 / 1e6);
        writeln!(out, "GPU memory {after:.1} MB, against {before:.1} MB for detection alone")?;
    }
    Ok(())
}

pub fn tune(args: TimingArgs) -> Result<()> {
    ensure!(args.model.window.is_none(), "--window does not apply to tune, which tries them all");
    let model = load(&args)?;
    let sites =
        block_on(diagnostics::tune(&model, args.batch, |variant| status(format!("timing {variant}"))))?;
    report(&args, &model, json!({ "batch": args.batch, "sites": sites }), || print_sites(&sites))
}

fn print_sites(sites: &[Tuned]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    writeln!(out, "{:<44} {:>10} {:>10}  WINNER", "SHAPE", "DEFAULT MS", "BEST MS")?;
    for site in sites {
        let winner = if site.winner == site.default {
            format!("{} (the default)", site.winner)
        } else {
            site.winner.clone()
        };
        writeln!(out, "{:<44} {:>10.3} {:>10.3}  {winner}", site.site, site.default_ms, site.winner_ms)?;
    }
    Ok(())
}

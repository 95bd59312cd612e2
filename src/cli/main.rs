//! The `pix2seq-wgpu` command.

mod args;
mod bench;
mod devices;
mod eval;
mod export;
mod inputs;
mod interrupt;
mod models;
mod report;
mod run;
mod terminal;
mod train;

use std::io::{self, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use pix2seq_wgpu::video::without_secrets;

use args::{Cli, Command};
use terminal::{describe, status};

fn main() -> ExitCode {
    pix2seq_wgpu::Opener::serve_checks();
    // Outside a desktop session, Mesa's device-select layer prints errors. Turn it off: it only orders adapters, which
    // the library does itself.
    if cfg!(target_os = "linux") && std::env::var_os("XDG_RUNTIME_DIR").is_none() {
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
    let cli = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(error)
            if error.use_stderr()
                && error.kind() != clap::error::ErrorKind::DisplayHelpOnMissingArgumentOrSubcommand =>
        {
            let message = error.to_string();
            let cause = message
                .lines()
                .take_while(|line| !line.starts_with("Usage:") && !line.starts_with("For more"));
            status(cause.flat_map(str::split_whitespace).map(without_secrets).collect::<Vec<_>>().join(" "));
            return ExitCode::from(2);
        }
        Err(help) => help.exit(),
    };
    // wgpu panics when a device is lost during a wait. The library catches that and returns an error, so the panic's
    // own message is not printed.
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        if !panic.payload_as_str().is_some_and(|message| message.contains("Device::poll")) {
            report_panic(panic);
        }
    }));

    match execute(cli.command) {
        Ok(true) => ExitCode::SUCCESS,
        Ok(false) => ExitCode::FAILURE,
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            status(format!("error: {}", describe(&error)));
            ExitCode::FAILURE
        }
    }
}

/// False if something failed, and has been reported already.
fn execute(command: Command) -> Result<bool> {
    match command {
        Command::Run(args) => return run::run(args),
        Command::Export(args) => return export::export(args),
        Command::Doctor { device } => return devices::doctor(device),
        Command::Eval(args) => eval::eval(args)?,
        Command::Train(args) => train::train(args)?,
        Command::Convert { folder, output, labels, policy } => {
            models::convert(&folder, &output, labels.as_deref(), policy.overwrite)?
        }
        Command::Pull { names } => names.iter().try_for_each(|name| models::pull(name))?,
        Command::Models => models::list()?,
        Command::Devices => devices::list()?,
        Command::Bench(args) => bench::bench(args)?,
        Command::Tune(args) => bench::tune(args)?,
        Command::Completions { shell } => {
            let mut script = vec![];
            clap_complete::generate(shell, &mut Cli::command(), "pix2seq-wgpu", &mut script);
            io::stdout().write_all(&script)?;
        }
    }
    Ok(true)
}

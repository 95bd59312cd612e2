//! Runs a [`Probe`] in a child process, so that a driver that crashes or hangs cannot take this process with it.

use std::io::{self, BufRead, BufReader};
use std::path::Path;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::Duration;

use super::probe::{Probe, Verdict};

/// The environment variable that gives a child its probe, as JSON.
const PROBE_VARIABLE: &str = "PIX2SEQ_DRIVER_PROBE";
/// Marks the child's own lines on stdout, since drivers print there too. An `Option<Verdict>` follows in JSON: `null`
/// at the start and after each case that passes, and the verdict at the end.
const REPORT: &str = "pix2seq-wgpu probe: ";

/// Starts `program` as the child, and waits for its verdict. One that reports nothing for `patience` seconds has hung.
pub fn run(program: &Path, probe: &Probe, patience: u32) -> io::Result<Verdict> {
    let mut child = Command::new(program)
        .env(PROBE_VARIABLE, serde_json::to_string(probe)?)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .spawn()?;
    let (output, (sender, reports)) = (child.stdout.take().expect("it is piped"), mpsc::channel());
    std::thread::spawn(move || {
        for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
            if let Some(Ok(report)) = line.strip_prefix(REPORT.as_bytes()).map(serde_json::from_slice) {
                _ = sender.send(report);
            }
        }
    });
    let verdict = wait(&mut child, &reports, patience);
    _ = child.kill();
    // A process that is stuck in a driver can take a long time to die.
    std::thread::spawn(move || child.wait());
    verdict
}

fn wait(child: &mut Child, reports: &Receiver<Option<Verdict>>, patience: u32) -> io::Result<Verdict> {
    // Counted a second at a time, so that time spent suspended is not taken for a hang.
    let (mut silent_seconds, mut has_begun) = (0, false);
    while silent_seconds < patience {
        match reports.recv_timeout(Duration::from_secs(1)) {
            Ok(Some(verdict)) => return Ok(verdict),
            Ok(None) => (silent_seconds, has_begun) = (0, true),
            Err(RecvTimeoutError::Timeout) => silent_seconds += 1,
            Err(RecvTimeoutError::Disconnected) => break,
        }
    }
    if !has_begun {
        Err(io::Error::other("the program is not a checker"))
    } else if silent_seconds == patience {
        Ok(Verdict::Failed(format!("the driver hung on them for {patience} s")))
    } else if was_stopped(child.wait()?) {
        Ok(Verdict::Postponed("their check was stopped".into()))
    } else {
        Ok(Verdict::Failed("the driver crashed on them".into()))
    }
}

/// Whether the user or the system ended the process, which says nothing about the driver.
fn was_stopped(status: ExitStatus) -> bool {
    // SIGHUP, SIGINT, SIGKILL and SIGTERM.
    #[cfg(unix)]
    return matches!(std::os::unix::process::ExitStatusExt::signal(&status), Some(1 | 2 | 9 | 15));
    // STATUS_CONTROL_C_EXIT.
    #[cfg(not(unix))]
    return status.code() == Some(0xc000_013a_u32 as i32);
}

/// In a child, runs its probe and exits. In any other process, does nothing.
pub fn serve() {
    let Ok(probe) = std::env::var(PROBE_VARIABLE) else { return };
    let probe: Probe = serde_json::from_str(&probe).expect("only a parent sets this variable");
    // Stdin closes when the parent dies. Exit then, so that a child that is hung in the driver does not outlive it.
    std::thread::spawn(|| {
        _ = io::copy(&mut io::stdin(), &mut io::sink());
        std::process::exit(1)
    });
    let report = |verdict: Option<Verdict>| println!("\n{REPORT}{}", serde_json::json!(verdict));
    report(None);
    report(Some(probe.run(|| report(None))));
    std::process::exit(0)
}

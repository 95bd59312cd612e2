//! Runs the engine on a thread of its own. Python handles Ctrl-C only on the calling thread, so that thread just waits,
//! without the GIL, and wakes often to look for signals.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::mpsc::{Receiver, RecvTimeoutError, SyncSender, sync_channel};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

use crate::{errors, fork};

type Task = Box<dyn FnOnce() + Send>;

const BETWEEN_SIGNAL_CHECKS: Duration = Duration::from_millis(50);
/// A software driver can take minutes over a first batch, while it compiles the kernels.
const LONGEST_WAIT_AT_EXIT: Duration = Duration::from_secs(600);

/// Sentences for the user, which the next waiting thread logs.
static NOTICES: Mutex<Vec<String>> = Mutex::new(vec![]);
/// How many jobs may be inside a GPU driver.
static IN_DRIVERS: AtomicUsize = AtomicUsize::new(0);

/// A panic is reported to the call that it ended, and need not fail later ones.
pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub fn notify(notice: &str) {
    lock(&NOTICES).push(errors::with_keywords(notice));
}

fn log_notices(py: Python) -> PyResult<()> {
    let notices = std::mem::take(&mut *lock(&NOTICES));
    for notice in notices {
        py.import("logging")?
            .call_method1("getLogger", ("pix2seq_wgpu",))?
            .call_method1("warning", (notice,))?;
    }
    Ok(())
}

/// Waking a thread costs less than starting one, so one that has finished stays for the next task.
fn on_another_thread(task: Task) -> std::io::Result<()> {
    static IDLE: Mutex<Option<SyncSender<Task>>> = Mutex::new(None);
    let idle = lock(&IDLE).take();
    if let Some(idle) = idle {
        idle.send(task).expect("an idle thread waits for as long as its sender lives");
        return Ok(());
    }
    let serve = move || {
        let mut next = Ok(task);
        while let Ok(task) = next {
            task();
            let (sender, receiver) = sync_channel(1);
            // This drops the sender of any other idle thread, which then ends.
            *lock(&IDLE) = Some(sender);
            next = receiver.recv();
        }
    };
    std::thread::Builder::new().name("pix2seq-wgpu".into()).spawn(serve).map(drop)
}

fn supervise<T>(uses_driver: bool, work: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    IN_DRIVERS.fetch_add(uses_driver.into(), SeqCst);
    let outcome = catch_unwind(AssertUnwindSafe(work));
    IN_DRIVERS.fetch_sub(uses_driver.into(), SeqCst);
    outcome.map_err(|_| {
        PyRuntimeError::new_err("pix2seq_wgpu hit a bug; please report what it wrote to stderr")
    })?
}

/// Work in progress. Once this is dropped, the work's next `send` fails, and it stops there.
pub struct Job<T>(Receiver<PyResult<T>>);

/// The work's end of a [`Job`].
pub struct Outbox<T>(SyncSender<PyResult<T>>);

impl<T> Outbox<T> {
    pub fn send(&self, value: T) -> PyResult<()> {
        self.0.send(Ok(value)).map_err(|_| PyRuntimeError::new_err("the caller has stopped waiting"))
    }
}

impl<T: Send + 'static> Job<T> {
    /// Starts `work`, which may get `ahead` values ahead of the caller.
    pub fn start(
        uses_driver: bool,
        ahead: usize,
        work: impl FnOnce(&Outbox<T>) -> PyResult<()> + Send + 'static,
    ) -> PyResult<Self> {
        fork::claim()?;
        let (sender, receiver) = sync_channel(ahead);
        on_another_thread(Box::new(move || {
            let outbox = Outbox(sender);
            if let Err(error) = supervise(uses_driver, || work(&outbox)) {
                _ = outbox.0.send(Err(error));
            }
        }))?;
        Ok(Self(receiver))
    }

    /// The next value, or None once the work has ended.
    pub fn next(&mut self, py: Python) -> PyResult<Option<T>> {
        loop {
            // Taking the GIL back from a busy thread costs milliseconds, so keep it if a value is ready.
            let receiver = &mut self.0;
            let received = receiver
                .try_recv()
                .or_else(|_| py.detach(move || Receiver::recv_timeout(receiver, BETWEEN_SIGNAL_CHECKS)));
            log_notices(py)?;
            match received {
                Ok(value) => return value.map(Some),
                Err(RecvTimeoutError::Disconnected) => return Ok(None),
                Err(RecvTimeoutError::Timeout) => py.check_signals()?,
            }
        }
    }
}

/// Waits for one result. After Ctrl-C the work finishes unseen.
pub fn run<T: Send + 'static>(
    py: Python,
    uses_driver: bool,
    work: impl FnOnce() -> PyResult<T> + Send + 'static,
) -> PyResult<T> {
    let value = Job::start(uses_driver, 1, |outbox| outbox.send(work()?))?.next(py)?;
    Ok(value.expect("the work sends a value or an error"))
}

/// Repeats one kind of work. Handing it to another thread and back costs up to 0.1 ms, so if it last took less than the
/// time between two checks for signals, it runs on the caller's thread.
#[derive(Default)]
pub struct Repeated<K> {
    /// What the last run was of, if it was quick.
    quick: Mutex<Option<K>>,
}

impl<K: PartialEq> Repeated<K> {
    /// Work with an equal `kind` must take about as long.
    pub fn run<T: Send + 'static>(
        &self,
        py: Python,
        kind: K,
        uses_driver: bool,
        work: impl FnOnce() -> PyResult<T> + Send + 'static,
    ) -> PyResult<T> {
        fork::claim()?;
        let (was_quick, start) = (lock(&self.quick).as_ref() == Some(&kind), Instant::now());
        let outcome =
            if was_quick { py.detach(|| supervise(uses_driver, work)) } else { run(py, uses_driver, work) };
        *lock(&self.quick) = (outcome.is_ok() && start.elapsed() < BETWEEN_SIGNAL_CHECKS).then_some(kind);
        log_notices(py)?;
        outcome
    }
}

/// For the interpreter's exit, which unloads drivers: one that is still working on another thread would crash.
#[pyfunction]
pub fn wait_for_drivers(py: Python) -> PyResult<()> {
    let start = Instant::now();
    while !fork::is_forked() && IN_DRIVERS.load(SeqCst) > 0 && start.elapsed() < LONGEST_WAIT_AT_EXIT {
        py.detach(|| std::thread::sleep(Duration::from_millis(2)));
        py.check_signals()?;
    }
    Ok(())
}

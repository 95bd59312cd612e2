//! A fork copies the engine's thread pool and the GPU driver's state, but none of their threads. Work that a child gave
//! them would wait for ever, so a child of a process that has used the engine is refused.

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use pyo3::exceptions::PyRuntimeError;
use pyo3::prelude::*;

/// The id of the process that first used the engine, or 0 if none has.
static OWNER: AtomicU32 = AtomicU32::new(0);

pub fn is_forked() -> bool {
    ![0, std::process::id()].contains(&OWNER.load(Relaxed))
}

/// Call this before anything that may use the engine's threads.
pub fn claim() -> PyResult<()> {
    if is_forked() {
        return Err(PyRuntimeError::new_err(
            "this process was forked from one that had already used pix2seq_wgpu, whose threads do not survive a fork; \
             use multiprocessing.get_context(\"spawn\"), share the model among threads, or open it only after the fork",
        ));
    }
    OWNER.store(std::process::id(), Relaxed);
    Ok(())
}

/// A value that is leaked in a forked child, where its destructor could wait for a thread that is not there.
pub struct LeakedInForks<T>(Option<T>);

impl<T> LeakedInForks<T> {
    pub fn new(value: T) -> Self {
        Self(Some(value))
    }
}

impl<T> std::ops::Deref for LeakedInForks<T> {
    type Target = T;

    fn deref(&self) -> &T {
        self.0.as_ref().expect("only `drop` takes it")
    }
}

impl<T> Drop for LeakedInForks<T> {
    fn drop(&mut self) {
        if is_forked() {
            std::mem::forget(self.0.take());
        }
    }
}

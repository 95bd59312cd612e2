//! Threads for decoding and saving pictures. They are separate from rayon's pool, because these tasks both wait for the
//! memory budget and call into rayon. A rayon thread that is waiting in such a call picks up other tasks, and one of
//! those could wait for ever for memory that the first task holds.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, sync_channel};

use futures_executor::ThreadPool;

use crate::{Error, Result};

/// A source, and what a task made of it.
pub type Pending<S, T> = Receiver<(S, Result<T>)>;

/// Runs tasks in order of arrival. The threads end when the last handle is dropped.
#[derive(Clone)]
pub struct Workers(ThreadPool);

impl Workers {
    pub fn start(count: usize) -> Self {
        Self(ThreadPool::builder().pool_size(count).create().expect("the system can start threads"))
    }

    pub fn run<S: Send + 'static, T: Send + 'static>(
        &self,
        source: S,
        task: impl FnOnce(&S) -> Result<T> + Send + 'static,
    ) -> Pending<S, T> {
        let (sender, receiver) = sync_channel(1);
        self.0.spawn_ok(async move {
            // One file that trips up a decoder must not end a run of thousands.
            let result = catch_unwind(AssertUnwindSafe(|| task(&source)))
                .unwrap_or_else(|_| Err(Error::Picture("the picture library failed on this file".into())));
            _ = sender.send((source, result));
        });
        receiver
    }
}

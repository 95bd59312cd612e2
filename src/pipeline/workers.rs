//! Threads for decoding and saving. They are not rayon's, because tasks wait for memory and also use rayon: a thread
//! of its pool could start a task that waits for what the same thread already holds.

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

//! Threads for decoding and saving. They are not rayon's, because tasks wait for memory and also use rayon: a thread
//! of its pool could start a task that waits for what the same thread already holds.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::mpsc::{Receiver, Sender, channel, sync_channel};
use std::sync::{Arc, Mutex};

use crate::{Error, Result};

type Task = Box<dyn FnOnce() + Send>;

/// A source, and what a task made of it.
pub type Pending<S, T> = Receiver<(S, Result<T>)>;

/// Runs tasks in order of arrival. The threads end when the last handle is dropped.
#[derive(Clone)]
pub struct Workers(Sender<Task>);

impl Workers {
    pub fn start(count: usize) -> Self {
        let (sender, receiver) = channel::<Task>();
        let receiver = Arc::new(Mutex::new(receiver));
        for _ in 0..count {
            let receiver = receiver.clone();
            let next = move || receiver.lock().ok()?.recv().ok();
            std::thread::spawn(move || std::iter::from_fn(next).for_each(|task| task()));
        }
        Self(sender)
    }

    pub fn run<S: Send + 'static, T: Send + 'static>(
        &self,
        source: S,
        task: impl FnOnce(&S) -> Result<T> + Send + 'static,
    ) -> Pending<S, T> {
        let (sender, receiver) = sync_channel(1);
        let task = move || {
            // One file that trips up a decoder must not end a run of thousands.
            let result = catch_unwind(AssertUnwindSafe(|| task(&source)))
                .unwrap_or_else(|_| Err(Error::Picture("the picture library failed on this file".into())));
            _ = sender.send((source, result));
        };
        self.0.send(Box::new(task)).expect("workers outlive their handles");
        receiver
    }
}

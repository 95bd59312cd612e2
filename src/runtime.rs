//! Runs nets on the CPU or a GPU: opening devices, compiled sessions for each input size, the decoding loop, timing on
//! first use, and the checks of both executors against the reference.

mod attention;
pub mod calibrate;
pub mod cases;
pub mod check;
mod decode;
pub mod device;
mod executor;
mod session;
#[cfg(test)]
mod tests;

use std::ops::{Deref, DerefMut};
use std::sync::{Mutex, MutexGuard};

pub use attention::cross_attention;
pub use decode::{Decoder, Ending, Prompt, Request};
#[cfg(feature = "train")]
pub use executor::Snapshot;
pub use executor::{Executor, Program};
pub use session::{Choices, Session, Shape};

use crate::Result;
use crate::nets::Architecture;

/// The most unused sessions to keep, so that memory stays bounded over mixed sizes and falls after a burst of callers.
const MOST_IDLE: usize = 2;

/// One model on one executor. Each caller borrows a session of its own, so threads share only the weights.
pub struct Engine {
    pub executor: Executor,
    pub architecture: Architecture,
    /// Sessions that no caller has borrowed, the oldest first.
    idle: Mutex<Vec<Session>>,
}

impl Engine {
    pub fn new(executor: Executor, architecture: Architecture) -> Self {
        Self { executor, architecture, idle: Mutex::default() }
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Session>> {
        self.idle.lock().expect("nothing panics under this lock")
    }

    pub async fn session(&self, shape: Shape, choices: Choices) -> Result<Lease<'_>> {
        let session = match self.take_idle(shape, choices) {
            Some(session) => session,
            None => Session::new(&self.executor, &self.architecture, shape, choices).await?,
        };
        Ok(Lease { engine: self, session: Some(session) })
    }

    fn take_idle(&self, shape: Shape, choices: Choices) -> Option<Session> {
        let mut idle = self.idle();
        if let Some(index) =
            idle.iter().rposition(|session| (session.shape, session.choices) == (shape, choices))
        {
            return Some(idle.remove(index));
        }
        // The caller is about to make a session, which will later be idle too. Free the room for it first.
        keep_newest(&mut idle, MOST_IDLE - 1);
        None
    }

    /// Frees everything but the weights.
    pub fn release(&self) {
        self.idle().clear();
    }
}

fn keep_newest(sessions: &mut Vec<Session>, most: usize) {
    sessions.drain(..sessions.len().saturating_sub(most));
}

/// A session that goes back to its engine when dropped.
pub struct Lease<'a> {
    engine: &'a Engine,
    session: Option<Session>,
}

impl Deref for Lease<'_> {
    type Target = Session;

    fn deref(&self) -> &Session {
        self.session.as_ref().expect("present until dropped")
    }
}

impl DerefMut for Lease<'_> {
    fn deref_mut(&mut self) -> &mut Session {
        self.session.as_mut().expect("present until dropped")
    }
}

impl Drop for Lease<'_> {
    fn drop(&mut self) {
        let mut idle = self.engine.idle();
        idle.extend(self.session.take());
        keep_newest(&mut idle, MOST_IDLE);
    }
}

//! A number of bytes that threads take shares of.

use std::sync::{Arc, Condvar, Mutex};

const UNPOISONED: &str = "nothing panics while it is held";

pub struct Budget {
    limit: usize,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    used: usize,
    /// Waiters are served by ticket, so that small shares cannot starve a large one.
    tickets: u64,
    served: u64,
}

/// Goes back when it is dropped.
pub struct Share(Arc<Budget>, usize);

impl Budget {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, state: Mutex::default(), changed: Condvar::new() })
    }

    /// Waits for room. A share over the limit waits until it is alone.
    pub fn take(self: &Arc<Self>, bytes: usize) -> Share {
        let mut state = self.state.lock().expect(UNPOISONED);
        let ticket = state.tickets;
        state.tickets += 1;
        let waits =
            |state: &mut State| state.served < ticket || (state.used > 0 && state.used + bytes > self.limit);
        state = self.changed.wait_while(state, waits).expect(UNPOISONED);
        state.served += 1;
        state.used += bytes;
        self.changed.notify_all();
        Share(self.clone(), bytes)
    }

    pub fn try_take(self: &Arc<Self>, bytes: usize) -> Option<Share> {
        let mut state = self.state.lock().expect(UNPOISONED);
        (state.used + bytes <= self.limit).then(|| {
            state.used += bytes;
            Share(self.clone(), bytes)
        })
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.state.lock().expect(UNPOISONED).used -= self.1;
        self.0.changed.notify_all();
    }
}

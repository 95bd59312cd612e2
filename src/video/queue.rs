//! Hands frames from the thread that reads ffmpeg to whoever wants them.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex};
use std::time::Duration;

const UNPOISONED: &str = "nothing panics while it is held";

/// Unlike a channel, it can drop its oldest item to make room.
pub struct Queue<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
    room: usize,
    drops: bool,
}

struct State<T> {
    items: VecDeque<T>,
    is_closed: bool,
}

pub enum Taken<T> {
    Item(T),
    NotYet,
    Closed,
}

impl<T> Queue<T> {
    /// One whose writer waits when it has `room` items.
    pub fn waiting(room: usize) -> Self {
        let state = Mutex::new(State { items: VecDeque::new(), is_closed: false });
        Self { state, changed: Condvar::new(), room, drops: false }
    }

    /// One that holds only the newest item.
    pub fn dropping() -> Self {
        Self { drops: true, ..Self::waiting(1) }
    }

    /// False if it is closed.
    pub fn put(&self, item: T) -> bool {
        let waits = |state: &mut State<T>| !self.drops && !state.is_closed && state.items.len() == self.room;
        let mut state =
            self.changed.wait_while(self.state.lock().expect(UNPOISONED), waits).expect(UNPOISONED);
        if state.items.len() == self.room {
            state.items.pop_front();
        }
        state.items.push_back(item);
        self.changed.notify_all();
        !state.is_closed
    }

    /// What it holds still comes out after it is closed.
    pub fn take(&self, patience: Duration) -> Taken<T> {
        let waits = |state: &mut State<T>| state.items.is_empty() && !state.is_closed;
        let state = self.state.lock().expect(UNPOISONED);
        let (mut state, _) = self.changed.wait_timeout_while(state, patience, waits).expect(UNPOISONED);
        self.changed.notify_all();
        state
            .items
            .pop_front()
            .map_or(if state.is_closed { Taken::Closed } else { Taken::NotYet }, Taken::Item)
    }

    pub fn close(&self) {
        self.state.lock().expect(UNPOISONED).is_closed = true;
        self.changed.notify_all();
    }
}

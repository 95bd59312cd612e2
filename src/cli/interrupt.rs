//! Ctrl-C. During a video or training, the first one only asks the work to stop, so that its files can be finished.
//! At any other time, and the second time, it ends the program as usual.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use signal_hook::consts::{SIGINT, SIGTERM};
use signal_hook::flag;

pub struct Interrupt {
    pub was_asked: Arc<AtomicBool>,
    is_fatal: Arc<AtomicBool>,
}

impl Interrupt {
    /// The handlers stay for the rest of the program.
    pub fn install() -> io::Result<Self> {
        let this = Self { was_asked: Arc::default(), is_fatal: Arc::new(true.into()) };
        // A service manager stops a camera's run with SIGTERM.
        for signal in [SIGINT, SIGTERM] {
            flag::register_conditional_default(signal, this.is_fatal.clone())?;
            flag::register(signal, this.is_fatal.clone())?;
            flag::register(signal, this.was_asked.clone())?;
        }
        Ok(this)
    }

    /// Also says whether there was a Ctrl-C during the work.
    pub fn deferred<T>(&self, work: impl FnOnce() -> T) -> (T, bool) {
        self.is_fatal.store(false, SeqCst);
        let result = work();
        self.is_fatal.store(true, SeqCst);
        (result, self.was_asked.load(SeqCst))
    }
}

/// Ends the program as Ctrl-C would have, so that a shell's loop around it ends too.
pub fn exit() -> ! {
    _ = signal_hook::low_level::emulate_default_handler(SIGINT);
    std::process::exit(130)
}

//! Scheduling on Windows and macOS, where a new thread inherits neither its CPUs nor its priority from its creator.

use super::{Worker, system};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The count in the latest [`Resources`].
static KNOWN_CPUS: AtomicUsize = AtomicUsize::new(0);

pub fn process_has_new_cpus() -> bool {
    system::cpu_count() > KNOWN_CPUS.load(Relaxed)
}

pub use process_has_new_cpus as caller_has_new_cpus;

pub fn cpu_quota() -> Option<usize> {
    None
}

/// Every worker has the default priority, and so serves any caller.
pub struct Priority;

impl Priority {
    pub fn of_this_thread() -> Priority {
        Priority
    }

    pub fn rank(self) -> i32 {
        0
    }
}

/// What the process may use.
pub struct Resources {
    pub cpus_in_mask: usize,
    /// At least 1.
    pub usable_cpus: usize,
}

impl Resources {
    pub fn of_process() -> Resources {
        let cpus = system::cpu_count();
        KNOWN_CPUS.store(cpus, Relaxed);
        Resources { cpus_in_mask: cpus, usable_cpus: cpus }
    }

    /// Returns `Some(true)` if the worker started, since it always has the default priority, and `None` if it did not.
    pub(in crate::os) fn spawn<W: Worker>(&self, worker: &'static W) -> Option<bool> {
        system::start_worker(worker).then_some(true)
    }
}

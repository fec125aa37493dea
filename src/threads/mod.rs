//! Runs an operation's tasks on the calling thread, with help from our own workers or from the host's pool.

mod float_mode;
mod grid;
mod workers;

pub use grid::{Axis, Grid};

use crate::error::{Error, Result};
use crate::isa::tuning::CYCLES_PER_THREAD;
use crate::scratch::{Scratch, with_scratch};
use float_mode::FloatMode;
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

pub type Task = unsafe extern "C" fn(task_data: *mut c_void, index: i64);
pub type ParallelFor = unsafe extern "C" fn(pool: *mut c_void, count: i64, task: Option<Task>, task_data: *mut c_void);

/// The threads that a call may use.
#[derive(Clone, Copy)]
pub struct Threads {
    /// The most, counting the caller.
    limit: usize,
    host: Option<(ParallelFor, *mut c_void)>,
}

impl Threads {
    pub const CALLER: Threads = Threads { limit: 1, host: None };

    /// Our own workers. A limit of 0 means every usable CPU.
    #[inline]
    pub fn own(limit: usize) -> Threads {
        Threads { limit: if limit == 0 { usize::MAX } else { limit }, host: None }
    }

    /// # Safety
    /// `parallel_for` runs each index once and returns when all are done, for as long as this value is used.
    pub unsafe fn of_host(limit: usize, parallel_for: ParallelFor, pool: *mut c_void) -> Threads {
        let limit = if limit == 0 { workers::usable_cpus() } else { limit };
        Threads { limit, host: Some((parallel_for, pool)) }
    }

    /// How many threads work of this many cycles is worth.
    #[inline]
    pub fn count_for(&self, cycles: f32) -> usize {
        // Tests thread everything, so that small cases reach the threaded paths.
        let worth = if cfg!(test) { 64 } else { (cycles / CYCLES_PER_THREAD) as usize };
        match self.limit.min(worth) {
            ..2 => 1,
            count if self.host.is_some() => count,
            count => count.min(workers::usable_cpus()),
        }
    }

    /// Calls `task` once for each index below `tasks`, on up to `count` threads.
    #[inline]
    pub fn run(&self, count: usize, tasks: usize, task: impl Fn(usize, Scratch) + Sync) -> Result {
        if count.min(tasks) <= 1 {
            return with_scratch(|mut scratch| (0..tasks).for_each(|index| task(index, scratch.rest())));
        }
        self.share(count.min(tasks), tasks, &task)
    }

    fn share(&self, count: usize, tasks: usize, task: &(dyn Fn(usize, Scratch) + Sync)) -> Result {
        let (next, panicked) = (AtomicUsize::new(0), AtomicBool::new(false));
        let job = Job { task, tasks, batch: (tasks / count / 16).max(1), next, panicked, mode: FloatMode::current() };
        match self.host {
            // SAFETY: the promise of `of_host`, so the job outlives every task.
            Some((parallel_for, pool)) => unsafe {
                parallel_for(pool, count as i64, Some(work_for_host), (&raw const job).cast_mut().cast())
            },
            None => workers::share(&job, count - 1),
        }
        if job.panicked.into_inner() {
            return Err(Error::Internal);
        }
        // Tasks are left only if no thread had scratch.
        if job.next.into_inner() < tasks { Err(Error::OutOfMemory) } else { Ok(()) }
    }
}

/// Tasks that any number of threads take from a shared counter.
struct Job<'a> {
    task: &'a (dyn Fn(usize, Scratch) + Sync),
    tasks: usize,
    /// How many a thread takes at a time.
    batch: usize,
    next: AtomicUsize,
    panicked: AtomicBool,
    /// The caller's, so that results do not depend on which thread ran a task.
    mode: FloatMode,
}

impl Job<'_> {
    /// A thread that cannot get scratch leaves the tasks to the others.
    fn work(&self) {
        let take_tasks = |mut scratch: Scratch| {
            while let first = self.next.fetch_add(self.batch, Relaxed)
                && first < self.tasks
            {
                (first..self.tasks.min(first + self.batch)).for_each(|index| (self.task)(index, scratch.rest()));
            }
        };
        if self.mode.apply_during(|| catch_unwind(AssertUnwindSafe(|| with_scratch(take_tasks)))).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }
}

/// # Safety
/// `job` is a live [`Job`].
unsafe extern "C" fn work_for_host(job: *mut c_void, _: i64) {
    // SAFETY: the caller's promise.
    unsafe { (*job.cast::<Job>()).work() }
}

#[cfg(test)]
impl Threads {
    /// `count` threads, whatever the CPUs: our own workers for 2, and otherwise a host that starts a thread for each.
    pub fn for_test(count: usize) -> Threads {
        unsafe extern "C" fn spawn_each(_: *mut c_void, count: i64, task: Option<Task>, data: *mut c_void) {
            let data = std::sync::atomic::AtomicPtr::new(data);
            std::thread::scope(|scope| {
                for index in 0..count {
                    let data = &data;
                    // SAFETY: this is the task's own data, and the scope waits for it.
                    scope.spawn(move || unsafe { task.unwrap()(data.load(Relaxed), index) });
                }
            });
        }
        if count <= 2 {
            return Threads::own(count);
        }
        // SAFETY: `spawn_each` runs each index once, and waits.
        unsafe { Threads::of_host(count, spawn_each, std::ptr::null_mut()) }
    }
}

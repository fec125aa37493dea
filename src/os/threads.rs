//! Runs an operation's tasks on the calling thread, with help from our own workers or from the host's pool.

use super::float_mode::FloatMode;
use super::{OutOfMemory, Scratch, system, with_scratch, workers};
use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicUsize};

pub type HostTask = unsafe extern "C" fn(task_data: *mut c_void, index: i64);
pub type ParallelFor =
    unsafe extern "C" fn(pool: *mut c_void, count: i64, task: Option<HostTask>, task_data: *mut c_void);

/// Why some tasks may not have run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Failure {
    OutOfMemory,
    Panicked,
}

/// The limit that means every usable CPU.
const EVERY_CPU: usize = usize::MAX;

/// The threads that a call may use.
#[derive(Clone, Copy)]
pub struct Threads {
    /// The most threads, including the caller.
    limit: usize,
    host: Option<(ParallelFor, *mut c_void)>,
}

// SAFETY: the only pointer is the host's pool, which `of_host` requires to serve any thread.
unsafe impl Send for Threads {}
// SAFETY: no field ever changes, and `of_host` requires the pool to serve several threads at once.
unsafe impl Sync for Threads {}

impl Threads {
    pub const CALLER: Threads = Threads { limit: 1, host: None };

    /// Our own workers. A limit of 0 means every usable CPU.
    #[inline]
    pub fn own(limit: usize) -> Threads {
        Threads { limit: if limit == 0 { EVERY_CPU } else { limit }, host: None }
    }

    /// The host's pool. A limit of 0 means one task for each usable CPU.
    ///
    /// # Safety
    /// For as long as a copy of this value is used, any threads may call `parallel_for` with `pool` at once. It runs
    /// each index once, returns when all are done, and does not unwind.
    pub unsafe fn of_host(limit: usize, parallel_for: ParallelFor, pool: *mut c_void) -> Threads {
        Threads { host: Some((parallel_for, pool)), ..Threads::own(limit) }
    }

    /// Returns how many threads to use for work that justifies `worth` of them. It is at least 1.
    #[inline]
    pub fn count_up_to(&self, worth: usize) -> usize {
        match self.limit.min(worth) {
            ..2 => 1,
            count if self.host.is_some() && self.limit != EVERY_CPU => count,
            count => workers::usable_cpus_up_to(count),
        }
    }

    /// Calls `task` once for each index below `tasks`, on up to `count` threads. After a failure, some may not have
    /// run. A panic unwinds to the caller if only one thread is used, and becomes [`Failure::Panicked`] otherwise.
    #[inline]
    pub fn run(&self, count: usize, tasks: usize, task: impl Fn(usize, Scratch) + Sync) -> Result<(), Failure> {
        if count.min(tasks) <= 1 {
            return with_scratch(|mut scratch| (0..tasks).for_each(|index| task(index, scratch.rest())))
                .map_err(|OutOfMemory| Failure::OutOfMemory);
        }
        self.share(count.min(tasks), tasks, &task)
    }

    fn share(&self, count: usize, tasks: usize, task: &(dyn Fn(usize, Scratch) + Sync)) -> Result<(), Failure> {
        let (next, panicked) = (AtomicUsize::new(0), AtomicBool::new(false));
        let job = Job { task, tasks, batch: (tasks / count / 16).max(1), next, panicked, mode: FloatMode::current() };
        match self.host {
            // The host's loop probably waits at a cancellation point, so cancellation is deferred.
            // SAFETY: `of_host` requires the loop to return only after every task, so the job outlives them.
            Some((parallel_for, pool)) => system::without_cancellation(|| unsafe {
                parallel_for(pool, count as i64, Some(work_for_host), (&raw const job).cast_mut().cast())
            }),
            None => workers::share(&job, count - 1),
        }
        if job.panicked.into_inner() {
            return Err(Failure::Panicked);
        }
        // Tasks are left over only if no thread could get scratch.
        if job.next.into_inner() < tasks { Err(Failure::OutOfMemory) } else { Ok(()) }
    }
}

/// Tasks that any number of threads take from a shared counter.
pub(super) struct Job<'a> {
    task: &'a (dyn Fn(usize, Scratch) + Sync),
    tasks: usize,
    /// The number of tasks that a thread takes at a time.
    batch: usize,
    next: AtomicUsize,
    panicked: AtomicBool,
    /// The caller's floating-point mode. Every thread adopts it, so that results do not depend on which one ran a task.
    mode: FloatMode,
}

impl Job<'_> {
    /// Runs tasks until none are left. A thread that cannot get scratch leaves them to the others.
    ///
    /// This must never unwind, because other threads borrow the job. So it is `extern "C"`, which aborts if even
    /// dropping a panic's payload panics.
    pub(super) extern "C" fn work(&self) {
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
    // SAFETY: `share` pairs this function with its job, which it keeps until the host's loop returns.
    unsafe { (*job.cast::<Job>()).work() }
}

#[cfg(test)]
impl Threads {
    /// Gives `count` threads on any machine: sparq's own workers for 2, and above that a host pool that spawns a thread
    /// for each.
    pub fn for_test(count: usize) -> Threads {
        unsafe extern "C" fn spawn_each(_: *mut c_void, count: i64, task: Option<HostTask>, data: *mut c_void) {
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

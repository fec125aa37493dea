//! Contexts: the threads that a call may use.

use super::check::{create, destroy, guard};
use super::library::sparq_status;
use crate::api::{Context, check::dimension};
use crate::error::refuse;
use crate::os::Threads;
use std::ffi::c_void;

/// A context says which threads a call may use, including the calling thread. Each call uses only as many as its size
/// justifies.
///
/// Pass a null context to run on the calling thread alone. Any number of threads may use one context at once.
pub struct sparq_context(Context);

/// One piece of a call's work, for `sparq_parallel_for` to run.
pub type sparq_task = Option<unsafe extern "C" fn(task_data: *mut c_void, index: i64)>;

/// The parallel loop of your own thread pool. It must call `task(task_data, i)` once for each i from 0 to `count` - 1,
/// and return when all of those calls have returned. They may run on any threads and in any order, because tasks never
/// wait for each other.
///
/// It must not throw an exception, or leave by `longjmp`, `pthread_exit` or any other unwinding.
pub type sparq_parallel_for =
    Option<unsafe extern "C" fn(pool: *mut c_void, count: i64, task: sparq_task, task_data: *mut c_void)>;

impl sparq_context {
    /// # Safety
    /// The context is null, or live.
    #[inline(always)]
    pub(super) unsafe fn get(context: *const Self) -> Context {
        // SAFETY: a context that is not null is live.
        unsafe { context.as_ref() }.map_or(Context::default(), |context| context.0)
    }
}

/// Creates a context that uses at most `threads` threads, and never more than the usable CPUs. Pass 0 to use all of
/// them.
///
/// Worker threads start when a call first needs them. All contexts from this function share the workers, which last
/// until the process exits.
///
/// # Safety
/// `out` is null, or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_context_create(threads: i32, out: *mut *mut sparq_context) -> sparq_status {
    let make = || Ok(sparq_context(Context::new(dimension("threads", threads)?)));
    // SAFETY: `out` is null or writable.
    guard("sparq_context_create", |f| write!(f, "threads={threads}"), || unsafe { create(out, make) })
}

/// Creates a context that runs on your own thread pool, and starts no threads itself. sparq calls `parallel_for` with
/// `pool` and at most `threads` tasks at a time. Pass 0 for one task per usable CPU.
///
/// # Safety
/// `out` is null or writable. `parallel_for` and `pool` stay valid for as long as the context is used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_context_create_with_pool(
    threads: i32,
    parallel_for: sparq_parallel_for,
    pool: *mut c_void,
    out: *mut *mut sparq_context,
) -> sparq_status {
    let make = || {
        let Some(parallel_for) = parallel_for else { refuse!(InvalidArgument, "parallel_for is null") };
        // SAFETY: `parallel_for` keeps its contract for as long as the context is used.
        Ok(sparq_context(Context(unsafe { Threads::of_host(dimension("threads", threads)?, parallel_for, pool) })))
    };
    // SAFETY: `out` is null or writable.
    guard("sparq_context_create_with_pool", |f| write!(f, "threads={threads}"), || unsafe { create(out, make) })
}

/// Frees a context. Passing null does nothing.
///
/// # Safety
/// The context is null, or live and not in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_context_destroy(context: *mut sparq_context) {
    // SAFETY: a context comes from `create`.
    unsafe { destroy(context) }
}

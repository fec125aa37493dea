//! Reads each thread's affinity mask and priority, and starts workers with those of the process as a whole.

use super::files::{cpu_quota, for_each_thread};
use crate::os::Worker;
use crate::os::posix::{start_thread, unblock_faults, without_cancellation};
use libc::{c_int, c_void, pid_t};
use std::cell::Cell;
use std::mem::MaybeUninit;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

/// The thread id that means the calling thread in the scheduler's system calls.
const THIS_THREAD: pid_t = 0;

fn main_thread() -> pid_t {
    std::process::id() as pid_t
}

/// Room for the most CPUs that a kernel can be built for.
const MASK_WORDS: usize = 8192 / usize::BITS as usize;
/// The mask of the latest [`Resources`].
static KNOWN_MASK: [AtomicUsize; MASK_WORDS] = [const { AtomicUsize::new(0) }; _];

#[derive(PartialEq)]
struct Mask([usize; MASK_WORDS]);

impl Mask {
    /// Returns a thread's mask, which is empty if the thread has ended.
    fn of(thread: pid_t) -> Mask {
        let mut mask = Mask([0; _]);
        // SAFETY: the call writes no more than the size that it is given.
        unsafe { libc::sched_getaffinity(thread, size_of::<Mask>(), mask.0.as_mut_ptr().cast()) };
        mask
    }

    fn adopt(&self) -> bool {
        // SAFETY: the call reads no more than the size that it is given.
        *self == Mask::of(THIS_THREAD)
            || unsafe { libc::sched_setaffinity(THIS_THREAD, size_of::<Mask>(), self.0.as_ptr().cast()) == 0 }
    }
}

/// Whether the thread may run on a CPU that the latest [`Resources`] lacked.
fn has_new_cpus(thread: pid_t) -> bool {
    Mask::of(thread).0.iter().zip(&KNOWN_MASK).any(|(word, known)| word & !known.load(Relaxed) != 0)
}

pub fn caller_has_new_cpus() -> bool {
    has_new_cpus(THIS_THREAD)
}

pub fn process_has_new_cpus() -> bool {
    has_new_cpus(THIS_THREAD) || has_new_cpus(main_thread())
}

/// How a thread is scheduled. The default is all zeros.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Priority {
    policy: c_int,
    nice: c_int,
    real_time: c_int,
}

impl Priority {
    /// This makes raw system calls, because libc's wrappers are missing or confuse a nice value of -1 with a failure.
    fn of(thread: pid_t) -> Option<Priority> {
        let mut real_time: c_int = 0;
        // SAFETY: the only pointer is to the kernel's `sched_param`, which is one int.
        let [policy, twenty_less_nice, status] = unsafe {
            [
                libc::syscall(libc::SYS_sched_getscheduler, thread),
                libc::syscall(libc::SYS_getpriority, libc::PRIO_PROCESS, thread),
                libc::syscall(libc::SYS_sched_getparam, thread, &raw mut real_time),
            ]
        }
        .map(|result| result as c_int);
        let priority = Priority { policy: policy & !libc::SCHED_RESET_ON_FORK, nice: 20 - twenty_less_nice, real_time };
        (policy.min(twenty_less_nice).min(status) >= 0).then_some(priority)
    }

    pub fn of_this_thread() -> Priority {
        Priority::of(THIS_THREAD).unwrap_or_default()
    }

    /// Returns 0 for the default priority, and more for a thread that the scheduler favours more.
    pub fn rank(self) -> i32 {
        match self.policy {
            libc::SCHED_OTHER => -2 * self.nice,
            libc::SCHED_BATCH => -2 * self.nice - 1,
            libc::SCHED_IDLE => -200 - self.nice,
            _ => 50 + self.real_time,
        }
    }

    /// Gives the calling thread this priority, and returns whether that worked. Raising it needs a privilege.
    fn adopt(self) -> bool {
        let own = Priority::of_this_thread();
        // SAFETY: the only pointer is to the kernel's `sched_param`, which is one int.
        unsafe {
            (own.nice == self.nice || libc::setpriority(libc::PRIO_PROCESS, THIS_THREAD as _, self.nice) == 0)
                && ((own.policy, own.real_time) == (self.policy, self.real_time)
                    || libc::syscall(libc::SYS_sched_setscheduler, THIS_THREAD, self.policy, &raw const self.real_time)
                        == 0)
        }
    }
}

/// The CPUs and the priority of the process as a whole. Linux keeps both for each thread, so the mask here is the union
/// of the threads' masks, and the priority is the one nearest to the default.
pub struct Resources {
    mask: Mask,
    priority: Priority,
    pub cpus_in_mask: usize,
    /// The CPUs in the mask, limited by the cgroup quota. It is at least 1.
    pub usable_cpus: usize,
}

impl Resources {
    /// Reads several files, and allocates nothing.
    pub fn of_process() -> Resources {
        let (mut mask, mut priority) = (Mask::of(THIS_THREAD), Priority::of_this_thread());
        let mut include = |thread| {
            mask.0.iter_mut().zip(Mask::of(thread).0).for_each(|(word, other)| *word |= other);
            priority = Priority::of(thread).filter(|it| it.rank().abs() < priority.rank().abs()).unwrap_or(priority);
        };
        // The main thread is known even without /proc.
        include(main_thread());
        for_each_thread(include);
        KNOWN_MASK.iter().zip(&mask.0).for_each(|(known, &word)| known.store(word, Relaxed));
        let cpus_in_mask: usize = mask.0.iter().map(|word| word.count_ones() as usize).sum();
        let usable_cpus = cpus_in_mask.min(cpu_quota().unwrap_or(usize::MAX)).max(1);
        Resources { mask, priority, cpus_in_mask, usable_cpus }
    }

    /// Starts the worker on a thread with this mask and priority, instead of the caller's. The thread blocks every
    /// signal except those of its own faults. Returns whether it got the priority, or `None` if it did not start.
    pub(in crate::os) fn spawn<W: Worker>(&self, worker: &'static W) -> Option<bool> {
        // SAFETY: the semaphore is initialised before use. The new thread stops using `launch` when it posts the
        // semaphore, and this waits for that.
        without_cancellation(|| unsafe {
            let mut semaphore = MaybeUninit::uninit();
            let (settled, has_priority) = (semaphore.as_mut_ptr(), Cell::new(None));
            let launch = Launch { resources: self, worker, has_priority, settled };
            if libc::sem_init(settled, 0, 0) != 0 {
                return None;
            }
            let started = start_thread(W::STACK_BYTES, begin::<W>, (&raw const launch).cast_mut().cast());
            while started && libc::sem_wait(settled) != 0 {}
            libc::sem_destroy(settled);
            launch.has_priority.get()
        })
    }
}

struct Launch<'a, W: Worker> {
    resources: &'a Resources,
    worker: &'static W,
    has_priority: Cell<Option<bool>>,
    settled: *mut libc::sem_t,
}

/// # Safety
/// `launch` is a [`Launch`] that lives until its semaphore is posted.
unsafe extern "C" fn begin<W: Worker>(launch: *mut c_void) -> *mut c_void {
    unblock_faults();
    // SAFETY: `spawn` passes a launch, and leaves it alone until the post. The name is a C string.
    unsafe {
        let Launch { resources, worker, ref has_priority, settled } = *launch.cast::<Launch<W>>();
        let is_fit = resources.mask.adopt();
        if is_fit {
            libc::prctl(libc::PR_SET_NAME, W::NAME.as_ptr());
            has_priority.set(Some(resources.priority.adopt()));
        }
        libc::sem_post(settled);
        if is_fit { worker.serve() } else { null_mut() }
    }
}

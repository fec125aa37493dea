//! macOS.

pub use super::posix::map as reserve;
pub use super::posix::*;
pub use super::process_wide::*;

use super::Worker;
use libc::{c_int, c_void};
use std::ffi::CStr;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicI32, AtomicU32, Ordering::Relaxed};

pub(super) const CANCEL_DISABLE: c_int = 0;

// The libc crate lacks Mach's semaphores. The kernel checks the port that it is given.
unsafe extern "C" {
    static mach_task_self_: u32;
    safe fn semaphore_create(task: u32, semaphore: &mut u32, policy: c_int, value: c_int) -> c_int;
    safe fn semaphore_signal(semaphore: u32) -> c_int;
    safe fn semaphore_wait(semaphore: u32) -> c_int;
}

/// Reads a positive 32-bit or 64-bit value.
fn sysctl(name: &CStr) -> Option<usize> {
    let (mut value, mut bytes) = (0usize, size_of::<usize>());
    // SAFETY: the name is a C string, and the call writes no more than the size that it is given.
    let status = unsafe { libc::sysctlbyname(name.as_ptr(), (&raw mut value).cast(), &mut bytes, null_mut(), 0) };
    (status == 0 && value > 0).then_some(value)
}

/// Returns the bytes of one core's L1 data cache and of its L2, or 0 where they are unknown. `perflevel0` is the
/// fastest cores.
pub fn cache_sizes() -> [usize; 2] {
    [[c"hw.perflevel0.l1dcachesize", c"hw.l1dcachesize"], [c"hw.perflevel0.l2cachesize", c"hw.l2cachesize"]]
        .map(|names| names.into_iter().find_map(sysctl).unwrap_or(0))
}

pub(super) fn cpu_count() -> usize {
    std::thread::available_parallelism().map_or(1, usize::from)
}

/// Makes `dlclose` keep the image that holds this code.
pub fn stay_loaded() {
    // SAFETY: `Dl_info` is plain C data, whose file name is a C string after a success. Nothing new is loaded.
    without_cancellation(|| unsafe {
        let mut image = std::mem::zeroed();
        if libc::dladdr(stay_loaded as *const c_void, &mut image) != 0 {
            libc::dlopen(image.dli_fname, libc::RTLD_LAZY | libc::RTLD_LOCAL | libc::RTLD_NOLOAD | libc::RTLD_NODELETE);
        }
    })
}

pub(super) fn start_worker<W: Worker>(worker: &'static W) -> bool {
    unsafe extern "C" fn begin<W: Worker>(worker: *mut c_void) -> *mut c_void {
        unblock_faults();
        // SAFETY: the name is a C string, and the argument is the static worker.
        unsafe {
            libc::pthread_setname_np(W::NAME.as_ptr());
            libc::pthread_set_qos_class_self_np(libc::qos_class_t::QOS_CLASS_DEFAULT, 0);
            (*worker.cast::<W>()).serve()
        }
    }
    // SAFETY: `begin` takes a static worker, which threads may share.
    unsafe { start_thread(W::STACK_BYTES, begin::<W>, std::ptr::from_ref(worker).cast_mut().cast()) }
}

/// Blocks one thread until it is woken. A Mach semaphore is the only public primitive that is lock-free on every
/// version.
pub struct Waiter {
    semaphore: AtomicU32,
    /// The process that created the semaphore. A child of `fork` does not inherit it.
    made_in: AtomicU32,
}

impl Waiter {
    pub const fn new() -> Waiter {
        Waiter { semaphore: AtomicU32::new(0), made_in: AtomicU32::new(0) }
    }

    pub fn prepare(&self) -> bool {
        const FIRST_IN_FIRST_OUT: c_int = 0;
        let (process, mut semaphore) = (std::process::id(), 0);
        // SAFETY: the system writes this only while the process has one thread.
        let task = unsafe { mach_task_self_ };
        if self.made_in.load(Relaxed) != process
            && semaphore_create(task, &mut semaphore, FIRST_IN_FIRST_OUT, 0) == libc::KERN_SUCCESS
        {
            self.semaphore.store(semaphore, Relaxed);
            self.made_in.store(process, Relaxed);
        }
        self.made_in.load(Relaxed) == process
    }

    pub fn wait(&self, _: &AtomicI32, _: i32) {
        semaphore_wait(self.semaphore.load(Relaxed));
    }

    pub fn wake(&self, _: &AtomicI32) {
        semaphore_signal(self.semaphore.load(Relaxed));
    }
}

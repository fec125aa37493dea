//! Linux. Another system is another file with these public items.

use super::OutOfMemory;
use super::text::Text;
use libc::{c_int, c_void, pid_t};
use std::cell::Cell;
use std::ffi::CStr;
use std::io::Write;
use std::mem::{MaybeUninit, zeroed};
use std::ptr::{NonNull, null, null_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicUsize};

// The libc crate lacks the first, and wants a safe function for the second's thread.
unsafe extern "C" {
    safe fn pthread_setcancelstate(state: c_int, previous: &mut c_int) -> c_int;
    fn pthread_create(
        thread: *mut libc::pthread_t,
        attributes: *const libc::pthread_attr_t,
        begin: unsafe extern "C" fn(*mut c_void) -> *mut c_void,
        argument: *mut c_void,
    ) -> c_int;
}

/// A copy of the first 63 bytes of an environment variable, unless it is unset or empty.
pub fn environment(name: &CStr) -> Option<Text<64>> {
    // SAFETY: `getenv` returns null or a C string, which only an unsafe change of the environment invalidates.
    let value = unsafe { CStr::from_ptr(NonNull::new(libc::getenv(name.as_ptr()))?.as_ptr()) };
    (!value.is_empty()).then(|| Text::written_by(|text| text.write_all(value.to_bytes())))
}

/// The bytes of one core's L1 data cache and of its L2, or 0 where they are unknown. Asking is slow.
pub fn cache_sizes() -> [usize; 2] {
    #[cfg(target_env = "gnu")]
    // SAFETY: `sysconf` takes no pointer.
    return [libc::_SC_LEVEL1_DCACHE_SIZE, libc::_SC_LEVEL2_CACHE_SIZE]
        .map(|name| unsafe { libc::sysconf(name) }.max(0) as usize);
    #[cfg(not(target_env = "gnu"))]
    [0, 0]
}

/// A clock that never goes back.
pub fn micros() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the call writes only `time`.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000 + time.tv_nsec as u64 / 1000
}

/// Keeps a `pthread_cancel` pending during `work`. Acting on it would unwind through Rust, which aborts the process.
pub fn without_cancellation<R>(work: impl FnOnce() -> R) -> R {
    const DISABLE: c_int = 1;
    let mut previous = 0;
    pthread_setcancelstate(DISABLE, &mut previous);
    let result = work();
    pthread_setcancelstate(previous, &mut 0);
    result
}

pub fn write_to_stderr(bytes: &[u8]) {
    // SAFETY: the call reads only the slice.
    without_cancellation(|| unsafe { libc::write(libc::STDERR_FILENO, bytes.as_ptr().cast(), bytes.len()) });
}

fn map(bytes: usize) -> Result<NonNull<u8>, OutOfMemory> {
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
    // SAFETY: a mapping at an address of the kernel's choice replaces nothing.
    let mapping = unsafe { libc::mmap(null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0) };
    NonNull::new(mapping.cast()).filter(|_| mapping != libc::MAP_FAILED).ok_or(OutOfMemory)
}

/// Zeros from the start of a page, which cost memory only where they are written, and never a huge page at a time.
/// `bytes` is not 0.
pub fn reserve(bytes: usize) -> Result<NonNull<u8>, OutOfMemory> {
    let mapping = map(bytes)?;
    // SAFETY: the range is the new mapping, and this advice changes no contents.
    unsafe { libc::madvise(mapping.as_ptr().cast(), bytes, libc::MADV_NOHUGEPAGE) };
    Ok(mapping)
}

/// # Safety
/// The memory is the whole of one result of [`reserve`], and is not used again.
pub unsafe fn release(pointer: NonNull<u8>, bytes: usize) {
    // SAFETY: the range is one mapping of ours, to which nothing refers any more.
    unsafe { libc::munmap(pointer.as_ptr().cast(), bytes) };
}

/// A mapping for each thread that asks, which starts as zeros and lasts until the thread ends. The field is a pthread
/// key plus one, or 0 until one could be made.
pub struct ThreadMemory<const BYTES: usize>(AtomicUsize);

impl<const BYTES: usize> ThreadMemory<BYTES> {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[inline]
    pub fn get(&self) -> Option<NonNull<u8>> {
        let key = self.0.load(Acquire).checked_sub(1)?;
        // SAFETY: a key that was stored is never deleted.
        NonNull::new(unsafe { libc::pthread_getspecific(key as _) }.cast())
    }

    #[inline]
    pub fn get_or_map(&self) -> Result<NonNull<u8>, OutOfMemory> {
        self.get().or_else(|| self.map_for_thread()).ok_or(OutOfMemory)
    }

    #[cold]
    fn map_for_thread(&self) -> Option<NonNull<u8>> {
        unsafe extern "C" fn unmap<const BYTES: usize>(mapping: *mut c_void) {
            // SAFETY: this gets a mapping of that size which the key does not hold, or holds for an ended thread.
            unsafe { libc::munmap(mapping, BYTES) };
        }
        let mut key = 0;
        // SAFETY: the only key to be deleted lost the race to be stored, so nothing has used it. The key's values are
        // mappings of the size that its destructor removes.
        unsafe {
            if self.0.load(Acquire) == 0
                && libc::pthread_key_create(&mut key, Some(unmap::<BYTES>)) == 0
                && self.0.compare_exchange(0, key as usize + 1, AcqRel, Acquire).is_err()
            {
                libc::pthread_key_delete(key);
            }
            let (key, mapping) = (self.0.load(Acquire).checked_sub(1)?, map(BYTES).ok()?);
            if libc::pthread_setspecific(key as _, mapping.as_ptr().cast()) != 0 {
                unmap::<BYTES>(mapping.as_ptr().cast());
                return None;
            }
            Some(mapping)
        }
    }
}

/// Wakes one thread. A ring that finds it awake ends its next sleep at once.
pub struct Alarm(AtomicI32);

impl Alarm {
    const ASLEEP: i32 = -1;
    const QUIET: i32 = 0;
    const RUNG: i32 = 1;

    pub const fn new() -> Alarm {
        Alarm(AtomicI32::new(Self::QUIET))
    }

    pub fn ring(&self) {
        if self.0.swap(Self::RUNG, Release) == Self::ASLEEP {
            self.futex(libc::FUTEX_WAKE, 1);
        }
    }

    /// May return without a ring.
    pub fn sleep(&self) {
        if self.0.compare_exchange(Self::QUIET, Self::ASLEEP, Relaxed, Relaxed).is_ok() {
            self.futex(libc::FUTEX_WAIT, Self::ASLEEP);
        }
        self.0.swap(Self::QUIET, Acquire);
    }

    fn futex(&self, operation: c_int, value: i32) {
        let (operation, no_timeout) = (operation | libc::FUTEX_PRIVATE_FLAG, null::<libc::timespec>());
        // SAFETY: waiting and waking only read the word, which `self` keeps alive.
        unsafe { libc::syscall(libc::SYS_futex, self.0.as_ptr(), operation, value, no_timeout) };
    }
}

/// The id by which the scheduler's calls know their caller.
pub const THIS_THREAD: pid_t = 0;

pub fn main_thread() -> pid_t {
    std::process::id() as pid_t
}

/// Room for the most CPUs that a kernel can be built for.
const MASK_WORDS: usize = 8192 / usize::BITS as usize;
/// The mask of the latest [`Resources`].
static KNOWN_MASK: [AtomicUsize; MASK_WORDS] = [const { AtomicUsize::new(0) }; _];

#[derive(PartialEq)]
struct Mask([usize; MASK_WORDS]);

impl Mask {
    /// Empty if the thread has ended.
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
pub fn has_new_cpus(thread: pid_t) -> bool {
    Mask::of(thread).0.iter().zip(&KNOWN_MASK).any(|(word, known)| word & !known.load(Relaxed) != 0)
}

/// How a thread is scheduled. The default is all zeros.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Priority {
    policy: c_int,
    nice: c_int,
    real_time: c_int,
}

impl Priority {
    /// These are system calls, because libc's wrappers confuse a nice value of -1 with a failure, or are missing.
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

    /// 0 for the default, and greater for a thread that the scheduler favours more.
    pub fn rank(self) -> i32 {
        match self.policy {
            libc::SCHED_OTHER => -2 * self.nice,
            libc::SCHED_BATCH => -2 * self.nice - 1,
            libc::SCHED_IDLE => -200 - self.nice,
            _ => 50 + self.real_time,
        }
    }

    /// Rising takes a privilege.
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

/// What the process as a whole may use. Linux keeps masks and priorities for each thread, so the process's mask is the
/// union of theirs, and its priority is the one nearest to the default.
pub struct Resources {
    mask: Mask,
    priority: Priority,
    pub cpus_in_mask: usize,
    /// Those of the mask, up to the quota. At least 1.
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

    /// Starts `body(argument)` on a thread that has this mask and priority, not the caller's, and that takes no signal
    /// but those of its own faults. If there is such a thread, returns whether it could take the priority.
    pub fn spawn(&self, name: &CStr, stack_bytes: usize, body: fn(usize) -> !, argument: usize) -> Option<bool> {
        // SAFETY: a semaphore, attributes and signal sets are plain C data, each set up before its use. The launch
        // outlives the new thread's use of it, which ends with the post that this waits for.
        without_cancellation(|| unsafe {
            let (mut attributes, mut thread, mut all, mut own) = (zeroed(), zeroed(), zeroed(), zeroed());
            let mut semaphore = MaybeUninit::uninit();
            let (settled, has_priority) = (semaphore.as_mut_ptr(), Cell::new(None));
            let launch = Launch { resources: self, name, body, argument, has_priority, settled };
            if libc::sem_init(settled, 0, 0) != 0 || libc::pthread_attr_init(&mut attributes) != 0 {
                return None;
            }
            libc::pthread_attr_setstacksize(&mut attributes, stack_bytes);
            libc::pthread_attr_setdetachstate(&mut attributes, libc::PTHREAD_CREATE_DETACHED);
            // The thread inherits this, so there is no moment at which it could take the host's signal.
            libc::sigfillset(&mut all);
            libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut own);
            let error = pthread_create(&mut thread, &attributes, begin, (&raw const launch).cast_mut().cast());
            libc::pthread_sigmask(libc::SIG_SETMASK, &own, null_mut());
            while error == 0 && libc::sem_wait(settled) != 0 {}
            libc::pthread_attr_destroy(&mut attributes);
            libc::sem_destroy(settled);
            launch.has_priority.get()
        })
    }
}

struct Launch<'a> {
    resources: &'a Resources,
    name: &'a CStr,
    body: fn(usize) -> !,
    argument: usize,
    has_priority: Cell<Option<bool>>,
    settled: *mut libc::sem_t,
}

/// # Safety
/// `launch` is a [`Launch`] that lives until its semaphore is posted.
unsafe extern "C" fn begin(launch: *mut c_void) -> *mut c_void {
    // SAFETY: `spawn` passes a launch, and leaves it alone until the post. The signal set is emptied before its use.
    unsafe {
        let Launch { resources, name, body, argument, ref has_priority, settled } = *launch.cast::<Launch>();
        let mut faults = zeroed();
        libc::sigemptyset(&mut faults);
        for signal in [libc::SIGSEGV, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGTRAP, libc::SIGSYS] {
            libc::sigaddset(&mut faults, signal);
        }
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &faults, null_mut());
        let is_fit = resources.mask.adopt();
        if is_fit {
            libc::prctl(libc::PR_SET_NAME, name.as_ptr());
            has_priority.set(Some(resources.priority.adopt()));
        }
        libc::sem_post(settled);
        if is_fit { body(argument) } else { null_mut() }
    }
}

/// Gives `read` a descriptor of the file or directory.
fn with_file<R>(path: &CStr, read: impl FnOnce(c_int) -> Option<R>) -> Option<R> {
    // SAFETY: the path is a C string, and the descriptor that is closed is the one that was opened here.
    without_cancellation(|| unsafe {
        let file = Some(libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC)).filter(|&file| file >= 0)?;
        let result = read(file);
        libc::close(file);
        result
    })
}

/// The start of one of the kernel's files, which come whole in a single read.
fn read_text<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a str> {
    // SAFETY: the call writes only the buffer.
    let bytes =
        with_file(path, |file| unsafe { libc::read(file, buffer.as_mut_ptr().cast(), buffer.len()) }.try_into().ok())?;
    Some(buffer[..bytes].utf8_chunks().next()?.valid())
}

/// `opendir` would allocate.
fn for_each_thread(mut visit: impl FnMut(pid_t)) {
    const LENGTH_AT: usize = std::mem::offset_of!(libc::dirent64, d_reclen);
    const NAME_AT: usize = std::mem::offset_of!(libc::dirent64, d_name);
    let mut buffer = [0u8; 2048];
    with_file(c"/proc/self/task", |directory| -> Option<()> {
        loop {
            // SAFETY: the call writes only the buffer.
            let bytes = unsafe { libc::syscall(libc::SYS_getdents64, directory, buffer.as_mut_ptr(), buffer.len()) };
            let mut entries = buffer.get(..usize::try_from(bytes).ok().filter(|&bytes| bytes > 0)?)?;
            while let Some(&[low, high]) = entries.get(LENGTH_AT..LENGTH_AT + 2) {
                let entry = entries.split_off(..usize::from(u16::from_ne_bytes([low, high])))?;
                if let Ok(thread) = CStr::from_bytes_until_nul(entry.get(NAME_AT..)?).ok()?.to_str().ok()?.parse() {
                    visit(thread);
                }
            }
        }
    });
}

/// The whole CPUs of the tightest quota on the process's cgroup and its ancestors, in either version of cgroups.
pub fn cpu_quota() -> Option<usize> {
    let quota_of_hierarchy = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        // Version 2 names no controller. In version 1, `cpu` is the hierarchy or a link to it.
        let mount = if controllers.is_empty() { "" } else { controllers.split(',').find(|&name| name == "cpu")? };
        let number = |directory: &str, file: &str, field: usize| {
            let path = Text::<1024>::written_by(|path| write!(path, "/sys/fs/cgroup/{mount}{directory}/{file}"));
            read_text(&path, &mut [0; 64])?.split_whitespace().nth(field)?.parse::<usize>().ok()
        };
        // No quota is "max" or -1, and neither parses.
        let quota = |directory: &str| match mount {
            "" => number(directory, "cpu.max", 0)?.checked_div(number(directory, "cpu.max", 1)?),
            _ => number(directory, "cpu.cfs_quota_us", 0)?.checked_div(number(directory, "cpu.cfs_period_us", 0)?),
        };
        let ancestry = std::iter::successors(Some(group.trim_end_matches('/')), |it| Some(it.rsplit_once('/')?.0));
        ancestry.filter_map(quota).min()
    };
    read_text(c"/proc/self/cgroup", &mut [0; 4096])?.lines().filter_map(quota_of_hierarchy).min()
}

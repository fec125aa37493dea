//! Our own worker threads: private rayon pools, started when a call first asks for that many threads.
//!
//! Each worker runs one job for good, which watches the worker's seat. A caller puts its work on idle seats and starts
//! on it too; when no tasks are left it takes back the offers that were not picked up. So a call allocates nothing,
//! takes no lock, and never waits for a worker to wake or to finish another caller's work.

use super::Job;
use crate::scratch::SCRATCH_BYTES;
use std::hint::spin_loop;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

const MOST_WORKERS: usize = 255;
const STACK_BYTES: usize = 2 << 20;
/// How long a worker polls before it sleeps. Waking takes about 50 µs, which the layers of a model should not pay.
const POLLING: Duration = Duration::from_micros(300);

/// A seat's `offer` is one of these, or an [`Offer`] that the worker has not picked up.
const IDLE: *mut Offer = null_mut();
const BUSY: *mut Offer = without_provenance_mut(1);

#[repr(align(128))]
struct Seat {
    offer: AtomicPtr<Offer>,
    /// Null until the worker runs.
    thread: AtomicPtr<Thread>,
}

struct Offer {
    job: *const Job<'static>,
    /// Seats that hold this offer or are working on it.
    outstanding: AtomicUsize,
}

static SEATS: [Seat; MOST_WORKERS] =
    [const { Seat { offer: AtomicPtr::new(IDLE), thread: AtomicPtr::new(null_mut()) } }; _];
static STARTED: AtomicUsize = AtomicUsize::new(0);
static STARTING: AtomicBool = AtomicBool::new(false);

/// The CPUs that the affinity mask and any quota allow, as of the first call.
pub fn usable_cpus() -> usize {
    static CPUS: AtomicUsize = AtomicUsize::new(0);
    if CPUS.load(Relaxed) == 0 && memory_is_available() {
        CPUS.store(thread::available_parallelism().map_or(1, usize::from), Relaxed);
    }
    CPUS.load(Relaxed).max(1)
}

/// The standard library and rayon abort if one of their small allocations fails, so they are called only after a
/// larger one has succeeded.
fn memory_is_available() -> bool {
    std::hint::black_box(Vec::<u8>::new()).try_reserve(1 << 20).is_ok()
}

/// Whether the address space has room for these workers, and for the caller's scratch. Without the room, a stack or a
/// scratch could take the last of it while a new thread has yet to make its small allocations.
fn has_room_for(workers: usize) -> bool {
    let bytes = (workers + 1) * (STACK_BYTES + SCRATCH_BYTES + (1 << 20));
    let flags = libc::MAP_PRIVATE | libc::MAP_ANON | libc::MAP_NORESERVE;
    // SAFETY: a fresh mapping, which is removed untouched.
    unsafe {
        let mapping = libc::mmap(null_mut(), bytes, libc::PROT_READ | libc::PROT_WRITE, flags, -1, 0);
        mapping != libc::MAP_FAILED && libc::munmap(mapping, bytes) == 0
    }
}

/// Runs the job on this thread and on up to `helpers` workers.
pub fn share(job: &Job, helpers: usize) {
    let helpers = helpers.min(MOST_WORKERS);
    if STARTED.load(Acquire) < helpers {
        start(helpers);
    }
    let offer = Offer { job: std::ptr::from_ref(job).cast(), outstanding: AtomicUsize::new(0) };
    let address = (&raw const offer).cast_mut();
    let seats = &SEATS[..STARTED.load(Acquire)];
    let (mut offered, mut tried) = (0, 0);
    while offered < helpers && tried < seats.len() {
        let seat = &seats[tried];
        tried += 1;
        offer.outstanding.fetch_add(1, Relaxed);
        if seat.offer.compare_exchange(IDLE, address, AcqRel, Relaxed).is_err() {
            offer.outstanding.fetch_sub(1, Relaxed);
            continue;
        }
        offered += 1;
        // SAFETY: the handle is on the stack of a worker, which never returns.
        if let Some(thread) = unsafe { seat.thread.load(Acquire).as_ref() } {
            thread.unpark();
        }
    }
    job.work();
    for seat in &seats[..tried] {
        if seat.offer.compare_exchange(address, IDLE, Relaxed, Relaxed).is_ok() {
            offer.outstanding.fetch_sub(1, Relaxed);
        }
    }
    let mut spins = 0;
    while offer.outstanding.load(Acquire) != 0 {
        pause(&mut spins);
    }
}

/// One step of a busy wait, which now and then lets a thread that shares the core run.
fn pause(spins: &mut u32) {
    *spins = spins.wrapping_add(1);
    if spins.is_multiple_of(256) { thread::yield_now() } else { spin_loop() }
}

/// If threads cannot be started, or another caller is starting some, the work is done without them.
#[cold]
fn start(wanted: usize) {
    static FORK_HANDLED: AtomicBool = AtomicBool::new(false);
    // The handler comes first, so that no child can inherit `STARTING`. Registering it twice does no harm.
    // SAFETY: the handler only stores to atomics.
    if !FORK_HANDLED.load(Acquire) && unsafe { libc::pthread_atfork(None, None, Some(forget_workers)) } != 0 {
        return;
    }
    FORK_HANDLED.store(true, Release);
    if STARTING.swap(true, Acquire) {
        return;
    }
    let first = STARTED.load(Relaxed);
    if first < wanted && memory_is_available() && has_room_for(wanted - first) {
        let builder = rayon::ThreadPoolBuilder::new().num_threads(wanted - first).stack_size(STACK_BYTES);
        // The jobs keep the pool's threads alive after its handle is dropped.
        if let Ok(pool) = builder.thread_name(|_| "sparq".into()).build() {
            pool.spawn_broadcast(move |context| serve(&SEATS[first + context.index()]));
            STARTED.store(wanted, Release);
        }
    }
    STARTING.store(false, Release);
}

/// A child of `fork` has none of the workers, and starts its own.
extern "C" fn forget_workers() {
    for seat in &SEATS[..STARTED.swap(0, Relaxed).max(if STARTING.swap(false, Relaxed) { MOST_WORKERS } else { 0 })] {
        seat.offer.store(IDLE, Relaxed);
        seat.thread.store(null_mut(), Relaxed);
    }
}

fn serve(seat: &Seat) {
    let handle = thread::current();
    seat.thread.store((&raw const handle).cast_mut(), Release);
    let (mut idle_since, mut spins) = (Instant::now(), 0);
    loop {
        let offer = seat.offer.load(Relaxed);
        if offer != IDLE && seat.offer.compare_exchange(offer, BUSY, Acquire, Relaxed).is_ok() {
            // SAFETY: the caller keeps the offer and its job alive until `outstanding` is zero.
            unsafe {
                (*(*offer).job).work();
                seat.offer.store(IDLE, Release);
                (*offer).outstanding.fetch_sub(1, Release);
            }
            idle_since = Instant::now();
        } else if spins % 64 == 0 && idle_since.elapsed() > POLLING {
            thread::park();
            idle_since = Instant::now();
        } else {
            pause(&mut spins);
        }
    }
}

//! Our own worker threads, started when a call first asks for that many, and the count of CPUs that bounds them.
//!
//! Each worker watches its seat. A caller puts its work on idle seats and starts on it too; when no tasks are left it
//! takes back the offers that were not picked up. So a call allocates nothing, takes no lock, and never waits for a
//! worker to wake or to finish another caller's work.
//!
//! A child of `fork` knows by its process id that the workers are not its own. A handler could not tell it so: one that
//! is registered while another thread is forking does not run.

use super::system::{self, Alarm, Priority, Resources};
use super::{Job, with_scratch};
use std::hint::spin_loop;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

const MOST_WORKERS: usize = 255;
const STACK_BYTES: usize = 2 << 20;
/// How long a worker polls before it sleeps. Waking takes about 50 µs, which the layers of a model should not pay.
const POLLING_MICROS: u64 = 300;
const MILLISECOND: u64 = 1000;

/// A seat's `offer` is one of these, or an [`Offer`] that the worker has not picked up.
const IDLE: *mut Offer = null_mut();
const BUSY: *mut Offer = without_provenance_mut(1);

#[repr(align(128))]
struct Seat {
    offer: AtomicPtr<Offer>,
    alarm: Alarm,
}

struct Offer {
    job: *const Job<'static>,
    /// Seats that have finished with this offer, or from which it was taken back.
    settled: AtomicUsize,
}

static SEATS: [Seat; MOST_WORKERS] = [const { Seat { offer: AtomicPtr::new(IDLE), alarm: Alarm::new() } }; _];
/// How many seats have a worker, in the process whose id is `STARTED_IN`.
static STARTED: AtomicUsize = AtomicUsize::new(0);
static STARTED_IN: AtomicU32 = AtomicU32::new(0);

/// The last survey's CPUs, with and without the quota, and when the next is due.
static USABLE_CPUS: AtomicUsize = AtomicUsize::new(0);
static CPUS_IN_MASKS: AtomicUsize = AtomicUsize::new(0);
static NEXT_SURVEY: AtomicU64 = AtomicU64::new(0);

/// Masks and quotas may be lifted, so a call that wants more CPUs than are known looks again each second. Being held
/// to one costs the most, so then every call also checks its own mask.
pub fn usable_cpus_up_to(wanted: usize) -> usize {
    let known = USABLE_CPUS.load(Acquire);
    let is_stale = || {
        known == 0
            || system::micros() >= NEXT_SURVEY.load(Relaxed)
            || CPUS_IN_MASKS.load(Relaxed) == 1 && system::cpus_of_this_thread() > 1
    };
    wanted.min(if known < wanted && is_stale() { survey().usable_cpus } else { known })
}

#[cold]
fn survey() -> Resources {
    let resources = Resources::of_process();
    NEXT_SURVEY.store(system::micros() + 1000 * MILLISECOND, Relaxed);
    CPUS_IN_MASKS.store(resources.cpus_in_mask, Relaxed);
    USABLE_CPUS.store(resources.usable_cpus, Release);
    resources
}

/// Runs the job on this thread and on up to `helpers` workers.
pub fn share(job: &Job, helpers: usize) {
    let (helpers, process) = (helpers.min(MOST_WORKERS), std::process::id());
    let started = || if STARTED_IN.load(Acquire) == process { STARTED.load(Acquire) } else { 0 };
    if started() < helpers {
        start(helpers, process);
    }
    let offer = Offer { job: std::ptr::from_ref(job).cast(), settled: AtomicUsize::new(0) };
    let address = (&raw const offer).cast_mut();
    let mut tried = 0;
    let takes_offer = |seat: &&Seat| {
        tried += 1;
        seat.offer.compare_exchange(IDLE, address, AcqRel, Relaxed).is_ok()
    };
    let offered = SEATS[..started()].iter().filter(takes_offer).take(helpers).inspect(|seat| seat.alarm.ring()).count();
    job.work();
    for seat in &SEATS[..tried] {
        if seat.offer.compare_exchange(address, IDLE, Relaxed, Relaxed).is_ok() {
            offer.settled.fetch_add(1, Relaxed);
        }
    }
    let mut spins = 0;
    while offer.settled.load(Acquire) != offered {
        pause(&mut spins);
    }
}

/// One step of a busy wait, which now and then lets a thread that shares the core run.
fn pause(spins: &mut u32) {
    *spins = spins.wrapping_add(1);
    if spins.is_multiple_of(256) { std::thread::yield_now() } else { spin_loop() }
}

/// If threads cannot be started, or another caller is starting some, the work is done without them.
#[cold]
fn start(wanted: usize, process: u32) {
    /// The process in which a thread is here. Any other id is a parent's, and binds nobody.
    static STARTING_IN: AtomicU32 = AtomicU32::new(0);
    /// Failures in a row, when to try again, and the rank of the priority that failed.
    static FAILURES: AtomicU32 = AtomicU32::new(0);
    static NEXT_TRY: AtomicU64 = AtomicU64::new(0);
    static FAILED_RANK: AtomicI32 = AtomicI32::new(0);

    // The caller's scratch comes first, lest a stack take the last of the address space.
    if with_scratch(|_| ()).is_err() || STARTING_IN.swap(process, Acquire) == process {
        return;
    }
    if STARTED_IN.load(Relaxed) != process {
        STARTED.store(0, Relaxed);
        FAILURES.store(0, Relaxed);
        STARTED_IN.store(process, Release);
    }
    // A thread may fail only because its priority is low, which must not hold up its betters.
    let (failures, rank) = (FAILURES.load(Relaxed), Priority::of_this_thread().rank());
    if failures == 0 || rank > FAILED_RANK.load(Relaxed) || system::micros() >= NEXT_TRY.load(Relaxed) {
        let resources = survey();
        let all_started = (STARTED.load(Relaxed)..wanted.min(resources.usable_cpus - 1)).all(|number| {
            SEATS[number].offer.store(IDLE, Relaxed);
            let has_started = resources.spawn(c"sparq", STACK_BYTES, serve, number);
            STARTED.fetch_add(has_started.into(), Release);
            has_started
        });
        // The waits after failures are 0, 3, 15, 63, 255 and then 1023 ms.
        NEXT_TRY.store(system::micros() + (4u64.pow(failures) - 1) * MILLISECOND, Relaxed);
        FAILURES.store(if all_started { 0 } else { (failures + 1).min(5) }, Relaxed);
        FAILED_RANK.store(rank, Relaxed);
    }
    STARTING_IN.store(0, Release);
}

fn serve(number: usize) -> ! {
    let seat = &SEATS[number];
    let (mut idle_since, mut spins) = (system::micros(), 0);
    loop {
        let offer = seat.offer.load(Relaxed);
        if offer != IDLE && seat.offer.compare_exchange(offer, BUSY, Acquire, Relaxed).is_ok() {
            // SAFETY: `share` keeps the offer and its job alive until this seat is counted in `settled`.
            unsafe {
                (*(*offer).job).work();
                seat.offer.store(IDLE, Release);
                (*offer).settled.fetch_add(1, Release);
            }
            idle_since = system::micros();
        } else if spins % 64 == 0 && system::micros() - idle_since > POLLING_MICROS {
            seat.alarm.sleep();
            idle_since = system::micros();
        } else {
            pause(&mut spins);
        }
    }
}

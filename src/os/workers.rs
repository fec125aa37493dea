//! sparq's own thread pool, and the count of usable CPUs that limits it. Workers start when a call first needs them.
//!
//! Each worker polls its own mailbox, a [`Seat`]. A caller offers its job to idle seats, and works on the job too. When
//! no tasks are left, it withdraws the offers that were not picked up. So a call allocates nothing, takes no lock, and
//! never waits for a worker to wake or to finish another caller's job.
//!
//! A child of `fork` detects by its process id that the workers are not its own. A `pthread_atfork` handler would not
//! be reliable, because one that is registered while another thread is forking does not run.

use super::alarm::Alarm;
use super::system::{self, Priority, Resources};
use super::{Job, Worker, with_scratch};
use std::cell::LazyCell;
use std::ffi::CStr;
use std::hint::spin_loop;
use std::ptr::{null_mut, without_provenance_mut};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicI32, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};

const MOST_HELPERS: usize = 255;
/// Low-priority workers occupy seats too, so there are extra seats for workers of a higher priority.
const MOST_WORKERS: usize = 4 * MOST_HELPERS;
/// How long a worker polls before it sleeps. Waking takes about 50 µs, which consecutive layers of a model should not
/// pay.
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
    /// The number of seats that have finished with this offer, or from which it was withdrawn.
    settled: AtomicUsize,
}

static SEATS: [Seat; MOST_WORKERS] = [const { Seat { offer: AtomicPtr::new(IDLE), alarm: Alarm::new() } }; _];
/// The highest [`Priority::rank`] of caller that each seat serves. It is `ANY_RANK`, unless the worker could not take
/// the process's priority. Then it is the rank of the thread that started it.
static RANKS: [AtomicI32; MOST_WORKERS] = [const { AtomicI32::new(0) }; _];
const ANY_RANK: i32 = i32::MAX;
/// How many seats have a worker, in the process whose id is `STARTED_IN`.
static STARTED: AtomicUsize = AtomicUsize::new(0);
static STARTED_IN: AtomicU32 = AtomicU32::new(0);

/// The CPU counts from the last survey, with and without the quota, and the time at which to check for more.
static USABLE_CPUS: AtomicUsize = AtomicUsize::new(0);
static CPUS_IN_MASKS: AtomicUsize = AtomicUsize::new(0);
static NEXT_LOOK: AtomicU64 = AtomicU64::new(0);

pub fn usable_cpus_up_to(wanted: usize) -> usize {
    let known = USABLE_CPUS.load(Acquire);
    wanted.min(if known < wanted && (known == 0 || may_have_more_than(known)) { survey().usable_cpus } else { known })
}

/// A survey visits every thread, so it runs only after a cheap sign that a mask or the quota has grown. This checks for
/// one once a second. Being limited to one CPU costs the most, so in that case every call also checks its own mask.
fn may_have_more_than(known: usize) -> bool {
    let (now, in_masks) = (system::micros(), CPUS_IN_MASKS.load(Relaxed));
    if now < NEXT_LOOK.load(Relaxed) {
        return in_masks == 1 && system::caller_has_new_cpus();
    }
    NEXT_LOOK.store(now + 1000 * MILLISECOND, Relaxed);
    let quota_has_risen = known < in_masks && system::cpu_quota().is_none_or(|quota| quota > known);
    quota_has_risen || system::process_has_new_cpus()
}

#[cold]
fn survey() -> Resources {
    let resources = Resources::of_process();
    CPUS_IN_MASKS.store(resources.cpus_in_mask, Relaxed);
    USABLE_CPUS.store(resources.usable_cpus, Release);
    resources
}

/// Runs the job on this thread and on up to `helpers` workers.
pub fn share(job: &Job, helpers: usize) {
    let (helpers, process) = (helpers.min(MOST_HELPERS), std::process::id());
    let started = || if STARTED_IN.load(Acquire) == process { STARTED.load(Acquire) } else { 0 };
    // Reading the rank takes system calls, so it is done only if some seat is limited to a rank.
    let rank = LazyCell::new(|| Priority::of_this_thread().rank());
    let suits = |number: &usize| RANKS[*number].load(Relaxed) == ANY_RANK || RANKS[*number].load(Relaxed) >= *rank;
    if (0..started()).filter(suits).take(helpers).count() < helpers {
        start(helpers, process);
    }
    let offer = Offer { job: std::ptr::from_ref(job).cast(), settled: AtomicUsize::new(0) };
    let address = (&raw const offer).cast_mut();
    let mut tried = 0;
    let seats = (0..started()).inspect(|_| tried += 1).filter(suits).map(|number| &SEATS[number]);
    let takes_offer = |seat: &&Seat| seat.offer.compare_exchange(IDLE, address, AcqRel, Relaxed).is_ok();
    let offered = seats.filter(takes_offer).take(helpers).inspect(|seat| seat.alarm.ring()).count();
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

/// One step of a busy wait. It yields now and then, so that a thread on the same core can run.
fn pause(spins: &mut u32) {
    *spins = spins.wrapping_add(1);
    if spins.is_multiple_of(256) { std::thread::yield_now() } else { spin_loop() }
}

/// Starts workers until `wanted` of them suit the caller. If that fails, or another caller is already starting some,
/// the job runs without them.
#[cold]
fn start(wanted: usize, process: u32) {
    /// The id of the process in which a thread is running this function. Any other id was inherited by `fork`, and is
    /// ignored.
    static STARTING_IN: AtomicU32 = AtomicU32::new(0);
    /// The number of consecutive failures, and the time at which to try again.
    static FAILURES: AtomicU32 = AtomicU32::new(0);
    static NEXT_TRY: AtomicU64 = AtomicU64::new(0);

    // Map the caller's scratch first, so that a worker's stack cannot take the last of the address space.
    if with_scratch(|_| ()).is_err() || STARTING_IN.swap(process, Acquire) == process {
        return;
    }
    if STARTED_IN.load(Relaxed) != process {
        STARTED.store(0, Relaxed);
        FAILURES.store(0, Relaxed);
        STARTED_IN.store(process, Release);
    }
    let failures = FAILURES.load(Relaxed);
    if failures == 0 || system::micros() >= NEXT_TRY.load(Relaxed) {
        let (resources, rank) = (survey(), Priority::of_this_thread().rank());
        let suitable = RANKS[..STARTED.load(Relaxed)].iter().filter(|most| most.load(Relaxed) >= rank).count();
        let all_started = (suitable..wanted.min(resources.usable_cpus - 1)).all(|_| {
            let number = STARTED.load(Relaxed);
            let Some(seat) = SEATS.get(number).filter(|seat| seat.alarm.prepare()) else { return false };
            seat.offer.store(IDLE, Relaxed);
            let Some(has_priority) = resources.spawn(seat) else { return false };
            RANKS[number].store(if has_priority { ANY_RANK } else { rank }, Relaxed);
            STARTED.store(number + 1, Release);
            true
        });
        // The waits after failures are 0, 3, 15, 63, 255 and then 1023 ms.
        NEXT_TRY.store(system::micros() + (4u64.pow(failures) - 1) * MILLISECOND, Relaxed);
        FAILURES.store(if all_started { 0 } else { (failures + 1).min(5) }, Relaxed);
    }
    STARTING_IN.store(0, Release);
}

impl Worker for Seat {
    const NAME: &CStr = c"sparq";
    const STACK_BYTES: usize = 2 << 20;

    fn serve(&'static self) -> ! {
        let (mut idle_since, mut spins) = (system::micros(), 0);
        loop {
            let offer = self.offer.load(Relaxed);
            // A new offer may have the address of a withdrawn one, so only the pointer that the exchange returns is
            // valid.
            if offer != IDLE
                && let Ok(offer) = self.offer.compare_exchange(offer, BUSY, Acquire, Relaxed)
            {
                // SAFETY: `share` keeps the offer and its job alive until this seat is counted in `settled`.
                unsafe {
                    (*(*offer).job).work();
                    self.offer.store(IDLE, Release);
                    (*offer).settled.fetch_add(1, Release);
                }
                idle_since = system::micros();
            } else if spins % 64 == 0 && system::micros() - idle_since > POLLING_MICROS {
                self.alarm.sleep();
                idle_since = system::micros();
            } else {
                pause(&mut spins);
            }
        }
    }
}

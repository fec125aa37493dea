//! Memory that belongs to a thread.

use super::{OutOfMemory, system};
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// A mapping for each thread that asks, which starts as zeros and lasts until the thread ends. The field is the system's
/// key plus one, or 0 until one could be made.
pub struct ThreadMemory<const BYTES: usize>(AtomicUsize);

impl<const BYTES: usize> ThreadMemory<BYTES> {
    pub const fn new() -> Self {
        Self(AtomicUsize::new(0))
    }

    #[inline]
    pub fn get(&self) -> Option<NonNull<u8>> {
        // SAFETY: a key that was stored is never deleted.
        unsafe { system::get_for_thread(self.key()?) }
    }

    #[inline]
    pub fn get_or_map(&self) -> Result<NonNull<u8>, OutOfMemory> {
        self.get().or_else(|| self.map_for_thread()).ok_or(OutOfMemory)
    }

    #[inline]
    fn key(&self) -> Option<usize> {
        self.0.load(Acquire).checked_sub(1)
    }

    fn create_key(&self) -> Option<usize> {
        // From now on, threads may run our code as they end. Workers start later still.
        system::stay_loaded();
        if let Some(key) = system::create_key::<BYTES>()
            && self.0.compare_exchange(0, key + 1, AcqRel, Acquire).is_err()
        {
            // SAFETY: this key lost the race to be stored, so nothing has used it.
            unsafe { system::delete_key(key) };
        }
        self.key()
    }

    #[cold]
    fn map_for_thread(&self) -> Option<NonNull<u8>> {
        let (key, mapping) = (self.key().or_else(|| self.create_key())?, system::map(BYTES).ok()?);
        // SAFETY: the key is never deleted, and was made for this size. A mapping that it refuses is unused.
        unsafe {
            if !system::set_for_thread(key, mapping) {
                system::release(mapping, BYTES);
                return None;
            }
        }
        Some(mapping)
    }
}

//! Memory that belongs to a thread.

use super::{OutOfMemory, system};
use std::ptr::NonNull;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

/// A separate mapping for each thread that asks for one. It starts as zeros, and lasts until the thread ends. The field
/// is the system's thread-local key plus one, or 0 until a key has been created.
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
        // From now on, exiting threads may run the key's destructor, so the library must not be unloaded. Workers start
        // only after this point.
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
        let key = self.key().or_else(|| self.create_key())?;
        let mapping = system::map(BYTES).ok()?;
        // SAFETY: the key is never deleted, and was created for this size. If storing the mapping fails, nothing has
        // used it.
        unsafe {
            if !system::set_for_thread(key, mapping) {
                system::release(mapping, BYTES);
                return None;
            }
        }
        Some(mapping)
    }
}

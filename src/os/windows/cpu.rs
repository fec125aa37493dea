//! The processors and their caches.

use windows_sys::Win32::System::SystemInformation::{
    CacheInstruction, GetLogicalProcessorInformation, RelationCache, SYSTEM_LOGICAL_PROCESSOR_INFORMATION,
};
use windows_sys::Win32::System::Threading::{GetCurrentProcess, GetProcessAffinityMask};

/// Returns the bytes of the first core's L1 data cache and of its L2, or 0 where they are unknown. The query is slow.
pub fn cache_sizes() -> [usize; 2] {
    // The list covers one group, of up to 64 processors, each with a core and a few caches.
    let mut list = [SYSTEM_LOGICAL_PROCESSOR_INFORMATION::default(); 8 * 64];
    // SAFETY: the call writes no more than the size that it is given.
    unsafe { GetLogicalProcessorInformation(list.as_mut_ptr(), &mut (size_of_val(&list) as u32)) };
    // SAFETY: the relationship says which member of the union was written. Unwritten entries have another.
    let caches = list.iter().filter(|it| it.Relationship == RelationCache).map(|it| unsafe { it.Anonymous.Cache });
    [1, 2].map(|level| {
        let cache = caches.clone().find(|cache| cache.Level == level && cache.Type != CacheInstruction);
        cache.map_or(0, |cache| cache.Size as usize)
    })
}

/// Counts the CPUs in the process's mask. A process that spans several processor groups has no mask, and gets one whole
/// group.
pub fn cpu_count() -> usize {
    let mut mask = 0usize;
    // SAFETY: the call writes only its two masks.
    unsafe { GetProcessAffinityMask(GetCurrentProcess(), &mut mask, &mut 0) };
    if mask == 0 { std::thread::available_parallelism().map_or(1, usize::from) } else { mask.count_ones() as usize }
}

#[cfg(target_arch = "aarch64")]
pub fn has_i8mm() -> bool {
    use windows_sys::Win32::System::Threading::IsProcessorFeaturePresent;
    // From winnt.h. SVE's form implies NEON's, and is all that some versions of Windows report.
    const PF_ARM_SVE_I8MM_INSTRUCTIONS_AVAILABLE: u32 = 57;
    const PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE: u32 = 66;
    [PF_ARM_V82_I8MM_INSTRUCTIONS_AVAILABLE, PF_ARM_SVE_I8MM_INSTRUCTIONS_AVAILABLE]
        .into_iter()
        // SAFETY: the call takes no pointer, and denies a feature that it does not know.
        .any(|feature| unsafe { IsProcessorFeaturePresent(feature) } != 0)
}

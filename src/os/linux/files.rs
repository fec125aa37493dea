//! Reads /proc and /sys. Nothing here allocates.

use crate::os::posix::without_cancellation;
use crate::os::text::Text;
use libc::{c_int, pid_t};
use std::ffi::CStr;
use std::io::Write;

/// Opens a file or directory, and calls `read` with its descriptor.
fn with_file<R>(path: &CStr, read: impl FnOnce(c_int) -> Option<R>) -> Option<R> {
    // SAFETY: the path is a C string, and the descriptor that is closed is the one that was opened here.
    without_cancellation(|| unsafe {
        let file = Some(libc::open(path.as_ptr(), libc::O_RDONLY | libc::O_CLOEXEC)).filter(|&file| file >= 0)?;
        let result = read(file);
        libc::close(file);
        result
    })
}

/// Reads the start of one of the kernel's files, for which a single read is enough.
fn read_text<'a>(path: &CStr, buffer: &'a mut [u8]) -> Option<&'a str> {
    // SAFETY: the call writes only the buffer.
    let bytes =
        with_file(path, |file| unsafe { libc::read(file, buffer.as_mut_ptr().cast(), buffer.len()) }.try_into().ok())?;
    Some(buffer[..bytes].utf8_chunks().next()?.valid())
}

/// Calls `visit` with the id of each thread of the process. It avoids `opendir`, which allocates.
pub fn for_each_thread(mut visit: impl FnMut(pid_t)) {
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

/// Returns the tightest CPU quota on the process's cgroup and its ancestors, in whole CPUs. It reads cgroup v1 and v2.
pub fn cpu_quota() -> Option<usize> {
    let quota_of_hierarchy = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
        // Version 2 names no controller. In version 1, `cpu` is the hierarchy or a link to it.
        let mount = if controllers.is_empty() { "" } else { controllers.split(',').find(|&name| name == "cpu")? };
        let number = |directory: &str, file: &str, field: usize| {
            let path = Text::<1024>::written_by(|path| write!(path, "/sys/fs/cgroup/{mount}{directory}/{file}"));
            read_text(&path, &mut [0; 64])?.split_whitespace().nth(field)?.parse::<usize>().ok()
        };
        // An unlimited quota reads as "max" or -1, and neither parses.
        let quota = |directory: &str| match mount {
            "" => number(directory, "cpu.max", 0)?.checked_div(number(directory, "cpu.max", 1)?),
            _ => number(directory, "cpu.cfs_quota_us", 0)?.checked_div(number(directory, "cpu.cfs_period_us", 0)?),
        };
        let ancestry = std::iter::successors(Some(group.trim_end_matches('/')), |it| Some(it.rsplit_once('/')?.0));
        ancestry.filter_map(quota).min()
    };
    read_text(c"/proc/self/cgroup", &mut [0; 4096])?.lines().filter_map(quota_of_hierarchy).min()
}

/// Returns the size in bytes of a CPU's data cache at this level.
pub fn cache_size(cpu: c_int, level: usize) -> Option<usize> {
    let number = |index: usize, file: &str| {
        let path =
            Text::<96>::written_by(|path| write!(path, "/sys/devices/system/cpu/cpu{cpu}/cache/index{index}/{file}"));
        read_text(&path, &mut [0; 32])?.trim_end().trim_end_matches('K').parse::<usize>().ok()
    };
    // A level's data cache is listed before its instruction cache.
    let index = (0..).map_while(|index| number(index, "level")).position(|other| other == level)?;
    Some(number(index, "size")? << 10)
}

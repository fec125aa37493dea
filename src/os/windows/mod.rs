//! Windows.

mod cpu;
mod memory;
mod threads;

pub use super::process_wide::*;
pub use cpu::*;
pub use memory::*;
pub use threads::*;

use super::text::Text;
use std::ffi::CStr;
use std::io::Write;
use std::ptr::null_mut;
use windows_sys::Win32::Storage::FileSystem::WriteFile;
use windows_sys::Win32::System::Console::{GetStdHandle, STD_ERROR_HANDLE};
use windows_sys::Win32::System::Environment::GetEnvironmentVariableA;
use windows_sys::Win32::System::LibraryLoader::{
    GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS, GET_MODULE_HANDLE_EX_FLAG_PIN, GetModuleHandleExW,
};
use windows_sys::Win32::System::Performance::{QueryPerformanceCounter, QueryPerformanceFrequency};

/// A copy of the first 63 bytes of an environment variable, unless it is unset, empty or over 1 KiB.
pub fn environment(name: &CStr) -> Option<Text<64>> {
    let mut buffer = [0; 1024];
    // SAFETY: the name is a C string, and the call writes no more than the size that it is given.
    let bytes = unsafe { GetEnvironmentVariableA(name.as_ptr().cast(), buffer.as_mut_ptr(), buffer.len() as u32) };
    let value = buffer.get(..bytes as usize)?;
    (!value.is_empty()).then(|| Text::written_by(|text| text.write_all(value)))
}

/// Reads a monotonic clock, in microseconds.
pub fn micros() -> u64 {
    let (mut ticks, mut per_second) = (0, 1);
    // SAFETY: each call writes only its argument.
    unsafe { (QueryPerformanceCounter(&mut ticks), QueryPerformanceFrequency(&mut per_second)) };
    (ticks / per_second * 1_000_000 + ticks % per_second * 1_000_000 / per_second) as u64
}

pub fn write_to_stderr(bytes: &[u8]) {
    // SAFETY: the call reads only the slice, and fails if the process has no such handle.
    unsafe { WriteFile(GetStdHandle(STD_ERROR_HANDLE), bytes.as_ptr(), bytes.len() as u32, &mut 0, null_mut()) };
}

/// Makes `FreeLibrary` keep the module that holds this code.
pub fn stay_loaded() {
    let flags = GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_PIN;
    // SAFETY: with these flags the name is an address, which is not read.
    unsafe { GetModuleHandleExW(flags, stay_loaded as *const u16, &mut null_mut()) };
}

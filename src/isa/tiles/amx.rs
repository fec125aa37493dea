//! The tile instructions themselves. Rust's intrinsics and detection for them are unstable, but `asm!` needs neither.

use super::{Config, OperandTypes, Tiles};
use crate::os;
use std::arch::asm;
use std::arch::x86_64::{__cpuid_count, _xgetbv};

pub struct Amx;

impl Tiles for Amx {
    fn is_detected() -> bool {
        /// In EDX of CPUID leaf 7: bf16 products, the tiles, and int8 products.
        const FEATURES: u32 = 1 << 22 | 1 << 24 | 1 << 25;
        /// In XCR0: the system saves the configuration, and the tiles.
        const STATE: u64 = 1 << 17 | 1 << 18;
        // SAFETY: a system that enables AVX-512 has `xgetbv`, and its CPU has leaf 7.
        is_x86_feature_detected!("avx512f")
            && __cpuid_count(7, 0).edx & FEATURES == FEATURES
            && unsafe { _xgetbv(0) } & STATE == STATE
    }

    fn is_permitted() -> bool {
        static IS_PERMITTED: os::Cached = os::Cached::new();
        IS_PERMITTED.get_or(|| os::request_tiles().into()) == 1
    }

    unsafe fn config() -> Config {
        let mut config = Config::UNUSED;
        // SAFETY: the instruction writes the 64 bytes of `config`, any of which are valid.
        unsafe { asm!("sttilecfg [{}]", in(reg) &raw mut config, options(nostack, preserves_flags)) };
        config
    }

    unsafe fn configure(config: &Config) {
        // SAFETY: the compiler keeps nothing in tiles, and the load reads only the 64 bytes of `config`.
        unsafe {
            if config.palette == 0 {
                asm!("tilerelease", options(nomem, nostack, preserves_flags));
            } else {
                asm!("ldtilecfg [{}]", in(reg) config, options(readonly, nostack, preserves_flags));
            }
        }
    }

    #[inline(always)]
    unsafe fn zero<const TILE: usize>() {
        // SAFETY: the session has configured the tile.
        unsafe { asm!("tilezero tmm{}", const TILE, options(nomem, nostack, preserves_flags)) }
    }

    #[inline(always)]
    unsafe fn load<const TILE: usize>(from: *const u8, stride: usize, is_streamed: bool) {
        macro_rules! load {
            ($name:literal) => {
                asm!(concat!($name, " tmm{}, [{} + {}]"), const TILE, in(reg) from, in(reg) stride, options(readonly, nostack, preserves_flags))
            };
        }
        // SAFETY: the session has configured the tile, and its rows are readable.
        unsafe { if is_streamed { load!("tileloaddt1") } else { load!("tileloadd") } }
    }

    #[inline(always)]
    unsafe fn store<const TILE: usize>(to: *mut u8, stride: usize) {
        // SAFETY: the session has configured the tile, and its rows are writable.
        unsafe {
            asm!("tilestored [{} + {}], tmm{}", in(reg) to, in(reg) stride, const TILE, options(nostack, preserves_flags))
        }
    }

    #[inline(always)]
    unsafe fn dot<const SUMS: usize, const LEFT: usize, const RIGHT: usize>(operands: OperandTypes) {
        macro_rules! dot {
            ($name:literal) => {
                asm!(concat!($name, " tmm{}, tmm{}, tmm{}"), const SUMS, const LEFT, const RIGHT, options(nomem, nostack, preserves_flags))
            };
        }
        // SAFETY: the session has configured the three tiles with shapes that agree.
        unsafe {
            match operands {
                OperandTypes::U8ByI8 => dot!("tdpbusd"),
                OperandTypes::I8ByU8 => dot!("tdpbsud"),
                OperandTypes::Bf16 => dot!("tdpbf16ps"),
            }
        }
    }
}

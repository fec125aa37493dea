//! The choice table: how small each sparse format must be to beat the dense one.
//!
//! A crossover is the [load](super::choice::load), in percent, up to which a format beats the dense one by a small
//! margin. `cargo bench --bench crossovers` prints the lines for its host. Nothing is timed at run time, since results
//! must not vary between runs.

use crate::formats::Format::{self, Bundles, Compressed, Windows};
use crate::isa::{Caches, Cpu};
use crate::levels::Level;
use crate::view::Layout;
use WeightType::{F32, Half, Int8};

/// The crossovers for an M of at least 1, 2, 4, 8, 16 and 32.
pub type Crossovers = [u8; 6];

#[derive(Clone, Copy, PartialEq)]
enum WeightType {
    Int8,
    F32,
    /// f16 or bf16.
    Half,
}

/// The first crossovers are for dense weights that fit L2. The second are for larger ones, where a small M is bound by
/// memory.
type Line = (WeightType, Format, Crossovers, Crossovers);

/// Measured on Zen 2, at `avx2`.
#[rustfmt::skip]
const ZEN_2: &[Line] = &[
    (Int8, Compressed, [ 20,  22,  40,  76, 114, 164], [ 21,  15,  29,  55, 100, 159]),
    (Int8, Windows,    [118, 143, 152, 152, 152, 152], [121, 144, 144, 144, 144, 144]),
    (F32,  Compressed, [ 22,  20,  32,  61,  82,  92], [ 25,  13,  23,  45,  60,  67]),
    (F32,  Windows,    [ 60,  49,  54,  59,  53,  52], [ 59,  46,  52,  61,  51,  49]),
    (F32,  Bundles,    [ 23,  24,  38,  62,  81,  85], [ 16,  17,  30,  52,  73,  77]),
    (Half, Compressed, [ 39,  30,  53, 106, 155, 156], [ 44,  25,  42,  82, 124, 128]),
    (Half, Windows,    [ 69,  58,  67,  74,  67,  61], [ 65,  56,  70,  75,  68,  60]),
    (Half, Bundles,    [ 23,  24,  41,  69, 102, 114], [ 16,  18,  34,  62,  99, 110]),
];

/// Measured on Zen 3, at `avx2`.
#[rustfmt::skip]
const ZEN_3: &[Line] = &[
    (Int8, Compressed, [ 10,  16,  28,  52,  85, 119], [ 20,  10,  20,  41,  70,  99]),
    (Int8, Windows,    [ 83,  94, 111, 119, 119, 118], [102,  96, 107, 117, 117, 117]),
    (F32,  Compressed, [ 21,  21,  32,  62,  87, 102], [ 35,  18,  23,  44,  62,  72]),
    (F32,  Windows,    [ 59,  54,  56,  54,  53,  53], [ 81,  72,  56,  53,  51,  50]),
    (F32,  Bundles,    [ 23,  24,  35,  59,  75,  89], [ 22,  22,  28,  51,  68,  84]),
    (Half, Compressed, [ 35,  31,  54,  98, 147, 174], [ 41,  21,  40,  78, 112, 151]),
    (Half, Windows,    [ 67,  56,  63,  62,  61,  62], [ 65,  53,  65,  62,  62,  64]),
    (Half, Bundles,    [ 22,  24,  34,  58,  81, 108], [ 14,  15,  28,  51,  76, 106]),
];

/// Derived from times on Zen 4 and Zen 5 at `avx512vnni`, and not from the benchmark. Zen 5's crossovers are the lower,
/// and are the ones listed.
#[rustfmt::skip]
const ZEN_5: &[Line] = &[
    (Int8, Compressed, [  5,   4,   6,  13,  27,  47], [ 12,   8,   8,  14,  28,  49]),
    (Int8, Windows,    [ 85,  86,  95, 103, 104, 105], [ 96,  96,  97, 103, 104, 104]),
    (F32,  Compressed, [ 10,   9,  14,  25,  46,  70], [ 27,  13,  14,  23,  44,  69]),
    (F32,  Windows,    [ 75,  58,  58,  60,  60,  60], [ 92,  82,  60,  60,  60,  60]),
    (F32,  Bundles,    [ 13,  13,  19,  32,  57,  78], [ 15,  16,  17,  28,  53,  74]),
    (Half, Compressed, [ 10,  13,  24,  45,  88, 135], [ 29,  16,  26,  47,  89, 138]),
    (Half, Windows,    [ 77,  70,  68,  68,  66,  64], [ 85,  72,  68,  67,  65,  62]),
    (Half, Bundles,    [ 12,  16,  24,  39,  70,  94], [ 11,  12,  20,  35,  65,  91]),
];

/// Derived likewise from times on Ice Lake, where permutes share their two ports with the multiply-adds.
#[rustfmt::skip]
const ICE_LAKE: &[Line] = &[
    (Int8, Compressed, [  6,   4,   6,  11,  23,  41], [ 18,  10,  11,  14,  27,  44]),
    (Int8, Windows,    [ 80,  72,  70,  74,  74,  74], [ 95,  94,  80,  75,  74,  73]),
    (F32,  Compressed, [ 10,   8,  11,  19,  34,  48], [ 27,  13,  13,  18,  33,  47]),
    (F32,  Windows,    [ 65,  52,  50,  50,  50,  50], [ 90,  82,  60,  52,  50,  50]),
    (F32,  Bundles,    [ 10,  10,  14,  23,  38,  48], [ 12,  12,  13,  21,  36,  46]),
    (Half, Compressed, [ 10,  12,  19,  34,  64,  92], [ 29,  16,  22,  35,  65,  94]),
    (Half, Windows,    [ 65,  60,  58,  56,  55,  55], [ 85,  72,  62,  56,  55,  55]),
    (Half, Bundles,    [ 10,  12,  18,  28,  47,  58], [ 10,  10,  16,  26,  45,  56]),
];

/// Up to four rows these are Ice Lake's. The others are derived from times of the sparse formats beside oneDNN's AMX,
/// on Emerald Rapids: with many rows, dense AMX wins up to about 90% zeros.
#[rustfmt::skip]
const EMERALD_RAPIDS: &[Line] = &[
    (Int8, Compressed, [  6,   4,   5,   6,  10,  18], [ 18,  10,  10,  10,  12,  19]),
    (Int8, Windows,    [ 80,  72,  58,  30,  20,  20], [ 95,  94,  72,  42,  24,  20]),
];

/// Estimated from the instructions of each micro-kernel, at `i8mm`. No Arm CPU was timed.
#[rustfmt::skip]
const ARM: &[Line] = &[
    (Int8, Windows,    [ 60,  36,  32,  32,  32,  32], [ 80,  60,  36,  32,  32,  32]),
];

/// The fallback for any other level. These are about the lowest crossovers that any CPU above has without AMX.
#[rustfmt::skip]
const UNMEASURED: &[Line] = &[
    (Int8, Compressed, [  5,   4,   5,  10,  20,  30], [ 10,   6,   6,  10,  20,  30]),
    (F32,  Compressed, [ 10,   8,  10,  18,  30,  45], [ 20,  10,  10,  18,  30,  45]),
    (Half, Compressed, [ 10,  12,  18,  32,  60,  90], [ 25,  15,  18,  32,  60,  90]),
];

/// Returns a format's crossovers. If no line lists the format they are zero, so it is never chosen over the dense one.
pub fn of(level: &Level, layout: &Layout, format: Format) -> Crossovers {
    let weights = match layout.element.size() {
        1 => Int8,
        2 => Half,
        _ => F32,
    };
    // A CPU that was not measured takes the lines of the one that is most like it for these weights.
    let lines = match (level.name.to_bytes(), weights) {
        (b"amx", Int8) => EMERALD_RAPIDS,
        (b"avx2", _) if Cpu::get() == Cpu::Zen2 => ZEN_2,
        (b"avx2" | b"avx512", Int8) => ZEN_3,
        (b"avxvnni", Int8) => ICE_LAKE,
        (b"avx2" | b"avxvnni" | b"avx512" | b"avx512vnni" | b"amx", _) if Cpu::get() == Cpu::Intel => ICE_LAKE,
        (b"avx2" | b"avxvnni", _) => ZEN_3,
        (b"avx512" | b"avx512vnni", _) => ZEN_5,
        (b"neon" | b"dotprod" | b"i8mm", _) => ARM,
        _ => &[],
    };
    let line = lines.iter().chain(UNMEASURED).find(|line| (line.0, line.1) == (weights, format));
    let Some(&(_, _, in_l2, beyond_l2)) = line else { return [0; _] };
    // These are the most bytes of dense weights that stay in L3 from one run to the next, and the percentage by which
    // memory raises a crossover (measured on Zen 2 and Zen 3).
    let (most_in_l3, rise) = if Cpu::get() == Cpu::Zen2 { (12 << 20, 100) } else { (24 << 20, 33) };
    match layout.extent() {
        bytes if bytes <= Caches::get().l2 / 2 * 3 => in_l2,
        bytes if bytes <= most_in_l3 => beyond_l2,
        // Up to one row for each byte of a weight is bound by memory, which favours any format that is smaller.
        _ => std::array::from_fn(|column| match u32::from(beyond_l2[column]) {
            crossover @ ..100 if 1 << column <= layout.element.size() => {
                (crossover * (100 + rise) / 100).min(100) as u8
            }
            _ => beyond_l2[column],
        }),
    }
}

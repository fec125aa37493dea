//! The choice table: how small each sparse format must be to beat the dense one.
//!
//! A crossover is the format's [load](super::choice::load), in percent of the dense weights' bytes, at which the two are
//! equally fast. `cargo bench --bench crossovers` prints the lines for its host. Nothing is timed at run time, since
//! results must not vary between runs.

use crate::formats::Format::{self, Bundles, Compressed, Windows};
use crate::isa::is_intel;
use crate::levels::Level;
use crate::view::Element;
use Weights::{F32, Half, Int8};

/// The crossovers from 1, 2, 4, 8, 16 and 32 rows on.
pub type ByRows = [u8; 6];

#[derive(Clone, Copy, PartialEq)]
enum Weights {
    Int8,
    F32,
    /// f16 or bf16.
    Half,
}

/// The first crossovers are for dense weights that fit L2, and the second for larger ones, which few rows must wait for.
type Line = (Weights, Format, ByRows, ByRows);

#[rustfmt::skip]
const AVX2: &[Line] = &[
    (Int8, Compressed, [10, 10, 15, 30, 50, 70], [15, 15, 15, 30, 50, 70]),
    (Int8, Windows,    [80, 80, 80, 80, 80, 80], [90, 90, 80, 80, 80, 80]),
    (F32,  Compressed, [20, 15, 20, 40, 60, 80], [40, 25, 25, 40, 60, 80]),
    (F32,  Windows,    [50, 40, 30, 30, 30, 30], [90, 60, 40, 30, 30, 30]),
    (F32,  Bundles,    [10, 15, 25, 50, 70, 90], [20, 25, 35, 50, 70, 90]),
    (Half, Compressed, [40, 30, 40, 80, 120, 160], [40, 30, 40, 80, 120, 160]),
    (Half, Windows,    [50, 40, 30, 30, 30, 30], [60, 50, 40, 30, 30, 30]),
    (Half, Bundles,    [10, 15, 25, 50, 70, 90], [20, 25, 35, 50, 70, 90]),
];

/// The crossovers of a format. It has none, and so is never chosen over the dense one, unless a line lists it.
pub fn of(level: &Level, element: Element, format: Format, fits_l2: bool) -> ByRows {
    let _ = (level, is_intel());
    let lines = AVX2;
    let weights = match element.size() {
        1 => Int8,
        2 => Half,
        _ => F32,
    };
    let line = lines.iter().find(|line| (line.0, line.1) == (weights, format));
    line.map_or([0; 6], |line| if fits_l2 { line.2 } else { line.3 })
}

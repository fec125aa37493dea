//! The output stage. An engine hands over each strip of finished sums while it is in L1; this adds the zero-point
//! terms and the bias, applies the output's rule and writes the result.

mod apply;
mod rules;
mod wide;

pub use rules::{Blend, Requantize, Rule, Scale, Shift, Sum};
pub use wide::Totals;

use crate::isa::tuning::lines_collide;
use crate::isa::{Float, Isa};
use crate::matrix::{Element, Order, View, blocks};
use crate::pack::{Panels, pack_panels};
use std::mem::MaybeUninit;
use std::ops::Range;
use std::ptr::null;

/// The most rows in a strip. One for a transposed output may have twice as many.
pub const STRIP_ROWS: usize = 64;

/// One dimension of a strip, and what is known of the operand that runs along it.
///
/// Tiles multiply integers without their offsets. With `K` the depth, the true sum for a row `r` and a column `c` is
/// `sum + c.offset * r.sum + r.offset * c.sum + K * r.offset * c.offset`.
#[derive(Clone, Copy)]
pub struct Edge {
    pub start: usize,
    pub count: usize,
    /// The operand's sums along the depth, from `start` on. May be null if the other edge has no offsets.
    pub sums: *const i32,
    pub offset: i64,
    /// If not null, subtracted from `offset` for each index, counted from 0. Only the channels' edge has them.
    pub zero_points: *const i32,
}

impl Edge {
    /// An edge that needs no correction.
    #[inline]
    pub fn plain(range: Range<usize>) -> Edge {
        Edge { start: range.start, count: range.end - range.start, sums: null(), offset: 0, zero_points: null() }
    }

    /// The part at `range`, counted from this edge's start.
    #[inline]
    pub fn part(self, range: Range<usize>) -> Edge {
        let sums = if self.sums.is_null() { self.sums } else { self.sums.wrapping_add(range.start) };
        Edge { start: self.start + range.start, count: range.end - range.start, sums, ..self }
    }

    #[inline]
    pub fn has_offsets(&self) -> bool {
        self.offset != 0 || !self.zero_points.is_null()
    }
}

/// Finished sums in the engine's own memory. Rows are padded to whole vectors, and may be overwritten.
#[derive(Clone, Copy)]
pub struct Strip {
    pub data: *mut u8,
    /// Bytes from one row to the next.
    pub stride: usize,
    pub rows: Edge,
    pub columns: Edge,
    pub depth: usize,
    /// These are whole integer sums, bias included, that were already rounded to f32.
    pub converted: bool,
}

impl Strip {
    /// The same memory, once it holds whole sums as f32.
    fn as_converted(&self) -> Strip {
        let range = |edge: Edge| edge.start..edge.start + edge.count;
        Strip { converted: true, ..Strip::plain(self.data, self.stride, range(self.rows), range(self.columns)) }
    }

    /// Sums that need no correction.
    #[inline]
    pub fn plain(data: *mut u8, stride: usize, rows: Range<usize>, columns: Range<usize>) -> Strip {
        Strip { data, stride, rows: Edge::plain(rows), columns: Edge::plain(columns), depth: 0, converted: false }
    }
}

/// Values for each output channel, which may be the engine's rows or its columns.
#[derive(Clone, Copy)]
pub struct Channels {
    pub in_rows: bool,
    /// Null, or i32 for integer sums and f32 for float ones.
    pub bias: *const u8,
    /// The bias is so large that adding it to a sum may leave i32.
    pub bias_may_overflow: bool,
    /// Null if every channel has `scale`.
    pub scales: *const f32,
    pub scale: f32,
}

impl Channels {
    pub const NONE: Channels =
        Channels { in_rows: false, bias: null(), bias_may_overflow: false, scales: null(), scale: 1.0 };

    /// The integer bias of an element of the strip.
    ///
    /// # Safety
    /// The channels cover it.
    unsafe fn bias_at(&self, strip: &Strip, row: usize, column: usize) -> i32 {
        let channel = if self.in_rows { strip.rows.start + row } else { strip.columns.start + column };
        // SAFETY: the caller's promise.
        if self.bias.is_null() { 0 } else { unsafe { self.bias.cast::<i32>().add(channel).read_unaligned() } }
    }

    /// The channels from `first` on.
    pub fn starting_at(self, first: usize) -> Channels {
        let bias = if self.bias.is_null() { self.bias } else { self.bias.wrapping_add(4 * first) };
        let scales = if self.scales.is_null() { self.scales } else { self.scales.wrapping_add(first) };
        Channels { bias, scales, ..self }
    }
}

/// Where a product goes, and in what form.
#[derive(Clone, Copy)]
pub struct Output {
    pub data: *mut u8,
    /// Bytes from one line to the next. A line is a row of the product, or a column if `transposed`.
    pub stride: usize,
    pub transposed: bool,
    pub rule: Rule,
    pub channels: Channels,
}

// SAFETY: threads write disjoint strips, and only read the channels.
unsafe impl Sync for Output {}

impl Output {
    /// `stride` is in elements.
    #[inline]
    pub fn new<T>(data: *mut T, stride: usize, rule: Rule) -> Output {
        Output {
            data: data.cast(),
            stride: stride * rule.element_size(),
            transposed: false,
            rule,
            channels: Channels::NONE,
        }
    }

    /// The same memory, for an engine whose operands changed places.
    #[inline]
    pub fn swapped(self) -> Output {
        Output {
            transposed: !self.transposed,
            channels: Channels { in_rows: !self.channels.in_rows, ..self.channels },
            ..self
        }
    }

    /// Whether sums with no offsets are the result, so that a tile can store them here itself.
    #[inline]
    pub fn takes_raw_sums(&self) -> bool {
        !self.transposed && self.channels.bias.is_null() && self.rule.is_identity()
    }

    /// The address of an element, for an output that is not transposed.
    #[inline]
    pub fn at(&self, row: usize, column: usize) -> *mut u8 {
        self.data.wrapping_add(row * self.stride + column * self.rule.element_size())
    }

    /// # Safety
    /// The strip is valid and lies within the output, whose channels cover it. No other thread writes that part.
    #[inline]
    pub unsafe fn write<S: Isa>(&self, isa: S, strip: &Strip) {
        // SAFETY: the caller's promise.
        unsafe {
            if self.transposed {
                self.write_transposed(isa.base(), strip)
            } else {
                apply::write(isa.base(), self, strip)
            }
        }
    }

    /// Writes part of a product of no depth.
    ///
    /// # Safety
    /// As for `write`.
    #[cold]
    pub unsafe fn write_zero_sums<S: Isa>(&self, isa: S, rows: Range<usize>, columns: Range<usize>) {
        for row in rows {
            for columns in blocks(columns.clone(), STRIP_ROWS) {
                let mut zeros = [0u32; STRIP_ROWS];
                // SAFETY: the caller's promise, and the zeros are whole vectors.
                unsafe { self.write(isa, &Strip::plain(zeros.as_mut_ptr().cast(), 0, row..row + 1, columns)) };
            }
        }
    }

    /// # Safety
    /// As for `write`.
    unsafe fn write_transposed<S: Isa>(&self, isa: S, strip: &Strip) {
        #[repr(align(64))]
        struct Transposed([MaybeUninit<u32>; STRIP_ROWS * STRIP_ROWS]);
        let mut buffer = Transposed([MaybeUninit::uninit(); _]);
        let (data, stride) = (buffer.0.as_mut_ptr().cast(), 4 * strip.rows.count.next_multiple_of(S::LANES));
        let sums = View::new(strip.data, Element::F32, Order::AlongDepth, strip.stride / 4);
        let output = self.swapped();
        let corrected = strip.rows.has_offsets() || strip.columns.has_offsets();
        // A square stores a little to each of many lines. Lines that collide are instead written one by one.
        let by_squares = strip.rows.count.is_multiple_of(S::LANES) && !lines_collide(output.stride);
        if output.takes_raw_sums() && !corrected && by_squares {
            let to = Panels::matrix::<S>(output.at(strip.columns.start, strip.rows.start), output.stride);
            // SAFETY: the caller's promise, and each line of the output takes whole vectors.
            return unsafe { pack_panels::<S, Float>(isa, sums, strip.rows.count, strip.columns.count, 0, to) };
        }
        assert!(strip.rows.count <= 2 * STRIP_ROWS);
        let together = if strip.rows.count <= STRIP_ROWS { STRIP_ROWS } else { STRIP_ROWS / 4 };
        for columns in blocks(0..strip.columns.count, together) {
            let (from, to) = (sums.starting_at(0, columns.start), Panels::matrix::<S>(data, stride));
            // SAFETY: the buffer holds `STRIP_ROWS` squared, and the strip's rows are padded to whole vectors.
            unsafe {
                pack_panels::<S, Float>(isa, from, strip.rows.count, columns.len().next_multiple_of(S::LANES), 0, to);
                apply::write(
                    isa,
                    &output,
                    &Strip { data, stride, rows: strip.columns.part(columns), columns: strip.rows, ..*strip },
                );
            }
        }
    }
}

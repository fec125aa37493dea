//! The dense micro-kernel. Each step along K loads a few vectors of the right operand, and multiplies them by one
//! broadcast KR group from each of MR rows of the left.

use super::MicroKernel;
use crate::formats::dense::kernels::{amx, panel_vectors};
use crate::isa::{Arithmetic, Isa, STREAM_AHEAD, in_register, kernel, prefetch, prefetch_to_l2, with_const};
use crate::os::CACHE_LINE;
use crate::pack::{ElementType, Reader, element};
use crate::view::Element;

/// Returns MR for so many vectors of columns: as many rows of accumulators as the registers hold beside the operands.
const fn most_rows<S: Isa, A: Arithmetic>(vectors: usize) -> usize {
    let eight_fit = if S::BY_ELEMENT { 8 * (vectors + 1) < S::REGISTERS } else { vectors < panel_vectors::<S>() };
    if eight_fit {
        8
    } else if A::HAS_CONSTANT && S::REGISTERS == 16 {
        4
    } else {
        6
    }
}

/// Whether the accumulator tile may have so many vectors across: a panel or part of one, four vectors, or four panels.
const fn is_tile_width<S: Isa>(vectors: usize) -> bool {
    vectors <= panel_vectors::<S>() || vectors == 4 || vectors == 4 * panel_vectors::<S>()
}

/// Whether the micro-kernel also reads panels that are half as wide as its own, so that one packed copy serves AMX too.
const fn reads_amx_panels<S: Isa, A: Arithmetic>() -> bool {
    S::LANES == 16 && A::KR == 4 && !S::PAIRS_SATURATE
}

/// The bytes from which a vector of the right operand is loaded.
const fn vector_bytes<S: Isa, T: ElementType>() -> usize {
    if T::SIZE == 4 { S::BYTES } else { S::BYTES / 2 }
}

/// The micro-kernel's `MODE` is how it reads the right operand. This one reads whole vectors.
const WHOLE: u8 = 0;
/// It reads one vector, and that only in part.
const SHORT: u8 = 1;
/// It reads a whole panel and prefetches the next. The left operand's KR groups are contiguous, as are the panel's.
const PREFETCHING: u8 = 2;

impl MicroKernel<'_> {
    pub fn run<S: Isa, A: Arithmetic>(&self, isa: S) {
        let vectors = (1 << self.right.panel_columns) / S::LANES;
        let is_for_amx = reads_amx_panels::<S, A>() && vectors == amx::PANEL_VECTORS;
        assert!(vectors == panel_vectors::<S>() || is_for_amx || (A::FLOAT && self.right.is_in_place()));
        self.check_epilogue::<S, A>();
        // SAFETY: the panels are this ISA's, or floats in place, and `T` is what they hold.
        unsafe {
            match self.right.element {
                Element::Bf16 if const { A::FLOAT } => self.run_as::<S, A, element::Bf16>(isa),
                Element::F16 if const { A::FLOAT } => self.run_as::<S, A, element::F16>(isa),
                Element::I8 if const { A::KR == 2 } => self.run_as::<S, A, element::I8>(isa),
                Element::F32 | Element::I32 => self.run_as::<S, A, element::I32>(isa),
                _ => unreachable!("this arithmetic does not widen such panels"),
            }
        }
    }

    /// # Safety
    /// The right operand is laid out for this ISA, with full-width KR groups if `T` is `I32` and otherwise with `T`.
    #[inline(always)]
    unsafe fn run_as<S: Isa, A: Arithmetic, T: ElementType>(&self, isa: S) {
        let whole = self.right.columns / S::LANES;
        let all = self.right.columns.div_ceil(S::LANES);
        let may_be_short = const { A::FLOAT && T::SIZE == 4 };
        let readable = if may_be_short && self.right.is_in_place() { whole } else { all };
        let mut first = 0;
        // SAFETY: each call takes vectors that exist: whole ones below `readable`, and then a short one.
        unsafe {
            while first < readable {
                let left = readable - first;
                // A few rows need more vectors than a small NR has, to hide the latency of the multiply-adds. Each
                // panel is also a stream, and on Zen 2 one row reads memory 1.1 to 1.2 times as fast with four of them.
                let count = match (self.rows, left) {
                    (1, 8..) if panel_vectors::<S>() == 2 => 8,
                    (1 | 2, 4..) => 4,
                    (3, 4..) if A::FLOAT => 4,
                    _ => left.min(panel_vectors::<S>()),
                };
                with_const!(VECTORS = count, [1, 2, 3, 4, 8] if is_tile_width::<S>(VECTORS), {
                    // Constant strides leave enough registers for the prefetches.
                    if const { VECTORS == panel_vectors::<S>() && !S::BY_ELEMENT }
                        && self.row_pace > 0
                        && [self.group_stride, self.right.group_stride] == [4, VECTORS * vector_bytes::<S, T>()]
                    {
                        kernel!(isa, self.columns::<S, A, T, VECTORS, PREFETCHING>(isa, first))
                    } else {
                        kernel!(isa, self.columns::<S, A, T, VECTORS, WHOLE>(isa, first))
                    }
                });
                first += count;
            }
            if const { A::FLOAT && T::SIZE == 4 } && first < all {
                kernel!(isa, self.columns::<S, A, T, 1, SHORT>(isa, first));
            }
        }
    }

    /// Computes all rows of `VECTORS` vectors, from the vector `first` on.
    ///
    /// # Safety
    /// As for `run_as`, and those vectors exist and suit the mode.
    #[inline(always)]
    unsafe fn columns<S: Isa, A: Arithmetic, T: ElementType, const VECTORS: usize, const MODE: u8>(
        &self,
        isa: S,
        first: usize,
    ) {
        let mut row = 0;
        macro_rules! take_rows {
            ($rows:literal if $condition:expr $(, unless $left:literal are left)?) => {
                while const { $condition } && self.rows - row >= $rows $(&& self.rows - row != $left)? {
                    // SAFETY: that many rows are left.
                    unsafe { self.multiply::<S, A, T, $rows, VECTORS, MODE>(isa, row, first) };
                    row += $rows;
                }
            };
        }
        // Most CPUs widen narrow elements here only for a few rows, so those do without the largest MR.
        take_rows!(8 if T::SIZE == 4 && most_rows::<S, A>(VECTORS) == 8);
        // Eight rows run better as two fours than as six and two.
        take_rows!(6 if (T::SIZE < 4 || most_rows::<S, A>(VECTORS) == 6) && VECTORS <= panel_vectors::<S>(), unless 8 are left);
        // A last row on its own would read the whole panel again, with nothing to hide the wait for memory.
        take_rows!(5 if VECTORS == panel_vectors::<S>() && most_rows::<S, A>(VECTORS) >= 6, unless 8 are left);
        take_rows!(4 if VECTORS <= panel_vectors::<S>());
        take_rows!(3 if VECTORS == panel_vectors::<S>() || (A::FLOAT && VECTORS == 4));
        take_rows!(2 if VECTORS <= 4);
        take_rows!(1 if true);
    }

    /// # Safety
    /// As for `columns`, and the rows from `top` exist.
    #[inline(always)]
    unsafe fn multiply<
        S: Isa,
        A: Arithmetic,
        T: ElementType,
        const ROWS: usize,
        const VECTORS: usize,
        const MODE: u8,
    >(
        &self,
        isa: S,
        top: usize,
        first: usize,
    ) {
        let MicroKernel { right, group_stride, .. } = *self;
        let vector_bytes = vector_bytes::<S, T>();
        let panel_stride = if right.is_in_place() { panel_vectors::<S>() * S::BYTES } else { right.panel_stride };
        // Two of AMX's narrower panels stand for one of this micro-kernel's.
        let [panel_stride, half_stride] =
            match const { reads_amx_panels::<S, A>() } && 1 << right.panel_columns < 4 * S::LANES {
                true => [2 * panel_stride, panel_stride],
                false => [panel_stride, 2 * vector_bytes],
            };
        macro_rules! offset {
            ($vector:expr) => {{
                let panel = $vector / panel_vectors::<S>();
                let within = $vector % panel_vectors::<S>();
                panel * panel_stride + within / 2 * half_stride + within % 2 * vector_bytes
            }};
        }
        let last = (first + VECTORS - 1) * S::LANES;
        let mut sums = [[isa.zero(); VECTORS]; ROWS];
        // SAFETY: the constructors checked that each row has the KR groups of the right operand, which has a vector for
        // each, and that the sums and the addend have `room` columns.
        unsafe {
            // With a register for each row and one shared offset, no chain of additions runs through the loop.
            let mut rows = [self.left; ROWS];
            for row in 0..ROWS {
                rows[row] = in_register(self.row_start(top + row));
            }
            let mut vectors = right.data.wrapping_add(offset!(first));
            let mut offset = 0usize;
            let mut left = right.k_groups;
            let mut run = self.runs.map_or(right.k_groups, |runs| runs.lengths[0].min(right.k_groups));
            macro_rules! load {
                ($vector:expr) => {{
                    let from = vectors.add(offset!($vector));
                    match T::SIZE {
                        4 if MODE == SHORT => isa.load_partial(from, 4 * (right.columns - last)),
                        4 => isa.load(from),
                        _ => Reader::<S, A, T>::new(isa, 0).read(from, usize::MAX),
                    }
                }};
            }
            macro_rules! broadcast {
                ($row:expr) => {
                    isa.splat(rows[$row].add(offset).cast::<u32>().read_unaligned())
                };
            }
            macro_rules! step {
                ($left_stride:expr, $right_stride:expr) => {
                    // The loop holds the shorter side of the tile in registers, if both would not fit.
                    let holds_rows = const { (ROWS + 1) * VECTORS >= S::REGISTERS && ROWS < VECTORS };
                    let mut held = [isa.zero(); VECTORS];
                    if holds_rows {
                        for row in 0..ROWS {
                            held[row] = broadcast!(row);
                        }
                        for vector in 0..VECTORS {
                            let loaded = load!(vector);
                            for row in 0..ROWS {
                                sums[row][vector] = A::mul_add(isa, sums[row][vector], loaded, held[row]);
                            }
                        }
                    } else {
                        for vector in 0..VECTORS {
                            held[vector] = load!(vector);
                        }
                        for row in 0..ROWS {
                            let broadcast = broadcast!(row);
                            for vector in 0..VECTORS {
                                sums[row][vector] = A::mul_add(isa, sums[row][vector], held[vector], broadcast);
                            }
                        }
                    }
                    (offset, vectors) = (offset + $left_stride, vectors.wrapping_add($right_stride));
                };
            }
            loop {
                let mut done = 0;
                if const { S::BY_ELEMENT && MODE != SHORT && T::SIZE == 4 && VECTORS <= panel_vectors::<S>() }
                    && group_stride == 4
                {
                    let own = rows.map(|row| row.wrapping_add(offset));
                    done = isa.multiply_rows::<A, ROWS, VECTORS>(&mut sums, own, (vectors, right.group_stride), run);
                    (offset, vectors) = (offset + 4 * done, vectors.wrapping_add(done * right.group_stride));
                }
                if const { MODE == PREFETCHING } {
                    let group_bytes = VECTORS * vector_bytes;
                    let pace = (ROWS * self.row_pace).min(group_bytes);
                    let fetched = top * self.row_pace * right.k_groups + pace * (right.k_groups - left);
                    let mut ahead = right.data.wrapping_add(offset!(first) + panel_stride + fetched / 2);
                    for _ in 0..run / 2 {
                        // Memory is faster for two streams than for one, so the panel's halves take turns.
                        for half in 0..2 {
                            let first = ahead.wrapping_add(half * right.k_groups * group_bytes / 2);
                            for line in 0..group_bytes.div_ceil(CACHE_LINE) {
                                prefetch_to_l2(first.wrapping_add(line * CACHE_LINE));
                            }
                            step!(4, group_bytes);
                        }
                        ahead = ahead.wrapping_add(pace);
                    }
                    done = run / 2 * 2;
                }
                for _ in done..run {
                    // A few rows are bound by memory, so they prefetch each panel from further ahead than the hardware
                    // does.
                    for vector in 0..if ROWS <= 5 && VECTORS > 1 { VECTORS } else { 0 } {
                        if (vector % panel_vectors::<S>() * vector_bytes).is_multiple_of(CACHE_LINE) {
                            prefetch(vectors.wrapping_add(offset!(vector) + STREAM_AHEAD));
                        }
                    }
                    step!(group_stride, right.group_stride);
                }
                left -= run;
                let Some(runs) = self.runs.filter(|_| left > 0) else { break };
                (offset, run) = (offset.wrapping_add(runs.gap), runs.lengths[1].min(left));
            }
            self.finish::<S, A, ROWS, VECTORS>(isa, sums, top, first);
        }
    }

    /// Adds the addend to some accumulators, and stores them or gives them to the fused epilogue.
    ///
    /// # Safety
    /// The product has the rows from `top` and the vectors from `first`, and has passed `check_epilogue`.
    #[inline(always)]
    pub(in crate::formats::dense::kernels) unsafe fn finish<
        S: Isa,
        A: Arithmetic,
        const ROWS: usize,
        const VECTORS: usize,
    >(
        &self,
        isa: S,
        mut sums: [[S::Vector; VECTORS]; ROWS],
        top: usize,
        first: usize,
    ) {
        let right = self.right;
        let last = (first + VECTORS - 1) * S::LANES;
        // SAFETY: the constructors checked that the sums and the addend have `room` columns.
        unsafe {
            if let Some(fused) = self.fused {
                self.add_addend::<S, A, ROWS, VECTORS>(isa, &mut sums, (top, first * S::LANES), S::LANES);
                fused.write::<S, ROWS, VECTORS>(isa, (sums, A::FLOAT), (top, first * S::LANES));
            } else if self.room - last >= S::LANES {
                self.store::<S, A, ROWS, VECTORS>(isa, sums, (top, first * S::LANES), S::LANES);
            } else {
                self.store::<S, A, ROWS, VECTORS>(
                    isa,
                    sums,
                    (top, first * S::LANES),
                    (right.columns - last) % S::LANES,
                );
            }
        }
    }

    /// The addend is added last, so that a large float does not round away the products one by one.
    ///
    /// # Safety
    /// Any addend has these rows and vectors from the corner on, with `last_lanes` of the last vector.
    #[inline(always)]
    unsafe fn add_addend<S: Isa, A: Arithmetic, const ROWS: usize, const VECTORS: usize>(
        &self,
        isa: S,
        sums: &mut [[S::Vector; VECTORS]; ROWS],
        (top, left): (usize, usize),
        last_lanes: usize,
    ) {
        if self.addend.data.is_null() {
            return;
        }
        for row in 0..ROWS {
            for vector in 0..VECTORS {
                let from = self.addend.at(top + row, left + vector * S::LANES).data;
                let sum = &mut sums[row][vector];
                let bytes = if vector + 1 < VECTORS { S::BYTES } else { 4 * last_lanes };
                // SAFETY: no more of a row is read than its whole vectors and `last_lanes`.
                *sum = A::add(isa, *sum, unsafe { isa.load_up_to(from, bytes) });
            }
        }
    }

    /// # Safety
    /// As for `add_addend`, and the sums have as much.
    #[inline(always)]
    unsafe fn store<S: Isa, A: Arithmetic, const ROWS: usize, const VECTORS: usize>(
        &self,
        isa: S,
        mut sums: [[S::Vector; VECTORS]; ROWS],
        (top, left): (usize, usize),
        last_lanes: usize,
    ) {
        let to = self.sums.at(top, left);
        // SAFETY: no more of a row is touched than its whole vectors and `last_lanes`.
        unsafe {
            self.add_addend::<S, A, ROWS, VECTORS>(isa, &mut sums, (top, left), last_lanes);
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    let bytes = if vector + 1 < VECTORS { S::BYTES } else { 4 * last_lanes };
                    isa.store_up_to(to.at(row, vector * S::LANES).data, sums[row][vector], bytes);
                }
            }
        }
    }
}

//! The micro-kernel of every type of blocks. A few rows read the packed panels, and more rows read unpacked ones.
//! Both are this code, so a row's result does not depend on the rows beside it.
//!
//! Each sub-block's products are summed exactly, starting from the term that takes the centre away. A nested type adds
//! those sums up, times their multiples. At the end of a group the total becomes real, and joins the f32 sums in
//! memory.

use super::form::Form;
use super::lanes::{Block, Unpack};
use super::operands::{Cursor, for_each_sub_block, multiple, quants, repays_unrolling, sums_in_pairs};
use crate::isa::{Isa, in_register, not_unrolled, prefetch};
use crate::os::CACHE_LINE;

pub const MOST_PANELS: usize = 4;

/// The panels across the accumulator tile.
pub const fn tile_panels<S: Isa>() -> usize {
    if S::BY_ELEMENT { MOST_PANELS } else { 2 }
}

pub type Tile<S, const ROWS: usize> = [[<S as Isa>::Vector; MOST_PANELS]; ROWS];

/// The packed weights that will be needed next. With each sub-block, `step` bytes of each panel are prefetched.
#[derive(Clone, Copy)]
pub struct Prefetch {
    pub next: *const u8,
    pub panel_stride: usize,
    pub step: usize,
}

impl Prefetch {
    #[inline(always)]
    pub fn advance<S: Isa>(&mut self) {
        let mut offset = 0;
        while offset < self.step {
            for panel in 0..tile_panels::<S>() {
                prefetch(self.next.wrapping_add(panel * self.panel_stride + offset));
            }
            offset += CACHE_LINE;
        }
        self.next = self.next.wrapping_add(self.step);
    }
}

/// The operands of one call. Strides are in bytes.
#[derive(Clone, Copy)]
pub struct Operands {
    pub groups: usize,
    pub weights: *const u8,
    pub panel_stride: usize,
    pub input: *const u8,
    pub input_stride: usize,
    pub sums: *mut u8,
    /// From row to row, and from panel to panel.
    pub sums_strides: [usize; 2],
}

impl Operands {
    /// Cuts `rows` rows into tiles of at most `mr`, and gives each one's rows and operands.
    #[inline]
    pub fn tiles(self, rows: usize, mr: usize) -> impl Iterator<Item = (usize, Operands)> {
        let mut first = 0;
        std::iter::from_fn(move || {
            // The last rows make two even tiles, so that neither is very short.
            let left = rows - first;
            let own = if left <= mr { left } else { mr.min(left.div_ceil(2)) };
            first += own;
            (own > 0).then_some((own, self.skip_rows(first - own)))
        })
    }

    #[inline(always)]
    pub fn skip_rows(self, rows: usize) -> Operands {
        let input = self.input.wrapping_add(rows * self.input_stride);
        Operands { input, sums: self.sums.wrapping_add(rows * self.sums_strides[0]), ..self }
    }
}

/// Adds the product of `ROWS` quantized rows and `tile_panels` panels to their f32 sums.
///
/// # Safety
/// The panels and the rows have the groups in this form, which is `T`'s. Each row has a vector of sums for each panel.
#[inline(always)]
pub unsafe fn add_product<S: Isa, T: Unpack, const ROWS: usize>(
    isa: S,
    form: Form,
    operands: Operands,
    mut ahead: Prefetch,
) {
    let (is_nested, zeros) = (const { T::FORM.is_nested() }, [[isa.zero(); MOST_PANELS]; ROWS]);
    let mut group = Group::<S, ROWS>::new(isa, form, operands);
    let mut totals: Tile<S, ROWS> = zeros;
    let totals_in_memory = is_nested && 2 * ROWS * tile_panels::<S>() + 4 > S::REGISTERS;
    // A full tile has no registers to spare for the offsets' products, so they get a loop of their own.
    let offsets_in_step = is_nested && !T::IS_UNPACKED && form.has_offsets;
    // SAFETY: the loops pass once over the groups, and ask only for their sub-blocks.
    unsafe {
        for _ in 0..operands.groups {
            let mut offsets = zeros;
            for_each_sub_block!(sub_block in T, unrolled if ROWS == 1 && repays_unrolling::<S>(), {
                ahead.advance::<S>();
                group.add_sub_block::<T>(&mut totals, sub_block);
                if offsets_in_step {
                    group.add_offsets::<T>(&mut offsets, sub_block);
                }
                if totals_in_memory {
                    // The compiler would keep some of them in registers, and spill the sums of the next loop instead.
                    std::hint::black_box(&mut totals);
                }
            });
            if offsets_in_step {
                group.finish::<T>(&mut totals, Some(&offsets));
            } else {
                group.finish_with_offsets::<T>(&mut totals);
            }
            group.advance();
        }
    }
}

/// One group of the panels and of the rows. Its unsafe methods require that the group exists, and has the sub-block
/// that they are given.
pub struct Group<S, const ROWS: usize> {
    isa: S,
    form: Form,
    operands: Operands,
    cursor: Cursor,
    rows: [*const u8; ROWS],
    /// The group's first byte in each row.
    position: usize,
}

impl<S: Isa, const ROWS: usize> Group<S, ROWS> {
    /// The first group of the operands.
    #[inline(always)]
    pub fn new(isa: S, form: Form, operands: Operands) -> Self {
        let mut rows = [operands.input; ROWS];
        for row in 0..ROWS {
            rows[row] = in_register(operands.input.wrapping_add(row * operands.input_stride));
        }
        Group { isa, form, operands, cursor: Cursor::new(operands.weights), rows, position: 0 }
    }

    #[inline(always)]
    fn advance(&mut self) {
        self.position += self.form.input_bytes(self.form.group);
        self.cursor.next_group::<S>(&self.form);
    }

    #[inline(always)]
    unsafe fn block(&self, panel: usize) -> Block<S> {
        // SAFETY: each panel has the group's block.
        unsafe { Block::new(self.isa, self.form, self.cursor.block.add(panel * self.operands.panel_stride)) }
    }

    /// The byte `at` of a row's sub-block, where its terms follow its inputs.
    #[inline(always)]
    fn input(&self, row: usize, sub_block: usize, at: usize) -> *const u8 {
        self.rows[row].wrapping_add(self.position + sub_block * self.form.sub_block_input_bytes() + at)
    }

    /// What a sub-block's sums start from.
    #[inline(always)]
    pub unsafe fn starts(&self, sub_block: usize) -> Tile<S, ROWS> {
        let mut sums = [[self.isa.zero(); MOST_PANELS]; ROWS];
        for row in 0..ROWS {
            // SAFETY: it is the row's first term.
            sums[row] =
                [unsafe { self.isa.splat_kr_group::<0>(self.input(row, sub_block, self.form.sub_block)) }; MOST_PANELS];
        }
        sums
    }

    #[inline(always)]
    unsafe fn add_sub_block<T: Unpack>(&self, totals: &mut Tile<S, ROWS>, sub_block: usize) {
        let (isa, size) = (self.isa, self.form.sub_block);
        // Knowing this alignment, the compiler folds each step's place into constants.
        let first = (self.cursor.at + sub_block * size) / 16 * 16;
        let mut sums = [[isa.zero(); MOST_PANELS]; ROWS];
        macro_rules! steps {
            ($at:literal: $($index:literal),+) => {$(
                let mut weights = [isa.zero(); MOST_PANELS];
                for panel in 0..tile_panels::<S>() {
                    weights[panel] = quants::<S, T>(self.block(panel), first | ($at + 4 * $index));
                }
                for row in 0..ROWS {
                    for panel in 0..tile_panels::<S>() {
                        let (sum, inputs) = (sums[row][panel], self.input(row, sub_block, $at));
                        sums[row][panel] = isa.pin(if const { S::PAIRS_SATURATE && T::FORM.is_wide } {
                            let masks = isa.splat_kr_group::<$index>(inputs.add(self.form.masks_at()));
                            isa.dot_bytes(sum, isa.xor(weights[panel], masks), isa.splat_kr_group::<$index>(inputs))
                        } else {
                            isa.dot_quants::<$index>(sum, weights[panel], inputs)
                        });
                    }
                }
            )+};
        }
        // SAFETY: each row has the sub-block's inputs, and each panel its quants.
        unsafe {
            if const { S::HAS_MMLA && T::IS_UNPACKED } {
                let (mut rows, mut panels) = (self.rows, [self.cursor.block; MOST_PANELS]);
                for row in 0..ROWS {
                    rows[row] = self.input(row, sub_block, 0);
                }
                for panel in 0..MOST_PANELS {
                    panels[panel] = self.cursor.block.add(panel * self.operands.panel_stride + first * S::LANES);
                }
                sums = self.starts(sub_block);
                isa.mmla_quants(&mut sums, rows, panels, size / 4);
            } else {
                // Without a dot product each step has an addition of its own, and starting from zero saves the first.
                if const { sums_in_pairs::<S>(&T::FORM) } && self.form.centre == 0 {
                    steps!(0: 0);
                } else {
                    sums = self.starts(sub_block);
                    steps!(0: 0);
                }
                steps!(0: 1, 2, 3);
                if const { T::FORM.sub_block > 16 } && size > 16 {
                    steps!(16: 0, 1, 2, 3);
                }
            }
            self.add_sums::<T>(totals, &sums, sub_block);
        }
    }

    /// Adds a sub-block's sums, times its multiple. The totals are i32 on x86 without VNNI, and otherwise f32.
    #[inline(always)]
    pub unsafe fn add_sums<T: Unpack>(&self, totals: &mut Tile<S, ROWS>, sums: &Tile<S, ROWS>, sub_block: usize) {
        let (isa, is_nested) = (self.isa, const { T::FORM.is_nested() });
        // SAFETY: each panel has the sub-block.
        unsafe {
            for panel in 0..tile_panels::<S>() {
                let multiple =
                    if is_nested { multiple::<S, T>(self.block(panel), sub_block) } else { isa.splat_u16(1) };
                for row in 0..ROWS {
                    let (total, sum) = (if is_nested { totals[row][panel] } else { isa.zero() }, sums[row][panel]);
                    totals[row][panel] = isa.pin(match (const { sums_in_pairs::<S>(&T::FORM) }, is_nested) {
                        (true, _) => isa.dot_pairs(total, sum, multiple),
                        (false, true) if S::PAIRS_SATURATE => isa.add_i32(total, isa.mul_i32(sum, multiple)),
                        (false, false) if S::PAIRS_SATURATE => sum,
                        (false, true) => isa.mul_add_f32(total, isa.i32_to_f32(sum), multiple),
                        (false, false) => isa.i32_to_f32(sum),
                    });
                }
            }
        }
    }

    /// Adds the sub-block's offsets, times the sum of its inputs.
    #[inline(always)]
    unsafe fn add_offsets<T: Unpack>(&self, products: &mut Tile<S, ROWS>, sub_block: usize) {
        let (isa, mut offsets) = (self.isa, [self.isa.zero(); MOST_PANELS]);
        // SAFETY: that sum is each row's second term.
        unsafe {
            for panel in 0..tile_panels::<S>() {
                offsets[panel] = T::offset(self.block(panel), sub_block).1;
            }
            for row in 0..ROWS {
                let sum = isa.splat_kr_group::<1>(self.input(row, sub_block, self.form.sub_block));
                for panel in 0..tile_panels::<S>() {
                    products[row][panel] = match const { T::FORM.is_nested() } {
                        true => isa.pin(isa.mul_add_f32(products[row][panel], offsets[panel], sum)),
                        false => isa.mul_f32(offsets[panel], sum),
                    };
                }
            }
        }
    }

    /// Adds the group to the f32 sums, with all its offsets, and clears its totals.
    #[inline(always)]
    pub unsafe fn finish_with_offsets<T: Unpack>(&self, totals: &mut Tile<S, ROWS>) {
        // SAFETY: these are the group's sub-blocks.
        unsafe {
            if !self.form.has_offsets {
                return self.finish::<T>(totals, None);
            }
            let mut offsets = [[self.isa.zero(); MOST_PANELS]; ROWS];
            for sub_block in 0..if const { T::FORM.is_nested() } { not_unrolled(self.form.sub_blocks()) } else { 1 } {
                self.add_offsets::<T>(&mut offsets, sub_block);
            }
            self.finish::<T>(totals, Some(&offsets))
        }
    }

    /// The same, given the products of any offsets.
    #[inline(always)]
    pub unsafe fn finish<T: Unpack>(&self, totals: &mut Tile<S, ROWS>, offsets: Option<&Tile<S, ROWS>>) {
        let (isa, [row_stride, panel_stride]) = (self.isa, self.operands.sums_strides);
        let (mut scales, end) = ([isa.zero(); MOST_PANELS], self.form.input_bytes(self.form.group));
        // SAFETY: each row's group ends with its scale, and the row has sums for each panel.
        unsafe {
            for panel in 0..tile_panels::<S>() {
                scales[panel] = T::scale(self.block(panel)).1;
            }
            for row in 0..ROWS {
                let input_scale = isa.splat_kr_group::<0>(self.input(row, 0, end - size_of::<f32>()));
                for panel in 0..tile_panels::<S>() {
                    let total = std::mem::replace(&mut totals[row][panel], isa.zero());
                    let total = if const { S::PAIRS_SATURATE } { isa.i32_to_f32(total) } else { total };
                    let real = match offsets {
                        Some(offsets) => isa.mul_add_f32(offsets[row][panel], total, scales[panel]),
                        None => isa.mul_f32(total, scales[panel]),
                    };
                    // The input's scale comes last, so that a huge or subnormal one is rounded only once.
                    let sums = self.operands.sums.add(row * row_stride + panel * panel_stride);
                    isa.store(sums, isa.mul_add_f32(isa.load(sums), real, input_scale));
                }
            }
        }
    }
}

//! The block tile: weights of 4 or 8 bits with a scale for each block, times an input that is rounded to i8 in groups.
//!
//! A weight is `scale * q - offset`. Each group's products are summed exactly, and then scaled into float sums. A panel is
//! two vectors of channels, and a *unit* is 16 steps of the depth.
//!
//! ```text
//! quants[panel][unit][word][channel]    four q in a word; with 4 bits, its high halves are those 8 steps later
//! scales[panel][block][channel]         f16 or f32. Nested: [panel][eight blocks][scale, offset][channel], in f16
//! bytes[panel][block][channel]          zero points. Nested: [panel][block][scale, offset][channel], as multiples
//! ```

use crate::isa::{ByteDot, Isa, STREAM_AHEAD, in_register, kernel, prefetch, with_const};
use crate::os::CACHE_LINE;
use crate::pack::quantize::GROUP_TERMS;
use crate::view::{Element, Matrix, MatrixMut};
use std::ops::Range;

pub const UNIT: usize = 16;
const VECTORS: usize = 2;
/// The blocks that share the scales of nested offsets.
pub const NESTED_BLOCKS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub enum Offsets {
    /// The scale times half the range of q.
    Centred,
    /// The scale times a zero point.
    ZeroPoints,
    /// Each block's scale and offset are multiples of those that eight blocks share.
    Nested,
}

#[derive(Clone, Copy)]
pub struct BlockForm {
    /// 4 or 8.
    pub bits: usize,
    /// A power of two from 16 on.
    pub block: usize,
    pub blocks: usize,
    /// F16 or F32.
    pub scale: Element,
    pub offsets: Offsets,
}

impl BlockForm {
    /// The inputs that share a scale.
    #[inline(always)]
    pub fn group(&self) -> usize {
        self.block.min(2 * UNIT)
    }

    /// The bytes of a row of the input.
    #[inline(always)]
    pub fn row_bytes(&self) -> usize {
        self.blocks * (self.block / self.group()) * (self.group() + GROUP_TERMS)
    }

    /// One channel's bytes of quants, of scales and of bytes.
    #[inline(always)]
    pub fn bytes(&self) -> [usize; 3] {
        let (quants, scales) = (self.blocks * self.block * self.bits / 8, self.blocks * self.scale.size());
        match self.offsets {
            Offsets::Centred => [quants, scales, 0],
            Offsets::ZeroPoints => [quants, scales, self.blocks],
            Offsets::Nested => [quants, 2 * self.scale.size() * self.blocks.div_ceil(NESTED_BLOCKS), 2 * self.blocks],
        }
    }
}

/// Some panels.
#[derive(Clone, Copy)]
pub struct Blocked<'a> {
    pub form: BlockForm,
    pub panels: usize,
    /// The quants, the scales and the bytes.
    pub arrays: [&'a [u8]; 3],
}

pub struct BlockTile {
    pub panel_channels: usize,
    pub most_rows: usize,
    /// What is flipped in each q of 8 bits, to give it the signedness that the tile takes.
    pub flip: u8,
    /// Sets the sums of whole panels, from rows of groups.
    pub multiply: fn(&Blocked, &Matrix, &mut MatrixMut),
}

const fn takes_unsigned<S: Isa>() -> bool {
    matches!(S::BYTE_DOT, ByteDot::UnsignedBySigned)
}

impl BlockTile {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa>() -> BlockTile {
        BlockTile {
            panel_channels: VECTORS * S::LANES,
            most_rows: if S::REGISTERS == 32 { 6 } else { 4 },
            flip: if takes_unsigned::<S>() { 0 } else { 0x80 },
            // SAFETY: this runs only through the result, and so on a CPU that has `S`.
            multiply: |blocked, rows, sums| blocked.multiply(unsafe { S::assume() }, rows, sums),
        }
    }
}

impl Blocked<'_> {
    /// `channels` is the width of a panel.
    pub fn part(&self, panels: Range<usize>, channels: usize) -> Self {
        let bytes = self.form.bytes();
        Blocked {
            panels: panels.len(),
            arrays: [0, 1, 2].map(|array| &self.arrays[array][panels.start * channels * bytes[array]..]),
            ..*self
        }
    }

    #[inline(always)]
    fn multiply<S: Isa>(&self, isa: S, rows: &Matrix, sums: &mut MatrixMut) {
        let (form, channels) = (self.form, self.panels.saturating_mul(VECTORS * S::LANES));
        assert!(form.block.is_power_of_two() && (UNIT..=1 << 16).contains(&form.block) && form.blocks < 1 << 24);
        assert!(
            matches!(form.scale, Element::F16 | Element::F32)
                && rows.row_major
                && rows.line_bytes() >= form.row_bytes()
        );
        assert!(
            self.arrays.iter().zip(form.bytes()).all(|(array, bytes)| array.len() >= channels.saturating_mul(bytes))
        );
        assert!(sums.row_major && sums.rows == rows.rows && sums.line_bytes() / 4 >= channels);
        let to = (sums.as_mut_ptr(), sums.stride);
        // SAFETY: the arrays, the rows and the sums were just checked.
        with_const!(ROWS = rows.rows, [1, 2, 3, 4, 5, 6] if ROWS <= 4 || S::REGISTERS == 32, unsafe {
            with_const!(BITS = form.bits, [4, 8] if true, kernel!(isa, (*self).sweep::<S, BITS, ROWS>(isa, *rows, to)))
        })
    }

    /// # Safety
    /// The arrays have the panels, with q of `BITS`. There are `ROWS` whole rows, and their sums.
    #[inline(always)]
    unsafe fn sweep<S: Isa, const BITS: usize, const ROWS: usize>(
        self,
        isa: S,
        input: Matrix,
        (to, stride): (*mut u8, usize),
    ) {
        let (form, mut quants, group) = (self.form, self.arrays[0].as_ptr(), self.form.group());
        let unit_bytes = UNIT * BITS / 8 * VECTORS * S::LANES;
        for panel in 0..self.panels {
            let (mut sums, mut rows) = ([[isa.zero(); VECTORS]; ROWS], [input.as_ptr(); ROWS]);
            for row in 0..ROWS {
                rows[row] = in_register(input.as_ptr().wrapping_add(row * input.stride));
            }
            let mut at = 0;
            // SAFETY: the loops pass once over the panel's blocks, and over the rows' groups with their terms.
            unsafe {
                for block in 0..form.blocks {
                    let [scales, offsets] = self.terms::<S, BITS>(isa, panel, block);
                    for _ in 0..form.block >> group.trailing_zeros() {
                        let mut partial = [[isa.zero(); VECTORS]; ROWS];
                        if ROWS <= 2 {
                            for line in 0..(2 * unit_bytes).div_ceil(CACHE_LINE) {
                                prefetch(quants.wrapping_add(STREAM_AHEAD + line * CACHE_LINE));
                            }
                        }
                        add_unit::<S, BITS, ROWS>(isa, &mut partial, quants, rows, at);
                        if group > UNIT {
                            (quants, at) = (quants.add(unit_bytes), at + UNIT);
                            add_unit::<S, BITS, ROWS>(isa, &mut partial, quants, rows, at);
                        }
                        for row in 0..ROWS {
                            let terms = rows[row].add(at + UNIT).cast::<u32>();
                            let (scale, negated_sum) =
                                (isa.splat(terms.read_unaligned()), isa.splat(terms.add(1).read_unaligned()));
                            for vector in 0..VECTORS {
                                let mut products = partial[row][vector];
                                if BITS == 4 && S::PAIRS_SATURATE {
                                    products = isa.dot_pairs(isa.zero(), products, isa.splat_u16(1));
                                }
                                // The input's scale comes last, so that a huge or subnormal one is rounded only once.
                                let offset = isa.mul_f32(offsets[vector], negated_sum);
                                let real = isa.mul_add_f32(offset, isa.i32_to_f32(products), scales[vector]);
                                sums[row][vector] = isa.mul_add_f32(sums[row][vector], real, scale);
                            }
                        }
                        (quants, at) = (quants.add(unit_bytes), at + UNIT + GROUP_TERMS);
                    }
                }
                for row in 0..ROWS {
                    for vector in 0..VECTORS {
                        isa.store(to.add(row * stride + (panel * VECTORS + vector) * S::BYTES), sums[row][vector]);
                    }
                }
            }
        }
    }

    /// The scales and the offsets of a block, for q as they are stored.
    ///
    /// # Safety
    /// The block exists.
    #[inline(always)]
    unsafe fn terms<S: Isa, const BITS: usize>(&self, isa: S, panel: usize, block: usize) -> [[S::Vector; VECTORS]; 2] {
        let (BlockForm { blocks, scale, offsets: kind, .. }, [_, scales, bytes]) = (self.form, self.arrays);
        let (number, flipped) = (panel * blocks + block, if BITS == 8 && !takes_unsigned::<S>() { 128.0 } else { 0.0 });
        let mut terms = [[isa.zero(); VECTORS]; 2];
        for vector in 0..VECTORS {
            // Each reads this vector of one line of a panel's width.
            macro_rules! scale {
                ($line:expr) => {{
                    let first = (($line) * VECTORS + vector) * S::LANES;
                    match scale {
                        Element::F16 => isa.widen_f16(isa.load_part(scales.as_ptr().add(2 * first), 2)),
                        _ => isa.load(scales.as_ptr().add(4 * first)),
                    }
                }};
            }
            macro_rules! byte {
                ($line:expr) => {
                    isa.i32_to_f32(isa.widen_bytes_to_i32::<false>(
                        isa.load_part(bytes.as_ptr().add((($line) * VECTORS + vector) * S::LANES), 4),
                    ))
                };
            }
            // SAFETY: each kind reads the lines that `BlockForm::bytes` counts for it.
            (terms[0][vector], terms[1][vector]) = unsafe {
                if kind == Offsets::Nested {
                    let outer = 2 * (panel * blocks.div_ceil(NESTED_BLOCKS) + block / NESTED_BLOCKS);
                    (
                        isa.mul_f32(scale!(outer), byte!(2 * number)),
                        isa.mul_f32(scale!(outer + 1), byte!(2 * number + 1)),
                    )
                } else {
                    let zero = match kind {
                        Offsets::Centred => isa.splat_f32((1 << (BITS - 1)) as f32 - flipped),
                        _ => isa.add_f32(byte!(number), isa.splat_f32(-flipped)),
                    };
                    let scale = scale!(number);
                    (scale, isa.mul_f32(scale, zero))
                }
            };
        }
        terms
    }
}

/// Adds a unit's products with the rows from `at` on. Those of 4 bits stay in 16-bit pairs where the ISA makes them so: a
/// whole group cannot saturate them.
///
/// # Safety
/// The unit and its inputs are readable.
#[inline(always)]
unsafe fn add_unit<S: Isa, const BITS: usize, const ROWS: usize>(
    isa: S,
    partial: &mut [[S::Vector; VECTORS]; ROWS],
    quants: *const u8,
    rows: [*const u8; ROWS],
    at: usize,
) {
    for step in 0..4 {
        let (word, half) = if BITS == 4 { (step / 2, step % 2) } else { (step, 0) };
        let mut weights = [isa.zero(); VECTORS];
        // SAFETY: a unit has these words, and each row has 16 inputs for it.
        unsafe {
            for vector in 0..VECTORS {
                let stored = isa.load(quants.add((word * VECTORS + vector) * S::BYTES));
                weights[vector] = if BITS == 4 {
                    isa.and(isa.shift_right_i32(stored, 4 * half as u32), isa.splat(0x0F0F_0F0F))
                } else {
                    stored
                };
            }
            for row in 0..ROWS {
                let inputs = isa.splat(rows[row].add(at + 4 * word + 8 * half).cast::<u32>().read_unaligned());
                for vector in 0..VECTORS {
                    let sum = &mut partial[row][vector];
                    *sum = if BITS == 4 {
                        isa.dot_nibbles(*sum, weights[vector], inputs)
                    } else {
                        isa.dot_whole_bytes(*sum, weights[vector], inputs)
                    };
                }
            }
        }
    }
}

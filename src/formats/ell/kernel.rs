//! The slice tile: sparse float weights with the lanes across the pixels, as in the sparse tile.
//!
//! Within a block of outputs and of the depth, the outputs are sorted by their number of non-zeros. Each three are a
//! *slice*, whose entries alternate and run in one loop. That shares out the loop's unpredictable exit, and keeps enough
//! multiply-adds in flight for few pixels.

use crate::isa::{Isa, in_register, kernel, prefetch, with_const};
use crate::os::CACHE_LINE;
use crate::pack::{ElementType, element};
use crate::view::{Element, Matrix};

pub const SLICE_OUTPUTS: usize = 3;
/// The most vectors across a tile.
pub const MOST_VECTORS: usize = 4;
/// The outputs that are sorted together: whole slices, and whole strips.
pub const BLOCK_OUTPUTS: usize = 192;

/// A slice's length, and then its outputs.
pub type Head = [u8; 1 + SLICE_OUTPUTS];

/// The slices of one block.
#[derive(Clone, Copy)]
pub struct Slices<'a> {
    element: Element,
    k: usize,
    heads: &'a [Head],
    indices: &'a [u8],
    values: &'a [u8],
}

impl<'a> Slices<'a> {
    /// The values start two bytes before the first entry's, so that a bf16 is read as the upper half of a word.
    ///
    /// # Safety
    /// The arrays have every slice's entries, each index is below `k`, and each output below `BLOCK_OUTPUTS`.
    #[inline(always)]
    pub unsafe fn new(element: Element, k: usize, heads: &'a [Head], indices: &'a [u8], values: &'a [u8]) -> Self {
        Slices { element, k, heads, indices, values }
    }

    /// Sets each output's row of `sums`, which is as long as a line, or with `continues` adds to it.
    #[inline(always)]
    pub(super) fn multiply<S: Isa>(&self, isa: S, lines: &Matrix, sums: &mut [u32], continues: bool) {
        assert!(!lines.row_major && lines.columns >= self.k && lines.stride == lines.line_bytes());
        assert!(lines.stride.is_multiple_of(S::BYTES) && 4 * sums.len() >= BLOCK_OUTPUTS * lines.stride);
        let (from, to) = (lines.as_ptr(), sums.as_mut_ptr().cast());
        // SAFETY: there is a line for each index and a row for each output, both of these vectors.
        with_const!(VECTORS = lines.stride / S::BYTES, [1, 2, 3, 4] if true, unsafe {
            match self.element {
                Element::Bf16 => kernel!(isa, (*self).sweep::<S, element::Bf16, VECTORS>(isa, from, to, continues)),
                Element::F16 => kernel!(isa, (*self).sweep::<S, element::F16, VECTORS>(isa, from, to, continues)),
                _ => kernel!(isa, (*self).sweep::<S, element::F32, VECTORS>(isa, from, to, continues)),
            }
        })
    }

    /// # Safety
    /// The values are `T`. The lines and the rows of sums are `VECTORS` long, and adjoin.
    #[inline(always)]
    unsafe fn sweep<S: Isa, T: ElementType, const VECTORS: usize>(
        self,
        isa: S,
        lines: *const u8,
        all_sums: *mut u8,
        continues: bool,
    ) {
        let (mut indices, mut values, bytes) =
            (self.indices.as_ptr(), self.values.as_ptr().wrapping_add(T::SIZE - 2), VECTORS * S::BYTES);
        for (number, head) in self.heads.iter().enumerate() {
            let (mut sums, mut homes) = ([[isa.zero(); VECTORS]; SLICE_OUTPUTS], [all_sums; SLICE_OUTPUTS]);
            let next = &self.heads[(number + 1).min(self.heads.len() - 1)];
            // SAFETY: each output has its row of sums, and each of the slice's entries exists and has its line.
            unsafe {
                for output in 0..SLICE_OUTPUTS {
                    homes[output] = all_sums.add(usize::from(head[1 + output]) * bytes);
                    for line in 0..bytes / CACHE_LINE {
                        prefetch(all_sums.wrapping_add(usize::from(next[1 + output]) * bytes + line * CACHE_LINE));
                    }
                }
                if continues {
                    for output in 0..SLICE_OUTPUTS {
                        for vector in 0..VECTORS {
                            sums[output][vector] = isa.load(homes[output].add(vector * S::BYTES));
                        }
                    }
                }
                let end = indices.add(SLICE_OUTPUTS * usize::from(head[0]));
                while indices < end {
                    for output in 0..SLICE_OUTPUTS {
                        let line = lines.add(usize::from(*indices.add(output)) * bytes);
                        // With a base and an index, Intel cores would split each multiply-add from its load.
                        let line = if VECTORS > 2 { in_register(line) } else { line };
                        let word = isa.splat(values.add(output * T::SIZE).cast::<u32>().read_unaligned());
                        let weight = match T::ELEMENT {
                            Element::Bf16 => isa.and(word, isa.splat(0xFFFF_0000)),
                            Element::F16 => {
                                isa.widen_f16(isa.splat_u16(values.add(2 * output + 2).cast::<u16>().read_unaligned()))
                            }
                            _ => word,
                        };
                        for vector in 0..VECTORS {
                            sums[output][vector] =
                                isa.mul_add_f32(sums[output][vector], isa.load(line.add(vector * S::BYTES)), weight);
                        }
                    }
                    (indices, values) = (indices.add(SLICE_OUTPUTS), values.add(SLICE_OUTPUTS * T::SIZE));
                }
                for output in 0..SLICE_OUTPUTS {
                    for vector in 0..VECTORS {
                        isa.store(homes[output].add(vector * S::BYTES), sums[output][vector]);
                    }
                }
            }
        }
    }
}

//! The sliced ELL micro-kernel, for float weights. Its lanes run along M, as in CSR's SpMM.
//!
//! The weights are cut into blocks along N and K. Within a block, the output channels are sorted by their number of
//! non-zeros, and each three in that order form a *slice*. A slice's channels are padded to one length, and their
//! entries are interleaved and run in one loop. The three channels thus share one mispredicted loop exit, and enough
//! multiply-adds are in flight even when M is small.
//!
//! ```text
//! heads[slice]                  [length, channel a, channel b, channel c], within the block
//! indices[slice][length][3]     one byte each: the position within the block of K
//! values[slice][length][3]      f32, bf16 or f16; padding is zero
//! ```

use crate::isa::{Isa, in_register, kernel, prefetch, with_const};
use crate::os::CACHE_LINE;
use crate::pack::{ElementType, element};
use crate::view::{Element, Matrix};

pub const SLICE_OUTPUTS: usize = 3;
/// The most vectors in a row of the accumulator tile.
pub const MOST_VECTORS: usize = 4;
/// The number of output channels that are sorted together. It is a multiple of a slice and of CSR's `TILE_ROWS`.
pub const BLOCK_OUTPUTS: usize = 192;

/// A slice's length, followed by its output channels.
pub type Head = [u8; 1 + SLICE_OUTPUTS];

/// The slices of one block.
#[derive(Clone, Copy)]
pub struct SliceBlock<'a> {
    element: Element,
    k: usize,
    heads: &'a [Head],
    indices: &'a [u8],
    values: &'a [u8],
}

impl<'a> SliceBlock<'a> {
    /// `values` starts two bytes before the first value, so that a bf16 can be read as the upper half of 32 bits.
    ///
    /// # Safety
    /// The arrays hold every slice's entries, and one more byte follows the indices. Each index is below `k`, and each
    /// channel is below `BLOCK_OUTPUTS`.
    #[inline(always)]
    pub unsafe fn new(element: Element, k: usize, heads: &'a [Head], indices: &'a [u8], values: &'a [u8]) -> Self {
        SliceBlock { element, k, heads, indices, values }
    }

    /// Computes each channel's row of `sums`, which is as long as a line. With `continues`, it adds to the row.
    #[inline(always)]
    pub(super) fn multiply<S: Isa>(&self, isa: S, lines: &Matrix, sums: &mut [u32], continues: bool) {
        assert!(!lines.row_major && lines.columns >= self.k && lines.stride == lines.line_bytes());
        assert!(lines.stride.is_multiple_of(S::BYTES) && 4 * sums.len() >= BLOCK_OUTPUTS * lines.stride);
        let (from, to) = (lines.as_ptr(), sums.as_mut_ptr().cast());
        // SAFETY: each index has a line and each channel has a row of sums, and both are `VECTORS` long.
        with_const!(VECTORS = lines.stride / S::BYTES, [1, 2, 3, 4] if true, unsafe {
            match self.element {
                Element::Bf16 => kernel!(isa, (*self).micro_kernel::<S, element::Bf16, VECTORS>(isa, from, to, continues)),
                Element::F16 => kernel!(isa, (*self).micro_kernel::<S, element::F16, VECTORS>(isa, from, to, continues)),
                _ => kernel!(isa, (*self).micro_kernel::<S, element::F32, VECTORS>(isa, from, to, continues)),
            }
        })
    }

    /// # Safety
    /// The values have the type `T`. The lines and the rows of sums are contiguous, and each is `VECTORS` long.
    #[inline(always)]
    unsafe fn micro_kernel<S: Isa, T: ElementType, const VECTORS: usize>(
        self,
        isa: S,
        lines: *const u8,
        all_sums: *mut u8,
        continues: bool,
    ) {
        let mut indices = self.indices.as_ptr();
        let mut values = self.values.as_ptr().wrapping_add(T::SIZE - 2);
        let bytes = VECTORS * S::BYTES;
        for (number, head) in self.heads.iter().enumerate() {
            let mut sums = [[isa.zero(); VECTORS]; SLICE_OUTPUTS];
            let mut destinations = [all_sums; SLICE_OUTPUTS];
            let next = &self.heads[(number + 1).min(self.heads.len() - 1)];
            // SAFETY: each output has its row of sums, and each of the slice's entries exists and has its line.
            unsafe {
                for output in 0..SLICE_OUTPUTS {
                    destinations[output] = all_sums.add(usize::from(head[1 + output]) * bytes);
                    for line in 0..bytes / CACHE_LINE {
                        prefetch(all_sums.wrapping_add(usize::from(next[1 + output]) * bytes + line * CACHE_LINE));
                    }
                }
                if continues {
                    for output in 0..SLICE_OUTPUTS {
                        for vector in 0..VECTORS {
                            sums[output][vector] = isa.load(destinations[output].add(vector * S::BYTES));
                        }
                    }
                }
                let end = indices.add(SLICE_OUTPUTS * usize::from(head[0]));
                while indices < end {
                    // The number of loads limits this loop, so one reads the indices of all the outputs.
                    let all_indices = indices.cast::<[u8; 4]>().read();
                    for output in 0..SLICE_OUTPUTS {
                        let line =
                            lines.add(usize::from((u32::from_le_bytes(all_indices) >> (8 * output)) as u8) * bytes);
                        // With base-plus-index addressing, Intel cores would split each multiply-add from its load.
                        let line = if VECTORS > 2 { in_register(line) } else { line };
                        let bits = isa.splat(values.add(output * T::SIZE).cast::<u32>().read_unaligned());
                        let weight = match T::ELEMENT {
                            Element::Bf16 => isa.and(bits, isa.splat(0xFFFF_0000)),
                            Element::F16 => {
                                isa.widen_f16(isa.splat_u16(values.add(2 * output + 2).cast::<u16>().read_unaligned()))
                            }
                            _ => bits,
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
                        isa.store(destinations[output].add(vector * S::BYTES), sums[output][vector]);
                    }
                }
            }
        }
    }
}

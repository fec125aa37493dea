//! Packs a block of the dense operand for the SpMM micro-kernel, as one line for each index of K.

use crate::isa::{Arithmetic, Float, Isa, Packing, Quads, kernel};
use crate::pack::{Block, Reader, Target, element, pack_panels};

/// Packs a block into lines that are `stride` bytes apart. Bytes are stored in the order that
/// [`Arithmetic::interleave`] turns into consecutive columns.
pub fn pack<S: Isa, A: Arithmetic>(isa: S, block: &Block, room: &mut [u8], stride: usize) {
    type Bytes = Quads<false>;
    let layout = *block.layout();
    let columns = layout.rows;
    let k = layout.columns;
    let shift = Packing::of::<S, A>().vector_shift(layout.element);
    let vectors = columns.div_ceil(if A::FLOAT { S::LANES } else { S::BYTES });
    assert!(layout.element.is_float() == A::FLOAT && vectors * S::BYTES <= stride);
    let isa = isa.base();
    let to = room[..k.next_multiple_of(4).saturating_mul(stride)].as_mut_ptr();
    // SAFETY: `room` has K lines, rounded up to a multiple of four, and each holds the block's whole vectors.
    unsafe {
        if const { A::FLOAT } {
            pack_panels::<_, Float>(isa, block, 0, Target::matrix::<S>(to, stride));
        } else if !layout.row_major {
            kernel!(isa, {
                let (reader, block) = (Reader::<_, Bytes, element::U8>::new(isa, shift), *block);
                for step in 0..k {
                    for first in (0..columns).step_by(S::BYTES) {
                        let line = reader.read(block.line(step).add(first), columns - first);
                        isa.store(to.add(step * stride + first), isa.spread(line, 4));
                    }
                }
            })
        } else {
            // Transpose KR groups of four bytes. Each four vectors of groups land in the four lines that they are then
            // de-interleaved into.
            let panels = Target {
                data: to,
                vectors: 4,
                vector_stride: stride,
                group_stride: 4 * stride,
                panel_stride: S::BYTES,
            };
            pack_panels::<_, Bytes>(isa, block, shift, panels);
            kernel!(isa, {
                for group in 0..k.div_ceil(4) {
                    for vector in 0..vectors {
                        let first = panels.at(4 * vector, group);
                        let mut groups = [isa.zero(); 4];
                        for line in 0..4 {
                            groups[line] = isa.load(first.add(line * stride));
                        }
                        let bytes = Bytes::deinterleave(isa, groups);
                        for line in 0..4 {
                            isa.store(first.add(line * stride), bytes[line]);
                        }
                    }
                }
            })
        }
    }
}

//! Dense weights that are packed ahead of time as the right factor. Elements that the arithmetic would widen keep their
//! size, unless the layer is small.

use super::kernels::{MicroKernels, PanelLayout};
use super::tuning::MOST_WIDENED_BYTES;
use super::{Factor, Values};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::formats::source::RawWeights;
use crate::os::{OutOfMemory, with_scratch};
use crate::view::{Element, Layout, Matrix, blocks, part_if_any, recast};

/// Equal matrices, one for each group.
pub struct Panels {
    pub dense: &'static MicroKernels,
    data: Buffer<u8>,
    layout: PanelLayout,
    /// What packing added to each integer.
    shift: i32,
    /// For integers: each group's sums along the depth, in whole vectors.
    sums: Buffer<i32>,
    sums_step: usize,
}

impl Panels {
    /// The weights are not empty.
    pub fn new(dense: &'static MicroKernels, weights: &RawWeights, groups: usize) -> Result<Panels> {
        let (all, packing) = (weights.matrix(), dense.packing);
        let (channels, k) = (all.rows / groups, packing.k_groups(all.columns));
        let wide = dense.panel_layout(Element::I32, channels, k);
        let is_narrow =
            all.element.size() * packing.kr() == 2 && wide.bytes().saturating_mul(groups) > MOST_WIDENED_BYTES;
        let (layout, shift) = match all.element {
            _ if !is_narrow => {
                (wide, packing.packing_shift(all.element, Factor::of_weights(weights, 0..all.rows).offset, false))
            }
            Element::U8 => (dense.panel_layout(Element::I8, channels, k), -128),
            element => (dense.panel_layout(element, channels, k), 0),
        };
        // Narrow floats are only moved, which takes no conversion if they pass for bf16.
        let moved = if is_narrow && packing.is_float() { Element::Bf16 } else { all.element };
        let all = Matrix::new(weights.bytes, Layout { element: moved, ..weights.layout });
        let sums_step = if packing.is_float() { 0 } else { packing.padded(channels) };
        let mut data = Buffer::zeroed(layout.bytes().checked_mul(groups).ok_or(OutOfMemory)?)?;
        let mut sums = Buffer::zeroed(sums_step * groups)?;
        for (group, room) in data.chunks_exact_mut(layout.bytes()).enumerate() {
            let matrix = all.block(group * channels..(group + 1) * channels, 0..all.columns);
            let sums = &mut sums[group * sums_step..][..sums_step];
            if is_narrow {
                pack_narrow(dense, &matrix, shift, (room, layout), sums)?;
            } else {
                dense.pack_panels(&matrix.into(), shift, room, sums);
            }
        }
        Ok(Panels { dense, data, layout, shift, sums, sums_step })
    }

    #[inline(always)]
    pub fn factor(&self, group: usize) -> Factor<'_> {
        let values = Values::Panels(self.layout.over(&self.data[group * self.layout.bytes()..]), self.dense);
        let sums = part_if_any(&self.sums, group * self.sums_step..(group + 1) * self.sums_step);
        Factor { values, offset: (-self.shift).into(), zero_points: &[], sums, remainder: None }
    }

    pub fn bytes(&self) -> usize {
        self.data.bytes() + self.sums.bytes()
    }
}

/// Packs whole words into L1, a piece of a panel at a time, and halves each element from there.
fn pack_narrow(
    dense: &MicroKernels,
    matrix: &Matrix,
    shift: i32,
    (room, layout): (&mut [u8], PanelLayout),
    sums: &mut [i32],
) -> Result {
    const PIECE_WORDS: usize = 128;
    let ([word_stride, panel_stride], group) = (layout.strides(), dense.packing.kr());
    Ok(with_scratch(|mut scratch| {
        let wide = scratch.take::<u32>((PIECE_WORDS + 1) * dense.panel_columns());
        for (columns, panel) in blocks(0..matrix.rows, dense.panel_columns()).zip(room.chunks_mut(panel_stride)) {
            for k in blocks(0..matrix.columns, PIECE_WORDS * group) {
                let (block, sums) = (matrix.block(columns.clone(), k.clone()), sums.get_mut(columns.start..));
                dense.pack_panels(&block.into(), shift, recast(wide), sums.unwrap_or_default());
                // Only a last, short panel was packed with another stride.
                let (lanes, words) = (dense.packing.padded(columns.len()), dense.packing.k_groups(k.len()));
                let run = if 2 * lanes == word_stride { words } else { 1 };
                let targets = panel[k.start / group * word_stride..].chunks_mut(run * word_stride);
                for (from, to) in wide[..words * lanes].chunks_mut(run * lanes).zip(targets) {
                    if group == 1 {
                        from.iter()
                            .zip(to.as_chunks_mut().0)
                            .for_each(|(from, to)| *to = ((from >> 16) as u16).to_ne_bytes());
                    } else {
                        recast::<_, u16>(from).iter().zip(to).for_each(|(from, to)| *to = *from as u8);
                    }
                }
            }
        }
    })?)
}

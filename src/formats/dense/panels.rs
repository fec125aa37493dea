//! Dense weights that are packed ahead of time into NR panels, as the right operand. Elements that the arithmetic would
//! widen are stored *narrow*, at their own size, unless the layer is small.

use super::kernels::{MicroKernels, PanelLayout};
use super::tuning::MOST_WIDENED_BYTES;
use super::{Factor, FactorData};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::formats::source::RawWeights;
use crate::os::{OutOfMemory, with_scratch};
use crate::view::{Element, Layout, Matrix, blocks, part_if_any, recast};

/// The panels of equally sized matrices, one for each group.
pub struct WeightPanels {
    pub dense: &'static MicroKernels,
    data: Buffer<u8>,
    layout: PanelLayout,
    /// What packing added to each integer.
    shift: i32,
    /// For integers: each channel's sum along K. Each group's sums are padded to whole vectors.
    sums: Buffer<i32>,
    sums_step: usize,
}

impl WeightPanels {
    /// The weights are not empty.
    pub fn new(dense: &'static MicroKernels, weights: &RawWeights, groups: usize) -> Result<WeightPanels> {
        let all = weights.matrix();
        let packing = dense.packing;
        let channels = all.rows / groups;
        let k = packing.k_groups(all.columns);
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
        // Narrow floats are only moved, so f16 can pass for bf16, which needs no conversion.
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
        Ok(WeightPanels { dense, data, layout, shift, sums, sums_step })
    }

    #[inline(always)]
    pub fn factor(&self, group: usize) -> Factor<'_> {
        let values = FactorData::Panels(self.layout.over(&self.data[group * self.layout.bytes()..]), self.dense);
        let sums = part_if_any(&self.sums, group * self.sums_step..(group + 1) * self.sums_step);
        Factor { values, offset: (-self.shift).into(), zero_points: &[], sums, remainder: None }
    }

    pub fn bytes(&self) -> usize {
        self.data.bytes() + self.sums.bytes()
    }
}

/// Packs narrow panels. A piece of a panel at a time is packed at full width into L1, and each element is halved from
/// there.
fn pack_narrow(
    dense: &MicroKernels,
    matrix: &Matrix,
    shift: i32,
    (room, layout): (&mut [u8], PanelLayout),
    sums: &mut [i32],
) -> Result {
    const PIECE_GROUPS: usize = 128;
    let [group_stride, panel_stride] = layout.strides();
    let kr = dense.packing.kr();
    Ok(with_scratch(|mut scratch| {
        let wide = scratch.take::<u32>((PIECE_GROUPS + 1) * dense.panel_columns());
        for (columns, panel) in blocks(0..matrix.rows, dense.panel_columns()).zip(room.chunks_mut(panel_stride)) {
            for k in blocks(0..matrix.columns, PIECE_GROUPS * kr) {
                let block = matrix.block(columns.clone(), k.clone());
                let sums = sums.get_mut(columns.start..);
                dense.pack_panels(&block.into(), shift, recast(wide), sums.unwrap_or_default());
                // The piece is contiguous in the panel, unless this is a last, short panel, which was packed with a
                // smaller stride.
                let lanes = dense.packing.padded(columns.len());
                let k_groups = dense.packing.k_groups(k.len());
                let run = if 2 * lanes == group_stride { k_groups } else { 1 };
                let targets = panel[k.start / kr * group_stride..].chunks_mut(run * group_stride);
                for (from, to) in wide[..k_groups * lanes].chunks_mut(run * lanes).zip(targets) {
                    if kr == 1 {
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

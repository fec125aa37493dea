//! Packs one channel's input for a block of outputs, with its padding and with a KR group for each output column.
//!
//! A KR group holds the input under a few neighbouring taps of a kernel row. Groups that lie a whole number of strides
//! apart read the same *phase*, each at its own offset. If `first` is the block's first column of input:
//!
//! ```text
//! phase[p][row][j][slot] = input[row][first + j * stride + (p * taps + slot) * dilation]
//! ```

use super::stencil::Stencil;
use super::{Grouping, Kernels, Taps};
use crate::isa::{Isa, MAX_LANES, kernel};
use crate::os::Scratch;
use crate::pack::im2col::{Geometry, Segment, Shape, Sizes};
use std::ops::Range;

/// The most KR groups in all phases of a block.
const MOST_GROUPS: usize = 1 << 17;
/// Up to this stride, the first taps of four lanes lie within 128 bits, so a byte shuffle can gather them.
const MOST_PICKED_STRIDE: usize = 4;

/// The most output rows in a block of this many columns.
pub fn most_phase_rows(shape: &Shape, columns: usize) -> usize {
    let Shape { kernel, stride, dilation, .. } = *shape;
    let pitch = (columns + (kernel[1] - 1) * dilation[1] / stride[1]).next_multiple_of(MAX_LANES);
    // Each phase has two rows of masks.
    let rows = (MOST_GROUPS / pitch / stride[1].min(kernel[1])).saturating_sub(2);
    rows.checked_sub((kernel[0] - 1) * dilation[0] + 1).map_or(0, |spare| spare / stride[0] + 1)
}

/// The most taps that a KR group of bytes may hold, if one shuffle is to gather it.
pub fn most_taps_in_group(shape: &Shape) -> usize {
    if shape.channels_last || shape.stride[1] > MOST_PICKED_STRIDE {
        usize::MAX
    } else {
        (15 - 3 * shape.stride[1]) / shape.dilation[1] + 1
    }
}

pub struct Phases<'a> {
    kernels: &'a Kernels,
    geometry: &'a Geometry<'a>,
    grouping: Grouping,
    /// This is added to each integer, to give it the signedness that the dot product takes.
    pub shift: i32,
    data: *mut u32,
    /// The KR groups in a row, the rows in a phase, and the number of phases.
    pitch: usize,
    extent: usize,
    count: usize,
    /// The range of rows that are not padding, and the offset of the first within its plane.
    inside: [usize; 2],
    first_row: usize,
    /// The block's first column of input. It is negative if that is padding.
    left: isize,
    /// The bytes from a plane's first load to the end of its last.
    load_span: usize,
    /// Two masks for each vector of a row of each phase. The first keeps the bits that are input. The second is XORed
    /// in, which writes the padding and applies the shift.
    masks: &'a [u32],
    /// The controls of [`Isa::pick_bytes`].
    picks: [[u32; MAX_LANES]; 2],
    /// The address of the first output's input, for each main KR group and then for each excess one.
    inputs: &'a [*const u8],
    outputs: [usize; 2],
}

impl<'a> Phases<'a> {
    /// Makes phases that hold only padding so far. The block has at most `most_phase_rows` rows.
    pub fn new(
        kernels: &'a Kernels,
        geometry: &'a Geometry,
        grouping: Grouping,
        [rows, columns]: [&Range<usize>; 2],
        scratch: &mut Scratch<'a>,
    ) -> Self {
        let (Sizes { element, height, width, .. }, taps, lanes) = (**geometry, grouping.taps, kernels.packing.lanes());
        assert!(
            (grouping.kr == 1) == element.is_float() && taps <= grouping.kr && !rows.is_empty() && !columns.is_empty()
        );
        let (step, k_groups) = (taps * width.dilation, width.kernel.div_ceil(taps));
        let (count, extra) = width.phases(taps);
        let pitch = kernels.packing.padded(columns.len() + extra);
        let (top, left) = (height.source(rows.start, 0), width.source(columns.start, 0));
        let extent = height.span(rows.len());
        let inside = [0, height.input as isize].map(|edge| (edge - top).clamp(0, extent as isize) as usize);

        let shift = kernels.shift(grouping, element);
        let slot = |slot: usize, bits: u32| (bits & u32::MAX >> (32 - 8 * element.size())) << (32 / grouping.kr * slot);
        let (padding, flip) =
            (grouping.in_every_slot(geometry.padding ^ shift as u32), grouping.in_every_slot(shift as u32));
        let (data, masks) = (scratch.take(extent.saturating_mul(count * pitch)), scratch.take(2 * count * pitch));
        for phase in 0..count {
            let phase_data: &mut [u32] = &mut data[phase * extent * pitch..][..extent * pitch];
            phase_data[..inside[0] * pitch].fill(padding);
            phase_data[inside[1] * pitch..].fill(padding);
            for k_group in 0..pitch {
                let first = left + (k_group * width.stride + phase * step) as isize;
                let is_input = |index: &usize| ((first + (index * width.dilation) as isize) as usize) < width.input;
                let kept = (0..taps).filter(is_input).fold(0, |k_group, index| k_group | slot(index, u32::MAX));
                let at = 2 * (phase * pitch + k_group) - (k_group & (lanes - 1));
                (masks[at], masks[at + lanes]) = (kept, (flip & kept) | (padding & !kept));
            }
        }
        let mut picks = [[0; MAX_LANES]; 2];
        for lane in 0..if element.is_float() || width.stride > MOST_PICKED_STRIDE { 0 } else { lanes } {
            let byte = |index: usize| slot(index, (lane % 4 * width.stride + index * width.dilation) as u32);
            (picks[0][lane], picks[1][lane]) = ((lane / 4 * width.stride + lane % 4) as u32, (0..taps).map(byte).sum());
        }
        let (main_groups, data) = (height.kernel * k_groups, data.as_mut_ptr());
        // SAFETY: an address takes the room of a `usize`, and any bits are one.
        let inputs = unsafe {
            std::slice::from_raw_parts_mut(scratch.take::<usize>(2 * main_groups).as_mut_ptr().cast(), 2 * main_groups)
        };
        for k_group in 0..k_groups {
            let first =
                data.wrapping_add(k_group % count * extent * pitch + k_group / count * count * step / width.stride);
            for row in 0..height.kernel {
                inputs[row * k_groups + k_group] =
                    first.wrapping_add(row * height.dilation * pitch).cast_const().cast();
            }
        }
        inputs.copy_within(..main_groups, main_groups);
        let first_row = (top.max(0) as usize).wrapping_mul(geometry.strides().row);
        let last_row = (inside[1] - inside[0]).saturating_sub(1).saturating_mul(geometry.strides().row);
        let last_column = (pitch - lanes) * width.stride + (count - 1) * step;
        let load_bytes = if element.is_float() && width.stride == 2 { 8 * lanes } else { 4 * lanes };
        let load_span = (last_row + last_column) * element.size() + load_bytes;
        let outputs = [rows.len(), columns.len()];
        Phases {
            kernels,
            geometry,
            grouping,
            shift,
            data,
            pitch,
            extent,
            count,
            inside,
            first_row,
            left,
            load_span,
            masks,
            picks,
            inputs,
            outputs,
        }
    }

    /// Convolves some planes of one image, numbered through the whole batch. Their weights start at the input channel
    /// `first`. Each output channel's sums start `stride` after the last one's. Their rows adjoin, and a spare vector
    /// follows them.
    pub fn convolve(
        &mut self,
        planes: Range<usize>,
        (taps, first): (&Taps, usize),
        multiplier: usize,
        sums: &mut [u32],
        stride: usize,
    ) {
        let ([rows, columns], count) = (self.outputs, taps.count());
        assert!(rows * columns + self.kernels.packing.lanes() <= stride);
        let weights = taps.checked(multiplier, first + planes.len()).wrapping_add(first);
        let mut stencil = Stencil {
            inputs: self.inputs[..count].as_ptr(),
            input_stride: 4 * self.geometry.height.stride * self.pitch,
            taps: count,
            weights,
            tap_stride: 4 * taps.stride,
            rows,
            columns,
            sums: sums[..planes.len().saturating_mul(multiplier).saturating_mul(stride)].as_mut_ptr().cast(),
            fused: None,
            sums_stride: 4 * columns,
        };
        let (fill, multiply) = (self.kernels.fill_phases, self.kernels.one_channel[self.grouping.kr / 2]);
        let start = self.geometry.plane_start(planes.start);
        for input in 0..planes.len() {
            fill(self, start.wrapping_add(input * self.geometry.strides().channel));
            for output_index in 0..multiplier {
                // SAFETY: `new` sized the phases for these outputs and inputs, and scratch has a vector to spare after
                // them. The weights and the sums were checked for every channel.
                unsafe {
                    (stencil.weights, stencil.taps) = (weights.add(output_index * count * taps.stride + input), count);
                    // Most channels have no excess.
                    while stencil.taps > taps.main_groups && *stencil.weights.add((stencil.taps - 1) * taps.stride) == 0
                    {
                        stencil.taps -= 1;
                    }
                    multiply(&stencil);
                    stencil.sums = stencil.sums.add(4 * stride);
                }
            }
        }
    }

    /// Packs the plane that starts at this element of the tensor.
    pub(super) fn fill<S: Isa>(&mut self, isa: S, plane: usize) {
        if self.inside[0] == self.inside[1] {
            return;
        }
        let size = self.geometry.element.size();
        let row = self.geometry.as_ptr().wrapping_add(plane.wrapping_add(self.first_row).wrapping_mul(size));
        // SAFETY: that row is not padding, and loads go unchecked only if its segment holds them all.
        unsafe {
            let segment = self.geometry.segment_at(row);
            if segment.holds(row.wrapping_offset(self.left * size as isize), self.load_span) {
                kernel!(isa, self.fill_rows::<S, false>(isa, row, segment))
            } else {
                kernel!(isa, self.fill_rows::<S, true>(isa, row, segment))
            }
        }
    }

    /// # Safety
    /// `row` is a plane's first row in the block, and lies in `segment`. Unless `CHECKED`, so do all of the loads.
    #[inline(always)]
    unsafe fn fill_rows<S: Isa, const CHECKED: bool>(&self, isa: S, row: *const u8, segment: Segment) {
        // SAFETY: the contract is the same.
        unsafe {
            match (self.grouping.kr, self.geometry.width.stride) {
                (1, 1) => self.fill_as::<S, 4, 1, CHECKED>(isa, row, segment),
                (1, 2) => self.fill_as::<S, 4, 2, CHECKED>(isa, row, segment),
                (1, _) => self.fill_as::<S, 4, 0, CHECKED>(isa, row, segment),
                (_, ..=MOST_PICKED_STRIDE) => self.fill_as::<S, 1, 1, CHECKED>(isa, row, segment),
                _ => self.fill_as::<S, 1, 0, CHECKED>(isa, row, segment),
            }
        }
    }

    /// Makes each vector of KR groups from `LOADS` vectors of `SIZE`-byte elements. If `LOADS` is 0, it uses scalar
    /// loads.
    ///
    /// # Safety
    /// As for `fill_rows`.
    #[inline(always)]
    unsafe fn fill_as<S: Isa, const SIZE: usize, const LOADS: usize, const CHECKED: bool>(
        &self,
        isa: S,
        first_row: *const u8,
        segment: Segment,
    ) {
        let Phases { pitch, extent, inside, grouping, geometry, data, left, .. } = *self;
        assert!(self.kernels.packing.lanes() == S::LANES);
        let (width, row_bytes, mut masks) = (geometry.width, geometry.strides().row * SIZE, self.masks.as_ptr());
        let is_one_segment = !CHECKED || geometry.rows_adjoin();
        // SAFETY: each row is read only within its segment, and `new` made room for these vectors and their masks.
        unsafe {
            let picks = [isa.load(&self.picks[0]), isa.load(&self.picks[1])];
            for phase in 0..self.count {
                for vector in 0..pitch / S::LANES {
                    let column = vector * S::LANES * width.stride + phase * grouping.taps * width.dilation;
                    let (offset, mut row) = (column.wrapping_add_signed(left).wrapping_mul(SIZE), first_row);
                    let mut to = data.wrapping_add((phase * extent + inside[0]) * pitch + vector * S::LANES);
                    let (kept, flipped) = (isa.load(masks), isa.load(masks.add(S::LANES)));
                    for _ in inside[0]..inside[1] {
                        let segment = if is_one_segment { segment } else { geometry.segment_at(row) };
                        let (from, mut loaded) = (row.wrapping_add(offset), [isa.zero(); 2]);
                        for load in 0..LOADS {
                            let from = from.wrapping_add(load * S::BYTES);
                            loaded[load] = if CHECKED { segment.load(isa, from) } else { isa.load(from) };
                        }
                        let k_groups = match LOADS {
                            0 => isa.load(gather_scalar(geometry, segment, grouping, from, S::LANES).as_ptr()),
                            1 if SIZE == 4 => loaded[0],
                            1 => isa.pick_bytes(loaded[0], picks[0], picks[1]),
                            _ => isa.even_elements::<4>(loaded[0], loaded[1]),
                        };
                        isa.store(to, isa.xor(isa.and(k_groups, kept), flipped));
                        (row, to) = (row.wrapping_add(row_bytes), to.wrapping_add(pitch));
                    }
                    masks = masks.add(2 * S::LANES);
                }
            }
        }
    }
}

/// Gathers a vector of KR groups from this address. Elements outside the segment are not read, and give zeros.
#[inline(never)]
fn gather_scalar(
    sizes: &Sizes,
    Segment(bytes): Segment,
    grouping: Grouping,
    from: *const u8,
    lanes: usize,
) -> [u32; MAX_LANES] {
    let (Sizes { element, width, .. }, mut k_groups) = (*sizes, [0u32; MAX_LANES]);
    let (first, mask) = (from.addr().wrapping_sub(bytes.as_ptr().addr()), u32::MAX >> (32 - 8 * element.size()));
    for lane in 0..lanes {
        for slot in 0..grouping.taps {
            let at = first.wrapping_add((lane * width.stride + slot * width.dilation) * element.size());
            if at < bytes.len() {
                k_groups[lane] |= (element.word(&bytes[at..]) & mask) << (32 / grouping.kr * slot);
            }
        }
    }
    k_groups
}

//! Packs weights in the permute-indexed layout that [`super::kernel`] describes.
//!
//! Packing is greedy. Each window starts at the first non-zero that is left in any lane, and every lane takes as many
//! as it can. A panel has as many steps as its fullest lane needs. So if the channels differ much in their number of
//! non-zeros, they are first sorted by it, within blocks of `SORTED_OUTPUTS`.

use super::driver::Driver;
use super::kernel::{MOST_NR, StepLayout, Steps};
use super::{Kernels, SORTED_OUTPUTS};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::formats::layer::Layer;
use crate::formats::source::{List, PIECE_K, WeightSource};
use crate::formats::{Format, PackedWeights, Products, Request};
use crate::os::{OutOfMemory, Threads, with_scratch};
use crate::tasks::Path;
use crate::view::{Element, blocks};
use std::hint::select_unpredictable;
use std::ops::Range;

/// The layout and the size that some weights will have once they are packed.
#[derive(Clone, Copy)]
pub struct PackingPlan {
    step_layout: StepLayout,
    element: Element,
    groups: usize,
    channels: usize,
    is_sorted: bool,
    /// The number of pairs of steps.
    pub pairs: usize,
}

impl PackingPlan {
    /// Returns a plan whose size is a lower bound, because it assumes that every slot is filled.
    pub fn lower_bound(kernels: &Kernels, request: &Request) -> PackingPlan {
        let Request { weights, groups, nonzeros: entries, .. } = *request;
        let layout = weights.layout();
        let step_layout = kernels.get(weights.layout().element.is_float()).step_layout;
        let element = if layout.element.is_float() { layout.element } else { Element::I8 };
        PackingPlan {
            step_layout,
            element,
            groups,
            channels: layout.rows / groups,
            is_sorted: false,
            pairs: entries / (2 * step_layout.nr * step_layout.slots),
        }
    }

    /// Sorts the channels if that saves more steps than it costs. Putting a row's sums back in order costs about one
    /// step for each channel (measured on Zen 3).
    pub fn sorted_if_it_pays(self, weights: &dyn WeightSource) -> PackingPlan {
        let (step_layout, mut saved) = (self.step_layout, 0);
        let fewest = weights.layout().columns / step_layout.window;
        let steps = |keys: &[u64]| {
            keys.chunks(step_layout.nr)
                .map(|keys| fewest.max((keys.iter().fold(0, |a, &b| b.max(a)) >> 8) as usize / step_layout.slots))
                .sum::<usize>()
        };
        for block in self.blocks() {
            let keys = &mut keys(weights, block.clone())[..block.len()];
            saved += steps(keys);
            keys.sort_unstable();
            keys.reverse();
            saved -= steps(keys);
        }
        PackingPlan { is_sorted: saved > self.groups * self.channels, ..self }
    }

    /// Returns the plan with its exact size, from a dry run of the packing.
    pub fn counted(self, request: &Request) -> Result<PackingPlan> {
        let mut pairs = 0;
        self.for_each_panel(request, |_, builder| pairs += builder.build::<false>(&mut Arrays::default()).div_ceil(2))?;
        Ok(PackingPlan { pairs, ..self })
    }

    pub fn bytes(&self) -> usize {
        let [step, indices] = self.step_layout.bytes(self.element);
        self.pairs * (2 * step + indices + 2 * size_of::<u16>())
    }

    fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        blocks(0..self.groups * self.channels, self.channels).flat_map(|group| blocks(group, SORTED_OUTPUTS))
    }

    /// Calls `visit` for each panel, with the panel's position within its block and with its channels.
    fn for_each_panel(&self, request: &Request, mut visit: impl FnMut(usize, &mut PanelBuilder)) -> Result {
        let Request { weights, compressor, .. } = *request;
        Ok(with_scratch(|mut scratch| {
            let mut scratch = scratch.rest();
            let lists = [(); MOST_NR].map(|_| List::new(compressor, PIECE_K, self.element.is_float(), &mut scratch));
            let mut builder = PanelBuilder { plan: self, weights, lists, channels: [0; _], count: 0, sums: [0; _] };
            for block in self.blocks() {
                let mut order: [u64; SORTED_OUTPUTS] = std::array::from_fn(|index| index as u64);
                if self.is_sorted {
                    order = keys(weights, block.clone());
                    order[..block.len()].sort_unstable_by(|a, b| b.cmp(a));
                }
                for own in blocks(0..block.len(), self.step_layout.nr) {
                    builder.count = own.len();
                    builder
                        .channels
                        .iter_mut()
                        .zip(&order[own.clone()])
                        .for_each(|(to, &key)| *to = block.start + usize::from(key as u8));
                    visit(own.start, &mut builder);
                }
            }
        })?)
    }
}

/// Returns a sort key for each channel of a block: its number of non-zeros, above a low byte with its index in the
/// block.
fn keys(weights: &dyn WeightSource, block: Range<usize>) -> [u64; SORTED_OUTPUTS] {
    std::array::from_fn(|index| {
        if index < block.len() { (weights.nonzeros(block.start + index) as u64) << 8 | index as u64 } else { 0 }
    })
}

pub struct PermuteWeights {
    kernels: &'static Kernels,
    plan: PackingPlan,
    k: usize,
    ends: Buffer<u32>,
    weights: Buffer<u8>,
    indices: Buffer<u8>,
    starts: Buffer<u16>,
    places: Buffer<u8>,
    sums: Buffer<i32>,
}

impl PermuteWeights {
    /// `plan` must have been counted for these weights, and K is from 1 to 2^16.
    pub fn new(kernels: &'static Kernels, request: &Request, plan: PackingPlan) -> Result<PermuteWeights> {
        let PackingPlan { step_layout, element, groups, channels, pairs, .. } = plan;
        let k = request.layer.k;
        assert!(k <= 1 << 16);
        u32::try_from(pairs).map_err(|_| OutOfMemory)?;
        let [step_bytes, index_bytes] = step_layout.bytes(element);
        let mut weights = Buffer::zeroed(2 * pairs * step_bytes)?;
        let mut indices = Buffer::zeroed(pairs * index_bytes)?;
        let mut starts = Buffer::zeroed(2 * pairs)?;
        let mut ends = Buffer::zeroed(groups * channels.div_ceil(step_layout.nr) + 1)?;
        let mut places = Buffer::zeroed(if plan.is_sorted { groups * channels } else { 0 })?;
        let mut sums = Buffer::zeroed(if element.is_float() { 0 } else { groups * channels })?;
        let mut panel = 0;
        plan.for_each_panel(request, |first_lane, builder| {
            let pair = ends[panel] as usize;
            let weights = &mut weights[2 * pair * step_bytes..];
            let indices = &mut indices[pair * index_bytes..];
            let steps = builder.build::<true>(&mut Arrays { weights, indices, starts: &mut starts[2 * pair..] });
            panel += 1;
            ends[panel] = (pair + steps.div_ceil(2)) as u32;
            for (lane, &channel) in builder.channels[..builder.count].iter().enumerate() {
                places.get_mut(channel).into_iter().for_each(|place| *place = (first_lane + lane) as u8);
                sums.get_mut(channel).into_iter().for_each(|sum| *sum = builder.sums[lane]);
            }
        })?;
        Ok(PermuteWeights { kernels, plan, k, ends, weights, indices, starts, places, sums })
    }
}

impl PackedWeights for PermuteWeights {
    fn format(&self) -> Format {
        Format::Windows
    }

    fn multiply(&self, threads: &Threads, layer: &Layer, Products { inputs, outputs, .. }: Products) -> Result<Path> {
        let (PackingPlan { step_layout, element, .. }, k) = (self.plan, self.k);
        // SAFETY: `new` wrote the panels one after another within the arrays, and kept every window within this reach.
        let steps = unsafe {
            Steps::new(
                step_layout,
                element,
                k.max(step_layout.window),
                &self.ends,
                [&self.weights, &self.indices],
                &self.starts,
            )
        };
        // A step takes about two cycles for each row, and the epilogue two for each vector.
        let per_row = (4 * self.plan.pairs + 2 * self.ends.len()) / outputs.groups;
        let cycles = (outputs.matrices.count() * outputs.matrices.rows) as f32 * per_row as f32;
        let (kernels, input_offset) = (self.kernels, -layer.input_zero_point);
        Driver { kernels, k, inputs, input_offset, steps, places: &self.places, sums: &self.sums }
            .multiply(threads, cycles, outputs)
    }

    fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.ends.bytes()
            + self.weights.bytes()
            + self.indices.bytes()
            + self.starts.bytes()
            + self.places.bytes()
            + self.sums.bytes()
    }
}

/// The zeroed arrays that one panel's steps are written to.
#[derive(Default)]
struct Arrays<'a> {
    weights: &'a mut [u8],
    indices: &'a mut [u8],
    starts: &'a mut [u16],
}

/// The channels of one panel, while it is being packed.
struct PanelBuilder<'a> {
    plan: &'a PackingPlan,
    weights: &'a dyn WeightSource,
    lists: [List<'a>; MOST_NR],
    channels: [usize; MOST_NR],
    count: usize,
    sums: [i32; MOST_NR],
}

/// The sentinel that follows the last entry of a list. It lies in no window.
const NO_POSITION: u16 = u16::MAX;

impl PanelBuilder<'_> {
    /// Returns the panel's number of steps. With `WRITE`, it also stores them.
    fn build<const WRITE: bool>(&mut self, arrays: &mut Arrays) -> usize {
        let step_layout = self.plan.step_layout;
        let k = self.weights.layout().columns;
        let mut steps = 0;
        self.sums = [0; _];
        for piece in blocks(0..k, PIECE_K) {
            for (lane, list) in self.lists[..self.count].iter_mut().enumerate() {
                list.fill(self.weights, self.channels[lane], piece.clone());
                list.positions[list.count..][..4].fill(NO_POSITION);
                self.sums[lane] = self.sums[lane].wrapping_add(if WRITE { list.sum() } else { 0 });
            }
            // No load may run past the end of a row, so the last windows start early, perhaps even before the piece.
            let bounds = [piece.start, k.saturating_sub(step_layout.window)];
            steps = match self.plan.element {
                Element::I8 if step_layout.is_paired => self.take_steps::<WRITE, 4, 1, true>(arrays, bounds, steps),
                Element::I8 => self.take_steps::<WRITE, 4, 1, false>(arrays, bounds, steps),
                Element::Bf16 | Element::F16 => self.take_steps::<WRITE, 1, 2, false>(arrays, bounds, steps),
                _ => self.take_steps::<WRITE, 1, 4, false>(arrays, bounds, steps),
            };
        }
        steps
    }

    /// Turns the lists of one piece of K into steps, numbered from `step`, and returns the next number. Each weight has
    /// `SIZE` bytes.
    fn take_steps<const WRITE: bool, const SLOTS: usize, const SIZE: usize, const PAIRED: bool>(
        &self,
        arrays: &mut Arrays,
        [origin, last_start]: [usize; 2],
        mut step: usize,
    ) -> usize {
        let (step_layout, count) = (self.plan.step_layout, self.count.min(MOST_NR));
        // These are the entries of each list that no step has taken yet.
        let mut rests = self.lists.each_ref().map(|list| (&list.positions[..], &list.values[..]));
        let mut first = rests[..count].iter().map(|rest| rest.0[0]).fold(NO_POSITION, u16::min);
        while first != NO_POSITION {
            let start = last_start.min(origin + usize::from(first));
            let mut weights = [[[0; SIZE]; SLOTS]; MOST_NR];
            let mut indices = [[0u8; SLOTS]; MOST_NR];
            first = NO_POSITION;
            for lane in 0..count {
                let (positions, entries) = rests[lane];
                assert!(positions.len() > SLOTS && entries.len() > SLOTS);
                let (mut values, mut offsets, mut inside) = ([0; 8], [0; 8], 0);
                for slot in 0..SLOTS {
                    let offset = origin + usize::from(positions[slot]) - start;
                    let is_inside = offset < step_layout.window;
                    (values[slot], offsets[slot]) =
                        select_unpredictable(is_inside, (entries[slot], offset as u8), (0, 0));
                    inside += usize::from(is_inside);
                }
                let (order, most) = if PAIRED { pairing(&values) } else { ([0, 1, 2, 3], 4) };
                let taken = inside.min(most.into());
                (rests[lane], first) = ((&positions[taken..], &entries[taken..]), first.min(positions[taken]));
                for slot in 0..if WRITE { SLOTS } else { 0 } {
                    let value = values[usize::from(order[slot] % 8)];
                    let bytes = if SIZE == 2 { self.plan.element.narrowed(value) } else { value.to_le_bytes() };
                    weights[lane][slot].copy_from_slice(&bytes[..SIZE]);
                    indices[lane][slot] = offsets[usize::from(order[slot] % 8)];
                }
            }
            if WRITE {
                let slots = step_layout.nr * SLOTS;
                let pair_bytes = step_layout.bytes(self.plan.element)[1];
                arrays.starts[step] = start as u16;
                arrays.weights[step * slots * SIZE..][..slots * SIZE]
                    .copy_from_slice(&weights.as_flattened().as_flattened()[..slots * SIZE]);
                let pair = &mut arrays.indices[step / 2 * pair_bytes..][..pair_bytes];
                step_layout.put_indices(pair, step % 2 == 1, &indices.as_flattened()[..slots]);
            }
            step += 1;
        }
        step
    }
}

/// Arranges a lane's next four weights so that no pair clashes. Two weights clash if the sum of their products with u8
/// could saturate an i16. Returns the weight for each slot, where 4 means none, and how many weights were taken.
#[inline(always)]
fn pairing(values: &[u32; 8]) -> ([u8; 4], u8) {
    const COUPLES: [[usize; 2]; 6] = [[0, 1], [2, 3], [0, 2], [1, 3], [0, 3], [1, 2]];
    /// The arrangements from best to worst. The last field is a mask of the `COUPLES` that each one forms.
    const CHOICES: [([u8; 4], u8, usize); 7] = [
        ([0, 1, 2, 3], 4, 0b11),
        ([0, 2, 1, 3], 4, 0b1100),
        ([0, 3, 1, 2], 4, 0b11_0000),
        ([0, 1, 2, 4], 3, 0b1),
        ([0, 2, 1, 4], 3, 0b100),
        ([1, 2, 0, 4], 3, 0b10_0000),
        ([0, 4, 1, 4], 2, 0),
    ];
    static BEST: [([u8; 4], u8); 64] = {
        let (mut best, mut clashes, mut choice) = ([([0; 4], 0); 64], 0, 0);
        while clashes < 64 {
            let (order, taken, couples) = CHOICES[choice];
            best[clashes] = (order, taken);
            (clashes, choice) = if clashes & couples == 0 { (clashes + 1, 0) } else { (clashes, choice + 1) };
        }
        best
    };
    let clash = |[a, b]: [usize; 2]| usize::from(values[a].wrapping_add(values[b]).wrapping_add(128) > 256);
    BEST[COUPLES.iter().rev().fold(0, |clashes, &couple| 2 * clashes + clash(couple))]
}

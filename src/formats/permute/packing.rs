//! The window format, whose steps `kernels::window` describes, and its builder.
//!
//! The builder is greedy: each window starts at the first non-zero that is left in any lane, and every lane takes what it
//! can. A sheaf has as many steps as its busiest lane needs, so an uneven layer's channels are sorted within blocks.

use super::driver::Product;
use super::kernel::{MOST_NR, StepForm, Steps};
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

/// What the format of some weights would be.
#[derive(Clone, Copy)]
pub struct Plan {
    form: StepForm,
    element: Element,
    groups: usize,
    channels: usize,
    is_sorted: bool,
    /// Of steps.
    pub pairs: usize,
}

impl Plan {
    /// A plan that no weights with so many entries can better.
    pub fn at_best(kernels: &Kernels, request: &Request) -> Plan {
        let Request { weights, groups, nonzeros: entries, .. } = *request;
        let (layout, form) = (weights.layout(), kernels.get(weights.layout().element.is_float()).form);
        let element = if layout.element.is_float() { layout.element } else { Element::I8 };
        Plan {
            form,
            element,
            groups,
            channels: layout.rows / groups,
            is_sorted: false,
            pairs: entries / (2 * form.lanes * form.slots),
        }
    }

    /// Putting each row's sums back in order costs about a step for each channel (measured on Zen 3).
    pub fn sorted_if_it_pays(self, weights: &dyn WeightSource) -> Plan {
        let (form, mut saved) = (self.form, 0);
        let fewest = weights.layout().columns / form.window;
        let steps = |keys: &[u64]| {
            keys.chunks(form.lanes)
                .map(|keys| fewest.max((keys.iter().fold(0, |a, &b| b.max(a)) >> 8) as usize / form.slots))
                .sum::<usize>()
        };
        for block in self.blocks() {
            let keys = &mut keys(weights, block.clone())[..block.len()];
            saved += steps(keys);
            keys.sort_unstable();
            keys.reverse();
            saved -= steps(keys);
        }
        Plan { is_sorted: saved > self.groups * self.channels, ..self }
    }

    /// The plan with its true size, from a dry run of the packing.
    pub fn counted(self, request: &Request) -> Result<Plan> {
        let mut pairs = 0;
        self.for_each_panel(request, |_, lanes| pairs += lanes.build::<false>(&mut Arrays::default()).div_ceil(2))?;
        Ok(Plan { pairs, ..self })
    }

    pub fn bytes(&self) -> usize {
        let [step, indices] = self.form.bytes(self.element);
        self.pairs * (2 * step + indices + 2 * size_of::<u16>())
    }

    fn blocks(&self) -> impl Iterator<Item = Range<usize>> {
        blocks(0..self.groups * self.channels, self.channels).flat_map(|group| blocks(group, SORTED_OUTPUTS))
    }

    /// Gives each sheaf's first lane within its block, and its channels.
    fn for_each_panel(&self, request: &Request, mut visit: impl FnMut(usize, &mut Lanes)) -> Result {
        let Request { weights, compressor, .. } = *request;
        Ok(with_scratch(|mut scratch| {
            let mut scratch = scratch.rest();
            let lists = [(); MOST_NR].map(|_| List::new(compressor, PIECE_K, self.element.is_float(), &mut scratch));
            let mut lanes = Lanes { plan: self, weights, lists, channels: [0; _], count: 0, sums: [0; _] };
            for block in self.blocks() {
                let mut order: [u64; SORTED_OUTPUTS] = std::array::from_fn(|index| index as u64);
                if self.is_sorted {
                    order = keys(weights, block.clone());
                    order[..block.len()].sort_unstable_by(|a, b| b.cmp(a));
                }
                for own in blocks(0..block.len(), self.form.lanes) {
                    lanes.count = own.len();
                    lanes
                        .channels
                        .iter_mut()
                        .zip(&order[own.clone()])
                        .for_each(|(to, &key)| *to = block.start + usize::from(key as u8));
                    visit(own.start, &mut lanes);
                }
            }
        })?)
    }
}

/// For each channel of a block: its number of non-zeros, and in the low byte its place.
fn keys(weights: &dyn WeightSource, block: Range<usize>) -> [u64; SORTED_OUTPUTS] {
    std::array::from_fn(|index| {
        if index < block.len() { (weights.nonzeros(block.start + index) as u64) << 8 | index as u64 } else { 0 }
    })
}

pub struct PermuteWeights {
    kernels: &'static Kernels,
    plan: Plan,
    k: usize,
    ends: Buffer<u32>,
    weights: Buffer<u8>,
    indices: Buffer<u8>,
    starts: Buffer<u16>,
    places: Buffer<u8>,
    sums: Buffer<i32>,
}

impl PermuteWeights {
    /// The plan was counted for these weights, whose depth is from 1 to 2^16.
    pub fn new(kernels: &'static Kernels, request: &Request, plan: Plan) -> Result<PermuteWeights> {
        let (Plan { form, element, groups, channels, pairs, .. }, k) = (plan, request.layer.k);
        assert!(k <= 1 << 16);
        u32::try_from(pairs).map_err(|_| OutOfMemory)?;
        let [step_bytes, index_bytes] = form.bytes(element);
        let (mut weights, mut indices) =
            (Buffer::zeroed(2 * pairs * step_bytes)?, Buffer::zeroed(pairs * index_bytes)?);
        let (mut starts, mut ends) =
            (Buffer::zeroed(2 * pairs)?, Buffer::zeroed(groups * channels.div_ceil(form.lanes) + 1)?);
        let mut places = Buffer::zeroed(if plan.is_sorted { groups * channels } else { 0 })?;
        let (mut sums, mut panel) = (Buffer::zeroed(if element.is_float() { 0 } else { groups * channels })?, 0);
        plan.for_each_panel(request, |first_lane, lanes| {
            let pair = ends[panel] as usize;
            let (weights, indices) = (&mut weights[2 * pair * step_bytes..], &mut indices[pair * index_bytes..]);
            let steps = lanes.build::<true>(&mut Arrays { weights, indices, starts: &mut starts[2 * pair..] });
            panel += 1;
            ends[panel] = (pair + steps.div_ceil(2)) as u32;
            for (lane, &channel) in lanes.channels[..lanes.count].iter().enumerate() {
                places.get_mut(channel).into_iter().for_each(|place| *place = (first_lane + lane) as u8);
                sums.get_mut(channel).into_iter().for_each(|sum| *sum = lanes.sums[lane]);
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
        let (Plan { form, element, .. }, k) = (self.plan, self.k);
        // SAFETY: `new` wrote each sheaf's pairs after the last's, within the arrays, and kept every window within that reach.
        let steps = unsafe {
            Steps::new(form, element, k.max(form.window), &self.ends, [&self.weights, &self.indices], &self.starts)
        };
        // A step takes about two cycles for each row, and the epilogue two for each vector.
        let per_row = (4 * self.plan.pairs + 2 * self.ends.len()) / outputs.groups;
        let cycles = (outputs.matrices.count() * outputs.matrices.rows) as f32 * per_row as f32;
        let (kernels, input_offset) = (self.kernels, -layer.input_zero_point);
        Product { kernels, k, inputs, input_offset, steps, places: &self.places, sums: &self.sums }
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

/// Zeroed room for one sheaf's steps.
#[derive(Default)]
struct Arrays<'a> {
    weights: &'a mut [u8],
    indices: &'a mut [u8],
    starts: &'a mut [u16],
}

/// The channels of one sheaf.
struct Lanes<'a> {
    plan: &'a Plan,
    weights: &'a dyn WeightSource,
    lists: [List<'a>; MOST_NR],
    channels: [usize; MOST_NR],
    count: usize,
    sums: [i32; MOST_NR],
}

/// Follows the last entry of a list, and is in no window.
const NO_POSITION: u16 = u16::MAX;

impl Lanes<'_> {
    /// Counts the steps, and with `WRITE` stores them.
    fn build<const WRITE: bool>(&mut self, arrays: &mut Arrays) -> usize {
        let (form, k, mut steps) = (self.plan.form, self.weights.layout().columns, 0);
        self.sums = [0; _];
        for piece in blocks(0..k, PIECE_K) {
            for (lane, list) in self.lists[..self.count].iter_mut().enumerate() {
                list.fill(self.weights, self.channels[lane], piece.clone());
                list.positions[list.count..][..4].fill(NO_POSITION);
                self.sums[lane] = self.sums[lane].wrapping_add(if WRITE { list.sum() } else { 0 });
            }
            // No load may leave a row, so the last windows start early, and perhaps before the piece.
            let bounds = [piece.start, k.saturating_sub(form.window)];
            steps = match self.plan.element {
                Element::I8 if form.is_paired => self.take_steps::<WRITE, 4, 1, true>(arrays, bounds, steps),
                Element::I8 => self.take_steps::<WRITE, 4, 1, false>(arrays, bounds, steps),
                Element::Bf16 | Element::F16 => self.take_steps::<WRITE, 1, 2, false>(arrays, bounds, steps),
                _ => self.take_steps::<WRITE, 1, 4, false>(arrays, bounds, steps),
            };
        }
        steps
    }

    /// Empties the lists of a piece into steps from `step` on, for weights of `SIZE` bytes.
    fn take_steps<const WRITE: bool, const SLOTS: usize, const SIZE: usize, const PAIRED: bool>(
        &self,
        arrays: &mut Arrays,
        [origin, last_start]: [usize; 2],
        mut step: usize,
    ) -> usize {
        let (form, count) = (self.plan.form, self.count.min(MOST_NR));
        // What is left of each list.
        let mut rests = self.lists.each_ref().map(|list| (&list.positions[..], &list.values[..]));
        let mut first = rests[..count].iter().map(|rest| rest.0[0]).fold(NO_POSITION, u16::min);
        while first != NO_POSITION {
            let start = last_start.min(origin + usize::from(first));
            let (mut weights, mut indices) = ([[[0; SIZE]; SLOTS]; MOST_NR], [[0u8; SLOTS]; MOST_NR]);
            first = NO_POSITION;
            for lane in 0..count {
                let (positions, entries) = rests[lane];
                assert!(positions.len() > SLOTS && entries.len() > SLOTS);
                let (mut values, mut offsets, mut inside) = ([0; 8], [0; 8], 0);
                for slot in 0..SLOTS {
                    let offset = origin + usize::from(positions[slot]) - start;
                    let is_inside = offset < form.window;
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
                let (slots, pair_bytes) = (form.lanes * SLOTS, form.bytes(self.plan.element)[1]);
                arrays.starts[step] = start as u16;
                arrays.weights[step * slots * SIZE..][..slots * SIZE]
                    .copy_from_slice(&weights.as_flattened().as_flattened()[..slots * SIZE]);
                let pair = &mut arrays.indices[step / 2 * pair_bytes..][..pair_bytes];
                form.put_indices(pair, step % 2 == 1, &indices.as_flattened()[..slots]);
            }
            step += 1;
        }
        step
    }
}

/// For a lane's next four weights: which goes to each slot, where 4 is none, and how many of the first are taken. Two
/// clash if their products with u8 could saturate an i16.
#[inline(always)]
fn pairing(values: &[u32; 8]) -> ([u8; 4], u8) {
    const COUPLES: [[usize; 2]; 6] = [[0, 1], [2, 3], [0, 2], [1, 3], [0, 3], [1, 2]];
    /// From best to worst, each with the couples that it makes, as bits.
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

//! Runs a layer as matrix products on the dense or the sparse engine, and keeps the weights that each one reads.

use super::Path;
use super::layer::{Layer, Parameters};
use crate::buffer::Buffer;
use crate::dense::{self, Factor, Prepacked, SmallLayer};
use crate::epilogue::{Output, Rule};
use crate::error::Result;
use crate::isa::Level;
use crate::isa::tuning::{Costs, MOST_DENSITY_FOR_ONE_COPY, THIN_ROWS};
use crate::matrix::{Operand, View};
use crate::sparse::{self, Compressed, Uncompressed};
use crate::threads::Threads;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Strategy {
    Auto,
    Dense,
    Sparse,
}

/// A layer's run as products: one for each image and group, of `pixels` by the group's output channels.
#[derive(Clone, Copy)]
pub struct Products<'a> {
    pub images: usize,
    pub groups: usize,
    pub pixels: usize,
    pub input: Operand<'a>,
    /// Bytes from one image's input to the next's, and from one group's.
    pub input_steps: [usize; 2],
    pub output: *mut u8,
    /// Elements from one line of the output to the next.
    pub output_stride: usize,
    /// The output's lines are pixels, and there is one image. Otherwise they are channels.
    pub channels_last: bool,
}

// SAFETY: threads write disjoint parts of the output.
unsafe impl Sync for Products<'_> {}

impl<'a> Products<'a> {
    /// One product's group, input and output.
    #[inline]
    pub fn item(&self, layer: &Layer, item: usize) -> (usize, Operand<'a>, Output) {
        let (image, group) = if self.groups == 1 { (item, 0) } else { (item / self.groups, item % self.groups) };
        let first = if group == 0 { 0 } else { group * (layer.channels / self.groups) };
        let data = self.input.view.data.wrapping_add(image * self.input_steps[0] + group * self.input_steps[1]);
        let offset = if self.channels_last { first } else { (image * layer.channels + first) * self.output_stride };
        let output = layer.output(
            self.output.wrapping_add(offset * layer.rule.element_size()),
            self.output_stride,
            first,
            self.channels_last,
        );
        (group, Operand { view: View { data, ..self.input.view }, ..self.input }, output)
    }

    /// # Safety
    /// The input and the output have these sizes. The weights are `packed` for this level and layout, or else are the
    /// layer's own.
    pub unsafe fn run_dense(
        &self,
        level: Level,
        threads: &Threads,
        layer: &Layer,
        packed: Option<&Prepacked>,
    ) -> Result<Path> {
        let channels = layer.channels / self.groups;
        // An i32 output wraps in any case.
        let wide = layer.wide && !matches!(layer.rule, Rule::Sum(_));
        let product = |item| {
            let (group, input, output) = self.item(layer, item);
            let weights = (
                Factor { packed: packed.map(|packed| packed.matrix(group)), ..layer.weights_from(group * channels) },
                channels,
            );
            let input = (Factor::new(input, (-layer.input_zero_point).into()), self.pixels);
            let ((left, rows), (right, columns)) = if self.channels_last { (input, weights) } else { (weights, input) };
            dense::Product { rows, columns, depth: layer.depth, left, right, output, wide }
        };
        // SAFETY: the caller's promise.
        unsafe { dense::Product::run(level, threads, self.images * self.groups, &product) }
    }

    /// # Safety
    /// The input and the output have these sizes, and the weights are the layer's.
    unsafe fn run_sparse(&self, level: Level, threads: &Threads, layer: &Layer, weights: &Compressed) -> Result<Path> {
        let channels = layer.channels / self.groups;
        let product = |item| {
            let (group, right, output) = self.item(layer, item);
            let row_sums = weights.sums.as_ptr().wrapping_add(group * channels);
            let output = if self.channels_last { output.swapped() } else { output };
            (
                group * channels,
                sparse::Product { depth: layer.depth, right, right_offset: -layer.input_zero_point, row_sums, output },
            )
        };
        // SAFETY: the caller's promise.
        unsafe { weights.multiply(level, threads, [self.images * self.groups, channels, self.pixels], &product) }
    }
}

/// What a prepared operator will be asked to do.
#[derive(Clone, Copy)]
pub struct Use {
    pub groups: usize,
    pub channels_last: bool,
    /// It is a linear layer, whose runs may have any number of rows. A convolution is taken to have many pixels.
    pub few_pixels: bool,
}

/// A layer with its own copies of everything, in the forms that its engines read.
pub struct Prepared {
    pub level: Level,
    pub layer: Layer,
    /// The share of weights that are not zero.
    pub density: f64,
    parameters: Parameters,
    costs: Costs,
    /// The weights as they came, if some path reads them so.
    raw: Option<Buffer<u8>>,
    packed: Option<Prepacked>,
    sparse: Option<Compressed>,
}

/// A typical number of pixels, for which set-up costs have faded.
pub const MANY_PIXELS: usize = 128;

impl Prepared {
    /// With `own_dense_path`, the caller has a better dense path than the engine, and makes its own weights for it.
    ///
    /// # Safety
    /// The layer's arrays are valid, and its weights have no gaps.
    pub unsafe fn new(
        level: Level,
        mut layer: Layer,
        strategy: Strategy,
        usage: Use,
        own_dense_path: bool,
    ) -> Result<Prepared> {
        let Layer { weights: view, channels, depth, weight_zero_points, .. } = layer;
        // SAFETY: the caller's promise.
        let zero_point = &|channel| unsafe { weight_zero_points.get(channel) };
        let uncompressed = Uncompressed { view, rows: channels, depth, zero_point };
        // SAFETY: the caller's promise.
        let (parameters, (nonzeros, entries)) = unsafe { (Parameters::adopt(&mut layer)?, uncompressed.count()) };
        let (elements, group_channels) = (channels * depth, channels / usage.groups);
        let density = if elements == 0 { 0.0 } else { nonzeros as f64 / elements as f64 };
        let costs =
            Costs::new(level, view.element, [group_channels, depth, entries / usage.groups], usage.channels_last);
        let mut prepared = Prepared { level, layer, density, parameters, costs, raw: None, packed: None, sparse: None };

        let pixels: &[usize] =
            if usage.few_pixels { &[1, 2, 4, THIN_ROWS, 16, 32, MANY_PIXELS] } else { &[MANY_PIXELS] };
        let wins = |sparse: bool| pixels.iter().any(|&pixels| costs.prefers_sparse(pixels) == sparse);
        let engines_apply = elements > 0 && !layer.wide;
        let keeps_sparse = engines_apply
            && (strategy == Strategy::Sparse || (strategy == Strategy::Auto && !own_dense_path && wins(true)));
        let keeps_dense =
            !keeps_sparse || (strategy == Strategy::Auto && wins(false) && density > MOST_DENSITY_FOR_ONE_COPY);
        // SAFETY: the caller's promise.
        unsafe {
            if keeps_sparse {
                prepared.sparse = Some(Compressed::new(level, &uncompressed, entries)?);
            }
            if keeps_dense && !own_dense_path {
                // A few outputs would fill little of a panel, and are dot products along the raw weights.
                let packs = engines_apply && !(usage.few_pixels && costs.prefers_raw(channels));
                if packs {
                    let sizes = [usage.groups, group_channels, depth];
                    let matrix = |group| layer.weights_from(group * group_channels);
                    prepared.packed = Some(Prepacked::new(level, !usage.channels_last, layer.input, sizes, &matrix)?);
                }
                // A few rows run at the memory's pace, so they read the original if packing widens the weights.
                if !packs || (usage.few_pixels && costs.packing_widens()) {
                    prepared.raw = Some(Buffer::copy_of(view.data, elements * view.element.size())?);
                }
            }
        }
        prepared.layer.weights.data = prepared.raw.as_ref().map_or(std::ptr::null(), |raw| raw.as_ptr());
        Ok(prepared)
    }

    /// The sparse weights, if a run of this many pixels uses them.
    pub fn sparse_for(&self, pixels: usize) -> Option<&Compressed> {
        let has_dense = self.packed.is_some() || self.raw.is_some();
        self.sparse.as_ref().filter(|_| !has_dense || self.costs.prefers_sparse(pixels))
    }

    /// A linear layer as one call of the dense tile, if that is all it needs. The result points into `self`.
    pub fn as_small(&self) -> Option<SmallLayer> {
        let Layer { input, rule, per_channel, channels, depth, .. } = self.layer;
        let packed =
            self.packed.as_ref().filter(|_| input.is_float() && rule.is_identity() && self.sparse.is_none())?;
        SmallLayer::new(packed.matrix(0), per_channel.bias, channels, depth)
    }

    pub fn bytes(&self) -> usize {
        let sizes = [
            self.raw.as_ref().map(Buffer::bytes),
            self.packed.as_ref().map(Prepacked::bytes),
            self.sparse.as_ref().map(Compressed::bytes),
        ];
        self.parameters.bytes() + sizes.into_iter().flatten().sum::<usize>()
    }

    /// # Safety
    /// The products are of the use that this was prepared for, and their input and output have their sizes.
    pub unsafe fn run(&self, threads: &Threads, products: &Products) -> Result<Path> {
        if products.images == 0 || products.pixels == 0 || self.layer.channels == 0 {
            return Ok("empty");
        }
        let reads_raw = self.raw.is_some() && self.costs.prefers_raw(products.pixels);
        // SAFETY: the caller's promise.
        unsafe {
            match self.sparse_for(products.pixels) {
                Some(weights) => products.run_sparse(self.level, threads, &self.layer, weights),
                None => {
                    products.run_dense(self.level, threads, &self.layer, self.packed.as_ref().filter(|_| !reads_raw))
                }
            }
        }
    }
}

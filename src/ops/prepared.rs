//! Chooses the formats in which an operator keeps its weights, and among them the one for each run.

use super::layer::{Layer, OwnedLayer};
use crate::engine::dense::{self, Factor};
use crate::engine::tuning::{Costs, MOST_DENSITY_FOR_ONE_COPY, THIN_ROWS};
use crate::engine::{Operands, Outputs, Path, sparse};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::output::Rule;
use crate::os::Threads;
use crate::view::Element;
use crate::weights::{Compressed, Given, Panels, RowCopy};

/// Which engine runs a layer. All give the same integer results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// The faster one, judged from the weights' zeros, the shape and the CPU.
    #[default]
    Auto,
    /// The engine that multiplies zeros too.
    Dense,
    /// The engine that skips zeros.
    Sparse,
}

/// A layer's run as products: one for each group or, with the channels first, for each image and group.
pub struct Products<'a> {
    /// Each has a row for each pixel.
    pub inputs: Operands<'a>,
    /// Each has a row for each pixel, and a column for each of a group's channels.
    pub outputs: Outputs<'a>,
    pub channels_last: bool,
}

impl Products<'_> {
    /// `weights` gives a group's.
    #[inline(always)]
    pub fn run_dense<'a>(
        self,
        kernels: &Kernels,
        threads: &Threads,
        layer: &Layer,
        weights: impl Fn(usize) -> Factor<'a> + Sync,
    ) -> Result<Path> {
        let (Products { inputs, outputs, channels_last }, offset) = (self, (-layer.input_zero_point).into());
        let groups = outputs.groups;
        let factors = std::convert::identity(
            #[inline(always)]
            |item: usize| {
                let (input, weights) =
                    (Factor::new(inputs.item(item), offset), weights(if groups == 1 { 0 } else { item % groups }));
                if channels_last { [input, weights] } else { [weights, input] }
            },
        );
        // An i32 output wraps in any case.
        let wide = layer.wide && !matches!(layer.rule, Rule::Sum(_));
        dense::multiply(
            kernels,
            threads,
            (layer.depth, wide),
            &factors,
            if channels_last { outputs } else { outputs.transposed() },
        )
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

/// A typical number of pixels, for which set-up costs have faded.
pub const MANY_PIXELS: usize = 128;

enum DenseWeights {
    Rows(RowCopy),
    Panels(Panels),
}

/// A layer with its own copies of everything, in the forms that its engines read. It has at least one.
pub struct Prepared {
    pub kernels: &'static Kernels,
    pub layer: OwnedLayer,
    costs: Costs,
    dense: Option<DenseWeights>,
    sparse: Option<Compressed>,
}

impl Prepared {
    /// `nonzeros` is the weights' count.
    pub fn new(
        kernels: &'static Kernels,
        layer: &Layer,
        (weights, nonzeros): (&Given, usize),
        strategy: Strategy,
        usage: Use,
    ) -> Result<Prepared> {
        let (elements, channels) = (layer.channels * layer.depth, layer.channels / usage.groups);
        let engines_apply = elements > 0 && !layer.wide;
        let may_be_sparse = engines_apply && strategy != Strategy::Dense;
        let entries = if may_be_sparse { Compressed::entries(weights, nonzeros) } else { nonzeros };
        let costs = Costs::new(
            kernels,
            weights.layout.element,
            [channels, layer.depth, entries / usage.groups],
            usage.channels_last,
        );

        let pixels: &[usize] =
            if usage.few_pixels { &[1, 2, 4, THIN_ROWS, 16, 32, MANY_PIXELS] } else { &[MANY_PIXELS] };
        let wins = |sparse: bool| pixels.iter().any(|&pixels| costs.prefers_sparse(pixels) == sparse);
        let keeps_sparse = may_be_sparse && (strategy == Strategy::Sparse || wins(true));
        let is_dense_enough = nonzeros as f64 > MOST_DENSITY_FOR_ONE_COPY * elements as f64;
        let keeps_dense = !keeps_sparse || (strategy == Strategy::Auto && wins(false) && is_dense_enough);
        // A few outputs would fill little of a panel, and are dot products along their rows.
        let packs = engines_apply && usage.channels_last && !(usage.few_pixels && channels <= THIN_ROWS / 2);
        let make_dense = || match packs {
            true => {
                Panels::new(kernels.dense(layer.input.is_float(), layer.input == Element::U8), weights, usage.groups)
                    .map(DenseWeights::Panels)
            }
            false => RowCopy::new(weights).map(DenseWeights::Rows),
        };
        let sparse = keeps_sparse.then(|| Compressed::new(kernels, weights, entries)).transpose()?;
        Ok(Prepared {
            kernels,
            layer: OwnedLayer::new(layer)?,
            costs,
            dense: keeps_dense.then(make_dense).transpose()?,
            sparse,
        })
    }

    /// The sparse weights, if a run of this many pixels uses them.
    #[inline]
    pub fn sparse_for(&self, pixels: usize) -> Option<&Compressed> {
        self.sparse.as_ref().filter(|_| self.dense.is_none() || self.costs.prefers_sparse(pixels))
    }

    /// The estimated cycles of such a run.
    pub fn cycles(&self, pixels: usize) -> f32 {
        if self.sparse_for(pixels).is_some() { self.costs.sparse(pixels) } else { self.costs.dense(pixels) }
    }

    /// The panels, if every run uses them.
    #[inline(always)]
    pub fn only_panels(&self) -> Option<&Panels> {
        if let (Some(DenseWeights::Panels(panels)), None) = (&self.dense, &self.sparse) { Some(panels) } else { None }
    }

    pub fn bytes(&self) -> usize {
        let dense = self.dense.as_ref().map_or(0, |dense| match dense {
            DenseWeights::Rows(rows) => rows.bytes(),
            DenseWeights::Panels(panels) => panels.bytes(),
        });
        self.layer.bytes() + dense + self.sparse.as_ref().map_or(0, Compressed::bytes)
    }

    /// `layer` is this one's, and the products are of the use that it was prepared for.
    #[inline(always)]
    pub fn run(&self, threads: &Threads, layer: &Layer, products: Products) -> Result<Path> {
        let (kernels, pixels, channels) =
            (self.kernels, products.outputs.matrices.rows, products.outputs.matrices.columns);
        if products.outputs.is_empty() {
            return Ok("empty");
        }
        if let Some(weights) = self.sparse_for(pixels) {
            let (depth, right_offset, row_sums, inputs) =
                (layer.depth, -layer.input_zero_point, weights.sums(), products.inputs);
            let product = |item| sparse::Product { kernels, depth, right: inputs.item(item), right_offset, row_sums };
            return sparse::multiply(threads, (weights, &self.costs), &product, products.outputs.transposed());
        }
        products.run_dense(
            kernels,
            threads,
            layer,
            #[inline(always)]
            |group| match &self.dense {
                Some(DenseWeights::Panels(panels)) => panels.factor(group, &layer.weight_zero_points),
                Some(DenseWeights::Rows(rows)) => {
                    rows.factor(group * channels..(group + 1) * channels, &layer.weight_zero_points)
                }
                None => unreachable!("an operator keeps some weights"),
            },
        )
    }
}

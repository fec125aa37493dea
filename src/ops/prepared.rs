//! An operator's weights in their formats, and the choice among those for each run.

use super::choice::{ANY_ROWS, Candidates, MANY_PIXELS, Strategy, choose};
use super::layer::{Layer, OwnedLayer};
use crate::engine::dense::{self, Factor};
use crate::engine::tuning::{Costs, Format, THIN_ROWS};
use crate::engine::{Operands, Outputs, Path, bundle, sparse, window};
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::output::Rule;
use crate::os::Threads;
use crate::view::Element;
use crate::weights::{Bundles, Compressed, Panels, RowCopy, Source, WindowPlan, Windows};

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
    /// If the dense engine reads a padded copy of the input: the pieces of each patch that the sparse ones must gather.
    pub gathered_runs: Option<usize>,
    /// The bytes of the weights as they were given.
    pub given_bytes: usize,
}

enum DenseWeights {
    Rows(RowCopy),
    Panels(Panels),
}

/// A layer with its own copies of everything. It has at least one format.
pub struct Prepared {
    pub kernels: &'static Kernels,
    pub layer: OwnedLayer,
    costs: Costs,
    kept: [bool; Format::ALL.len()],
    dense: Option<DenseWeights>,
    compressed: Option<Compressed>,
    windows: Option<Windows>,
    bundles: Option<Bundles>,
}

impl Prepared {
    /// `nonzeros` is the weights' count.
    pub fn new(
        kernels: &'static Kernels,
        layer: &Layer,
        (weights, nonzeros): (&dyn Source, usize),
        strategy: Strategy,
        usage: Use,
    ) -> Result<Prepared> {
        /// A small layer may hold this much more than its share, which is mostly padding.
        const SLACK_BYTES: usize = 2 << 10;
        let (Use { groups, channels_last, few_pixels, gathered_runs, given_bytes }, layout) = (usage, weights.layout());
        let engines_apply = !layout.is_empty() && !layer.wide;
        let may_be_sparse = engines_apply && strategy != Strategy::Dense;
        // A few outputs would fill little of a panel, and are dot products along their rows.
        let packs = engines_apply && channels_last && !(few_pixels && layer.channels <= THIN_ROWS / 2);
        let modest = kernels.modest_integers.as_ref().filter(|_| packs && weights.is_modest());
        let choose_with = |entries: usize, plan: &WindowPlan| {
            let candidates: Candidates = [
                Some(layout.extent()),
                may_be_sparse.then(|| Compressed::bytes_for(kernels, &layout, entries)),
                (may_be_sparse && window::fits(layer.input, layer.depth, channels_last)).then(|| plan.bytes()),
                (may_be_sparse && layer.input.is_float())
                    .then(|| Bundles::bytes_for(kernels, &layout, groups, nonzeros)),
            ];
            let sizes = [layer.channels / groups, layer.depth, entries / groups];
            let costs = Costs::new(kernels, layout.element, sizes, channels_last).prepared(
                kernels,
                [2 * plan.pairs / groups, plan.bytes() / groups],
                plan.is_sorted,
                modest.is_some(),
            );
            let costs = gathered_runs.map_or(costs, |runs| costs.gathering(runs));
            let (pixels, budget) =
                (if few_pixels { ANY_ROWS } else { &[MANY_PIXELS] }, given_bytes / 2 * 3 + SLACK_BYTES);
            (choose(strategy.allowed(candidates), &costs, pixels, budget, strategy != Strategy::Auto), costs)
        };
        // Exact counts take a pass over the weights, so a lower bound serves for as long as it rules a format out.
        let (mut entries, mut plan) = (nonzeros, WindowPlan::at_best(kernels, weights, groups, nonzeros));
        let (mut kept, mut costs) = choose_with(entries, &plan);
        if kept[1..].contains(&true) {
            entries = Compressed::entries(kernels, weights, nonzeros)?;
            plan = WindowPlan::at_best(kernels, weights, groups, entries);
            (kept, costs) = choose_with(entries, &plan);
        }
        if kept[Format::Windows as usize] {
            plan = plan.counted(kernels, weights)?;
            (kept, costs) = choose_with(entries, &plan);
        }
        let mut dense = None;
        if kept[Format::Dense as usize] {
            // The padded copy can change the input's signedness on the way.
            let tile = modest.unwrap_or(
                kernels.dense(layer.input.is_float(), gathered_runs.is_some() || layer.input == Element::U8),
            );
            weights.with_dense(&mut |given| {
                dense = Some(if packs {
                    DenseWeights::Panels(Panels::new(tile, given, groups)?)
                } else {
                    DenseWeights::Rows(RowCopy::new(given)?)
                });
                Ok(())
            })?;
        }
        let compressed =
            kept[Format::Compressed as usize].then(|| Compressed::new(kernels, weights, entries)).transpose()?;
        let windows = kept[Format::Windows as usize].then(|| Windows::new(kernels, weights, plan)).transpose()?;
        let bundles =
            kept[Format::Bundles as usize].then(|| Bundles::new(kernels, weights, groups, nonzeros)).transpose()?;
        Ok(Prepared { kernels, layer: OwnedLayer::new(layer)?, costs, kept, dense, compressed, windows, bundles })
    }

    /// The format that a run of this many pixels uses.
    #[inline]
    pub fn format_for(&self, pixels: usize) -> Format {
        let mut kept = Format::ALL.into_iter().filter(|&format| self.kept[format as usize]);
        let first = kept.next().unwrap_or(Format::Dense);
        kept.fold(
            first,
            |best, format| if self.costs.of(format, pixels) < self.costs.of(best, pixels) { format } else { best },
        )
    }

    /// The estimated cycles of such a run, for one group.
    pub fn cycles(&self, pixels: usize) -> f32 {
        self.costs.of(self.format_for(pixels), pixels)
    }

    /// The size of the operands that the dense format multiplies.
    pub fn multiply_bits(&self) -> u32 {
        let plain = self.kernels.dense(self.layer.bare.input.is_float(), false);
        32 / self.panels().map_or(plain, |panels| panels.dense).words.group() as u32
    }

    /// The panels, if there are any.
    #[inline(always)]
    pub fn panels(&self) -> Option<&Panels> {
        if let Some(DenseWeights::Panels(panels)) = &self.dense { Some(panels) } else { None }
    }

    pub fn bytes(&self) -> usize {
        let dense = self.dense.as_ref().map(|dense| match dense {
            DenseWeights::Rows(rows) => rows.bytes(),
            DenseWeights::Panels(panels) => panels.bytes(),
        });
        let sparse = [
            self.compressed.as_ref().map(Compressed::bytes),
            self.windows.as_ref().map(Windows::bytes),
            self.bundles.as_ref().map(Bundles::bytes),
        ];
        self.layer.bytes() + sparse.into_iter().chain([dense]).flatten().sum::<usize>()
    }

    /// `layer` is this one's, and the products are of the use that it was prepared for.
    #[inline(always)]
    pub fn run(&self, threads: &Threads, layer: &Layer, products: Products) -> Result<Path> {
        let (pixels, channels) = (products.outputs.matrices.rows, products.outputs.matrices.columns);
        if products.outputs.is_empty() {
            return Ok("empty");
        }
        match (self.format_for(pixels), &self.dense) {
            (Format::Dense, Some(dense)) => products.run_dense(
                self.kernels,
                threads,
                layer,
                #[inline(always)]
                |group| match dense {
                    DenseWeights::Panels(panels) => panels.factor(group, &layer.weight_zero_points),
                    DenseWeights::Rows(rows) => {
                        rows.factor(group * channels..(group + 1) * channels, &layer.weight_zero_points)
                    }
                },
            ),
            (format, _) => self.run_sparse(format, threads, products),
        }
    }

    fn run_sparse(
        &self,
        format: Format,
        threads: &Threads,
        Products { inputs, outputs, .. }: Products,
    ) -> Result<Path> {
        let (kernels, depth, offset) = (self.kernels, self.layer.bare.depth, -self.layer.bare.input_zero_point);
        let cycles = outputs.matrices.count() as f32 * self.costs.of(format, outputs.matrices.rows);
        match (format, &self.compressed, &self.windows, &self.bundles) {
            (Format::Compressed, Some(weights), ..) => {
                let row_sums = weights.sums();
                let product =
                    |item| sparse::Product { kernels, depth, right: inputs.item(item), right_offset: offset, row_sums };
                sparse::multiply(threads, (weights, &self.costs), &product, outputs.transposed())
            }
            (Format::Windows, _, Some(weights), _) => {
                weights.product(kernels, inputs, offset).multiply(threads, cycles, outputs)
            }
            (Format::Bundles, .., Some(weights)) => {
                bundle::multiply(kernels, threads, cycles, (weights, inputs), outputs.transposed())
            }
            _ => unreachable!("an operator has the formats that it kept"),
        }
    }
}

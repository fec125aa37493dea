//! Prepared dense weights, and the choice of their layout.

use super::panels::WeightPanels;
use super::remainder::{self, Remainder};
use super::rows::RowCopy;
use super::tuning::THIN_ROWS;
use super::{Kernels, multiply_layer, tiny};
use crate::buffer::try_box;
use crate::error::Result;
use crate::formats::layer::Layer;
use crate::formats::source::RawWeights;
use crate::formats::{Format, PackedWeights, Products, Request};
use crate::os::Threads;
use crate::tasks::Path;
use crate::view::{Element, Layout, Matrix};

enum DenseStorage {
    Rows(RowCopy),
    /// A transposed copy, which the tiny micro-kernels read.
    Tiny(RowCopy),
    Panels(WeightPanels),
}

struct DenseWeights {
    kernels: &'static Kernels,
    storage: DenseStorage,
    /// If the weights were clipped: their remainder, and the offset that was subtracted to make them signed.
    clipped: Option<(Remainder, i64)>,
}

pub fn pack(kernels: &'static Kernels, request: &Request) -> Result<Box<dyn PackedWeights>> {
    Ok(try_box(request.weights.map_dense(|weights| DenseWeights::new(kernels, request, weights))?)?)
}

/// Returns the dense time for these weights and any number of rows, as a multiple of what the choice table assumes. It is
/// more than 1 for bytes that must be widened to 16 bits, or that have a remainder (measured on Zen 3).
pub fn relative_time(kernels: &Kernels, request: &Request) -> Result<impl Fn(usize) -> f32 + use<>> {
    let layout = request.weights.layout();
    // Outside these densities a remainder would change no choice, and is not worth a pass over the weights.
    let matters = (layout.extent() / 5..layout.extent() / 10 * 9).contains(&request.nonzeros);
    let (product, remainder) = match &kernels.clipped {
        _ if layout.element.size() != 1 => (1.0, 0.0),
        None if kernels.get(false, true).packing.kr() == 2 => (2.0, 0.0),
        Some(_) if matters && remainder::is_widening_slower() => {
            match request.weights.map_dense(|weights| Ok(remainder::count_entries(weights, request.groups)))? {
                Some(entries) => (1.0, 130.0 * entries as f32 / layout.extent() as f32),
                None => (1.3, 0.0),
            }
        }
        _ => (1.0, 0.0),
    };
    // A remainder's lanes run along M, so a few rows take as long as one.
    Ok(move |rows: usize| product + remainder / rows.min(10) as f32)
}

impl DenseWeights {
    fn new(kernels: &'static Kernels, request: &Request, weights: &RawWeights) -> Result<DenseWeights> {
        let Request { layer, groups, channels_last, is_linear, pads_images, .. } = *request;
        let unclipped = |storage| DenseWeights { kernels, storage, clipped: None };
        // A small N would fill little of a panel, so such weights stay in rows for dot products.
        let is_thin = is_linear && layer.channels <= THIN_ROWS / 2;
        if weights.layout.is_empty() || is_thin {
            return RowCopy::new(weights).map(DenseStorage::Rows).map(unclipped);
        }
        if is_linear && tiny::suits(layer) {
            return RowCopy::transposed(weights, kernels.floats.packing.lanes()).map(DenseStorage::Tiny).map(unclipped);
        }
        // With the channels first, the weights are the left operand, which the micro-kernel reads as rows.
        let store = |micro_kernels, weights: &RawWeights| match channels_last {
            true => WeightPanels::new(micro_kernels, weights, groups).map(DenseStorage::Panels),
            false => RowCopy::new(weights).map(DenseStorage::Rows),
        };
        if let Some(clipped) = &kernels.clipped
            && layer.input.size() == 1
            && let Some(entries) = remainder::count_entries(weights, groups)
        {
            let (bytes, remainder) = remainder::clip(&clipped.remainder, weights, entries)?;
            let layout = Layout { element: Element::I8, ..weights.layout };
            let storage = store(&clipped.right, &RawWeights { bytes: &bytes, layout, ..*weights })?;
            let offset = if weights.layout.element == Element::U8 { 128 } else { 0 };
            return Ok(DenseWeights { kernels, storage, clipped: Some((remainder, offset)) });
        }
        // The padded copy can change the input's signedness on the way.
        store(kernels.get(layer.input.is_float(), pads_images || layer.input == Element::U8), weights).map(unclipped)
    }
}

impl PackedWeights for DenseWeights {
    fn format(&self) -> Format {
        Format::Dense
    }

    fn bytes(&self) -> usize {
        size_of::<Self>()
            + self.clipped.as_ref().map_or(0, |(remainder, _)| remainder.bytes())
            + match &self.storage {
                DenseStorage::Rows(rows) | DenseStorage::Tiny(rows) => rows.bytes(),
                DenseStorage::Panels(panels) => panels.bytes(),
            }
    }

    fn multiply(&self, threads: &Threads, layer: &Layer, products: Products) -> Result<Path> {
        let n = products.outputs.matrices.columns;
        multiply_layer(
            self.kernels,
            threads,
            layer,
            products,
            #[inline(always)]
            |group| {
                let channels = group * n..(group + 1) * n;
                let mut factor = match &self.storage {
                    DenseStorage::Rows(rows) | DenseStorage::Tiny(rows) => rows.factor(channels.clone()),
                    DenseStorage::Panels(panels) => panels.factor(group),
                };
                if let Some((remainder, offset)) = &self.clipped {
                    factor.remainder = Some((remainder, channels.start));
                    factor.offset += offset;
                }
                factor.less(&layer.weight_zero_points, channels)
            },
        )
    }

    fn multiply_bits(&self) -> Option<u32> {
        self.clipped.as_ref().map(|_| 8)
    }

    fn tiny_matrix(&self) -> Option<Matrix<'_>> {
        if let DenseStorage::Tiny(rows) = &self.storage { Some(rows.matrix()) } else { None }
    }
}

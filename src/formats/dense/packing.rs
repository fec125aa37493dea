//! Prepared dense weights, and the choice of their layout.

use super::panels::Panels;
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
use crate::view::{Element, Matrix};

enum Storage {
    Rows(RowCopy),
    /// A transposed copy, which the tiny micro-kernels read.
    Tiny(RowCopy),
    Panels(Panels),
}

struct DenseWeights {
    kernels: &'static Kernels,
    storage: Storage,
    multiply_bits: u32,
}

pub fn pack(kernels: &'static Kernels, request: &Request) -> Result<Box<dyn PackedWeights>> {
    let mut storage = None;
    request.weights.with_dense(&mut |weights| {
        storage = Some(store(kernels, request, weights)?);
        Ok(())
    })?;
    let storage = storage.expect("the weights were lent");
    let dense = match &storage {
        Storage::Panels(panels) => panels.dense,
        _ => kernels.get(request.layer.input.is_float(), false),
    };
    Ok(try_box(DenseWeights { kernels, storage, multiply_bits: 32 / dense.packing.kr() as u32 })?)
}

fn store(kernels: &'static Kernels, request: &Request, weights: &RawWeights) -> Result<Storage> {
    let Request { layer, groups, channels_last, is_linear, pads_images, .. } = *request;
    // A few outputs would fill little of a panel, and are dot products along their rows.
    let is_thin = is_linear && layer.channels <= THIN_ROWS / 2;
    if weights.layout.is_empty() || !channels_last || is_thin {
        return RowCopy::new(weights).map(Storage::Rows);
    }
    if is_linear && tiny::suits(layer) {
        return RowCopy::transposed(weights, kernels.floats.packing.lanes()).map(Storage::Tiny);
    }
    let non_saturating = kernels.non_saturating.as_ref().filter(|_| request.weights.is_non_saturating());
    // The padded copy can change the input's signedness on the way.
    let plain = kernels.get(layer.input.is_float(), pads_images || layer.input == Element::U8);
    Panels::new(non_saturating.unwrap_or(plain), weights, groups).map(Storage::Panels)
}

impl PackedWeights for DenseWeights {
    fn format(&self) -> Format {
        Format::Dense
    }

    fn bytes(&self) -> usize {
        size_of::<Self>()
            + match &self.storage {
                Storage::Rows(rows) | Storage::Tiny(rows) => rows.bytes(),
                Storage::Panels(panels) => panels.bytes(),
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
                let factor = match &self.storage {
                    Storage::Rows(rows) | Storage::Tiny(rows) => rows.factor(channels.clone()),
                    Storage::Panels(panels) => panels.factor(group),
                };
                factor.less(&layer.weight_zero_points, channels)
            },
        )
    }

    fn multiply_bits(&self) -> Option<u32> {
        Some(self.multiply_bits)
    }

    fn tiny_matrix(&self) -> Option<Matrix<'_>> {
        if let Storage::Tiny(rows) = &self.storage { Some(rows.matrix()) } else { None }
    }
}

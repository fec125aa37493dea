//! Chooses how a [wide layer](crate::formats::wide) runs, and makes the 8-bit layers of one that is staged.

use super::choice::{MANY_ROWS, Strategy};
use super::prepared::Prepared;
use crate::buffer::{Buffer, try_box};
use crate::error::Result;
use crate::formats::csr::Hypersparse;
use crate::formats::layer::Layer;
use crate::formats::source::{PerChannel, RawWeights, WeightSource};
use crate::formats::wide::{direct, staged};
use crate::formats::{Format, PackedWeights, Products, Request};
use crate::levels::Level;
use crate::os::{CACHE_LINE, SCRATCH_BYTES, Threads, with_staging};
use crate::tasks::Path;
use crate::view::{Element, Layout, Unaligned};

/// The staging memory, less what aligning four arrays may take.
pub const ROOM: usize = SCRATCH_BYTES - 8 * CACHE_LINE;
/// CSR arrays are expanded to a dense matrix only if that is at most this many times as large.
const MOST_EXPANSION: usize = 16;

/// Whether a layer can be staged in so many bytes, if one output pixel spans `window` input elements.
pub fn is_staged(layer: &Layer, window: usize, room: usize) -> bool {
    layer.byte_sums_fit && staged::bytes_for(layer, window, 1) <= room
}

/// Prepares any layer. `prepare_narrow` is given only layers that are not wide.
pub fn prepare(
    level: &'static Level,
    request: &Request,
    (strategy, window): (Strategy, usize),
    prepare_narrow: &dyn Fn(&Request) -> Result<Prepared>,
) -> Result<Prepared> {
    let Request { layer, weights, given_bytes, .. } = *request;
    if !layer.wide {
        return prepare_narrow(request);
    }
    let is_staged = is_staged(layer, window, ROOM);
    let packed: Box<dyn PackedWeights> = if is_staged && layer.weight.size() == 1 {
        let low = prepare_narrow(&Request { layer: &layer.of_bytes(layer.weight_zero_points), ..*request })?;
        try_box(StagedWeights { low, high: None })?
    } else if strategy != Strategy::Dense && given_bytes < weights.layout().extent() / MOST_EXPANSION {
        try_box(Hypersparse::new(level.epilogue, request)?)?
    } else if is_staged {
        weights.map_dense(|weights| {
            let [bytes, zero_points] = split_sizes(weights);
            let (mut bytes, mut zero_points) = (Buffer::zeroed(bytes)?, Buffer::zeroed(zero_points)?);
            let mut prepare_byte = |byte| {
                let weights = &split(level, weights, byte, &mut bytes, &mut zero_points);
                let (layer, nonzeros) = (&layer.of_bytes(weights.zero_points), weights.all_nonzeros());
                prepare_narrow(&Request { layer, weights, nonzeros, given_bytes: given_bytes / 2, ..*request })
            };
            try_box(StagedWeights { low: prepare_byte(0)?, high: Some(prepare_byte(1)?) })
        })?
    } else {
        weights.map_dense(|weights| direct::pack(&level.wide, weights))?
    };
    Prepared::of(level, layer, packed)
}

/// The staging memory that [`multiply_once`] leaves for its products.
pub fn room_beside(weights: &RawWeights) -> usize {
    let [bytes, zero_points] = split_sizes(weights);
    ROOM.saturating_sub(bytes + 4 * zero_points)
}

/// Runs a staged layer from the caller's weights. Only one byte of each i16 weight is held at a time.
pub fn multiply_once(
    (level, threads): (&Level, &Threads),
    (layer, weights): (&Layer, &RawWeights),
    products: Products,
    multiply_narrow: &dyn Fn(&Layer, &RawWeights, Products) -> Result<Path>,
) -> Result<Path> {
    with_staging(|mut staging| {
        let [bytes, zero_points] = split_sizes(weights);
        let (bytes, zero_points) = (staging.take(bytes), staging.take(zero_points));
        staged::multiply(&level.wide, (threads, staging), layer, products, &mut |byte, input_zero_point, products| {
            let weights = split(level, weights, byte, bytes, zero_points);
            multiply_narrow(&Layer { input_zero_point, ..layer.of_bytes(weights.zero_points) }, &weights, products)
        })
    })?
}

/// The bytes and the zero points that [`split`] writes.
fn split_sizes(weights: &RawWeights) -> [usize; 2] {
    if weights.layout.element == Element::I16 {
        [weights.bytes.len() / 2, weights.zero_points.values.len()]
    } else {
        [0; 2]
    }
}

/// The low (0) or the high (1) bytes of i16 weights, as i8. Weights of one byte are returned as they are.
fn split<'a>(
    level: &Level,
    weights: &RawWeights<'a>,
    byte: usize,
    bytes: &'a mut [u8],
    zero_points: &'a mut [i32],
) -> RawWeights<'a> {
    let Layout { element: Element::I16, row_major, rows, columns, .. } = weights.layout else { return *weights };
    let (bytes, zero_points) = (&mut bytes[..rows * columns], &mut zero_points[..weights.zero_points.values.len()]);
    // Flipping the sign bit makes the low byte signed too.
    (level.wide.split)(weights.bytes, byte, if byte == 0 { 0x80 } else { 0 }, bytes);
    let byte_of = |zero_point: i32| if byte == 0 { (zero_point & 0xFF) - 128 } else { zero_point >> 8 };
    for (to, from) in zero_points.iter_mut().zip(weights.zero_points.values) {
        *to = byte_of(from.get());
    }
    let zero_points =
        PerChannel { values: Unaligned::slice(zero_points), uniform: byte_of(weights.zero_points.uniform) };
    RawWeights { bytes, layout: Layout::dense(Element::I8, row_major, [rows, columns]), zero_points }
}

/// The 8-bit layers of the weights' low bytes and, if they are i16, of their high bytes.
struct StagedWeights {
    low: Prepared,
    high: Option<Prepared>,
}

impl PackedWeights for StagedWeights {
    fn format(&self) -> Format {
        self.format_for(MANY_ROWS)
    }

    fn format_for(&self, rows: usize) -> Format {
        self.low.weights_for(rows).format()
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.low.bytes() + self.high.as_ref().map_or(0, Prepared::bytes)
    }

    fn multiply(&self, threads: &Threads, layer: &Layer, products: Products) -> Result<Path> {
        let multiply_bytes = &mut |byte: usize, input_zero_point: i32, products: Products| {
            let prepared = self.high.as_ref().filter(|_| byte == 1).unwrap_or(&self.low);
            prepared.run(threads, &Layer { input_zero_point, ..prepared.layer.get(false) }, products)
        };
        with_staging(|staging| {
            staged::multiply(&self.low.level.wide, (threads, staging), layer, products, multiply_bytes)
        })?
    }

    fn multiply_bits(&self) -> Option<u32> {
        Some(self.low.multiply_bits())
    }
}

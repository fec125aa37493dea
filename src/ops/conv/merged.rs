//! Merges neighbouring groups of a channels-last convolution, whose few channels would each fill little of a vector.
//!
//! A merged group's weights are block-diagonal. That is exact only for integers, because a float zero would not hide
//! another group's infinite input.

use crate::buffer::Buffer;
use crate::error::Result;
use crate::formats::source::RawWeights;
use crate::pack::im2col::Shape;
use crate::view::Layout;
use std::ops::Range;

/// Groups are merged up to this many channels (measured on Zen 3 to Zen 5).
const MERGED_CHANNELS: usize = 16;

pub struct Merged {
    pub shape: Shape,
    bytes: Buffer<u8>,
    layout: Layout,
    channels: Range<usize>,
}

impl Merged {
    /// How many groups to merge into one. A divisor of their number leaves none over, so it is preferred unless it is
    /// much smaller.
    pub fn factor(weights: &RawWeights, shape: &Shape) -> usize {
        if !shape.channels_last || weights.layout.is_empty() {
            return 1;
        }
        let channels = shape.in_channels.max(weights.layout.rows) / shape.groups;
        let most = (MERGED_CHANNELS / channels).clamp(1, shape.groups);
        ((3 * most).div_ceil(4)..=most).rfind(|&factor| shape.groups.is_multiple_of(factor)).unwrap_or(most)
    }

    /// Merges every `factor` groups of the given channels, which have this shape. The weights are bytes, and their zero
    /// points lie within their type.
    pub fn new(weights: &RawWeights, channels: Range<usize>, shape: &Shape, factor: usize) -> Result<Merged> {
        let (matrix, inputs, outputs) =
            (weights.matrix(), shape.in_channels / shape.groups, channels.len() / shape.groups);
        let layout = Layout::dense(matrix.element, true, [channels.len(), factor * matrix.columns]);
        let mut bytes = Buffer::zeroed(layout.extent())?;
        for ((row, line), channel) in bytes.chunks_exact_mut(layout.columns).enumerate().zip(channels.clone()) {
            line.fill(weights.zero_points.get(channel) as u8);
            for k in 0..matrix.columns {
                line[(k / inputs * factor + row / outputs % factor) * inputs + k % inputs] = matrix.at(channel, k)[0];
            }
        }
        Ok(Merged { shape: Shape { groups: shape.groups / factor, ..*shape }, bytes, layout, channels })
    }

    /// `original` is the weights that were merged.
    pub fn weights<'a>(&'a self, original: &RawWeights<'a>) -> RawWeights<'a> {
        RawWeights {
            bytes: &self.bytes,
            layout: self.layout,
            zero_points: original.zero_points.part(self.channels.clone()),
        }
    }
}

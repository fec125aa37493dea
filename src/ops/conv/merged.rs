//! Joins neighbouring groups of a channels-last convolution, whose few channels would each fill little of a vector.
//!
//! A joined group's weights are block-diagonal. That is exact only for integers: a float zero would not hide another
//! group's infinite input.

use crate::buffer::Buffer;
use crate::error::Result;
use crate::formats::source::RawWeights;
use crate::pack::im2col::Shape;
use crate::view::Layout;
use std::ops::Range;

/// Groups are joined up to this many channels (measured on Zen 3 to Zen 5).
const JOINED_CHANNELS: usize = 16;

pub struct Merged {
    pub shape: Shape,
    bytes: Buffer<u8>,
    layout: Layout,
    channels: Range<usize>,
}

impl Merged {
    /// How many groups to join. A divisor of their number leaves none over, so it wins unless it is much smaller.
    pub fn count(weights: &RawWeights, shape: &Shape) -> usize {
        if !shape.channels_last || weights.layout.is_empty() {
            return 1;
        }
        let channels = shape.in_channels.max(weights.layout.rows) / shape.groups;
        let most = (JOINED_CHANNELS / channels).clamp(1, shape.groups);
        ((3 * most).div_ceil(4)..=most).rfind(|&count| shape.groups.is_multiple_of(count)).unwrap_or(most)
    }

    /// Joins each `count` groups of some channels, which have this shape. The weights are integers, with zero points within
    /// their type.
    pub fn new(weights: &RawWeights, channels: Range<usize>, shape: &Shape, count: usize) -> Result<Merged> {
        let (matrix, inputs, outputs) =
            (weights.matrix(), shape.in_channels / shape.groups, channels.len() / shape.groups);
        let layout = Layout::dense(matrix.element, true, [channels.len(), count * matrix.columns]);
        let mut bytes = Buffer::zeroed(layout.extent())?;
        for ((row, line), channel) in bytes.chunks_exact_mut(layout.columns).enumerate().zip(channels.clone()) {
            line.fill(weights.zero_points.get(channel) as u8);
            for step in 0..matrix.columns {
                line[(step / inputs * count + row / outputs % count) * inputs + step % inputs] =
                    matrix.at(channel, step)[0];
            }
        }
        Ok(Merged { shape: Shape { groups: shape.groups / count, ..*shape }, bytes, layout, channels })
    }

    /// `original` is what this was made of.
    pub fn weights<'a>(&'a self, original: &RawWeights<'a>) -> RawWeights<'a> {
        RawWeights {
            bytes: &self.bytes,
            layout: self.layout,
            zero_points: original.zero_points.part(self.channels.clone()),
        }
    }
}

//! Joins neighbouring groups of a channels-last convolution, whose few channels would each fill little of a vector.
//!
//! A joined group's weights are block-diagonal. That is exact only for integers: a float zero would not hide another
//! group's infinite input.

use super::Given;
use crate::buffer::Buffer;
use crate::engine::tuning::fitted::JOINED_GROUP_CHANNELS;
use crate::error::Result;
use crate::kernels::image::Shape;
use crate::view::Layout;

pub struct Merged {
    pub shape: Shape,
    bytes: Buffer<u8>,
    layout: Layout,
}

impl Merged {
    /// None if the groups are best left as they are. The weights are integers, with zero points within their type.
    pub fn new(weights: &Given, shape: &Shape) -> Result<Option<Merged>> {
        let (matrix, inputs) = (weights.matrix(), shape.in_channels / shape.groups);
        let outputs = matrix.rows / shape.groups;
        let most = JOINED_GROUP_CHANNELS.get() as usize / outputs.max(inputs).max(1);
        let count = (2..=most).rfind(|&count| shape.groups.is_multiple_of(count));
        let Some(count) = count.filter(|_| shape.channels_last && !matrix.is_empty()) else { return Ok(None) };
        let layout = Layout::dense(matrix.element, true, [matrix.rows, count * matrix.columns]);
        let mut bytes = Buffer::zeroed(layout.extent())?;
        for (channel, line) in bytes.chunks_exact_mut(layout.columns).enumerate() {
            line.fill(weights.zero_points.get(channel) as u8);
            for step in 0..matrix.columns {
                line[(step / inputs * count + channel / outputs % count) * inputs + step % inputs] =
                    matrix.at(channel, step)[0];
            }
        }
        Ok(Some(Merged { shape: Shape { groups: shape.groups / count, ..*shape }, bytes, layout }))
    }

    /// `original` is what this was made of.
    pub fn weights<'a>(&'a self, original: &Given<'a>) -> Given<'a> {
        Given { bytes: &self.bytes, layout: self.layout, ..*original }
    }
}

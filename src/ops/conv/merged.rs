//! Joins neighbouring groups of a channels-last convolution, whose few channels would each fill little of a vector.
//!
//! A joined group's weights are block-diagonal. That is exact only for integers: a float zero would not hide another
//! group's infinite input.

use super::Shape;
use crate::buffer::Buffer;
use crate::error::Result;
use crate::isa::tuning::JOINED_GROUP_CHANNELS;
use crate::matrix::{Order, View};
use crate::ops::layer::Layer;

pub struct Merged {
    pub layer: Layer,
    pub shape: Shape,
    /// What the layer's weights point to.
    _weights: Buffer<u8>,
}

impl Merged {
    /// None if the groups are best left as they are.
    ///
    /// # Safety
    /// The layer's arrays are valid, and its sizes are the shape's.
    pub unsafe fn new(layer: &Layer, shape: &Shape) -> Result<Option<Merged>> {
        let (inputs, outputs) = (shape.in_channels / shape.groups, layer.channels / shape.groups);
        let most = JOINED_GROUP_CHANNELS / outputs.max(inputs).max(1);
        let count = (2..=most).rfind(|&count| shape.groups.is_multiple_of(count));
        let applies = shape.channels_last && !layer.input.is_float() && !layer.wide && layer.depth > 0;
        let Some(count) = count.filter(|_| applies && layer.weight_reach <= u8::MAX.into()) else { return Ok(None) };
        let depth = count * layer.depth;
        let mut weights = Buffer::<u8>::zeroed(layer.channels * depth)?;
        for (channel, line) in weights.chunks_exact_mut(depth).enumerate() {
            // SAFETY: the caller's promise. So small a reach puts the zero point within the weights' type.
            unsafe {
                line.fill(layer.weight_zero_points.get(channel) as u8);
                for step in 0..layer.depth {
                    let (tap, input) = (step / inputs, step % inputs);
                    line[(tap * count + channel / outputs % count) * inputs + input] =
                        *layer.weights.starting_at(channel, step).data;
                }
            }
        }
        let view = View::new(weights.as_ptr(), layer.weights.element, Order::AlongDepth, depth);
        let (layer, shape) =
            (Layer { weights: view, depth, ..*layer }, Shape { groups: shape.groups / count, ..*shape });
        Ok(Some(Merged { layer, shape, _weights: weights }))
    }
}

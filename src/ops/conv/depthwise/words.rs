//! Depthwise weights as the stencil's words, `[multiple][tap][input channel]`.
//!
//! A word is an f32, or an i16 weight less its zero point. With the channels first, neighbours in a kernel row share a
//! word, and count as one tap.

use crate::buffer::Buffer;
use crate::error::Result;
use crate::isa::MAX_LANES;
use crate::ops::conv::Shape;
use crate::ops::layer::Layer;
use crate::scratch::Scratch;
use std::ops::Range;

#[derive(Clone, Copy)]
pub struct Words {
    data: *mut u32,
    pub taps: usize,
    /// Words from one tap to the next.
    pub stride: usize,
    /// The sum of each output channel's integers.
    pub sums: *mut i32,
}

/// The weights in a word.
pub fn group(layer: &Layer, shape: &Shape) -> usize {
    if shape.channels_last || layer.input.is_float() { 1 } else { 2 }
}

impl Words {
    /// The sizes of the words for so many input channels, with no memory yet.
    fn sized(layer: &Layer, shape: &Shape, inputs: usize) -> Words {
        let taps = shape.kernel[0] * shape.kernel[1].div_ceil(group(layer, shape));
        Words {
            data: std::ptr::null_mut(),
            taps,
            stride: inputs.next_multiple_of(MAX_LANES),
            sums: std::ptr::null_mut(),
        }
    }

    /// Converts the weights of some input channels into scratch.
    ///
    /// # Safety
    /// The layer has its weights, and those channels.
    pub unsafe fn convert(layer: &Layer, shape: &Shape, inputs: Range<usize>, scratch: &mut Scratch) -> Words {
        let mut words = Words::sized(layer, shape, inputs.len());
        let channels = layer.channels / shape.in_channels * words.stride;
        (words.data, words.sums) = (scratch.take(words.taps * channels), scratch.take(channels));
        // SAFETY: the caller's promise, and the room was just taken.
        unsafe { words.fill(layer, shape, inputs) };
        words
    }

    /// The first tap's word for an input channel, counted from the first one here.
    pub fn of(&self, multiple: usize, input: usize) -> *const u32 {
        self.data.wrapping_add(multiple * self.taps * self.stride + input)
    }

    /// # Safety
    /// The layer has its weights, and there is room for those of `inputs`.
    unsafe fn fill(&self, layer: &Layer, shape: &Shape, inputs: Range<usize>) {
        let (multiplier, paired) = (layer.channels / shape.in_channels, group(layer, shape) == 2);
        let mask = if layer.input.is_float() { u32::MAX } else { 0xFFFF };
        let tap_step = layer.weights.starting_at(0, 1).data.addr() - layer.weights.data.addr();
        for (index, input) in inputs.enumerate() {
            for multiple in 0..multiplier {
                let channel = input * multiplier + multiple;
                let (mut from, mut to, mut sum) =
                    (layer.weights.starting_at(channel, 0), self.of(multiple, index).cast_mut(), 0i32);
                // SAFETY: the caller's promise.
                unsafe {
                    let zero_point = layer.weight_zero_points.get(channel) as u32;
                    for _ in 0..shape.kernel[0] {
                        for column in 0..shape.kernel[1] {
                            let weight = from.first_as_word().wrapping_sub(zero_point);
                            (from.data, sum) = (from.data.wrapping_add(tap_step), sum.wrapping_add(weight as i32));
                            if paired && column % 2 == 1 {
                                *to.wrapping_sub(self.stride) |= weight << 16;
                            } else {
                                *to = weight & mask;
                                to = to.wrapping_add(self.stride);
                            }
                        }
                    }
                    *self.sums.add(index * multiplier + multiple) = sum;
                }
            }
        }
    }
}

/// The words of all channels, made once.
pub struct PreparedWords {
    words: Words,
    data: Buffer<u32>,
    sums: Buffer<i32>,
}

impl PreparedWords {
    /// # Safety
    /// The layer has its weights, and is depthwise.
    pub unsafe fn new(layer: &Layer, shape: &Shape) -> Result<PreparedWords> {
        let mut words = Words::sized(layer, shape, shape.in_channels);
        let channels = layer.channels / shape.in_channels * words.stride;
        let (mut data, mut sums) = (Buffer::zeroed(words.taps * channels)?, Buffer::zeroed(channels)?);
        (words.data, words.sums) = (data.as_mut_ptr(), sums.as_mut_ptr());
        // SAFETY: the caller's promise, and the buffers were sized for it.
        unsafe { words.fill(layer, shape, 0..shape.in_channels) };
        Ok(PreparedWords { words, data, sums })
    }

    pub fn starting_at(&self, input: usize, multiplier: usize) -> Words {
        Words {
            data: self.words.data.wrapping_add(input),
            sums: self.words.sums.wrapping_add(input * multiplier),
            ..self.words
        }
    }

    pub fn bytes(&self) -> usize {
        self.data.bytes() + self.sums.bytes()
    }
}

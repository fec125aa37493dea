//! Depthwise weights as the stencil's words, `[multiple][word][input channel]`.
//!
//! A word is an f32, or holds integer weights less their zero point. With the channels first, neighbours in a kernel row
//! share a word. A weight may be too large for a byte, so words of bytes are followed by as many again for the excess.

use super::{MOST_TAPS, phases};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::isa::{ByteDot, Isa, Level, MAX_LANES, dispatch};
use crate::matrix::{Element, View, blocks};
use crate::ops::conv::Shape;
use crate::ops::layer::Layer;
use crate::pack::{Source, source};
use crate::scratch::Scratch;
use std::ops::Range;

/// What a word holds.
#[derive(Clone, Copy)]
pub struct Form {
    /// 1 for an f32, 2 for i16, or 4 for i8.
    pub slots: usize,
    /// The slots that are used.
    pub taps: usize,
}

impl Form {
    pub fn new(level: Level, layer: &Layer, shape: &Shape) -> Form {
        fn has_byte_dot<S: Isa>(_: S) -> bool {
            S::BYTE_DOT != ByteDot::None
        }
        if layer.input.is_float() || shape.channels_last {
            return Form { slots: if layer.input.is_float() { 1 } else { 2 }, taps: 1 };
        }
        let most = phases::most_taps(shape).min(shape.kernel[1]);
        let bytes_suffice = layer.weight_reach <= 2 * i8::MAX as u64;
        let form = |slots: usize| Form { slots, taps: most.min(slots) };
        let takes_bytes = most > 2 && bytes_suffice && 2 * form(4).words(shape) <= MOST_TAPS;
        form(if takes_bytes && dispatch!(level, |isa| has_byte_dot(isa)) { 4 } else { 2 })
    }

    /// The words of a kernel, without those for the excess.
    fn words(&self, shape: &Shape) -> usize {
        shape.kernel[0] * shape.kernel[1].div_ceil(self.taps)
    }
}

#[derive(Clone, Copy)]
pub struct Words {
    data: *mut u32,
    pub form: Form,
    /// For each channel, without those for the excess.
    plain: usize,
    /// From one of a channel's words to the next.
    pub stride: usize,
    /// The sum of each output channel's integers.
    pub sums: *mut i32,
}

impl Words {
    /// The sizes of the words for so many input channels, with no memory yet.
    fn sized(form: Form, shape: &Shape, inputs: usize) -> Words {
        let (plain, stride) = (form.words(shape), inputs.next_multiple_of(MAX_LANES));
        Words { data: std::ptr::null_mut(), form, plain, stride, sums: std::ptr::null_mut() }
    }

    /// Converts the weights of some input channels into scratch.
    ///
    /// # Safety
    /// The layer has its weights, and those channels.
    pub unsafe fn convert(
        form: Form,
        layer: &Layer,
        shape: &Shape,
        inputs: Range<usize>,
        scratch: &mut Scratch,
    ) -> Words {
        let mut words = Words::sized(form, shape, inputs.len());
        let channels = layer.channels / shape.in_channels * words.stride;
        (words.data, words.sums) = (scratch.take(words.count() * channels), scratch.take(channels));
        // SAFETY: the caller's promise, and the room was just taken.
        unsafe { words.fill(layer, shape, inputs) };
        words
    }

    /// The words of each channel.
    pub fn count(&self) -> usize {
        if self.form.slots == 4 { 2 * self.plain } else { self.plain }
    }

    /// The first word of an input channel, counted from the first one here.
    pub fn of(&self, multiple: usize, input: usize) -> *const u32 {
        self.data.wrapping_add(multiple * self.count() * self.stride + input)
    }

    /// How many of a channel's words must be multiplied. Most channels have no excess.
    ///
    /// # Safety
    /// The channel exists.
    #[inline(always)]
    pub unsafe fn used(&self, multiple: usize, input: usize) -> usize {
        // SAFETY: the caller's promise.
        let is_needed = |word: &usize| unsafe { *self.of(multiple, input).add(word * self.stride) != 0 };
        (self.plain..self.count()).rfind(is_needed).map_or(self.plain, |last| last + 1)
    }

    /// # Safety
    /// The layer has its weights, and there is room for those of `inputs`.
    unsafe fn fill(&self, layer: &Layer, shape: &Shape, inputs: Range<usize>) {
        // SAFETY: the caller's promise.
        unsafe {
            match (self.form.slots, layer.weights.element) {
                (4, Element::U8) => self.fill_as::<4, source::U8>(layer, shape, inputs),
                (4, _) => self.fill_as::<4, source::I8>(layer, shape, inputs),
                (2, Element::U8) => self.fill_as::<2, source::U8>(layer, shape, inputs),
                (2, _) => self.fill_as::<2, source::I8>(layer, shape, inputs),
                (_, Element::Bf16) => self.fill_as::<1, source::Bf16>(layer, shape, inputs),
                _ => self.fill_as::<1, source::F32>(layer, shape, inputs),
            }
        }
    }

    /// # Safety
    /// As for `fill`, with these slots and this type of weights.
    unsafe fn fill_as<const SLOTS: usize, T: Source>(self, layer: &Layer, shape: &Shape, inputs: Range<usize>) {
        let (multiplier, [height, width]) = (layer.channels / shape.in_channels, shape.kernel);
        let (weights, zero_points) = (View { element: T::ELEMENT, ..layer.weights }, layer.weight_zero_points);
        let (tap_step, bits) = (weights.starting_at(0, 1).data.addr() - weights.data.addr(), 32 / SLOTS);
        for (index, input) in inputs.enumerate() {
            for multiple in 0..multiplier {
                let channel = input * multiplier + multiple;
                let (mut from, mut to, mut sum) =
                    (weights.starting_at(channel, 0), self.of(multiple, index).cast_mut(), 0i32);
                // SAFETY: the caller's promise.
                unsafe {
                    let zero_point = zero_points.get(channel);
                    for _ in 0..height {
                        for taps in blocks(0..width, self.form.taps) {
                            let (mut word, mut excess) = (0, 0);
                            for slot in 0..SLOTS {
                                if slot > 0 && slot == taps.end - taps.start {
                                    break;
                                }
                                let mut weight = (from.first_as_word() as i32).wrapping_sub(zero_point);
                                (from.data, sum) = (from.data.wrapping_add(tap_step), sum.wrapping_add(weight));
                                if SLOTS == 4 && i8::try_from(weight).is_err() {
                                    excess |= u32::from((weight / 2) as u8) << (8 * slot);
                                    weight -= weight / 2;
                                }
                                word |= (weight as u32 & u32::MAX >> (32 - bits)) << (bits * slot);
                            }
                            *to = word;
                            if SLOTS == 4 {
                                *to.add(self.plain * self.stride) = excess;
                            }
                            to = to.wrapping_add(self.stride);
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
    pub unsafe fn new(level: Level, layer: &Layer, shape: &Shape) -> Result<PreparedWords> {
        let mut words = Words::sized(Form::new(level, layer, shape), shape, shape.in_channels);
        let channels = layer.channels / shape.in_channels * words.stride;
        let (mut data, mut sums) = (Buffer::zeroed(words.count() * channels)?, Buffer::zeroed(channels)?);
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

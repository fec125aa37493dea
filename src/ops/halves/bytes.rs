//! The 8-bit layers that a 16-bit one is made of.

use crate::epilogue::Activation;
use crate::formats::layer::{Conversion, Layer};
use crate::formats::source::{PerChannel, RawWeights};
use crate::view::{Element, Layout, Unaligned};

/// The low (0) or the high (1) digit of a number in base 256. Both are i8 for an i16, and the difference between two
/// numbers is that between their digits.
fn digit(value: i32, index: usize) -> i32 {
    if index == 0 { (value & 0xFF) - 128 } else { value >> 8 }
}

/// No byte of the weights is further from that of its zero point.
pub fn reach(element: Element, zero_points: &PerChannel<i32>) -> u64 {
    let of_byte = |zero_point: i32| (127 - i64::from(zero_point)).max(i64::from(zero_point) + 128);
    let of_weight = |zero_point| match element {
        Element::I16 => of_byte(digit(zero_point, 0)).max(of_byte(digit(zero_point, 1))),
        _ => of_byte(zero_point),
    };
    zero_points.all().map(of_weight).fold(0, i64::max) as u64
}

/// The bytes and the zero points that `half` needs room for.
pub fn room(weights: &RawWeights) -> (usize, usize) {
    let is_cut = weights.layout.element == Element::I16;
    if is_cut { (weights.bytes.len() / 2, weights.zero_points.values.len()) } else { (0, 0) }
}

/// i8 weights as they are, or the low (0) or the high (1) bytes of i16.
pub fn half<'a>(
    weights: &RawWeights<'a>,
    index: usize,
    bytes: &'a mut [u8],
    zero_points: &'a mut [i32],
) -> RawWeights<'a> {
    let RawWeights { layout: Layout { element, row_major, rows, columns, .. }, zero_points: whole, .. } = *weights;
    if element == Element::I8 {
        return *weights;
    }
    let (bytes, zero_points) = (&mut bytes[..rows * columns], &mut zero_points[..whole.values.len()]);
    // `digit`, in 16 bits and without a branch, so that the loop is vectorised.
    let (shift, flip) = if index == 0 { (0, 0x80) } else { (8, 0) };
    for (byte, weight) in bytes.iter_mut().zip(Unaligned::<u16>::slice(weights.bytes)) {
        *byte = (weight.get() >> shift) as u8 ^ flip;
    }
    for (half, zero_point) in zero_points.iter_mut().zip(whole.values) {
        *half = digit(zero_point.get(), index);
    }
    let zero_points = PerChannel { values: Unaligned::slice(zero_points), uniform: digit(whole.uniform, index) };
    RawWeights { bytes, layout: Layout::dense(Element::I8, row_major, [rows, columns]), zero_points }
}

/// The layer that multiplies u8 by these i8 weights, and gives the bare sums.
pub fn layer_of<'a>(weights: &RawWeights<'a>) -> Layer<'a> {
    let conversion = Conversion {
        bias: &[],
        scales: PerChannel::uniform(1.0),
        activation: Activation::None,
        output: Element::I32,
        output_scale: 1.0,
        output_zero_point: 0,
        round_away: false,
        is_dynamic: false,
    };
    Layer::new((Element::U8, 0), (&weights.layout, weights.zero_points), conversion, weights.layout.columns)
}

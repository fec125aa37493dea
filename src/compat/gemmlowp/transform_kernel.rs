//! The kernels of gemmlowp's element-wise transforms. No float operations are fused, so every level gives the same
//! bits.

use crate::isa::{Isa, kernel, prefetch};
use crate::os::CACHE_LINE;
use crate::view::{Element, Matrix, MatrixMut};
use std::array::from_fn;

/// A quantized number `q` stands for the real number `(q - offset) * scale + min`. For an output, `scale` is the
/// reciprocal.
#[derive(Clone, Copy, Debug)]
pub struct Affine {
    pub min: f32,
    pub offset: f32,
    pub scale: f32,
}

#[derive(Clone, Copy, Debug)]
pub enum Transform {
    /// f32 to u8, truncating.
    Quantize(Affine),
    /// u8 to f32.
    Dequantize(Affine),
    /// i32 to u8, rounding to even.
    Requantize { input: Affine, output: Affine },
    /// u8 to u8. If `min` is above `max`, the result is `max`.
    MinMax { min: u8, max: u8 },
    /// u8 and a u8 bias to i32, truncating. Only the output's offset is used.
    BiasAdd { input: Affine, bias: Affine, output: Affine },
}

impl Transform {
    /// Returns the element types of the input and of the output.
    #[inline(always)]
    pub fn elements(&self) -> [Element; 2] {
        match self {
            Transform::Quantize(_) => [Element::F32, Element::U8],
            Transform::Dequantize(_) => [Element::U8, Element::F32],
            Transform::Requantize { .. } => [Element::I32, Element::U8],
            Transform::MinMax { .. } => [Element::U8, Element::U8],
            Transform::BiasAdd { .. } => [Element::U8, Element::I32],
        }
    }

    /// Converts one row. Without an `input`, it works in place. If there is a bias, `biases` has a byte for each
    /// element.
    pub(super) fn apply<S: Isa>(&self, isa: S, input: Option<Matrix>, biases: &[u8], output: &mut MatrixMut) {
        let (count, to) = (output.columns, output.as_mut_ptr());
        let (from, source) = input.map_or((to.cast_const(), **output), |input| (input.as_ptr(), *input));
        assert!([source, **output].iter().all(|row| row.row_major && (row.rows, row.columns) == (1, count)));
        assert!([source.element, output.element] == self.elements());
        // SAFETY: both rows have `count` elements of this transform's types, and the biases are cut to as many.
        unsafe {
            match *self {
                Transform::Quantize(output) => kernel!(isa, narrow(isa, QuantizeToU8(output), from, to, count)),
                Transform::Requantize { input, output } => {
                    kernel!(isa, narrow(isa, Requantize { input, output }, from, to, count))
                }
                Transform::Dequantize(input) => kernel!(isa, widen(isa, Dequantize(input), [from; 2], to, count)),
                Transform::BiasAdd { input, bias, output } => {
                    let from = [from, biases[..count].as_ptr()];
                    kernel!(isa, widen(isa, BiasAdd { input, bias, output }, from, to, count))
                }
                Transform::MinMax { min, max } => kernel!(isa, clamp([min, max], from, to, count)),
            }
        }
    }
}

impl Affine {
    #[inline(always)]
    fn real<S: Isa>(self, isa: S, quantized: S::Vector) -> S::Vector {
        self.real_without_offset(isa, isa.add_f32(quantized, isa.splat_f32(-self.offset)))
    }

    #[inline(always)]
    fn real_without_offset<S: Isa>(self, isa: S, quantized: S::Vector) -> S::Vector {
        isa.add_f32(isa.mul_f32(quantized, isa.splat_f32(self.scale)), isa.splat_f32(self.min))
    }

    #[inline(always)]
    fn quantized<S: Isa>(self, isa: S, real: S::Vector) -> S::Vector {
        self.quantized_above_min(isa, isa.add_f32(real, isa.splat_f32(-self.min)))
    }

    #[inline(always)]
    fn quantized_above_min<S: Isa>(self, isa: S, excess: S::Vector) -> S::Vector {
        isa.add_f32(isa.mul_f32(excess, isa.splat_f32(self.scale)), isa.splat_f32(self.offset))
    }
}

/// Converts 32-bit elements to i32 values that give the right bytes when they are saturated.
trait Narrowing: Copy {
    fn convert<S: Isa>(self, isa: S, values: S::Vector) -> S::Vector;
}

/// Converts bytes and their biases, both given as f32, to 32-bit elements.
trait Widening: Copy {
    fn convert<S: Isa>(self, isa: S, values: S::Vector, biases: S::Vector) -> S::Vector;
}

#[derive(Clone, Copy)]
struct QuantizeToU8(Affine);

impl Narrowing for QuantizeToU8 {
    #[inline(always)]
    fn convert<S: Isa>(self, isa: S, values: S::Vector) -> S::Vector {
        // NaN truncates to 0 or to `i32::MIN`. Both saturate to 0, so NaN needs no replacing.
        isa.truncate_to_i32(isa.clamp_f32(self.0.quantized(isa, values), isa.zero(), isa.splat_f32(255.0)))
    }
}

#[derive(Clone, Copy)]
struct Requantize {
    input: Affine,
    output: Affine,
}

impl Narrowing for Requantize {
    #[inline(always)]
    fn convert<S: Isa>(self, isa: S, values: S::Vector) -> S::Vector {
        let excess = Affine { min: self.input.min - self.output.min, ..self.input }.real(isa, isa.i32_to_f32(values));
        let quantized = isa.replace_nan(self.output.quantized_above_min(isa, excess), isa.zero());
        isa.round_to_i32(isa.clamp_f32(quantized, isa.zero(), isa.splat_f32(255.0)))
    }
}

#[derive(Clone, Copy)]
struct Dequantize(Affine);

impl Widening for Dequantize {
    #[inline(always)]
    fn convert<S: Isa>(self, isa: S, values: S::Vector, _: S::Vector) -> S::Vector {
        self.0.real(isa, values)
    }
}

#[derive(Clone, Copy)]
struct BiasAdd {
    input: Affine,
    bias: Affine,
    output: Affine,
}

impl Widening for BiasAdd {
    #[inline(always)]
    fn convert<S: Isa>(self, isa: S, values: S::Vector, biases: S::Vector) -> S::Vector {
        let sum = isa.add_f32(self.input.real_without_offset(isa, values), self.bias.real_without_offset(isa, biases));
        isa.saturate_to_i32(self.output.quantized(isa, sum))
    }
}

/// # Safety
/// `from` has `count` 32-bit elements, and `to` has `count` bytes.
#[inline(always)]
unsafe fn narrow<S: Isa>(isa: S, conversion: impl Narrowing, from: *const u8, to: *mut u8, count: usize) {
    let whole = count - count % S::BYTES;
    let left = count % S::BYTES;
    let mut vectors = [isa.zero(); 4];
    // SAFETY: whole vectors end by `whole`, and the last ones are cut to the `left` elements after it.
    unsafe {
        for first in (0..whole).step_by(S::BYTES) {
            for part in 0..4 {
                vectors[part] = conversion.convert(isa, isa.load(from.add(4 * first + part * S::BYTES)));
            }
            isa.store(to.add(first), isa.narrow_to_u8(vectors));
        }
        if left > 0 {
            for part in 0..left.div_ceil(S::LANES) {
                let values = isa.load_up_to(from.add(4 * whole + part * S::BYTES), 4 * left - part * S::BYTES);
                vectors[part] = conversion.convert(isa, values);
            }
            isa.store_partial(to.add(whole), isa.narrow_to_u8(vectors), left);
        }
    }
}

/// # Safety
/// The values and the biases have `count` bytes each, and `to` has `count` 32-bit elements.
#[inline(always)]
unsafe fn widen<S: Isa>(
    isa: S,
    conversion: impl Widening,
    [values, biases]: [*const u8; 2],
    to: *mut u8,
    count: usize,
) {
    macro_rules! floats {
        ($bytes:expr) => {
            isa.i32_to_f32(isa.widen_bytes_to_i32::<false>($bytes))
        };
    }
    let whole = count - count % S::BYTES;
    // SAFETY: whole vectors end by `whole`, and those after it are cut to the elements that are left.
    unsafe {
        for first in (0..whole).step_by(S::BYTES) {
            for part in 0..4 {
                let at = first + part * S::LANES;
                let values = isa.load_part(values.add(at), 4);
                let biases = isa.load_part(biases.add(at), 4);
                isa.store(to.add(4 * at), conversion.convert(isa, floats!(values), floats!(biases)));
            }
        }
        for at in (whole..count).step_by(S::LANES) {
            let left = count - at;
            let values = isa.load_partial(values.add(at), left);
            let biases = isa.load_partial(biases.add(at), left);
            isa.store_up_to(to.add(4 * at), conversion.convert(isa, floats!(values), floats!(biases)), 4 * left);
        }
    }
}

/// Each cache line is read before it is written, so the compiler vectorises the loop even if it runs in place.
///
/// # Safety
/// Both have `count` bytes.
#[inline(always)]
unsafe fn clamp([min, max]: [u8; 2], from: *const u8, to: *mut u8, count: usize) {
    /// With so little arithmetic, the loop would wait for L2 without prefetching.
    const LINES_AHEAD: usize = 16;
    let from_lines = from.cast::<[u8; CACHE_LINE]>();
    let to_lines = to.cast::<[u8; CACHE_LINE]>();
    // SAFETY: the lines and then the single bytes add up to `count`, and neither needs alignment.
    unsafe {
        for line in 0..count / CACHE_LINE {
            prefetch(from_lines.wrapping_add(line + LINES_AHEAD));
            prefetch(to_lines.wrapping_add(line + LINES_AHEAD));
            let bytes = from_lines.add(line).read();
            to_lines.add(line).write(from_fn(|index| bytes[index].max(min).min(max)));
        }
        for index in count - count % CACHE_LINE..count {
            to.add(index).write(from.add(index).read().max(min).min(max));
        }
    }
}

//! The passes around the 8-bit engines that let them multiply 16-bit integers, a byte at a time.

mod join;
mod round;
mod split;

pub use join::{PartialSums, Terms};
pub use round::ToI16;
pub use split::{LIFT, Region};

use crate::isa::{Isa, kernel};
use crate::view::{Element, Matrix, MatrixMut, Unaligned};

pub struct Halves {
    /// Fills two rows with the high and the low bytes of a region's lines, from the given one on.
    pub split: fn(&Region, usize, &mut MatrixMut),
    /// Writes each whole sum, rounded to f32 once, times its scale. The rows have room for whole vectors.
    pub join: fn(&PartialSums, &Terms, &mut MatrixMut),
    /// Takes real values to i16. Their rows have whole vectors.
    pub round: fn(&Matrix, &ToI16, &mut MatrixMut),
    /// The sum of a row of i8 or i16 weights.
    pub total: fn(&Matrix) -> i64,
    /// The dot product of such a row with inputs of up to 17 bits.
    pub dot: fn(&Matrix, &[i32]) -> i64,
}

impl Halves {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa>() -> Halves {
        // SAFETY: these run only through the result, and so on a CPU that has `S`.
        unsafe {
            Halves {
                split: |region, first, halves| kernel!(S::assume(), region.split(S::assume(), first, halves)),
                join: |sums, terms, reals| kernel!(S::assume(), join::join(S::assume(), sums, terms, reals)),
                round: |reals, rule, output| kernel!(S::assume(), rule.round(S::assume(), reals, output)),
                total: |row| kernel!(S::assume(), total(row)),
                dot: |row, inputs| kernel!(S::assume(), dot(row, inputs)),
            }
        }
    }
}

#[inline(always)]
fn weight_at(row: &Matrix, step: usize) -> i64 {
    (row.element.word(row.at(0, step)) as i32).into()
}

#[inline(always)]
fn total(row: &Matrix) -> i64 {
    let mut total = 0;
    if row.row_major && row.element == Element::I8 {
        // Short sums fill a vector better.
        for piece in row.line(0).chunks(256) {
            total += i64::from(piece.iter().fold(0i16, |sum, &weight| sum.wrapping_add((weight as i8).into())));
        }
    } else {
        for step in 0..row.columns {
            total += weight_at(row, step);
        }
    }
    total
}

#[inline(always)]
fn dot(row: &Matrix, inputs: &[i32]) -> i64 {
    let mut total = 0;
    if !row.row_major {
        for step in 0..row.columns {
            total += weight_at(row, step) * i64::from(inputs[step]);
        }
    } else if row.element == Element::I8 {
        for (&weight, &input) in row.line(0).iter().zip(inputs) {
            total += i64::from(i32::from(weight as i8) * input);
        }
    } else {
        // 2^15 times 2^16 - 1 is within i32.
        for (weight, &input) in Unaligned::<i16>::slice(row.line(0)).iter().zip(inputs) {
            total += i64::from(i32::from(weight.get()) * input);
        }
    }
    total
}

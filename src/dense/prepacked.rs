//! Weights that are packed ahead of time.

use super::factor::{Factor, Packed, pack_right, panel_columns, panels};
use crate::buffer::Buffer;
use crate::error::{Error, Result};
use crate::isa::{Arithmetic, Float, Isa, Level, dispatch, with_integer_arithmetic};
use crate::matrix::Element;
use crate::pack::{Panels, pack_rows, row_stride, sum_rows};
use crate::scratch::with_scratch;
use std::ptr::null_mut;

/// Equal matrices of weights, packed once for one side of a product.
pub struct Prepacked {
    data: Buffer<u8>,
    sums: Buffer<i32>,
    stride: usize,
    word_stride: usize,
    /// Bytes and sums from one matrix to the next.
    steps: (usize, usize),
}

impl Prepacked {
    /// `matrix` gives each of `count` matrices of `outer` by `depth` elements, in place. `other` is the element type of
    /// the factor that they will meet.
    ///
    /// # Safety
    /// The matrices have those sizes, none of which is zero.
    pub unsafe fn new<'a>(
        level: Level,
        is_left: bool,
        other: Element,
        [count, outer, depth]: [usize; 3],
        matrix: &dyn Fn(usize) -> Factor<'a>,
    ) -> Result<Prepacked> {
        /// # Safety
        /// As for `new`.
        unsafe fn on<'a, S: Isa>(
            isa: S,
            is_left: bool,
            left: Element,
            sizes: [usize; 3],
            matrix: &dyn Fn(usize) -> Factor<'a>,
        ) -> Result<Prepacked> {
            // SAFETY: the caller's promise.
            unsafe {
                if left.is_float() {
                    return Prepacked::pack::<_, Float>(isa.base(), is_left, sizes, matrix);
                }
                with_integer_arithmetic!(S, left == Element::U8, |A| Prepacked::pack::<S, A>(
                    isa, is_left, sizes, matrix
                ))
            }
        }
        let left = if is_left { matrix(0).element() } else { other };
        // SAFETY: the caller's promise.
        dispatch!(level, |isa| unsafe { on(isa, is_left, left, [count, outer, depth], matrix) })
    }

    /// # Safety
    /// As for `new`.
    unsafe fn pack<'a, S: Isa, A: Arithmetic>(
        isa: S,
        is_left: bool,
        [count, outer, depth]: [usize; 3],
        matrix: &dyn Fn(usize) -> Factor<'a>,
    ) -> Result<Prepacked> {
        let layout = panels::<S>(null_mut(), outer, depth.div_ceil(A::GROUP));
        let (stride, lines) = match is_left {
            true => (row_stride::<A>(depth), outer),
            false => (layout.panel_stride, outer.div_ceil(panel_columns::<S>())),
        };
        let bytes = stride.checked_mul(lines * count).ok_or(Error::OutOfMemory)?;
        let steps = (stride * lines, if A::FLOAT { 0 } else { outer.next_multiple_of(S::LANES) });
        let mut packed = Prepacked {
            data: Buffer::zeroed(bytes)?,
            sums: Buffer::zeroed(steps.1 * count)?,
            stride,
            word_stride: layout.word_stride,
            steps,
        };
        for index in 0..count {
            let (view, shift) = (matrix(index).operand.view, matrix(index).shift::<S, A>(is_left));
            let (to, sums) = (packed.data[index * steps.0..].as_mut_ptr(), packed.sums[index * steps.1..].as_mut_ptr());
            // SAFETY: the caller's promise, and the buffers were sized for it.
            unsafe {
                if !is_left {
                    pack_right::<S, A>(
                        isa,
                        view,
                        (outer, depth),
                        shift,
                        Panels { data: to, ..layout },
                        if A::FLOAT { null_mut() } else { sums },
                    );
                    continue;
                }
                with_scratch(|scratch| pack_rows::<S, A>(isa, view, outer, depth, shift, to, scratch))?;
                if const { !A::FLOAT } {
                    sum_rows::<S, A>(isa, to, stride, outer, depth, sums);
                }
            }
        }
        Ok(packed)
    }

    pub fn matrix(&self, index: usize) -> Packed {
        Packed {
            data: self.data[index * self.steps.0..].as_ptr(),
            stride: self.stride,
            word_stride: self.word_stride,
            sums: self.sums[index * self.steps.1..].as_ptr(),
        }
    }

    pub fn bytes(&self) -> usize {
        self.data.bytes() + self.sums.bytes()
    }
}

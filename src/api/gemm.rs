//! The batched float GEMM.

use super::check::{self, SAFE_STRIDE, below, dimension, signed};
use super::{Context, Float};
use crate::epilogue::{Activation, Blend, PostOps};
use crate::error::{Result, require};
use crate::formats::dense::tiny;
use crate::levels::Level;
use crate::ops::gemm;
use crate::tasks::{Outputs, Path};
use crate::view::{Batch, Element, Layout, Memory};

/// A matrix argument of a [`Gemm`]: its memory and its layout. Strides are in elements.
#[derive(Clone, Copy)]
pub struct Strided<M> {
    pub(crate) data: M,
    pub(crate) row_major: bool,
    pub(crate) leading: i64,
    pub(crate) batch_stride: i64,
}

impl<M> Strided<M> {
    /// Element (i, j) is at `i * leading + j`.
    pub fn row_major(data: M, leading: usize) -> Self {
        Strided { data, row_major: true, leading: signed(leading), batch_stride: 0 }
    }

    /// Element (i, j) is at `j * leading + i`.
    pub fn column_major(data: M, leading: usize) -> Self {
        Strided { row_major: false, ..Self::row_major(data, leading) }
    }

    /// Sets the distance from one item of a batch to the next. With 0, the default, all items share the same A or B.
    /// The items of C must either follow each other in memory, or lie side by side within its leading dimension.
    pub fn batch_stride(self, stride: usize) -> Self {
        Strided { batch_stride: signed(stride), ..self }
    }

    fn into_memory<'a, const W: bool>(self) -> Strided<Memory<'a, W>>
    where
        M: Into<Memory<'a, W>>,
    {
        Strided {
            data: self.data.into(),
            row_major: self.row_major,
            leading: self.leading,
            batch_stride: self.batch_stride,
        }
    }
}

impl<'a, const W: bool> Strided<Memory<'a, W>> {
    /// `names` are the names of the matrix and of its two strides. Nothing is checked if it has no elements.
    #[inline(always)]
    fn check(
        self,
        names: [&'static str; 3],
        element: Element,
        count: usize,
        sizes: [usize; 2],
    ) -> Result<Batch<'a, W>> {
        let (lines, length) = if self.row_major { (sizes[0], sizes[1]) } else { (sizes[1], sizes[0]) };
        let layout = Layout::new(element, self.row_major, sizes, check::stride(names[1], self.leading, lines, length)?);
        let step = if layout.is_empty() { 0 } else { check::span(names[2], self.batch_stride, count)? };
        require!(
            !W || layout.is_empty() || layout.stacks(count, step * element.size()),
            "c_batch_stride = {step} puts the items of c neither after each other nor side by side within ldc"
        );
        check::batch(names[0], self.data, layout, count, step * element.size())
    }
}

/// For each item of a batch, `C (m x n) = alpha * A (m x k) * B (k x n) + beta * C`.
///
/// If `beta` is 0, C is not read. If `alpha` is 0, A and B are not read. Sums are kept as f32, and a bf16 result is
/// truncated once, at the end.
///
/// ```
/// use sparq::{Context, Gemm, Strided};
///
/// let (a, b, mut c) = ([1f32, 2.0, 3.0, 4.0], [1f32, 0.0, 1.0, 1.0], [1f32; 4]);
/// let (a, b) = (Strided::row_major(&a[..], 2), Strided::column_major(&b[..], 2));
/// Gemm::new(2, 2, 2).scaled(2.0, 1.0).run(&Context::default(), a, b, Strided::row_major(&mut c[..], 2))?;
/// assert_eq!(c, [3.0, 7.0, 7.0, 15.0]);
/// # Ok::<(), sparq::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
pub struct Gemm {
    /// The batch, m, n and k.
    pub(crate) sizes: [i64; 4],
    pub(crate) alpha: f32,
    pub(crate) beta: f32,
}

type Arguments<'a> = (Strided<Memory<'a>>, Strided<Memory<'a>>, Strided<Memory<'a, true>>);

impl Gemm {
    /// Describes a single product, with an `alpha` of 1 and a `beta` of 0.
    pub fn new(m: usize, n: usize, k: usize) -> Gemm {
        Gemm { sizes: [1, m, n, k].map(signed), alpha: 1.0, beta: 0.0 }
    }

    /// Sets the number of products in the batch.
    pub fn batch(mut self, items: usize) -> Gemm {
        self.sizes[0] = signed(items);
        self
    }

    /// Sets `alpha` and `beta`.
    pub fn scaled(self, alpha: f32, beta: f32) -> Gemm {
        Gemm { alpha, beta, ..self }
    }

    /// Computes C.
    pub fn run<T: Float>(&self, context: &Context, a: Strided<&[T]>, b: Strided<&[T]>, c: Strided<&mut [T]>) -> Result {
        self.run_on(context, T::ELEMENT, (a.into_memory(), b.into_memory(), c.into_memory())).map(drop)
    }

    pub(crate) fn run_on(&self, context: &Context, element: Element, (a, mut b, c): Arguments) -> Result<Path> {
        let Gemm { sizes: [batch, m, n, k], alpha, beta } = *self;
        let batch = dimension("batch", batch)?;
        let rows = dimension("m", m)?;
        let columns = dimension("n", n)?;
        let k = dimension("k", k)?;
        // An empty sum must stay zero even if alpha is infinite or NaN.
        let (k, alpha) = if alpha == 0.0 || k == 0 { (0, 0.0) } else { (k, alpha) };
        if batch == 0 || rows == 0 || columns == 0 {
            return Ok("empty");
        }
        b.row_major = !b.row_major;
        let left = a.check(["a", "lda", "a_batch_stride"], element, batch, [rows, k])?;
        let right = b.check(["b", "ldb", "b_batch_stride"], element, batch, [columns, k])?;
        let outputs = c.check(["c", "ldc", "c_batch_stride"], element, batch, [rows, columns])?;
        let post_ops = if element == Element::F32 {
            PostOps::F32(Blend { alpha, beta }, Activation::None)
        } else {
            PostOps::Bf16(Blend { alpha, beta })
        };
        gemm::multiply(Level::current(), &context.0, [left, right], [0, 0], Outputs::new(outputs, &post_ops))
    }

    /// Runs an f32 call if it is obviously valid, and so small that `run_on`'s checks would take as long as the
    /// arithmetic.
    #[inline(always)]
    pub(crate) fn run_if_tiny(&self, (a, b, c): Arguments) -> Option<()> {
        let [batch, m, n, k] = self.sizes;
        let is_small = below(tiny::MOST as u64, [m, n, k].map(|size| size.wrapping_sub(1)))
            && below(SAFE_STRIDE, [a.leading | batch.wrapping_sub(1), b.leading, c.leading])
            && below(SAFE_STRIDE, [a.batch_stride, b.batch_stride, c.batch_stride])
            && (b.row_major & c.row_major & (self.alpha == 1.0) & (self.beta == 0.0))
            && (a.leading >= if a.row_major { k } else { m }) & (b.leading >= n) & (c.leading >= n);
        is_small.then_some(())?;
        macro_rules! batch {
            ($it:ident, $row_major:expr, $sizes:expr) => {{
                // The remainders change no value. They show the compiler that no product overflows.
                let [leading, step] = [$it.leading, $it.batch_stride].map(|size| (size as u64 % SAFE_STRIDE) as usize);
                let sizes = $sizes.map(|size| (size - 1) as usize % tiny::MOST + 1);
                $it.data.batch(
                    Layout::new(Element::F32, $row_major, sizes, leading),
                    ((batch - 1) as u64 % SAFE_STRIDE) as usize + 1,
                    4 * step,
                )?
            }};
        }
        tiny::Product {
            left: batch!(a, a.row_major, [m, k]),
            right: batch!(b, false, [n, k]),
            bias: &[],
            outputs: batch!(c, true, [m, n]),
        }
        .run(&Level::current().dense);
        Some(())
    }
}

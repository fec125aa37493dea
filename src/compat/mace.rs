//! Batched products of a matrix and a vector, with a bias. The arguments have the names that MACE gives them.

use crate::api::check::{self, dimension};
use crate::epilogue::{Activation, Blend, PostOps};
use crate::error::Result;
use crate::levels::Level;
use crate::ops::gemm;
use crate::os::Threads;
use crate::tasks::{Outputs, Path};
use crate::view::{Element, Layout, Memory};

pub struct Gemv<'a> {
    /// f32 or bf16, for every array.
    pub element: Element,
    /// The batch, and the height and width of `lhs`.
    pub sizes: [i32; 3],
    /// Each operand comes with a flag that says whether every batch item has its own.
    pub lhs: (Memory<'a>, bool),
    pub rhs: (Memory<'a>, bool),
    pub bias: Option<Memory<'a>>,
}

impl Gemv<'_> {
    #[inline(always)]
    pub fn run(&self, output: Memory<true>) -> Result<Path> {
        let Gemv { element, sizes: [batch, height, width], lhs, rhs, bias } = *self;
        let batch = dimension("batch", batch)?;
        let height = dimension("lhs_height", height)?;
        let width = dimension("lhs_width", width)?;
        if batch == 0 || height == 0 {
            return Ok("empty");
        }
        // Items that share the matrix are the rows of one product.
        let (items, rows) = if lhs.1 { (batch, 1) } else { (1, batch) };
        check::tensor("lhs", [items, height, width, 1])?;
        check::tensor("rhs", [if rhs.1 { batch } else { 1 }, width, 1, 1])?;
        check::tensor("output", [batch, height, 1, 1])?;
        let matrix = Layout::dense(element, true, [height, width]);
        let vectors = Layout::new(element, true, [rows, width], if rhs.1 || rows == 1 { width } else { 0 });
        let matrices = check::batch("lhs", lhs.0, matrix, items, matrix.extent())?;
        let vectors = check::batch("rhs", rhs.0, vectors, items, if rhs.1 { vectors.extent() } else { 0 })?;
        let outputs = Layout::dense(element, true, [rows, height]);
        let mut outputs = check::batch("output", output, outputs, items, outputs.extent())?;
        let bias =
            bias.map(|bias| check::matrix("bias", bias, Layout::dense(element, true, [1, height]))).transpose()?;
        if let Some(bias) = bias {
            for at in 0..items * rows {
                outputs.item_mut(at / rows).block(at % rows..at % rows + 1, 0..height).copy_from(&bias);
            }
        }
        let blend = Blend { alpha: 1.0, beta: if bias.is_some() { 1.0 } else { 0.0 } };
        let post_ops =
            if element == Element::F32 { PostOps::F32(blend, Activation::None) } else { PostOps::Bf16(blend) };
        gemm::multiply(
            Level::current(),
            &Threads::CALLER,
            [vectors, matrices],
            [0, 0],
            Outputs::new(outputs, &post_ops),
        )
    }
}

//! The dense kernels of one arithmetic, and the panels that its tile reads.

mod across;
pub(super) mod amx;
mod dots;
mod gemm;
mod left;
pub(super) mod remainder;
pub(super) mod tiny;

pub use gemm::MicroKernel;
pub use left::{Left, Runs};

use super::padded;
use crate::isa::{Arithmetic, Isa, Packing};
use crate::os::Scratch;
use crate::pack::im2col::Geometry;
use crate::pack::{Block, Target, pack_panels, pack_rows, row_stride, sum_rows};
use crate::view::{Element, Layout, Matrix, MatrixMut};
use std::marker::PhantomData;
use std::ops::Range;

/// Vectors in a panel, which is the widest tile.
const fn panel_vectors<S: Isa>() -> usize {
    S::REGISTERS / 8
}

#[derive(Clone, Copy)]
pub struct MicroKernels {
    pub packing: Packing,
    /// The columns of a panel, as a power of two.
    panel_columns: u8,
    /// The tile multiplies by elements of a register, which it cannot do while it widens narrow panels.
    pub by_element: bool,
    pub multiply: fn(&mut MicroKernel),
    /// The micro-kernel for many rows, on a level that has AMX.
    pub amx: Option<amx::TileKernel>,
    pub add_dot_products: fn(&Matrix, &Matrix, i32, &mut MatrixMut),
    pub pack_rows: for<'a> fn(&Matrix, i32, &'a mut [u8], Scratch) -> Matrix<'a>,
    pub sum_rows: fn(&Matrix, &mut [i32]),
    pub(super) copy_padded: fn(&Geometry, usize, Range<usize>, i32, &mut [u8]),
    pack_panels: unsafe fn(&Block, i32, Target),
}

impl MicroKernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa, A: Arithmetic>() -> MicroKernels {
        // SAFETY: these run only through the result, and so on a CPU that has `S`. `pack_panels` passes its terms on.
        unsafe {
            MicroKernels {
                packing: Packing::of::<S, A>(),
                panel_columns: (panel_vectors::<S>() * S::LANES).ilog2() as u8,
                by_element: S::BY_ELEMENT,
                amx: None,
                multiply: |micro_kernel| micro_kernel.run::<S, A>(S::assume()),
                add_dot_products: |a, b, shift, sums| {
                    if !b.row_major {
                        across::add_products::<S, A>(S::assume(), a, b, shift, sums)
                    } else {
                        dots::add_dot_products::<S, A>(S::assume(), a, b, shift, sums)
                    }
                },
                pack_rows: |rows, shift, room, rest| {
                    pack_rows::<_, A::Packed>(S::assume().base(), &(*rows).into(), shift, room, rest)
                },
                sum_rows: |rows, sums| {
                    if const { A::FLOAT } { unreachable!() } else { sum_rows::<S, A>(S::assume(), rows, sums) }
                },
                copy_padded: |images, first_channel, places, shift, room| {
                    padded::copy::<_, A::Packed>(S::assume().base(), (images, first_channel), places, shift, room)
                },
                pack_panels: |block, shift, to| pack_panels::<_, A::Packed>(S::assume().base(), block, shift, to),
            }
        }
    }

    /// The same kernels with AMX's beside them, and with the panels that it reads.
    pub const fn with_amx(self, kernel: amx::TileKernel) -> MicroKernels {
        let panel_columns = (amx::PANEL_VECTORS * self.packing.lanes()).ilog2() as u8;
        MicroKernels { amx: Some(kernel), panel_columns, ..self }
    }

    #[inline(always)]
    pub fn panel_columns(&self) -> usize {
        1 << self.panel_columns
    }

    /// The panels of so many columns and words. They hold whole words if `element` is `I32`, and otherwise elements of
    /// half the size that the arithmetic takes. Few columns get one narrow panel.
    #[inline(always)]
    pub fn panel_layout(&self, element: Element, columns: usize, words: usize) -> PanelLayout {
        let word_stride =
            self.panel_columns().min(self.packing.padded(columns)) * if element.size() == 4 { 4 } else { 2 };
        // An odd number of words keeps the panels in different cache sets while they are written side by side.
        let panel_stride = (words | 1).saturating_mul(word_stride);
        let bytes = panel_stride.saturating_mul(columns.div_ceil(self.panel_columns()));
        PanelLayout { element, panel_columns: self.panel_columns, columns, words, word_stride, panel_stride, bytes }
    }

    /// Packs a block into panels of whole words, adding `shift` to integers. Unless `sums` is empty, it has whole vectors,
    /// and gains the sum of each of the block's rows.
    #[inline(always)]
    pub fn pack_panels<'a>(&self, block: &Block, shift: i32, room: &'a mut [u8], sums: &mut [i32]) -> Right<'a> {
        let (columns, words) = (block.layout().rows, self.packing.k_groups(block.layout().columns));
        let layout = self.panel_layout(Element::I32, columns, words);
        let (data, vectors) = (room[..layout.bytes].as_mut_ptr(), self.panel_columns() / self.packing.lanes());
        let PanelLayout { word_stride, panel_stride, .. } = layout;
        let target = Target { data, vectors, vector_stride: 4 * self.packing.lanes(), word_stride, panel_stride };
        // SAFETY: the target is the layout of this block, and the room has that layout's bytes.
        unsafe { (self.pack_panels)(block, shift, target) };
        let panels = layout.over(room);
        if !sums.is_empty() {
            // They are the product with a row of ones, which a stride of zero makes.
            let ones = [self.packing.ones()];
            let ones = Matrix::new(&ones[..], Layout::new(Element::I32, false, [1, words], 0));
            let sums = MatrixMut::words(sums, [1, self.packing.padded(columns)], 0);
            (self.multiply)(&mut MicroKernel::new(&ones, panels, sums).accumulating());
        }
        panels
    }

    /// Widens narrow panels to whole words.
    pub fn widen<'a>(&self, narrow: &Right, scratch: &mut Scratch<'a>) -> Right<'a> {
        assert!(narrow.element.size() * self.packing.kr() == 2 && narrow.panel_columns == self.panel_columns);
        let (panels, bytes) = (narrow.columns.div_ceil(self.panel_columns()), narrow.words * narrow.word_stride);
        let sizes = [panels, bytes / narrow.element.size()];
        let layout = Layout { stride: narrow.panel_stride, ..Layout::dense(narrow.element, true, sizes) };
        // SAFETY: each row is the words of one of the panels, which `narrow` borrows.
        let rows = unsafe { Matrix::new(crate::view::Memory::of_caller(narrow.data), layout) };
        let wide = (self.pack_rows)(&rows, 0, scratch.take(panels * row_stride(bytes / 2)), scratch.rest());
        let (word_stride, panel_stride) = (2 * narrow.word_stride, wide.stride);
        Right { data: wide.as_ptr(), element: Element::I32, word_stride, panel_stride, borrow: PhantomData, ..*narrow }
    }
}

/// Where the vectors of a packed right operand lie: `[panel][word][vector]`. Strides are in bytes.
#[derive(Clone, Copy)]
pub struct PanelLayout {
    element: Element,
    panel_columns: u8,
    columns: usize,
    words: usize,
    word_stride: usize,
    panel_stride: usize,
    bytes: usize,
}

impl PanelLayout {
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Bytes from one word of a panel to the next, and from one panel to the next.
    pub fn strides(&self) -> [usize; 2] {
        [self.word_stride, self.panel_stride]
    }

    #[inline(always)]
    pub fn over<'a>(&self, memory: &'a [u8]) -> Right<'a> {
        let PanelLayout { element, panel_columns, columns, words, word_stride, panel_stride, bytes } = *self;
        let data = memory[..bytes].as_ptr();
        Right { data, element, panel_columns, columns, words, word_stride, panel_stride, borrow: PhantomData }
    }
}

/// The tile's right operand: panels, or an f32 matrix in place, whose last vector may be short.
#[derive(Clone, Copy)]
pub struct Right<'a> {
    data: *const u8,
    element: Element,
    /// As a power of two. In place, each column counts as a panel.
    panel_columns: u8,
    columns: usize,
    words: usize,
    word_stride: usize,
    panel_stride: usize,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: it stands for a borrowed slice.
unsafe impl Sync for Right<'_> {}

impl<'a> Right<'a> {
    #[inline(always)]
    pub fn in_place(matrix: &Matrix<'a>) -> Self {
        assert!(matrix.element == Element::F32 && !matrix.row_major);
        let Layout { element, rows: columns, columns: words, stride: word_stride, .. } = **matrix;
        let data = matrix.as_ptr();
        Right { data, element, panel_columns: 0, columns, words, word_stride, panel_stride: 4, borrow: PhantomData }
    }

    #[inline(always)]
    fn is_in_place(&self) -> bool {
        self.panel_columns == 0
    }

    /// What the panels hold: `I32` for whole words.
    #[inline(always)]
    pub fn element(&self) -> Element {
        self.element
    }

    #[inline(always)]
    pub fn columns(&self) -> usize {
        self.columns
    }

    #[inline(always)]
    pub fn words(&self) -> usize {
        self.words
    }

    /// The columns start a panel.
    #[inline(always)]
    pub fn block(&self, columns: Range<usize>, words: Range<usize>) -> Self {
        let panel = columns.start >> self.panel_columns;
        assert!(panel << self.panel_columns == columns.start && columns.end <= self.columns && words.end <= self.words);
        let data = self.data.wrapping_add(panel * self.panel_stride + words.start * self.word_stride);
        Right { data, columns: columns.len(), words: words.len(), ..*self }
    }
}

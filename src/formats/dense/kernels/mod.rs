//! The dense kernels of one arithmetic, and the NR panels that its micro-kernel reads.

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

/// The vectors across an NR panel.
const fn panel_vectors<S: Isa>() -> usize {
    S::REGISTERS / 8
}

#[derive(Clone, Copy)]
pub struct MicroKernels {
    pub packing: Packing,
    /// The base-2 logarithm of NR.
    panel_columns: u8,
    /// Whether the micro-kernel multiplies by elements of a register, which it cannot do while it widens narrow panels.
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

    /// Adds the AMX micro-kernel, and changes NR to the one that it reads.
    pub const fn with_amx(self, kernel: amx::TileKernel) -> MicroKernels {
        let panel_columns = (amx::PANEL_VECTORS * self.packing.lanes()).ilog2() as u8;
        MicroKernels { amx: Some(kernel), panel_columns, ..self }
    }

    #[inline(always)]
    pub fn panel_columns(&self) -> usize {
        1 << self.panel_columns
    }

    /// Returns the layout of panels for so many columns and KR groups. The groups have their full 32 bits if `element`
    /// is `I32`, and otherwise half of that. Fewer columns than NR get one panel that is only as wide as they need.
    #[inline(always)]
    pub fn panel_layout(&self, element: Element, columns: usize, k_groups: usize) -> PanelLayout {
        let group_stride =
            self.panel_columns().min(self.packing.padded(columns)) * if element.size() == 4 { 4 } else { 2 };
        // An odd number of KR groups keeps the panels in different cache sets while they are written side by side.
        let panel_stride = (k_groups | 1).saturating_mul(group_stride);
        let bytes = panel_stride.saturating_mul(columns.div_ceil(self.panel_columns()));
        PanelLayout { element, panel_columns: self.panel_columns, columns, k_groups, group_stride, panel_stride, bytes }
    }

    /// Packs a block into full-width panels, adding `shift` to integers. Unless `sums` is empty, it has whole vectors,
    /// and the sum of each of the block's rows is added to it.
    #[inline(always)]
    pub fn pack_panels<'a>(&self, block: &Block, shift: i32, room: &'a mut [u8], sums: &mut [i32]) -> Right<'a> {
        let columns = block.layout().rows;
        let k_groups = self.packing.k_groups(block.layout().columns);
        let layout = self.panel_layout(Element::I32, columns, k_groups);
        let data = room[..layout.bytes].as_mut_ptr();
        let vectors = self.panel_columns() / self.packing.lanes();
        let PanelLayout { group_stride, panel_stride, .. } = layout;
        let target = Target { data, vectors, vector_stride: 4 * self.packing.lanes(), group_stride, panel_stride };
        // SAFETY: the target is the layout of this block, and the room has that layout's bytes.
        unsafe { (self.pack_panels)(block, shift, target) };
        let panels = layout.over(room);
        if !sums.is_empty() {
            // The sums are the product with a row of ones, which a stride of zero makes from a single KR group.
            let ones = [self.packing.ones()];
            let ones = Matrix::new(&ones[..], Layout::new(Element::I32, false, [1, k_groups], 0));
            let sums = MatrixMut::words(sums, [1, self.packing.padded(columns)], 0);
            (self.multiply)(&mut MicroKernel::new(&ones, panels, sums).accumulating());
        }
        panels
    }

    /// Widens narrow panels to KR groups of 32 bits.
    pub fn widen<'a>(&self, narrow: &Right, scratch: &mut Scratch<'a>) -> Right<'a> {
        assert!(narrow.element.size() * self.packing.kr() == 2 && narrow.panel_columns == self.panel_columns);
        let panels = narrow.columns.div_ceil(self.panel_columns());
        let bytes = narrow.k_groups * narrow.group_stride;
        let sizes = [panels, bytes / narrow.element.size()];
        let layout = Layout { stride: narrow.panel_stride, ..Layout::dense(narrow.element, true, sizes) };
        // SAFETY: each row is the KR groups of one of the panels, which `narrow` borrows.
        let rows = unsafe { Matrix::new(crate::view::Memory::of_caller(narrow.data), layout) };
        let wide = (self.pack_rows)(&rows, 0, scratch.take(panels * row_stride(bytes / 2)), scratch.rest());
        let group_stride = 2 * narrow.group_stride;
        let panel_stride = wide.stride;
        Right { data: wide.as_ptr(), element: Element::I32, group_stride, panel_stride, borrow: PhantomData, ..*narrow }
    }
}

/// Where the vectors of a packed right operand lie: `[panel][KR group][vector]`. Strides are in bytes.
#[derive(Clone, Copy)]
pub struct PanelLayout {
    element: Element,
    panel_columns: u8,
    columns: usize,
    k_groups: usize,
    group_stride: usize,
    panel_stride: usize,
    bytes: usize,
}

impl PanelLayout {
    #[inline(always)]
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns the bytes from one KR group of a panel to the next, and from one panel to the next.
    pub fn strides(&self) -> [usize; 2] {
        [self.group_stride, self.panel_stride]
    }

    #[inline(always)]
    pub fn over<'a>(&self, memory: &'a [u8]) -> Right<'a> {
        let PanelLayout { element, panel_columns, columns, k_groups, group_stride, panel_stride, bytes } = *self;
        let data = memory[..bytes].as_ptr();
        Right { data, element, panel_columns, columns, k_groups, group_stride, panel_stride, borrow: PhantomData }
    }
}

/// The micro-kernel's right operand: NR panels, or an f32 matrix in place, whose last vector may be short.
#[derive(Clone, Copy)]
pub struct Right<'a> {
    data: *const u8,
    element: Element,
    /// The base-2 logarithm of NR. In a matrix in place, each column counts as a panel.
    panel_columns: u8,
    columns: usize,
    k_groups: usize,
    group_stride: usize,
    panel_stride: usize,
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: it stands for a borrowed slice.
unsafe impl Sync for Right<'_> {}

impl<'a> Right<'a> {
    #[inline(always)]
    pub fn in_place(matrix: &Matrix<'a>) -> Self {
        assert!(matrix.element == Element::F32 && !matrix.row_major);
        let Layout { element, rows: columns, columns: k_groups, stride: group_stride, .. } = **matrix;
        let data = matrix.as_ptr();
        Right { data, element, panel_columns: 0, columns, k_groups, group_stride, panel_stride: 4, borrow: PhantomData }
    }

    #[inline(always)]
    fn is_in_place(&self) -> bool {
        self.panel_columns == 0
    }

    /// The type of the panels' elements. It is `I32` for full-width KR groups.
    #[inline(always)]
    pub fn element(&self) -> Element {
        self.element
    }

    #[inline(always)]
    pub fn columns(&self) -> usize {
        self.columns
    }

    #[inline(always)]
    pub fn k_groups(&self) -> usize {
        self.k_groups
    }

    /// Returns the bytes from these panels to others, modulo the address space.
    #[inline(always)]
    pub fn distance_to(&self, other: &Right) -> usize {
        other.data.addr().wrapping_sub(self.data.addr())
    }

    /// Returns a block of the operand. `columns` must start a panel.
    #[inline(always)]
    pub fn block(&self, columns: Range<usize>, k_groups: Range<usize>) -> Self {
        let panel = columns.start >> self.panel_columns;
        assert!(
            panel << self.panel_columns == columns.start
                && columns.end <= self.columns
                && k_groups.end <= self.k_groups
        );
        let data = self.data.wrapping_add(panel * self.panel_stride + k_groups.start * self.group_stride);
        Right { data, columns: columns.len(), k_groups: k_groups.len(), ..*self }
    }
}

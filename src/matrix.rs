//! Matrices as the engines see them.
//!
//! A product is `sums[row][column] = sum over depth of left[row][depth] * right[column][depth]`. So both operands are
//! indexed alike, by an *outer* index (the left one's row, the right one's column) and by depth.

use crate::scratch::Scratch;
use std::ops::Range;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F32,
    Bf16,
    U8,
    I8,
    I32,
}

impl Element {
    pub const fn size(self) -> usize {
        match self {
            Element::F32 | Element::I32 => 4,
            Element::Bf16 => 2,
            Element::U8 | Element::I8 => 1,
        }
    }

    pub const fn is_float(self) -> bool {
        matches!(self, Element::F32 | Element::Bf16)
    }
}

/// Which index of an operand is contiguous.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Order {
    /// Each outer index has a line that runs along the depth.
    AlongDepth,
    /// Each step of the depth has a line that runs along the outer index.
    AcrossDepth,
}

/// An operand in memory. It has no sizes: the functions that read one are unsafe, and are told how much there is.
#[derive(Clone, Copy)]
pub struct View {
    pub data: *const u8,
    pub element: Element,
    pub order: Order,
    /// Bytes from one line to the next.
    pub stride: usize,
    /// If not null, each line's byte offset, in place of the stride. Only for `AcrossDepth`.
    pub line_offsets: *const u32,
}

// SAFETY: a view is only read, and only during the call that was lent its memory.
unsafe impl Sync for View {}

impl View {
    /// `stride` is in elements.
    #[inline]
    pub fn new<T>(data: *const T, element: Element, order: Order, stride: usize) -> View {
        View { data: data.cast(), element, order, stride: stride * element.size(), line_offsets: std::ptr::null() }
    }

    /// The part of a strided view that starts at these indices.
    #[inline]
    pub fn starting_at(self, outer: usize, depth: usize) -> View {
        let (line, position) = if self.order == Order::AlongDepth { (outer, depth) } else { (depth, outer) };
        View { data: self.data.wrapping_add(line * self.stride + position * self.element.size()), ..self }
    }

    /// The first element, as the bits of an f32 or an i32.
    ///
    /// # Safety
    /// It exists.
    #[inline]
    pub unsafe fn first_as_word(&self) -> u32 {
        // SAFETY: the caller's promise.
        unsafe {
            match self.element {
                Element::F32 | Element::I32 => self.data.cast::<u32>().read_unaligned(),
                Element::Bf16 => u32::from(self.data.cast::<u16>().read_unaligned()) << 16,
                Element::U8 => (*self.data).into(),
                Element::I8 => *self.data as i8 as u32,
            }
        }
    }

    /// # Safety
    /// If there are line offsets, `index` is among them.
    #[inline(always)]
    pub unsafe fn line(&self, index: usize) -> *const u8 {
        if self.line_offsets.is_null() {
            return self.data.wrapping_add(index * self.stride);
        }
        // SAFETY: the caller's promise.
        self.data.wrapping_add(unsafe { *self.line_offsets.add(index) } as usize)
    }
}

/// Makes blocks of a matrix that does not lie in memory as one, such as the patches of an image.
pub trait Gather: Sync {
    /// Takes at most one and a half times the block's size from `scratch`, and three cache lines more for each line.
    /// Lines along the depth may be read up to a whole word past their end.
    ///
    /// # Safety
    /// `source` is what this gather expects, and the block is within the matrix.
    unsafe fn gather(&self, source: View, outer: Range<usize>, depth: Range<usize>, scratch: &mut Scratch) -> View;
}

/// A matrix that is in place, or else is gathered from the view's memory.
#[derive(Clone, Copy)]
pub struct Operand<'a> {
    pub view: View,
    pub gather: Option<&'a dyn Gather>,
}

impl Operand<'_> {
    #[inline]
    pub fn in_place(&self) -> Option<View> {
        self.gather.is_none().then_some(self.view)
    }

    /// # Safety
    /// The block is within the operand.
    #[inline]
    pub unsafe fn block(&self, outer: Range<usize>, depth: Range<usize>, scratch: &mut Scratch) -> View {
        match self.gather {
            // SAFETY: the caller's promise.
            Some(gather) => unsafe { gather.gather(self.view, outer, depth, scratch) },
            None => self.view.starting_at(outer.start, depth.start),
        }
    }
}

impl From<View> for Operand<'_> {
    #[inline]
    fn from(view: View) -> Self {
        Operand { view, gather: None }
    }
}

/// Cuts `range` into consecutive pieces of `size`, the last of which may be shorter.
#[inline(always)]
pub fn blocks(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(
        #[inline(always)]
        move || {
            let block = start..range.end.min(start + size);
            start = block.end;
            (!block.is_empty()).then_some(block)
        },
    )
}

/// The block size, a multiple of `unit`, that cuts `total` most evenly into pieces of at most `most` (or one `unit`).
#[inline]
pub fn even_block_size(total: usize, most: usize, unit: usize) -> usize {
    let (units, most) = (total.div_ceil(unit).max(1), (most / unit).max(1));
    unit * if units <= most { units } else { units.div_ceil(units.div_ceil(most)) }
}

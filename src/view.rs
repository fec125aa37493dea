//! Views of borrowed memory: arrays, matrices and batches of matrices. None needs any alignment.
//!
//! Both operands of a product have K as their columns: the left is M by K, the right is N by K, and `sums[m][n]` is the
//! sum over k of `left[m][k] * right[n][k]`.

use std::marker::PhantomData;
use std::ops::{Deref, Range};

/// Plain numbers.
///
/// # Safety
/// The type has no padding, and any bits are a value of it.
pub unsafe trait Number: Copy + Send + Sync + 'static {}

macro_rules! numbers {
    ($($type:ty),+) => {$(
        // SAFETY: integers and floats have no padding, and no invalid bits.
        unsafe impl Number for $type {}
    )+};
}
numbers!(u8, i8, u16, i16, u32, i32, u64, i64, usize, i128, f32, half::bf16, half::f16);
// SAFETY: an array adds no padding.
unsafe impl<T: Number, const COUNT: usize> Number for [T; COUNT] {}
// SAFETY: a packed wrapper adds no padding.
unsafe impl<T: Number> Number for Unaligned<T> {}

/// A number at any address.
#[repr(C, packed)]
#[derive(Clone, Copy)]
pub struct Unaligned<T>(T);

impl<T: Number> Unaligned<T> {
    #[inline(always)]
    pub fn new(value: T) -> Self {
        Unaligned(value)
    }

    #[inline(always)]
    pub fn get(&self) -> T {
        self.0
    }

    /// Reinterprets `values` as numbers of this type, as many as fit.
    #[inline(always)]
    pub fn slice<U: Number>(values: &[U]) -> &[Self] {
        // SAFETY: the bytes are those of `values`, any bits are a number, and the alignment is 1.
        unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), size_of_val(values) / size_of::<T>()) }
    }
}

impl Unaligned<u8> {
    #[inline(always)]
    pub fn bytes(values: &[Self]) -> &[u8] {
        // SAFETY: the wrapper has the layout of its byte.
        unsafe { std::slice::from_raw_parts(values.as_ptr().cast(), values.len()) }
    }
}

/// Reinterprets `values` as numbers of a type that needs no stricter alignment.
#[inline(always)]
pub fn recast<T: Number, U: Number>(values: &mut [T]) -> &mut [U] {
    const { assert!(align_of::<U>() <= align_of::<T>()) };
    // SAFETY: the bytes are those of `values`, which are aligned enough, and any bits are a number of either type.
    unsafe { std::slice::from_raw_parts_mut(values.as_mut_ptr().cast(), size_of_val(values) / size_of::<U>()) }
}

/// An element type. The low three bits of each discriminant are its size in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Element {
    F32 = 4,
    Bf16 = 2,
    F16 = 8 + 2,
    U8 = 1,
    I8 = 8 + 1,
    I16 = 16 + 2,
    I32 = 8 + 4,
}

impl Element {
    #[inline(always)]
    pub const fn size(self) -> usize {
        self as usize % 8
    }

    #[inline(always)]
    pub const fn is_float(self) -> bool {
        matches!(self, Element::F32 | Element::Bf16 | Element::F16)
    }

    /// The least and the greatest value of u8, i8 or i16.
    #[inline(always)]
    pub fn range(self) -> [i32; 2] {
        match self {
            Element::U8 => [0, 255],
            Element::I8 => [-128, 127],
            _ => [-32768, 32767],
        }
    }

    /// Whether `value` is within the range of this integer type.
    #[inline(always)]
    pub fn holds(self, value: i32) -> bool {
        self.word(&value.to_le_bytes()) == value as u32
    }

    /// Converts the bits of an f32 or an i32 to this type, in the low bytes of the result. Floats are rounded to
    /// nearest.
    #[inline(always)]
    pub fn narrowed(self, bits: u32) -> [u8; 4] {
        u32::to_le_bytes(match self {
            Element::Bf16 if bits as u16 == 0 => bits >> 16,
            Element::Bf16 => half::bf16::from_f32(f32::from_bits(bits)).to_bits().into(),
            Element::F16 => half::f16::from_f32(f32::from_bits(bits)).to_bits().into(),
            _ => bits,
        })
    }

    /// Reads the element at the start of `bytes`, and widens it to the bits of an f32 or an i32.
    #[inline(always)]
    pub fn word(self, bytes: &[u8]) -> u32 {
        match self {
            Element::F32 | Element::I32 => Unaligned::<u32>::slice(bytes)[0].get(),
            Element::Bf16 => Unaligned::<half::bf16>::slice(bytes)[0].get().to_f32().to_bits(),
            Element::F16 => Unaligned::<half::f16>::slice(bytes)[0].get().to_f32().to_bits(),
            Element::U8 => bytes[0].into(),
            Element::I8 => bytes[0] as i8 as u32,
            Element::I16 => Unaligned::<i16>::slice(bytes)[0].get() as u32,
        }
    }
}

/// The layout of a matrix. A matrix is made of contiguous *lines*: its rows if it is row-major, and otherwise its
/// columns.
#[derive(Clone, Copy)]
pub struct Layout {
    pub element: Element,
    pub row_major: bool,
    pub rows: usize,
    pub columns: usize,
    /// Bytes from one line to the next.
    pub stride: usize,
}

impl Layout {
    /// `stride` is in elements.
    #[inline(always)]
    pub fn new(element: Element, row_major: bool, [rows, columns]: [usize; 2], stride: usize) -> Layout {
        Layout { element, row_major, rows, columns, stride: stride.wrapping_mul(element.size()) }
    }

    /// The layout of a contiguous matrix.
    #[inline(always)]
    pub fn dense(element: Element, row_major: bool, sizes: [usize; 2]) -> Layout {
        Layout::new(element, row_major, sizes, sizes[usize::from(row_major)])
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.rows == 0 || self.columns == 0
    }

    #[inline(always)]
    pub fn lines(&self) -> usize {
        if self.row_major { self.rows } else { self.columns }
    }

    #[inline(always)]
    pub fn line_bytes(&self) -> usize {
        (if self.row_major { self.columns } else { self.rows }).saturating_mul(self.element.size())
    }

    /// The bytes from the first element to the end of the last. On overflow it saturates, to a size that no memory has.
    #[inline(always)]
    pub fn extent(&self) -> usize {
        if self.is_empty() {
            0
        } else {
            (self.lines() - 1).saturating_mul(self.stride).saturating_add(self.line_bytes())
        }
    }

    /// Whether `count` such matrices, `step` bytes apart, follow each other or lie side by side within the lines.
    #[inline(always)]
    pub fn stacks(&self, count: usize, step: usize) -> bool {
        let (length, others) = (self.line_bytes(), count.saturating_sub(1));
        others == 0
            || step >= self.extent()
            || (step >= length && others.saturating_mul(step).saturating_add(length) <= self.stride)
    }

    #[inline(always)]
    pub fn offset(&self, row: usize, column: usize) -> usize {
        let (line, position) = if self.row_major { (row, column) } else { (column, row) };
        line.wrapping_mul(self.stride).wrapping_add(position * self.element.size())
    }

    #[inline(always)]
    fn transposed(self) -> Layout {
        Layout { row_major: !self.row_major, rows: self.columns, columns: self.rows, ..self }
    }
}

/// Borrowed bytes that have no shape yet. `WRITABLE` memory is borrowed exclusively, and may be uninitialised.
pub struct Memory<'a, const WRITABLE: bool = false> {
    data: *mut u8,
    /// The size, or `None` for a C caller's memory, whose size is unknown.
    bytes: Option<usize>,
    borrow: PhantomData<&'a [u8]>,
}

impl Copy for Memory<'_> {}
impl Clone for Memory<'_> {
    fn clone(&self) -> Self {
        *self
    }
}

// SAFETY: it stands for a borrowed slice of numbers.
unsafe impl<const WRITABLE: bool> Send for Memory<'_, WRITABLE> {}
// SAFETY: it stands for a borrowed slice of numbers.
unsafe impl<const WRITABLE: bool> Sync for Memory<'_, WRITABLE> {}

impl<'a, T: Number> From<&'a [T]> for Memory<'a> {
    #[inline(always)]
    fn from(values: &'a [T]) -> Self {
        Memory { data: values.as_ptr().cast_mut().cast(), bytes: Some(size_of_val(values)), borrow: PhantomData }
    }
}

impl<'a, T: Number> From<&'a mut [T]> for Memory<'a, true> {
    #[inline(always)]
    fn from(values: &'a mut [T]) -> Self {
        Memory { bytes: Some(size_of_val(values)), data: values.as_mut_ptr().cast(), borrow: PhantomData }
    }
}

impl<'a, const WRITABLE: bool> Memory<'a, WRITABLE> {
    /// # Safety
    /// The pointer is null, or every element accessed through it is valid for `'a`. Nothing else writes to those
    /// elements and, if the memory is `WRITABLE`, nothing else reads them.
    #[inline(always)]
    pub unsafe fn of_caller<T>(data: *const T) -> Self {
        Memory { data: data.cast_mut().cast(), bytes: None, borrow: PhantomData }
    }

    #[inline(always)]
    pub fn bytes(&self) -> Option<usize> {
        self.bytes
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *const u8 {
        self.data
    }

    /// Returns the memory after the first `bytes`. It panics if the size is unknown or too small.
    #[inline(always)]
    pub fn skip(&mut self, bytes: usize) -> Memory<'_, WRITABLE> {
        let left = self.bytes.expect("the size is known").checked_sub(bytes).expect("the memory has those bytes");
        Memory { data: self.data.wrapping_add(bytes), bytes: Some(left), borrow: PhantomData }
    }

    /// Views the memory as `count` matrices that are `step` bytes apart. Returns `None` if it is null or too short, or
    /// if writable elements would overlap.
    #[inline(always)]
    pub fn batch(self, layout: Layout, count: usize, step: usize) -> Option<Batch<'a, WRITABLE>> {
        if count > 0 && !layout.is_empty() {
            let is_short = matches!(self.bytes, Some(bytes) if bytes < (count - 1).saturating_mul(step).saturating_add(layout.extent()));
            let overlaps = (layout.stride < layout.line_bytes() && layout.lines() > 1) || !layout.stacks(count, step);
            if self.data.is_null() || is_short || (WRITABLE && overlaps) {
                return None;
            }
        }
        Some(Batch { first: View { data: self.data, layout, borrow: PhantomData }, count, step })
    }

    #[inline(always)]
    pub fn matrix(self, layout: Layout) -> Option<View<'a, WRITABLE>> {
        self.batch(layout, 1, 0).map(Batch::into_first)
    }
}

/// A matrix in borrowed memory.
pub struct View<'a, const WRITABLE: bool> {
    data: *mut u8,
    layout: Layout,
    borrow: PhantomData<&'a [u8]>,
}

pub type Matrix<'a> = View<'a, false>;
/// A writable matrix. No two of its elements overlap, and it has exclusive access to them.
pub type MatrixMut<'a> = View<'a, true>;

impl Copy for Matrix<'_> {}
impl Clone for Matrix<'_> {
    fn clone(&self) -> Self {
        *self
    }
}

// SAFETY: a shared reference to a view gives no safe way to write.
unsafe impl<const WRITABLE: bool> Sync for View<'_, WRITABLE> {}

impl<const WRITABLE: bool> Deref for View<'_, WRITABLE> {
    type Target = Layout;

    #[inline(always)]
    fn deref(&self) -> &Layout {
        &self.layout
    }
}

impl<'a, const WRITABLE: bool> View<'a, WRITABLE> {
    /// Views memory that sparq itself sized, and panics if that is too small.
    #[inline(always)]
    pub fn new(memory: impl Into<Memory<'a, WRITABLE>>, layout: Layout) -> Self {
        memory.into().matrix(layout).expect("the memory holds the matrix")
    }

    /// Views memory as a row-major matrix of 32-bit elements. `stride` is in elements.
    #[inline(always)]
    pub fn words(memory: impl Into<Memory<'a, WRITABLE>>, sizes: [usize; 2], stride: usize) -> Self {
        Self::new(memory, Layout::new(Element::I32, true, sizes, stride))
    }

    #[inline(always)]
    pub fn as_ptr(&self) -> *const u8 {
        self.data
    }

    #[inline(always)]
    pub fn block(self, rows: Range<usize>, columns: Range<usize>) -> Self {
        assert!(rows.start <= rows.end && rows.end <= self.rows);
        assert!(columns.start <= columns.end && columns.end <= self.columns);
        let layout = Layout { rows: rows.end - rows.start, columns: columns.end - columns.start, ..self.layout };
        View { data: self.data.wrapping_add(self.offset(rows.start, columns.start)), layout, ..self }
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        View { layout: self.layout.transposed(), ..self }
    }

    /// Joins each `count` consecutive rows into one. The rows must be contiguous.
    #[inline(always)]
    pub fn folded(self, count: usize) -> Self {
        let Layout { row_major, rows, columns, stride, .. } = self.layout;
        assert!(count == 1 || (row_major && stride == self.line_bytes() && count <= rows));
        View {
            layout: Layout { rows: rows / count, columns: columns * count, stride: stride * count, ..self.layout },
            ..self
        }
    }

    /// Returns the memory of a matrix with a single line, so that it can be given another shape.
    #[inline(always)]
    pub fn into_line(self) -> Memory<'a, WRITABLE> {
        assert!(self.lines() == 1);
        Memory { data: self.data, bytes: Some(self.line_bytes()), borrow: PhantomData }
    }

    /// Returns the same view, relabelled as row-major if it is a single contiguous row.
    #[inline(always)]
    pub fn simplified(mut self) -> Self {
        if self.rows == 1 && !self.row_major && self.stride == self.element.size() {
            self.layout = Layout::dense(self.element, true, [1, self.columns]);
        }
        self
    }
}

impl<'a> Matrix<'a> {
    #[inline(always)]
    pub fn line(&self, index: usize) -> &'a [u8] {
        assert!(index < self.lines());
        if self.is_empty() {
            return &[];
        }
        // SAFETY: the view borrows each of its lines for `'a`, and this is one of them.
        unsafe { std::slice::from_raw_parts(self.data.add(index * self.stride), self.line_bytes()) }
    }

    /// Returns the bytes from an element to the end of its line.
    #[inline(always)]
    pub fn at(&self, row: usize, column: usize) -> &'a [u8] {
        let (line, position) = if self.row_major { (row, column) } else { (column, row) };
        &self.line(line)[position * self.element.size()..]
    }
}

impl<'a> MatrixMut<'a> {
    /// Calls `fill` to write a line. The line is zeroed first, because a caller's output may be uninitialised.
    #[inline(always)]
    pub fn fill_line<T: Number>(&mut self, index: usize, fill: impl FnOnce(&mut [Unaligned<T>])) {
        assert!(index < self.lines());
        if !self.is_empty() {
            // SAFETY: the view has exclusive access to its lines, and this one is initialised before it is borrowed.
            fill(unsafe {
                let line = self.data.add(index * self.stride);
                line.write_bytes(0, self.line_bytes());
                std::slice::from_raw_parts_mut(line.cast(), self.line_bytes() / size_of::<T>())
            })
        }
    }

    pub fn copy_from(&mut self, source: &Matrix) {
        assert!(source.lines() == self.lines() && source.line_bytes() == self.line_bytes());
        for index in 0..if self.is_empty() { 0 } else { self.lines() } {
            // SAFETY: both views have this line at this length, and `self` has exclusive access to its own.
            unsafe {
                self.data
                    .add(index * self.stride)
                    .copy_from_nonoverlapping(source.line(index).as_ptr(), self.line_bytes())
            };
        }
    }

    #[inline(always)]
    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.data
    }

    #[inline(always)]
    pub fn reborrow(&mut self) -> MatrixMut<'_> {
        View { ..*self }
    }
}

/// Matrices with the same layout, a fixed number of bytes apart. Writable ones do not overlap.
pub struct Batch<'a, const WRITABLE: bool = false> {
    first: View<'a, WRITABLE>,
    count: usize,
    step: usize,
}

impl Copy for Batch<'_> {}
impl Clone for Batch<'_> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<'a, const WRITABLE: bool> From<View<'a, WRITABLE>> for Batch<'a, WRITABLE> {
    #[inline(always)]
    fn from(first: View<'a, WRITABLE>) -> Self {
        Batch { first, count: 1, step: 0 }
    }
}

impl<const WRITABLE: bool> Deref for Batch<'_, WRITABLE> {
    type Target = Layout;

    #[inline(always)]
    fn deref(&self) -> &Layout {
        &self.first
    }
}

impl<'a, const WRITABLE: bool> Batch<'a, WRITABLE> {
    /// Views memory that sparq itself sized as consecutive matrices, and panics if it is too small.
    #[inline(always)]
    pub fn new(memory: Memory<'a, WRITABLE>, layout: Layout, count: usize) -> Self {
        memory.batch(layout, count, layout.extent()).expect("the memory holds the matrices")
    }

    /// Like `new`, for matrices that are `step` elements apart.
    #[inline(always)]
    pub fn apart(memory: Memory<'a, WRITABLE>, layout: Layout, count: usize, step: usize) -> Self {
        memory.batch(layout, count, step.wrapping_mul(layout.element.size())).expect("the memory holds the matrices")
    }

    /// Cuts a matrix into `count` equally wide blocks of columns.
    pub fn of_columns(whole: View<'a, WRITABLE>, count: usize) -> Self {
        let (rows, columns) = (whole.rows, whole.columns / count);
        Batch { step: whole.offset(0, columns), first: whole.block(0..rows, 0..columns), count }
    }

    #[inline(always)]
    pub fn into_first(self) -> View<'a, WRITABLE> {
        assert!(self.count > 0);
        self.first
    }

    #[inline(always)]
    pub fn step(&self) -> usize {
        self.step
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.count
    }

    #[inline(always)]
    pub fn transposed(self) -> Self {
        Batch { first: self.first.transposed().simplified(), ..self }
    }

    /// # Safety
    /// If the batch is `WRITABLE`, results that are in use at the same time are first narrowed to disjoint blocks.
    #[inline(always)]
    pub unsafe fn shared_item(&self, index: usize) -> View<'a, WRITABLE> {
        assert!(index < self.count);
        View { data: self.first.data.wrapping_add(index.wrapping_mul(self.step)), ..self.first }
    }
}

impl<'a> Batch<'a> {
    #[inline(always)]
    pub fn item(&self, index: usize) -> Matrix<'a> {
        // SAFETY: it is not writable.
        unsafe { self.shared_item(index) }
    }
}

impl Batch<'_, true> {
    #[inline(always)]
    pub fn item_mut(&mut self, index: usize) -> MatrixMut<'_> {
        // SAFETY: the result borrows the whole batch, so it is the only one.
        unsafe { self.shared_item(index) }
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

/// Returns the multiple of `unit` that cuts `total` most evenly into blocks of at most `most`. It is at least one
/// `unit`.
#[inline]
pub fn even_block_size(total: usize, most: usize, unit: usize) -> usize {
    let (units, most) = (total.div_ceil(unit).max(1), (most / unit).max(1));
    unit * if units <= most { units } else { units.div_ceil(units.div_ceil(most)) }
}

/// Adds `offset` to both ends of `range`.
#[inline(always)]
pub fn shifted(range: &Range<usize>, offset: usize) -> Range<usize> {
    range.start + offset..range.end + offset
}

/// Slices an optional array. An absent array is empty, and stays empty.
#[inline(always)]
pub fn part_if_any<T>(values: &[T], range: Range<usize>) -> &[T] {
    if values.is_empty() { values } else { &values[range] }
}

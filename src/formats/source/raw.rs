//! Dense weights, borrowed from the caller.

use super::{List, WeightSource};
use crate::error::Result;
use crate::view::{Element, Layout, Matrix, Number, Unaligned, part_if_any};
use std::ops::Range;

/// A value for each output channel, or one for all.
#[derive(Clone, Copy)]
pub struct PerChannel<'a, T> {
    /// This is empty if every channel has the value `uniform`.
    pub values: &'a [Unaligned<T>],
    pub uniform: T,
}

impl<T: Number> PerChannel<'_, T> {
    pub fn uniform(uniform: T) -> Self {
        PerChannel { values: &[], uniform }
    }

    #[inline(always)]
    pub fn get(&self, channel: usize) -> T {
        if self.values.is_empty() { self.uniform } else { self.values[channel].get() }
    }

    pub fn part(self, channels: Range<usize>) -> Self {
        PerChannel { values: part_if_any(self.values, channels), ..self }
    }

    /// Every value that occurs.
    #[inline]
    pub fn all(&self) -> impl Iterator<Item = T> {
        self.values.iter().map(Unaligned::get).chain(self.values.is_empty().then_some(self.uniform))
    }
}

impl PerChannel<'_, i32> {
    /// Whether this channel's zero point is the middle of the type's range, so that subtracting it from a byte gives an
    /// i8. It holds for floats too, whose zero point is 0.
    pub fn centres(&self, channel: usize, element: Element) -> bool {
        self.get(channel) == if element == Element::U8 { 128 } else { 0 }
    }
}

/// A contiguous N by K matrix of weights.
#[derive(Clone, Copy)]
pub struct RawWeights<'a> {
    pub bytes: &'a [u8],
    pub layout: Layout,
    pub zero_points: PerChannel<'a, i32>,
}

impl<'a> RawWeights<'a> {
    #[inline(always)]
    pub fn matrix(&self) -> Matrix<'a> {
        Matrix::new(self.bytes, self.layout)
    }

    /// Calls `visit` for a channel's weights within `k`, with each one's index along K and its bits. The bits are an
    /// f32, or an i32 with its zero point subtracted.
    #[inline(always)]
    pub fn for_each(&self, channel: usize, k: Range<usize>, mut visit: impl FnMut(usize, u32)) {
        self.walk(
            [channel, k.start],
            [0, 1],
            k.len(),
            #[inline(always)]
            |index, bits| visit(k.start + index, bits),
        );
    }

    /// Like `for_each`, for `count` weights from `first` on that are `step` apart. Both are given as `[channel, k]`.
    /// `visit` receives each weight's number, from 0.
    #[inline(always)]
    pub fn walk(&self, first: [usize; 2], step: [usize; 2], count: usize, mut visit: impl FnMut(usize, u32)) {
        let start = self.layout.offset(first[0], first[1]);
        let distance = self.layout.offset(step[0], step[1]);
        let RawWeights { bytes, zero_points, .. } = *self;
        macro_rules! each {
            ($element:ident) => {
                for index in 0..count {
                    let bits = Element::$element.word(&bytes[start + index * distance..][..Element::$element.size()]);
                    let zero_point =
                        if Element::$element.is_float() { 0 } else { zero_points.get(first[0] + index * step[0]) };
                    visit(index, bits.wrapping_sub(zero_point as u32));
                }
            };
        }
        match self.layout.element {
            Element::F32 | Element::I32 => each!(F32),
            Element::Bf16 => each!(Bf16),
            Element::F16 => each!(F16),
            Element::U8 => each!(U8),
            Element::I8 => each!(I8),
            Element::I16 => each!(I16),
        }
    }
}

impl WeightSource for RawWeights<'_> {
    fn layout(&self) -> Layout {
        self.layout
    }

    fn nonzeros(&self, channel: usize) -> usize {
        /// One-byte counters vectorize best, so this counts in chunks that cannot overflow them.
        fn count<T: Number>(line: &[u8], test: impl Fn(T) -> bool) -> usize {
            let in_piece = |piece: &[Unaligned<T>]| {
                piece.iter().fold(0u8, |count, value| count.wrapping_add(test(value.get()).into()))
            };
            Unaligned::slice(line).chunks(224).map(|piece| usize::from(in_piece(piece))).sum()
        }
        let Layout { element, columns, row_major, .. } = self.layout;
        let zero_point = self.zero_points.get(channel);
        if !row_major {
            let mut total = 0;
            self.for_each(channel, 0..columns, |_, bits| {
                total += usize::from(bits << u32::from(element.is_float()) != 0)
            });
            return total;
        }
        let line = self.matrix().line(channel);
        match element {
            Element::F32 | Element::I32 => count(line, |bits: u32| bits << 1 != 0),
            Element::Bf16 | Element::F16 => count(line, |bits: u16| bits << 1 != 0),
            _ if !element.holds(zero_point) => columns,
            Element::I16 => count(line, |bits: u16| bits != zero_point as u16),
            _ => count(line, |bits: u8| bits != zero_point as u8),
        }
    }

    fn fits_one_entry(&self, channel: usize) -> bool {
        self.zero_points.centres(channel, self.layout.element)
    }

    fn list(&self, channel: usize, k: Range<usize>, list: &mut List) {
        let Layout { element, row_major, .. } = self.layout;
        let zero_point = self.zero_points.get(channel);
        let row = self.matrix().block(channel..channel + 1, k.clone());
        if !row_major {
            self.for_each(channel, k.clone(), |step, bits| list.spare[step - k.start] = bits);
        } else if !element.is_float() {
            let flip = if element == Element::I8 { 0x80 } else { 0 };
            list.spare
                .iter_mut()
                .zip(row.line(0))
                .for_each(|(to, byte)| *to = (i32::from(byte ^ flip) - i32::from(flip) - zero_point) as u32);
        }
        list.compress((row_major && element.is_float()).then_some(row), k.len());
    }

    fn with_dense(&self, work: &mut dyn FnMut(&RawWeights) -> Result) -> Result {
        work(self)
    }
}

//! Views of the caller's tensors, whose axes are the item, the head, the token and the channel.

use crate::view::{Element, Layout, Memory};
use std::marker::PhantomData;
use std::ops::Range;

/// How a tensor's numbers are stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Storage {
    F32,
    F16,
    Bf16,
    /// GGUF's blocks of an f16 scale and 32 signed bytes.
    Q8_0,
}

impl Storage {
    pub const Q8_0_ELEMENTS: usize = 32;

    /// Returns None for integers.
    pub fn of(element: Element) -> Option<Storage> {
        match element {
            Element::F32 => Some(Storage::F32),
            Element::F16 => Some(Storage::F16),
            Element::Bf16 => Some(Storage::Bf16),
            _ => None,
        }
    }

    /// The bytes of so many elements, which are whole blocks.
    #[inline(always)]
    pub const fn bytes(self, elements: usize) -> usize {
        match self {
            Storage::F32 => 4 * elements,
            Storage::F16 | Storage::Bf16 => 2 * elements,
            Storage::Q8_0 => elements / Self::Q8_0_ELEMENTS * (2 + Self::Q8_0_ELEMENTS),
        }
    }
}

/// The channels that a loop along a row takes at a time. They make whole vectors, and exactly one Q8_0 block.
pub const SPAN: usize = Storage::Q8_0_ELEMENTS;

/// A tensor in borrowed memory.
pub struct Tensor<'a, const WRITABLE: bool = false> {
    data: *mut u8,
    pub storage: Storage,
    pub sizes: [usize; 4],
    /// The strides are in bytes. The last is 0 for Q8_0.
    pub strides: [usize; 4],
    borrow: PhantomData<&'a [u8]>,
}

// SAFETY: it stands for borrowed numbers, and a shared reference gives no safe way to write them.
unsafe impl<const WRITABLE: bool> Sync for Tensor<'_, WRITABLE> {}

impl<'a, const WRITABLE: bool> Tensor<'a, WRITABLE> {
    /// The strides count elements. If the memory is null or too short, the error is the number of bytes that it needs.
    ///
    /// Panics unless blocks are whole and adjoin along the channels. No stride times its size may reach 2^60, and the
    /// elements of a writable tensor may not overlap.
    pub fn new(
        memory: Memory<'a, WRITABLE>,
        storage: Storage,
        sizes: [usize; 4],
        strides: [usize; 4],
    ) -> Result<Self, usize> {
        let mut bytes = 0;
        if !sizes.contains(&0) {
            let is_whole = |elements: usize| elements.is_multiple_of(Storage::Q8_0_ELEMENTS);
            assert!(storage != Storage::Q8_0 || (strides[3] == 1 && is_whole(sizes[3])));
            bytes = storage.bytes((sizes[3] - 1) * strides[3] + 1);
            for axis in 0..3 {
                bytes = bytes.saturating_add((sizes[axis] - 1) * storage.bytes(strides[axis]));
            }
        }
        let data = memory.matrix(Layout::dense(Element::U8, true, [1, bytes])).ok_or(bytes)?.as_ptr().cast_mut();
        Ok(Tensor { data, storage, sizes, strides: strides.map(|stride| storage.bytes(stride)), borrow: PhantomData })
    }

    #[inline(always)]
    pub(super) fn heads(&self) -> usize {
        self.sizes[1]
    }

    #[inline(always)]
    pub(super) fn tokens(&self) -> usize {
        self.sizes[2]
    }

    #[inline(always)]
    pub(super) fn channels(&self) -> usize {
        self.sizes[3]
    }

    /// Returns the address at which a row would start, whether or not it exists.
    #[inline(always)]
    pub(super) fn address(&self, item: usize, head: usize, token: usize) -> *mut u8 {
        let [item_stride, head_stride, token_stride, _] = self.strides;
        self.data.wrapping_add(item * item_stride + head * head_stride + token * token_stride)
    }

    /// Returns some tokens of some heads of an item. Neither range may be empty.
    #[inline(always)]
    pub(super) fn rows(&self, item: usize, heads: Range<usize>, tokens: Range<usize>) -> Rows<'a, WRITABLE> {
        assert!(item < self.sizes[0] && heads.start < heads.end && heads.end <= self.heads());
        assert!(tokens.start < tokens.end && tokens.end <= self.tokens());
        let [_, head_stride, stride, step] = self.strides;
        Rows {
            data: self.address(item, heads.start, tokens.start),
            storage: self.storage,
            heads: heads.len(),
            head_stride,
            tokens: tokens.len(),
            stride,
            channels: self.channels(),
            step,
            borrow: PhantomData,
        }
    }
}

/// Rows of a tensor, counted token by token within each head. There is at least one. Strides are in bytes.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Rows<'a, const WRITABLE: bool = false> {
    data: *mut u8,
    storage: Storage,
    heads: usize,
    head_stride: usize,
    tokens: usize,
    stride: usize,
    channels: usize,
    step: usize,
    borrow: PhantomData<&'a [u8]>,
}

impl<'a> Rows<'a> {
    /// Views rows of f32 in scratch, `stride` floats apart, as those of one head.
    #[inline(always)]
    pub fn of_floats(floats: &'a [f32], [tokens, channels]: [usize; 2], stride: usize) -> Self {
        assert!(tokens > 0 && (tokens - 1) * stride + channels <= floats.len());
        let data = floats.as_ptr().cast_mut().cast();
        let storage = Storage::F32;
        Rows {
            data,
            storage,
            heads: 1,
            head_stride: 0,
            tokens,
            stride: 4 * stride,
            channels,
            step: 4,
            borrow: PhantomData,
        }
    }

    /// Returns some channels of the rows, leaving out rows that are broadcast from another. The storage must not be
    /// Q8_0.
    #[inline(always)]
    pub fn distinct(self, channels: Range<usize>) -> Self {
        assert!(channels.start < channels.end && channels.end <= self.channels && self.storage != Storage::Q8_0);
        Rows {
            data: self.data.wrapping_add(channels.start * self.step),
            heads: if self.head_stride == 0 { 1 } else { self.heads },
            tokens: if self.stride == 0 { 1 } else { self.tokens },
            channels: channels.len(),
            ..self
        }
    }
}

impl<const WRITABLE: bool> Rows<'_, WRITABLE> {
    #[inline(always)]
    pub fn storage(&self) -> Storage {
        self.storage
    }

    /// The heads, and the tokens of each.
    #[inline(always)]
    pub fn counts(&self) -> [usize; 2] {
        [self.heads, self.tokens]
    }

    #[inline(always)]
    pub fn count(&self) -> usize {
        self.heads * self.tokens
    }

    #[inline(always)]
    pub fn channels(&self) -> usize {
        self.channels
    }

    /// The bytes from one channel to the next.
    #[inline(always)]
    pub fn step(&self) -> usize {
        self.step
    }

    #[inline(always)]
    pub fn channels_adjoin(&self) -> bool {
        self.step == self.storage.bytes(1)
    }

    /// The number of leading channels that make whole spans. It is 0 unless the channels are contiguous.
    #[inline(always)]
    pub fn whole_spans(&self) -> usize {
        if self.channels_adjoin() { self.channels - self.channels % SPAN } else { 0 }
    }

    /// Visits the index and the address of each row.
    #[inline(always)]
    pub fn for_each(&self, mut visit: impl FnMut(usize, *mut u8)) {
        for head in 0..self.heads {
            for token in 0..self.tokens {
                visit(head * self.tokens + token, self.address(head, token));
            }
        }
    }

    /// Whether these are rows of one head, and each is whole vectors of adjoining elements.
    #[inline(always)]
    pub fn are_vectors(&self, lanes: usize) -> bool {
        self.heads == 1 && self.channels_adjoin() && self.channels & (lanes - 1) == 0
    }

    #[inline(always)]
    pub fn address(&self, head: usize, token: usize) -> *mut u8 {
        self.data.wrapping_add(head * self.head_stride + token * self.stride)
    }
}

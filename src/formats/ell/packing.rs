//! The slice format, which `kernels::slice` describes, and its builder.
//!
//! Every array is in the order `[group][block of channels][block of the k][slice]`.

use super::Kernels;
use super::kernel::{BLOCK_OUTPUTS, Head, SLICE_OUTPUTS, Slices};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::formats::source::List;
use crate::formats::{Request, Size};
use crate::os::with_scratch;
use crate::view::{Element, blocks};

pub struct EllWeights {
    pub kernels: &'static Kernels,
    element: Element,
    /// In a group.
    channels: usize,
    k: usize,
    pub kc: usize,
    /// Each block's first head and first entry; one more element ends the last.
    firsts: Buffer<[usize; 2]>,
    heads: Buffer<Head>,
    indices: Buffer<u8>,
    values: Buffer<u8>,
}

impl EllWeights {
    /// The blocks, the heads and the most entries of weights with so many non-zeros.
    fn counts(kernels: &Kernels, request: &Request) -> [usize; 3] {
        let (Request { groups, nonzeros, .. }, layout) = (*request, request.weights.layout());
        let (channels, depth_blocks) = (layout.rows / groups, layout.columns.div_ceil(kernels.kc(layout.columns)));
        let channel_blocks = groups * channels.div_ceil(BLOCK_OUTPUTS);
        // Sorted lengths telescope, so each but the first of a block's lanes is padded by no more than its depth.
        let padding = (SLICE_OUTPUTS - 1) * nonzeros.min(channel_blocks * layout.columns);
        [channel_blocks * depth_blocks, groups * channels.div_ceil(SLICE_OUTPUTS) * depth_blocks, nonzeros + padding]
    }

    pub fn size(kernels: &Kernels, request: &Request) -> Size {
        let [blocks, heads, entries] = Self::counts(kernels, request);
        let entry_bytes = 1 + request.weights.layout().element.size();
        Size { entries, bytes: blocks * size_of::<[usize; 2]>() + heads * size_of::<Head>() + entries * entry_bytes }
    }

    /// The weights are floats, and not empty.
    pub fn new(kernels: &'static Kernels, request: &Request) -> Result<EllWeights> {
        let Request { weights: source, groups, compressor, .. } = *request;
        let layout = source.layout();
        let ([count, heads, entries], element, k) = (Self::counts(kernels, request), layout.element, layout.columns);
        let (channels, kc) = (layout.rows / groups, kernels.kc(k));
        let (firsts, heads, indices) = (Buffer::zeroed(count + 1)?, Buffer::zeroed(heads)?, Buffer::zeroed(entries)?);
        let values = Buffer::zeroed(2 + entries * element.size())?;
        let mut ell = EllWeights { kernels, element, channels, k, kc, firsts, heads, indices, values };
        with_scratch(|mut scratch| {
            let (mut scratch, mut number) = (scratch.rest(), 0);
            let mut lists = [(); BLOCK_OUTPUTS].map(|_| List::new(compressor, kc, true, &mut scratch));
            for block in blocks(0..layout.rows, channels).flat_map(|group| blocks(group, BLOCK_OUTPUTS)) {
                let lists = &mut lists[..block.len().next_multiple_of(SLICE_OUTPUTS)];
                for steps in blocks(0..k, kc) {
                    lists[block.len()..].iter_mut().for_each(|list| list.count = 0);
                    lists
                        .iter_mut()
                        .zip(block.clone())
                        .for_each(|(list, channel)| list.fill(source, channel, steps.clone()));
                    ell.firsts[number + 1] = match element {
                        Element::Bf16 | Element::F16 => ell.append::<2>(lists, ell.firsts[number]),
                        _ => ell.append::<4>(lists, ell.firsts[number]),
                    };
                    number += 1;
                }
            }
        })?;
        Ok(ell)
    }

    /// Writes one block from a head and an entry on, with values of `SIZE` bytes, and tells where it ends.
    fn append<const SIZE: usize>(&mut self, lists: &[List], [mut head, mut entry]: [usize; 2]) -> [usize; 2] {
        let element = self.element;
        // A counting sort, with the longest first.
        let (mut order, mut ranks) = ([0; BLOCK_OUTPUTS], [0u8; 257]);
        lists.iter().for_each(|list| ranks[256 - list.count] += 1);
        (1..ranks.len()).for_each(|length| ranks[length] += ranks[length - 1]);
        for (output, list) in lists.iter().enumerate() {
            order[usize::from(ranks[255 - list.count])] = output as u8;
            ranks[255 - list.count] += 1;
        }
        for outputs in order[..lists.len()].as_chunks::<SLICE_OUTPUTS>().0 {
            let length = lists[usize::from(outputs[0])].count;
            self.heads[head] = [length as u8, outputs[0], outputs[1], outputs[2]];
            let indices = &mut self.indices[entry..].as_chunks_mut::<SLICE_OUTPUTS>().0[..length];
            let values =
                &mut self.values[2..].as_chunks_mut::<SIZE>().0[entry..].as_chunks_mut::<SLICE_OUTPUTS>().0[..length];
            for lane in 0..SLICE_OUTPUTS {
                let list = &lists[usize::from(outputs[lane])];
                for ((index, value), (&position, bits)) in
                    indices.iter_mut().zip(&mut *values).zip(list.positions[..list.count].iter().zip(&*list.values))
                {
                    index[lane] = position as u8;
                    value[lane]
                        .copy_from_slice(&if SIZE == 2 { element.narrowed(*bits) } else { bits.to_le_bytes() }[..SIZE]);
                }
            }
            (head, entry) = (head + 1, entry + SLICE_OUTPUTS * length);
        }
        [head, entry]
    }

    pub fn array_bytes(&self) -> usize {
        self.firsts.bytes() + self.heads.bytes() + self.indices.bytes() + self.values.bytes()
    }

    pub fn entries(&self) -> usize {
        self.indices.len()
    }

    /// The slices of one group's block of channels and block of K, both given by their numbers.
    pub fn block(&self, group: usize, [down, across]: [usize; 2]) -> Slices<'_> {
        let k = self.kc.min(self.k.checked_sub(across * self.kc).expect("the block exists"));
        let number = (group * self.channels.div_ceil(BLOCK_OUTPUTS) + down) * self.k.div_ceil(self.kc) + across;
        let ([head, entry], [end, _]) = (self.firsts[number], self.firsts[number + 1]);
        assert!(k > 0);
        // SAFETY: `append` wrote this block's entries from there on, from lists of that depth, and zeros for padding.
        unsafe {
            Slices::new(
                self.element,
                k,
                &self.heads[head..end],
                &self.indices[entry..],
                &self.values[entry * self.element.size()..],
            )
        }
    }
}

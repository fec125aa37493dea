//! Packs weights as sliced ELL, in the layout that [`super::kernel`] describes.
//!
//! Every array is in the order `[group][block of N][block of K][slice]`.

use super::Kernels;
use super::kernel::{BLOCK_OUTPUTS, Head, SLICE_OUTPUTS, SliceBlock};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::formats::source::List;
use crate::formats::{Request, Size};
use crate::os::with_scratch;
use crate::view::{Element, blocks};

pub struct EllWeights {
    pub kernels: &'static Kernels,
    element: Element,
    /// The output channels of one group.
    channels: usize,
    k: usize,
    pub kc: usize,
    /// Each block's first head and first entry. A last element marks the end of the last block.
    firsts: Buffer<[usize; 2]>,
    heads: Buffer<Head>,
    indices: Buffer<u8>,
    values: Buffer<u8>,
}

impl EllWeights {
    /// Returns the number of blocks, the number of heads, and an upper bound on the number of entries.
    fn counts(kernels: &Kernels, request: &Request) -> [usize; 3] {
        let Request { groups, nonzeros, .. } = *request;
        let layout = request.weights.layout();
        let channels = layout.rows / groups;
        let k_blocks = layout.columns.div_ceil(kernels.kc(layout.columns));
        let channel_blocks = groups * channels.div_ceil(BLOCK_OUTPUTS);
        // The lengths are sorted, so their differences telescope: over a whole block, the second and the third lane are
        // each padded by no more than the block's length in K.
        let padding = (SLICE_OUTPUTS - 1) * nonzeros.min(channel_blocks * layout.columns);
        [channel_blocks * k_blocks, groups * channels.div_ceil(SLICE_OUTPUTS) * k_blocks, nonzeros + padding]
    }

    pub fn size(kernels: &Kernels, request: &Request) -> Size {
        let [blocks, heads, entries] = Self::counts(kernels, request);
        let entry_bytes = 1 + request.weights.layout().element.size();
        Size { entries, bytes: blocks * size_of::<[usize; 2]>() + heads * size_of::<Head>() + entries * entry_bytes }
    }

    /// The weights must be floats, and not empty.
    pub fn new(kernels: &'static Kernels, request: &Request) -> Result<EllWeights> {
        let Request { weights: source, groups, compressor, .. } = *request;
        let layout = source.layout();
        let [count, heads, entries] = Self::counts(kernels, request);
        let element = layout.element;
        let k = layout.columns;
        let (channels, kc) = (layout.rows / groups, kernels.kc(k));
        let firsts = Buffer::zeroed(count + 1)?;
        let heads = Buffer::zeroed(heads)?;
        // The micro-kernel reads three indices as four bytes.
        let indices = Buffer::zeroed(entries + 1)?;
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

    /// Writes one block, starting at the given head and entry, and returns where it ends. Each value has `SIZE` bytes.
    fn append<const SIZE: usize>(&mut self, lists: &[List], [mut head, mut entry]: [usize; 2]) -> [usize; 2] {
        let element = self.element;
        // This is a counting sort by length, with the longest list first.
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
        self.indices.len() - 1
    }

    /// Returns the slices of one block, given its group and its block numbers along N and K.
    pub fn block(&self, group: usize, [n_block, k_block]: [usize; 2]) -> SliceBlock<'_> {
        let k = self.kc.min(self.k.checked_sub(k_block * self.kc).expect("the block exists"));
        let number = (group * self.channels.div_ceil(BLOCK_OUTPUTS) + n_block) * self.k.div_ceil(self.kc) + k_block;
        let ([head, entry], [end, _]) = (self.firsts[number], self.firsts[number + 1]);
        assert!(k > 0);
        // SAFETY: `append` wrote this block's entries from `entry` on. Its indices are below `k`, and its padding is
        // zero.
        unsafe {
            SliceBlock::new(
                self.element,
                k,
                &self.heads[head..end],
                &self.indices[entry..],
                &self.values[entry * self.element.size()..],
            )
        }
    }
}

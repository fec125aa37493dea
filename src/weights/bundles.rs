//! The bundle format, which `kernels::bundle` describes, and its builder.
//!
//! Every array is in the order `[group][block of channels][block of the depth][bundle]`.

use super::source::{List, Source};
use crate::buffer::Buffer;
use crate::engine::bundle::Weights;
use crate::engine::tuning::bundle_depth;
use crate::error::Result;
use crate::kernels::Kernels;
use crate::kernels::bundle::{BLOCK_OUTPUTS, BUNDLE_OUTPUTS, Bundled, Head};
use crate::os::with_scratch;
use crate::view::{Element, Layout, blocks};

pub struct Bundles {
    element: Element,
    /// In a group.
    channels: usize,
    depth: usize,
    block_depth: usize,
    /// Each block's first head and first entry; one more element ends the last.
    firsts: Buffer<[usize; 2]>,
    heads: Buffer<Head>,
    indices: Buffer<u8>,
    values: Buffer<u8>,
}

impl Bundles {
    /// The blocks, the heads and the most entries of weights with so many non-zeros.
    fn counts(kernels: &Kernels, layout: &Layout, groups: usize, nonzeros: usize) -> [usize; 3] {
        let (channels, depth_blocks) =
            (layout.rows / groups, layout.columns.div_ceil(bundle_depth(kernels, layout.columns)));
        let channel_blocks = groups * channels.div_ceil(BLOCK_OUTPUTS);
        // Sorted lengths telescope, so each but the first of a block's lanes is padded by no more than its depth.
        let padding = (BUNDLE_OUTPUTS - 1) * nonzeros.min(channel_blocks * layout.columns);
        [channel_blocks * depth_blocks, groups * channels.div_ceil(BUNDLE_OUTPUTS) * depth_blocks, nonzeros + padding]
    }

    pub fn bytes_for(kernels: &Kernels, layout: &Layout, groups: usize, nonzeros: usize) -> usize {
        let [blocks, heads, entries] = Self::counts(kernels, layout, groups, nonzeros);
        blocks * size_of::<[usize; 2]>() + heads * size_of::<Head>() + entries * (1 + layout.element.size())
    }

    /// The weights are floats, and not empty.
    pub fn new(kernels: &Kernels, source: &dyn Source, groups: usize, nonzeros: usize) -> Result<Bundles> {
        let layout = source.layout();
        let ([count, heads, entries], element, depth) =
            (Self::counts(kernels, &layout, groups, nonzeros), layout.element, layout.columns);
        let (channels, block_depth) = (layout.rows / groups, bundle_depth(kernels, depth));
        let (firsts, heads, indices) = (Buffer::zeroed(count + 1)?, Buffer::zeroed(heads)?, Buffer::zeroed(entries)?);
        let values = Buffer::zeroed(2 + entries * element.size())?;
        let mut bundles = Bundles { element, channels, depth, block_depth, firsts, heads, indices, values };
        with_scratch(|mut scratch| {
            let (mut scratch, mut number) = (scratch.rest(), 0);
            let mut lists = [(); BLOCK_OUTPUTS].map(|_| List::new(kernels, block_depth, true, &mut scratch));
            for block in blocks(0..layout.rows, channels).flat_map(|group| blocks(group, BLOCK_OUTPUTS)) {
                let lists = &mut lists[..block.len().next_multiple_of(BUNDLE_OUTPUTS)];
                for steps in blocks(0..depth, block_depth) {
                    lists[block.len()..].iter_mut().for_each(|list| list.count = 0);
                    lists
                        .iter_mut()
                        .zip(block.clone())
                        .for_each(|(list, channel)| list.fill(source, channel, steps.clone()));
                    bundles.firsts[number + 1] = match element {
                        Element::Bf16 | Element::F16 => bundles.append::<2>(lists, bundles.firsts[number]),
                        _ => bundles.append::<4>(lists, bundles.firsts[number]),
                    };
                    number += 1;
                }
            }
        })?;
        Ok(bundles)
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
        for outputs in order[..lists.len()].as_chunks::<BUNDLE_OUTPUTS>().0 {
            let length = lists[usize::from(outputs[0])].count;
            self.heads[head] = [length as u8, outputs[0], outputs[1], outputs[2]];
            let indices = &mut self.indices[entry..].as_chunks_mut::<BUNDLE_OUTPUTS>().0[..length];
            let values =
                &mut self.values[2..].as_chunks_mut::<SIZE>().0[entry..].as_chunks_mut::<BUNDLE_OUTPUTS>().0[..length];
            for lane in 0..BUNDLE_OUTPUTS {
                let list = &lists[usize::from(outputs[lane])];
                for ((index, value), (&position, bits)) in
                    indices.iter_mut().zip(&mut *values).zip(list.positions[..list.count].iter().zip(&*list.values))
                {
                    index[lane] = position as u8;
                    value[lane]
                        .copy_from_slice(&if SIZE == 2 { element.narrowed(*bits) } else { bits.to_le_bytes() }[..SIZE]);
                }
            }
            (head, entry) = (head + 1, entry + BUNDLE_OUTPUTS * length);
        }
        [head, entry]
    }

    pub fn bytes(&self) -> usize {
        self.firsts.bytes() + self.heads.bytes() + self.indices.bytes() + self.values.bytes()
    }
}

impl Weights for Bundles {
    fn depths(&self) -> [usize; 2] {
        [self.depth, self.block_depth]
    }

    fn block(&self, group: usize, [down, across]: [usize; 2]) -> Bundled<'_> {
        let depth = self.block_depth.min(self.depth.checked_sub(across * self.block_depth).expect("the block exists"));
        let number =
            (group * self.channels.div_ceil(BLOCK_OUTPUTS) + down) * self.depth.div_ceil(self.block_depth) + across;
        let ([head, entry], [end, _]) = (self.firsts[number], self.firsts[number + 1]);
        assert!(depth > 0);
        // SAFETY: `append` wrote this block's entries from there on, from lists of that depth, and zeros for padding.
        unsafe {
            Bundled::new(
                self.element,
                depth,
                &self.heads[head..end],
                &self.indices[entry..],
                &self.values[entry * self.element.size()..],
            )
        }
    }
}

//! Weights in quantized blocks, from GGUF tensors and from `MatMulNBits`. They stay packed, and each run rounds its
//! input to i8. A type of blocks is only its `Form` and its unpacking, in `types/`.

mod amx;
mod driver;
mod form;
mod input;
mod kernels;
mod lanes;
mod micro_kernel;
mod operands;
mod packing;
mod product;
mod types;
mod unpacked;
mod winograd;

pub use driver::MOST_K;
pub use kernels::Kernels;
pub use types::{GgufType, NBitsArrays};

use crate::buffer::Buffer;
use crate::error::Result;
use crate::os::{Scratch, Threads};
use crate::tasks::share_rows;
use crate::view::{Element, Layout, MatrixMut, Unaligned};
use form::Form;
use kernels::TypeKernels;
use std::ops::Range;

/// What packing a byte costs, with its page's first touch.
const PACKING_CYCLES: f32 = 1.0;

pub struct Blocks {
    kernels: &'static Kernels,
    own: &'static TypeKernels,
    /// None for `MatMulNBits`.
    pub gguf_type: Option<GgufType>,
    form: Form,
    channels: usize,
    /// Rounded up to whole blocks.
    k: usize,
    /// `[panel][block]`, as `packing` lays them out, for whole tiles of channels.
    panels: Buffer<u8>,
}

impl Blocks {
    /// The tensor has these sizes, and its depth is whole blocks.
    pub fn from_gguf(
        kernels: &'static Kernels,
        threads: &Threads,
        kind: GgufType,
        tensor: &[u8],
        [channels, k]: [usize; 2],
    ) -> Result<Blocks> {
        let form = kind.form().at_level(kernels.pairs_saturate);
        let (bytes, stride) = (form.block_bytes(), form.weight_bytes(k));
        let panels = pack_panels(kernels, threads, &form, [channels, k], &|channels, block, to, _| {
            packing::pack(&form, (&tensor[channels.start * stride + block * bytes..], stride), channels.len(), to)
        })?;
        Ok(Blocks { kernels, own: kernels.types.gguf(kind), gguf_type: Some(kind), form, channels, k, panels })
    }

    /// The arrays have whole blocks for these sizes.
    pub fn from_nbits(
        kernels: &'static Kernels,
        threads: &Threads,
        arrays: &NBitsArrays,
        [channels, k]: [usize; 2],
    ) -> Result<Blocks> {
        let (form, k) = (arrays.form().at_level(kernels.pairs_saturate), k.next_multiple_of(arrays.block));
        let (bytes, blocks) = (form.block_bytes(), k / form.block);
        let panels = pack_panels(kernels, threads, &form, [channels, k], &|channels, block, to, mut scratch| {
            let joined = scratch.take::<u8>(channels.len() * bytes);
            for (channel, joined) in channels.clone().zip(joined.chunks_exact_mut(bytes)) {
                arrays.join(channel, (block, blocks), joined);
            }
            packing::pack(&form, (joined, bytes), channels.len(), to)
        })?;
        Ok(Blocks { kernels, own: kernels.types.nbits(arrays.bits), gguf_type: None, form, channels, k, panels })
    }

    /// The output channels across the accumulator tile.
    fn nr(&self) -> usize {
        self.kernels.lanes * self.kernels.tile_panels
    }

    /// The bytes of a channel's blocks.
    pub fn row_bytes(&self) -> usize {
        self.form.weight_bytes(self.k)
    }

    /// Writes a GGUF tensor as it was given, into a row of bytes for each channel.
    pub fn restore(&self, tensor: &mut MatrixMut) {
        let (lanes, bytes) = (self.kernels.lanes, self.form.block_bytes());
        for channel in 0..self.channels {
            let panel = &self.panels[channel / lanes * lanes * self.row_bytes()..];
            tensor.fill_line(channel, |row| {
                for (to, block) in row.chunks_exact_mut(bytes).zip(panel.chunks_exact(bytes * lanes)) {
                    packing::restore(&self.form, block, channel % lanes, to);
                }
            });
        }
    }
}

/// Fills a panel's block, given its channels and the block's number.
type PackBlock<'a> = dyn Fn(Range<usize>, usize, &mut [Unaligned<u8>], Scratch) + Sync + 'a;

/// The lanes past the last channel get zeros, which are a valid block of every type.
fn pack_panels(
    kernels: &Kernels,
    threads: &Threads,
    form: &Form,
    [channels, k]: [usize; 2],
    pack_block: &PackBlock,
) -> Result<Buffer<u8>> {
    let lanes = kernels.lanes;
    let count = channels.div_ceil(lanes).next_multiple_of(kernels.tile_panels);
    let layout = Layout::dense(Element::U8, true, [count, form.weight_bytes(k) * lanes]);
    let pack = |panels: Range<usize>, [mut to]: [MatrixMut; 1], mut scratch: Scratch| {
        for panel in panels.clone() {
            let own = panel * lanes..channels.min((panel + 1) * lanes);
            to.fill_line(panel - panels.start, |to| {
                if own.is_empty() {
                    return;
                }
                for (block, to) in to.chunks_exact_mut(form.block_bytes() * lanes).enumerate() {
                    pack_block(own.clone(), block, to, scratch.rest());
                }
            });
        }
    };
    let cycles = layout.extent() as f32 * PACKING_CYCLES;
    // SAFETY: the tasks cover the panels, and `fill_line` writes the whole of each.
    unsafe {
        Buffer::filled_by(layout.extent(), |memory| {
            share_rows(threads, cycles, [MatrixMut::new(memory, layout)], &pack)
        })
    }
}

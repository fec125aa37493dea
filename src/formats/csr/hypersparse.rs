//! Plain CSR with 32-bit indices, for a linear layer whose channels have fewer non-zeros than K has blocks.
//!
//! Packing the input, or recording where each channel enters each block, would then cost more than the product. So each
//! non-zero reads its input in place, and both memory and time are proportional to the number of non-zeros.

use super::tuning::MOST_KC;
use crate::buffer::Buffer;
use crate::epilogue::{self, Accumulators};
use crate::error::Result;
use crate::formats::layer::Layer;
use crate::formats::source::{List, PIECE_K, pieces};
use crate::formats::{Format, PackedWeights, Products, Request, Size};
use crate::os::{OutOfMemory, Threads, with_scratch};
use crate::tasks::{Axis, Part, Path};
use crate::view::{Element, Matrix, Number, Unaligned, blocks, shifted};
use std::ops::Range;

/// The rows of input that share each load of an entry.
const MR: usize = 4;
/// The channels in an accumulator tile.
const TILE_COLUMNS: usize = 256;

pub struct Hypersparse {
    epilogue: epilogue::Kernels,
    /// The position of each channel's first entry. A last element marks the end of the last channel.
    starts: Buffer<u32>,
    /// Each entry is an index along K and a weight. The weight is an f32, or an i32 with its zero point subtracted.
    entries: Buffer<[u32; 2]>,
}

impl Hypersparse {
    pub fn suits(request: &Request) -> bool {
        let Layer { channels, k, .. } = *request.layer;
        request.is_linear && channels * (k / MOST_KC) > request.nonzeros + channels
    }

    pub fn size(request: &Request) -> Size {
        Size { entries: request.nonzeros, bytes: 4 * request.layer.channels + 8 * request.nonzeros }
    }

    pub fn new(epilogue: epilogue::Kernels, request: &Request) -> Result<Hypersparse> {
        let Request { weights, nonzeros, compressor, layer, .. } = *request;
        u32::try_from(nonzeros).map_err(|_| OutOfMemory)?;
        let mut starts = Buffer::zeroed(layer.channels + 1)?;
        let mut entries = Buffer::zeroed(nonzeros)?;
        with_scratch(|mut scratch| {
            let mut scratch = scratch.rest();
            let mut list = List::new(compressor, PIECE_K, true, &mut scratch);
            let mut next = 0;
            for channel in 0..layer.channels {
                for piece in pieces(weights, channel) {
                    weights.list(channel, piece.clone(), &mut list);
                    for (&position, &value) in list.positions[..list.count].iter().zip(&*list.values) {
                        entries[next] = [(piece.start + usize::from(position)) as u32, value];
                        next += 1;
                    }
                }
                starts[channel + 1] = next as u32;
            }
        })?;
        Ok(Hypersparse { epilogue, starts, entries })
    }

    /// Sets the accumulators of some channels, for `ROWS` rows. `mul_add` takes a sum, an input and a weight. `finish`
    /// takes a channel and its sum.
    #[inline(always)]
    fn sums<T: Number, Sum: Copy + Default, const ROWS: usize>(
        &self,
        (input, channels, tile): (&Matrix, Range<usize>, &mut [u32]),
        mul_add: impl Fn(Sum, T, u32) -> Sum,
        finish: impl Fn(usize, Sum) -> u32,
    ) {
        let rows: [_; ROWS] = std::array::from_fn(|row| Unaligned::<T>::slice(input.line(row)));
        for (column, ends) in self.starts[channels.start..=channels.end].windows(2).enumerate() {
            let mut sums = [Sum::default(); ROWS];
            for &[index, weight] in &self.entries[ends[0] as usize..ends[1] as usize] {
                for row in 0..ROWS {
                    sums[row] = mul_add(sums[row], rows[row][index as usize].get(), weight);
                }
            }
            for row in 0..ROWS {
                tile[row * TILE_COLUMNS + column] = finish(channels.start + column, sums[row]);
            }
        }
    }

    fn multiply_tile<const ROWS: usize>(
        &self,
        input: &Matrix,
        layer: &Layer,
        channels: Range<usize>,
        tile: &mut [u32],
    ) {
        // Fewer than 2^31 products of two 17-bit integers fit i64, so the sums of a wide layer are exact too.
        let integer = |sum: i64, x: i32, w: u32| sum + i64::from(x - layer.input_zero_point) * i64::from(w as i32);
        let finish = |channel, sum: i64| if layer.wide { layer.complete_sum(channel, sum.into()) } else { sum as u32 };
        let block = (input, channels, tile);
        match input.element {
            Element::U8 => self.sums::<u8, _, ROWS>(block, |sum, x, w| integer(sum, x.into(), w), finish),
            Element::I8 => self.sums::<i8, _, ROWS>(block, |sum, x, w| integer(sum, x.into(), w), finish),
            Element::I16 => self.sums::<i16, _, ROWS>(block, |sum, x, w| integer(sum, x.into(), w), finish),
            _ => self.sums::<f32, f32, ROWS>(block, |sum, x, w| sum + x * f32::from_bits(w), |_, sum| sum.to_bits()),
        }
    }
}

impl PackedWeights for Hypersparse {
    fn format(&self) -> Format {
        Format::Compressed
    }

    fn bytes(&self) -> usize {
        size_of::<Self>() + self.starts.bytes() + self.entries.bytes()
    }

    fn multiply(&self, threads: &Threads, layer: &Layer, Products { inputs, outputs, .. }: Products) -> Result<Path> {
        let input = *inputs.item(0).in_place().expect("a linear layer's input is in place");
        let cycles = 4.0 * input.rows as f32 * (self.entries.len() + layer.channels) as f32;
        let axes = [MR, TILE_COLUMNS].map(|unit| Axis { most: usize::MAX / 2, unit, overhead: 0 });
        outputs.share(threads, cycles, axes, &|Part { rows, columns, mut output, .. }, mut scratch| {
            let tile = scratch.take::<u32>(MR * TILE_COLUMNS);
            let whole = rows.len() / MR * MR;
            for own_rows in blocks(0..whole, MR).chain(blocks(whole..rows.len(), 1)) {
                let input = input.block(shifted(&own_rows, rows.start), 0..layer.k);
                for own_columns in blocks(0..columns.len(), TILE_COLUMNS) {
                    let channels = shifted(&own_columns, columns.start);
                    match input.rows {
                        MR => self.multiply_tile::<MR>(&input, layer, channels, tile),
                        _ => self.multiply_tile::<1>(&input, layer, channels, tile),
                    }
                    let mut output = output.block(own_rows.clone(), own_columns);
                    let mut sums = Accumulators { is_complete: layer.wide, ..Accumulators::plain(tile, TILE_COLUMNS) };
                    (self.epilogue.write)(&mut sums, &mut output);
                }
            }
        })?;
        Ok("hypersparse")
    }
}

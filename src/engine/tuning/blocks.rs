//! Block sizes, and the limits of each path.

use super::Caches;
use super::fitted::*;
use crate::isa::{Words, is_intel};
use crate::kernels::Kernels;
use crate::kernels::bundle::BUNDLE_VECTORS;
use crate::kernels::dense::Dense;
use crate::kernels::sparse::{Sparse, TILE_VECTORS};
use crate::os::CACHE_LINE;
use crate::view::{Matrix, even_block_size};

/// Rows that the sparse engine finishes at a time, and as many for a transposed output whose lines collide.
pub const SPARSE_STRIP_ROWS: usize = 32;
pub const COLLIDING_STRIP_ROWS: usize = 128;
/// Each band of a sparse product's rows packs the dense operand again, which fewer rows would not repay.
pub const FEWEST_BAND_ROWS: usize = 4 * SPARSE_STRIP_ROWS;
/// How many panels repay a contiguous copy of the slices that they read, and how many share one at most.
pub const FEWEST_PANELS_TO_STREAM: usize = 6;
pub const MOST_PANELS_TO_STREAM: usize = 32;

pub fn fewest_uses_to_pack(lines: &Matrix, line_bytes: usize, depth: usize) -> f32 {
    let is_close = (lines.as_ptr().addr() | lines.stride).is_multiple_of(CACHE_LINE) && lines.stride <= 2 * line_bytes;
    if is_close && depth * line_bytes > Caches::get().l1 {
        &FEWEST_USES_TO_PACK_CLOSE_LINES
    } else {
        &FEWEST_USES_TO_PACK
    }
    .get()
}

/// The most columns in a sparse panel. Long float lines would leave room in L1 for so few of them that the sums, which
/// pass through the cache once for each panel, would cost more than a narrower tile does.
pub fn widest_sparse_panel(sparse: &Sparse, depth: usize) -> usize {
    const FLOAT_COLUMNS: usize = 64;
    let most = TILE_VECTORS * sparse.words.lanes();
    if sparse.words.is_float() && depth * 4 * most > Caches::get().l1 { most.min(FLOAT_COLUMNS) } else { most }
}

/// The width of the panels that `columns` are cut into.
pub fn sparse_panel_columns(sparse: &Sparse, columns: usize, depth: usize) -> usize {
    even_block_size(columns, widest_sparse_panel(sparse, depth), sparse.span())
}

/// The most rows in a sparse block of so many columns, so that their unfinished sums fill a quarter of L2.
pub fn sparse_block_rows(columns: usize) -> usize {
    Caches::get().l2 / 4 / (4 * columns.max(64))
}

/// The depth of a sparse panel whose lines take `line_bytes`. A panel that fits L1 makes loads twice as fast, but each
/// row's sums are loaded and stored once more for each panel, which few non-zeros do not repay.
pub fn sparse_panel_depth(line_bytes: usize, density: f32, is_float: bool) -> usize {
    let (caches, floats) =
        (Caches::get(), if is_intel() { &FEWEST_FLOATS_FOR_L1_ON_INTEL } else { &FEWEST_FLOATS_FOR_L1 });
    let (fewest, l2_parts) = if is_float { (floats.get(), 4) } else { (FEWEST_BYTES_FOR_L1.get(), 2) };
    let Some(in_l1) = caches.l1.checked_div(line_bytes) else { return usize::MAX };
    if in_l1 as f32 * density >= fewest { in_l1 } else { caches.l2 / l2_parts / line_bytes }
}

/// Whether the level's table holds the partners of nearly any vector of a sparse row's entries.
pub fn looks_up_partners(sparse: &Sparse, depth: usize, density: f32) -> bool {
    // One and a half standard deviations more than the mean distance, from a start that is rounded down to a vector.
    let entries = 2.0 * sparse.words.lanes() as f32;
    let span = || (entries + 1.5 * entries.sqrt()) / density + entries;
    sparse.table_bytes > 0 && (span() as usize).min(depth) <= sparse.table_bytes && depth <= i16::MAX as usize
}

/// The fewest rows and columns that the dense engine finishes at a time: whole tiles of any shape, and 6 KiB of sums.
pub const DENSE_STRIP: [usize; 2] = [24, 64];

/// A shallow strip is soon done, so it is made larger to repay setting up its output stage. Its operands are small
/// enough to leave the room in L1.
pub fn dense_strip([rows, columns]: [usize; 2], words: usize) -> [usize; 2] {
    const SHALLOW_WORDS: usize = 64;
    let [height, width] = DENSE_STRIP;
    match columns {
        _ if words > SHALLOW_WORDS => [height, width],
        _ if columns <= width && rows <= SMALL_SIZE => [SMALL_SIZE, width],
        _ if columns <= width => [2 * height, width],
        _ => [height, 3 * width],
    }
}

/// The most words in a block of the depth. Sums are loaded and stored once for each block.
pub const DENSE_BLOCK_WORDS: usize = 512;
/// The most rows and columns, a power of two, of a product that goes straight to the tile, and the most bytes along its
/// depth if it must be packed.
pub const SMALL_SIZE: usize = 64;
pub const SMALL_DEPTH_BYTES: usize = 128;
/// The most rows and columns of a matrix that takes the short way to its product with a vector.
pub const SMALL_GEMV_SIDE: usize = 2048;
/// The most rows for which the right operand is not worth packing.
pub const THIN_ROWS: usize = 8;
/// The depth of a block when a large right operand is read in place: few enough lines for the prefetcher to follow.
pub const STREAMED_LINES: usize = 16;
/// Weights are kept as whole words up to this size, at which they would crowd L1 and their memory begins to count.
pub const MOST_WIDENED_BYTES: usize = 16 << 10;

/// A tile that multiplies by element cannot do so while it widens.
pub fn widens_in_tile(dense: &Dense, rows: usize) -> bool {
    rows <= if dense.by_element { 2 } else { MOST_ROWS_TO_WIDEN_IN_TILE.get() as usize }
}

/// Whether dot products along the depth, which end in a sum across lanes, beat transposing the right operand.
pub fn prefers_dot_products(words: Words, rows: usize, depth: usize) -> bool {
    rows <= THIN_ROWS && rows * words.lanes() * words.group() <= 2 * depth
}

/// Whether integers in lines across the depth are better multiplied where they lie than packed.
pub fn reads_across_in_place(words: Words, rows: usize, columns: usize, depth: usize) -> bool {
    !words.is_float() && rows <= THIN_ROWS && columns >= 4 * words.lanes() * words.group() && depth >= 64
}

/// The most rows of input, for each row of the kernel, that one row of depthwise outputs may span and may advance by.
/// Beyond these, copying the rows that no tap reads costs more than the dense engine does.
pub const DEPTHWISE_SPAN_PER_TAP: usize = 16;
pub const DEPTHWISE_STRIDE_PER_TAP: usize = 4;

/// The sums that a depthwise strip holds: 16 KiB.
pub const DEPTHWISE_STRIP_SUMS: usize = 4096;

/// The words of a channels-last depthwise block that stay in L1, and the fewest columns that repay its margins.
pub const DEPTHWISE_RING_WORDS: usize = 6 << 10;
pub const FEWEST_RING_COLUMNS: usize = 8;

/// About the most output channels in a depthwise part. A larger kernel has more rows and weights to keep in L1.
pub fn depthwise_part_channels(taps: usize, channels_last: bool) -> usize {
    if channels_last && taps > 16 { 64 } else { 256 }
}

/// The output stage takes narrow pixels in rows of up to so many channels.
pub const FOLDED_COLUMNS: usize = 128;

/// The channels of the window format that are sorted together, and finished at a time.
pub const WINDOW_BLOCK: usize = 256;

/// Whether sorting so many channels saves enough steps to repay putting each row's sums back in order.
pub fn sorting_pays(saved_steps: usize, channels: usize) -> bool {
    saved_steps as f32 > WINDOW_STEPS_TO_SORT.get() * channels as f32
}

/// The depth of a block of bundles: its widest lines leave a quarter of L1, and its lengths fit a byte.
pub fn bundle_depth(kernels: &Kernels, depth: usize) -> usize {
    let line_bytes = 4 * BUNDLE_VECTORS * kernels.sparse_floats.words.lanes();
    even_block_size(depth, (Caches::get().l1 * 3 / 4 / line_bytes).min(u8::MAX.into()), 16)
}

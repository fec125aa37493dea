//! Cache sizes, block sizes and crossovers. Unless they name a CPU, those marked as measured come from AMD's Zen 3
//! with AVX2, and Zen 4 and Zen 5 with AVX-512; for other ISAs they are scaled by instruction counts.

use super::{Arithmetic, Float, Isa, Level, dispatch, with_integer_arithmetic};
use crate::matrix::{Element, View};
use crate::os::{self, Cached};
use crate::scratch::CACHE_LINE;

/// One core's data caches, in bytes.
#[derive(Clone, Copy)]
pub struct Caches {
    pub l1: usize,
    pub l2: usize,
    /// Of the float sparse tile: the fewest non-zeros in a row of a panel that repay fitting the panel in L1.
    fewest_floats_for_l1: f32,
}

impl Caches {
    #[inline]
    pub fn get() -> Caches {
        static KIB: Cached = Cached::new();
        static IS_INTEL: Cached = Cached::new();
        let kib = KIB.get_or(|| {
            let [l1, l2] = os::cache_sizes().map(|bytes| bytes >> 10);
            // An unknown size gets the lower bound. The upper one keeps every blocking within the scratch.
            (l1.clamp(32, 128) << 16 | l2.clamp(256, 1024)) as u32
        }) as usize;
        // Intel's L2 nearly keeps up with the tile, and starting a row takes longer there (measured on Skylake).
        let fewest_floats_for_l1 = if IS_INTEL.get_or(|| (maker() == Some(INTEL)).into()) != 0 { 18.0 } else { 4.0 };
        Caches { l1: kib >> 16 << 10, l2: (kib & 0xFFFF) << 10, fewest_floats_for_l1 }
    }
}

#[cfg(target_arch = "x86_64")]
pub(super) const AMD: [u8; 4] = *b"Auth";
const INTEL: [u8; 4] = *b"Genu";

/// The start of an x86 CPU's vendor string. Other CPUs have none.
pub(super) fn maker() -> Option<[u8; 4]> {
    #[cfg(target_arch = "x86_64")]
    return Some(std::arch::x86_64::__cpuid(0).ebx.to_le_bytes());
    #[cfg(not(target_arch = "x86_64"))]
    None
}

/// Vectors of sums in a sparse tile: enough to hide the latency of a multiply-add on two pipes.
pub const SPARSE_VECTORS: usize = 8;
/// Rows that the sparse engine finishes at a time.
pub const SPARSE_STRIP_ROWS: usize = 32;
/// Each band of a sparse product's rows packs the dense operand again, which fewer rows would not repay.
pub const FEWEST_BAND_ROWS: usize = 4 * SPARSE_STRIP_ROWS;

/// Rows that the sparse engine finishes at a time for a transposed output whose lines collide.
pub const COLLIDING_STRIP_ROWS: usize = 128;

/// Whether lines so many bytes apart share their sets of L1. Storing to them in pieces of 128 bytes takes up to eight
/// times as long as in pieces of 512 (measured).
#[inline]
pub fn lines_collide(stride: usize) -> bool {
    stride.is_multiple_of(4096)
}

/// How often the sparse tile must use each line of a panel, on average, to repay copying it. Aligned lines that lie
/// close together gain little from a copy that would not fit L1 either (measured on Skylake).
pub fn fewest_uses_to_pack(lines: &View, line_bytes: usize, depth: usize) -> f32 {
    let is_aligned = (lines.data.addr() | lines.stride).is_multiple_of(CACHE_LINE);
    if is_aligned && lines.stride <= 2 * line_bytes && depth * line_bytes > Caches::get().l1 { 64.0 } else { 3.0 }
}

/// How many panels repay a contiguous copy of the slices that they read, and how many share one at most (measured).
pub const FEWEST_PANELS_TO_STREAM: usize = 6;
pub const MOST_PANELS_TO_STREAM: usize = 32;

/// The most vectors across a sparse panel. Long float lines would leave room in L1 for so few of them that the sums,
/// which pass through the cache once for each panel, would cost more than the narrower tile does (measured).
pub fn sparse_panel_vectors<S: Isa, A: Arithmetic>(depth: usize) -> usize {
    const FLOAT_LINE_BYTES: usize = 256;
    let is_shallow = depth * SPARSE_VECTORS * S::BYTES <= Caches::get().l1;
    if A::FLOAT && !is_shallow { SPARSE_VECTORS.min(FLOAT_LINE_BYTES / S::BYTES) } else { SPARSE_VECTORS }
}

/// The most rows in a sparse block of so many columns, so that their unfinished sums fill a quarter of L2.
pub fn sparse_block_rows(columns: usize) -> usize {
    Caches::get().l2 / 4 / (4 * columns.max(64))
}

/// The depth of a sparse panel whose lines take `line_bytes`. A panel that fits L1 makes loads twice as fast, but
/// each row's sums are loaded and stored once more for each panel, which few non-zeros do not repay (measured).
pub fn sparse_panel_depth(line_bytes: usize, density: f32, float: bool) -> usize {
    let caches = Caches::get();
    // A line of bytes feeds four times the arithmetic, so L2 nearly keeps up.
    let fewest_nonzeros_for_l1 = if float { caches.fewest_floats_for_l1 } else { 64.0 };
    let Some(in_l1) = caches.l1.checked_div(line_bytes) else { return usize::MAX };
    if in_l1 as f32 * density >= fewest_nonzeros_for_l1 {
        in_l1
    } else {
        caches.l2 / if float { 4 } else { 2 } / line_bytes
    }
}

/// Whether a table of this ISA holds the partners of nearly any vector of a sparse row's entries.
pub fn looks_up_partners<S: Isa>(depth: usize, density: f32) -> bool {
    // One and a half standard deviations more than the mean distance, from a start that is rounded down to a vector.
    let entries = 2.0 * S::LANES as f32;
    let span = (entries + 1.5 * entries.sqrt()) / density + (S::BYTES / 2) as f32;
    S::TABLE_BYTES > 0 && (span as usize).min(depth) <= S::TABLE_BYTES && depth <= i16::MAX as usize
}

/// Rows in a dense tile of `vectors` vectors: as many as the registers hold, beside the operands.
pub const fn dense_tile_rows<S: Isa>(vectors: usize) -> usize {
    let eight_fit = if S::BY_ELEMENT { 8 * (vectors + 1) < S::REGISTERS } else { vectors < dense_panel_vectors::<S>() };
    if eight_fit { 8 } else { 6 }
}

/// Vectors in a dense panel, which is the widest tile.
pub const fn dense_panel_vectors<S: Isa>() -> usize {
    S::REGISTERS / 8
}

/// The fewest rows and columns that the dense engine finishes at a time: whole tiles of any shape, and 6 KiB of sums.
pub const DENSE_STRIP: (usize, usize) = (24, 64);

/// A shallow strip is soon done, so it is made larger to repay setting up its output stage. Its operands are small
/// enough to leave the room in L1.
pub fn dense_strip(columns: usize, words: usize) -> (usize, usize) {
    const SHALLOW_WORDS: usize = 64;
    let (height, width) = DENSE_STRIP;
    match columns {
        _ if words > SHALLOW_WORDS => (height, width),
        _ if columns <= width => (2 * height, width),
        _ => (height, 3 * width),
    }
}

/// The most words in a block of the depth. Sums are loaded and stored once for each block.
pub const DENSE_BLOCK_WORDS: usize = 512;
/// The most rows and columns, a power of two, of a product that goes straight to the tile, and the most bytes along its
/// depth if it must be packed.
pub const SMALL_SIZE: usize = 64;
pub const SMALL_DEPTH_BYTES: usize = 128;
/// The most rows for which the right operand is not worth packing.
pub const THIN_ROWS: usize = 8;
/// The depth of a block when a large right operand is read in place: few enough lines for the prefetcher to follow.
pub const STREAMED_LINES: usize = 16;

/// Whether dot products along the depth, which end in a sum across lanes, beat transposing the right operand.
pub fn prefers_dot_products<S: Isa, A: Arithmetic>(rows: usize, depth: usize) -> bool {
    rows <= THIN_ROWS && rows <= 2 * depth / (S::LANES * A::GROUP)
}

/// A dense product's time on one core, roughly, in cycles: two multiply-adds a cycle, or the memory's pace.
pub fn dense_cycles<S: Isa, A: Arithmetic>(rows: usize, columns: usize, depth: usize) -> f32 {
    let (rows, columns, words) = (rows as f32, columns as f32, depth.div_ceil(A::GROUP) as f32);
    (rows * columns * (words + 4.0) + 4.0 * (rows + columns) * words) / (2 * S::LANES) as f32
}

/// The least work for each thread, in cycles. Handing over less costs more in cache misses than it saves (measured).
pub const CYCLES_PER_THREAD: f32 = 25_000.0;

/// Groups of a channels-last convolution are joined up to this many channels (measured).
pub const JOINED_GROUP_CHANNELS: usize = 16;

/// The most rows of input, for each row of the kernel, that one row of depthwise outputs may span and may advance by.
/// Beyond these, copying the rows that no tap reads costs more than the dense engine does.
pub const DEPTHWISE_SPAN_PER_TAP: usize = 16;
pub const DEPTHWISE_STRIDE_PER_TAP: usize = 4;

/// The sums that a depthwise strip holds: 16 KiB.
pub const DEPTHWISE_STRIP_SUMS: usize = 4096;

/// A depthwise convolution's time on one core, roughly, in cycles.
pub fn stencil_cycles<S: Isa>(outputs: usize, taps: usize) -> f32 {
    outputs as f32 * (0.75 * taps as f32 + 5.0) / S::LANES as f32
}

/// A prepared operator at or below this density keeps its sparse weights alone, even if the dense engine would be
/// faster for a few rows. That holds it to 40% of the dense weights' bytes at 90% zeros.
pub const MOST_DENSITY_FOR_ONE_COPY: f64 = 0.115;

/// Estimates, in cycles, of each way to multiply some weights by a number of pixels. Every choice between the engines,
/// and among the sparse paths, compares these. The coefficients are measured.
#[derive(Clone, Copy)]
pub struct Costs {
    lanes: usize,
    /// Of [`Isa::passes`].
    passes: f32,
    /// Each row's entries are looked up, not gathered.
    looks_up: bool,
    group: usize,
    channels: f32,
    depth: f32,
    entries: f32,
    /// Lines in memory are pixels, so the sparse engine transposes its input and its output.
    transposed: bool,
    /// Bytes in a raw weight.
    weight_size: usize,
}

impl Costs {
    /// The sizes are the output channels, the depth and the entries of the sparse form.
    pub fn of<S: Isa, A: Arithmetic>(sizes: [usize; 3], transposed: bool) -> Costs {
        let [channels, depth, entries] = sizes.map(|size| size as f32);
        Costs {
            lanes: S::LANES,
            passes: S::passes(),
            looks_up: !A::FLOAT && looks_up_partners::<S>(sizes[1], entries / (channels * depth)),
            group: A::GROUP,
            channels,
            depth,
            entries,
            transposed,
            weight_size: if A::FLOAT { 4 } else { 1 },
        }
    }

    pub fn new(level: Level, weights: Element, sizes: [usize; 3], transposed: bool) -> Costs {
        fn on<S: Isa>(_: S, float: bool, sizes: [usize; 3], transposed: bool) -> Costs {
            if float {
                Costs::of::<S, Float>(sizes, transposed)
            } else {
                with_integer_arithmetic!(S, false, |A| Costs::of::<S, A>(sizes, transposed))
            }
        }
        Costs { weight_size: weights.size(), ..dispatch!(level, |isa| on(isa, weights.is_float(), sizes, transposed)) }
    }

    /// Whether dense weights are larger packed than raw.
    pub fn packing_widens(&self) -> bool {
        self.weight_size * self.group < 4
    }

    /// Whether so few pixels, or channels, run at the memory's pace, and do better on the raw weights.
    pub fn prefers_raw(&self, count: usize) -> bool {
        count <= THIN_ROWS / 2
    }

    pub fn dense(&self, pixels: usize) -> f32 {
        let (weights, vector_bytes) = (self.channels * self.depth, 4.0 * self.lanes as f32);
        let bytes = weights * if self.prefers_raw(pixels) { self.weight_size as f32 } else { 4.0 / self.group as f32 };
        let is_in_l2 = bytes <= 0.75 * Caches::get().l2 as f32;
        let bytes_per_cycle = if is_in_l2 { 0.8 * vector_bytes / self.passes } else { 0.25 * vector_bytes + 10.0 };
        let vectors = pixels as f32 * (weights / self.group as f32 + 2.0 * self.channels) / self.lanes as f32;
        (0.55 * self.passes * vectors).max(bytes / bytes_per_cycle)
    }

    /// The dense engine, on weights that it must first expand from their entries and pack.
    pub fn expanded(&self, pixels: usize) -> f32 {
        let vectors = self.channels * self.depth / (self.lanes * self.group) as f32;
        self.dense(pixels) + 1.5 * self.entries + 4.0 * self.passes * vectors
    }

    /// The sparse tile.
    pub fn panels(&self, pixels: usize) -> f32 {
        let vectors = pixels.div_ceil(self.lanes);
        let (panels, vectors) = (vectors.div_ceil(SPARSE_VECTORS) as f32, vectors as f32);
        let passes = self.passes * vectors;
        let per_entry = match self.group {
            1 => (0.2 * vectors + 0.68 * passes).max(1.4 + 0.48 * passes),
            2 => 1.2 * panels + 0.38 * passes,
            _ => 1.25 * panels + 0.19 * passes,
        };
        let (per_line, per_row) = if self.transposed { (4.0, 5.0) } else { (1.5, 1.0) };
        let line_vectors = if self.group == 1 { vectors } else { 1.5 * pixels.div_ceil(4 * self.lanes) as f32 };
        self.entries * per_entry
            + self.depth * line_vectors * self.passes * per_line
            + self.channels * (passes * per_row + 12.0 * panels)
            + 300.0
    }

    /// Gathers along each sparse row, for one pixel at a time.
    pub fn vectors(&self, pixels: usize) -> f32 {
        let (per_entry, lanes) =
            if self.looks_up { (0.24 * self.passes, self.lanes) } else { (0.8, self.lanes.min(8)) };
        let tail = (lanes * self.group.min(2)) as f32 / 2.0;
        pixels as f32 * (per_entry * (self.entries + tail * self.channels) + 12.0 * self.channels + 100.0)
    }

    /// A scalar loop over the entries, with nothing to set up.
    pub fn scalar(&self, pixels: usize) -> f32 {
        let filled = self.entries.min(self.channels);
        pixels as f32 * (self.entries + filled + self.channels / 8.0)
            + pixels.div_ceil(8) as f32 * (self.entries + 4.0 * filled)
            + 2.0 * self.channels
    }

    pub fn prefers_vectors(&self, pixels: usize) -> bool {
        self.vectors(pixels) < self.panels(pixels)
    }

    pub fn sparse(&self, pixels: usize) -> f32 {
        self.vectors(pixels).min(self.panels(pixels))
    }

    pub fn prefers_sparse(&self, pixels: usize) -> bool {
        self.sparse(pixels) < self.dense(pixels)
    }
}

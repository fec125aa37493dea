//! The dense micro-kernel on AMX. A *block* of outputs is two tiles by two, which is 32 by 32 on the hardware.
//!
//! ```text
//! for each 32 rows of the left operand     they stay in L1, and are read in place if they fill their tiles
//!   for each panel of the right operand    32 columns, streamed from L2
//!     for each 64 bytes of K               four tile loads and four products, then some rows of the previous block's epilogue
//! ```
//!
//! So the vector units finish one block while the tiles multiply the next. With many rows, each step also prefetches a
//! few lines of the panels that come next, so that prepared weights arrive in L2 while the tiles are busy.
//!
//! The panels are those of the VNNI micro-kernel, which serves a few rows from the same packed weights. A tile load
//! always reads whole rows, so operands that do not fill their tiles are first copied to scratch and padded with zeros.

use super::MicroKernel;
use crate::epilogue::FUSED_SIZES;
use crate::isa::tiles::{OperandTypes, Session, TILE_ROWS, TileUnit, Tiles};
use crate::isa::{Arithmetic, Isa, MAX_LANES, kernel, prefetch_to_l2};
use crate::os::{CACHE_LINE, Scratch};
use std::ops::Range;

/// The rows of a block.
pub const MR: usize = 2 * TILE_ROWS;
/// The vectors across an NR panel, and across a block.
pub const PANEL_VECTORS: usize = 2;
/// The most KR groups in one call, at which `MR` rows take 32 KiB of L1.
pub const KC_GROUPS: usize = 256;

/// The bytes between the rows of a copied left operand. An odd number of cache lines spreads them over the sets of L1.
const COPY_STRIDE: usize = 4 * KC_GROUPS + 64;
const SUMS_STRIDE: usize = 4 * PANEL_VECTORS * MAX_LANES;
/// The rows of a block that go through the epilogue at a time.
const EPILOGUE_ROWS: usize = 8;

#[repr(C)]
struct Room {
    left: [[u8; COPY_STRIDE]; MR],
    /// The last step of K of each panel, if it is short and must be padded.
    right: [u32; MAX_LANES * FUSED_SIZES[1]],
    sums: [[u32; PANEL_VECTORS * MAX_LANES]; MR],
}

/// The prepared panels to prefetch. All the rows that pass over the current panels share that work.
#[derive(Clone, Copy)]
pub struct Ahead {
    /// The bytes from the current panels to those, modulo the address space.
    pub distance: usize,
    /// The product's first row, among so many.
    pub top: usize,
    pub rows: usize,
}

impl Ahead {
    /// With fewer rows there is little work to hide a wait behind, and prefetching slows weights that are in L2.
    pub const LEAST_ROWS: usize = 2 * MR;

    /// Returns the offsets, from a step of the current panel, that some of the product's rows prefetch.
    #[inline(always)]
    fn share(&self, rows: Range<usize>, step_bytes: usize) -> impl Iterator<Item = usize> + Clone + use<> {
        let (distance, line) = (self.distance, |row| (self.top + row) * (step_bytes / CACHE_LINE) / self.rows);
        (line(rows.start)..line(rows.end)).map(move |line| distance.wrapping_add(line * CACHE_LINE))
    }
}

#[derive(Clone, Copy)]
pub struct TileKernel {
    pub unit: TileUnit,
    multiply: unsafe fn(&MicroKernel, Option<Ahead>, *mut Room),
}

impl TileKernel {
    /// `A` says what the sums are, and which operand is unsigned. With `Float`, the operands are pairs of bf16.
    ///
    /// # Safety
    /// The result is used only on a CPU that has `S` and `T`.
    pub const unsafe fn of<S: Isa, T: Tiles, A: Arithmetic>() -> TileKernel {
        // SAFETY: this runs only through the result, and so on a CPU that has both. It passes its terms on.
        unsafe {
            TileKernel {
                unit: TileUnit::of::<S, T>(),
                multiply: |product, ahead, room| {
                    kernel!(S::assume(), multiply::<S, T, A>(S::assume(), product, ahead, room))
                },
            }
        }
    }

    /// Takes this thread's tiles until the result is dropped.
    pub fn start<'a>(&self, scratch: &mut Scratch<'a>) -> Running<'a> {
        let _session = self.unit.session(self.unit.row_bytes);
        Running { multiply: self.multiply, room: scratch.take(size_of::<Room>()), _session }
    }
}

pub struct Running<'a> {
    multiply: unsafe fn(&MicroKernel, Option<Ahead>, *mut Room),
    room: &'a mut [u8],
    _session: Session,
}

impl Running<'_> {
    pub fn multiply(&mut self, product: &MicroKernel, ahead: Option<Ahead>) {
        // SAFETY: the session lasts, and the room is aligned scratch of the right size, in which any bytes are valid.
        unsafe { (self.multiply)(product, ahead, self.room.as_mut_ptr().cast()) }
    }
}

/// The rows of a block whose accumulators wait in `Room::sums` for their epilogue.
struct Pending {
    /// The block's first row and first vector in the product.
    top: usize,
    first: usize,
    vectors: usize,
    rows: Range<usize>,
}

/// # Safety
/// This thread is in a session for `S` and `T`, and the room is its own.
#[inline(always)]
unsafe fn multiply<S: Isa, T: Tiles, A: Arithmetic>(
    isa: S,
    product: &MicroKernel,
    ahead: Option<Ahead>,
    room: *mut Room,
) {
    let right = product.right;
    assert!(right.element.size() == 4 && 1 << right.panel_columns == PANEL_VECTORS * S::LANES);
    assert!((1..=KC_GROUPS).contains(&right.k_groups) && right.columns <= FUSED_SIZES[1]);
    product.check_epilogue::<S, A>();
    let operands = match (A::FLOAT, A::LEFT_UNSIGNED) {
        (true, _) => OperandTypes::Bf16,
        (_, true) => OperandTypes::U8ByI8,
        (_, false) => OperandTypes::I8ByU8,
    };
    let whole_steps = right.k_groups / S::LANES;
    let steps = right.k_groups.div_ceil(S::LANES);
    let all_vectors = right.columns.div_ceil(S::LANES);
    let step_bytes = S::LANES * right.group_stride;
    let mut pending = Pending { top: 0, first: 0, vectors: 0, rows: 0..0 };
    // SAFETY: a left tile is loaded in place only if the operand has all its rows and steps, and otherwise from the
    // copy, which always has them. A right tile is loaded only for a vector that its panel has, and a short step is
    // loaded from its padded copy.
    unsafe {
        let short_steps = (&raw mut (*room).right).cast::<u8>();
        let sums = (&raw mut (*room).sums).cast::<u8>();
        if whole_steps < steps {
            let bytes = right.k_groups % S::LANES * right.group_stride;
            for panel in 0..all_vectors.div_ceil(PANEL_VECTORS) {
                let to = short_steps.add(panel * step_bytes);
                to.copy_from_nonoverlapping(
                    right.data.add(panel * right.panel_stride + whole_steps * step_bytes),
                    bytes,
                );
                to.add(bytes).write_bytes(0, step_bytes - bytes);
            }
        }
        for top in (0..product.rows).step_by(MR) {
            let rows = MR.min(product.rows - top);
            let fills_tiles = rows.is_multiple_of(TILE_ROWS) && whole_steps == steps;
            // Many panels repay a copy of rows that would straddle cache lines, or crowd into a few sets of L1.
            let loads_well = |&(start, stride): &(*const u8, usize)| {
                all_vectors < 8 || (start.addr() | stride) % S::BYTES == 0 && stride % 2048 != 0
            };
            let (left, stride) = match product.left_rows(top).filter(|rows| fills_tiles && loads_well(rows)) {
                Some(in_place) => in_place,
                None => copy_left(isa, product, top, rows, (&raw mut (*room).left).cast()),
            };
            let prefetched = ahead.map(|ahead| ahead.share(top..top + rows, step_bytes));
            for first in (0..all_vectors).step_by(PANEL_VECTORS) {
                let panel = first / PANEL_VECTORS;
                let vectors = PANEL_VECTORS.min(all_vectors - first);
                let is_tall = rows > TILE_ROWS;
                let is_wide = vectors > 1;
                T::zero::<0>();
                T::zero::<1>();
                T::zero::<2>();
                T::zero::<3>();
                // This paces the previous block's epilogue, so that it ends with this block's steps.
                let mut credit = 0;
                for step in 0..steps {
                    let in_place = right.data.add(panel * right.panel_stride + step * step_bytes);
                    let from = if step < whole_steps { in_place } else { short_steps.add(panel * step_bytes) };
                    T::load::<6>(from, right.group_stride, true);
                    T::load::<4>(left.add(step * S::BYTES), stride, false);
                    T::dot::<0, 4, 6>(operands);
                    if is_tall {
                        T::load::<5>(left.add(TILE_ROWS * stride + step * S::BYTES), stride, false);
                        T::dot::<2, 5, 6>(operands);
                    }
                    if is_wide {
                        T::load::<7>(from.add(S::BYTES), right.group_stride, true);
                        T::dot::<1, 4, 7>(operands);
                        if is_tall {
                            T::dot::<3, 5, 7>(operands);
                        }
                    }
                    if let Some(offsets) = &prefetched {
                        for offset in offsets.clone() {
                            prefetch_to_l2(in_place.wrapping_add(offset));
                        }
                    }
                    credit += MR / EPILOGUE_ROWS;
                    while credit >= steps && !pending.rows.is_empty() {
                        finish_some::<S, A>(isa, product, &mut pending, sums);
                        credit -= steps;
                    }
                }
                while !pending.rows.is_empty() {
                    finish_some::<S, A>(isa, product, &mut pending, sums);
                }
                T::store::<0>(sums, SUMS_STRIDE);
                if is_tall {
                    T::store::<2>(sums.add(TILE_ROWS * SUMS_STRIDE), SUMS_STRIDE);
                }
                if is_wide {
                    T::store::<1>(sums.add(S::BYTES), SUMS_STRIDE);
                    if is_tall {
                        T::store::<3>(sums.add(TILE_ROWS * SUMS_STRIDE + S::BYTES), SUMS_STRIDE);
                    }
                }
                pending = Pending { top, first, vectors, rows: 0..rows };
            }
        }
        while !pending.rows.is_empty() {
            finish_some::<S, A>(isa, product, &mut pending, sums);
        }
    }
}

/// Copies some rows of the left operand, and pads each with zeros to a whole step. Returns the copy and its stride.
///
/// The copy's remaining rows are unspecified, and reach only accumulators that are dropped.
///
/// # Safety
/// The product has those rows, and `to` has `MR` rows of `COPY_STRIDE` bytes.
#[inline(always)]
unsafe fn copy_left<S: Isa>(isa: S, product: &MicroKernel, top: usize, rows: usize, to: *mut u8) -> (*const u8, usize) {
    let all_bytes = 4 * product.right.k_groups;
    for row in 0..rows {
        let mut from = product.left_row(top + row);
        let mut done = 0;
        let mut run = product.runs.map_or(all_bytes, |runs| 4 * runs.lengths[0]);
        // SAFETY: the loads add up to the row's runs. Each store is a whole vector that starts within `all_bytes`, or
        // at its end, and a row of the copy has a vector to spare.
        unsafe {
            let to = to.add(row * COPY_STRIDE);
            while done < all_bytes {
                let bytes = run.min(all_bytes - done);
                for at in (0..bytes).step_by(S::BYTES) {
                    isa.store(to.add(done + at), isa.load_up_to(from.add(at), bytes - at));
                }
                done += bytes;
                if let Some(runs) = product.runs {
                    (from, run) = (from.wrapping_add(bytes).wrapping_add(runs.gap), 4 * runs.lengths[1]);
                }
            }
            isa.store(to.add(all_bytes), isa.zero());
        }
    }
    (to, COPY_STRIDE)
}

/// Takes the next few pending rows through the epilogue. Its three callers share one compiled copy.
///
/// # Safety
/// `sums` holds the pending block, which has rows left and lies within the product.
#[inline(always)]
unsafe fn finish_some<S: Isa, A: Arithmetic>(isa: S, product: &MicroKernel, pending: &mut Pending, sums: *const u8) {
    macro_rules! finish {
        ($rows:expr, $vectors:literal) => {{
            let mut tile = [[isa.zero(); $vectors]; $rows];
            for row in 0..$rows {
                for vector in 0..$vectors {
                    tile[row][vector] =
                        isa.load(sums.add((pending.rows.start + row) * SUMS_STRIDE + vector * S::BYTES));
                }
            }
            product.finish::<S, A, { $rows }, $vectors>(isa, tile, pending.top + pending.rows.start, pending.first);
            pending.rows.start += $rows;
        }};
    }
    kernel!(isa, {
        // SAFETY: each arm takes no more rows and vectors than are pending.
        unsafe {
            match (pending.rows.len() >= EPILOGUE_ROWS, pending.vectors) {
                (true, 2) => finish!(EPILOGUE_ROWS, 2),
                (true, _) => finish!(EPILOGUE_ROWS, 1),
                (false, 2) => finish!(1, 2),
                (false, _) => finish!(1, 1),
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_rows_prefetch_each_line_of_a_step_once() {
        for rows in [Ahead::LEAST_ROWS, 100, 2000] {
            let offsets = crate::view::blocks(0..rows, MR)
                .flat_map(|own| Ahead { distance: 1 << 20, top: own.start, rows }.share(0..own.len(), 2048));
            assert!(offsets.eq((0..2048).step_by(CACHE_LINE).map(|offset| (1 << 20) + offset)), "{rows} rows");
        }
    }
}

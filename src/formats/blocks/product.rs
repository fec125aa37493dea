//! The loop nest of one task.
//!
//! ```text
//! for each block of the depth          the rows' part of it stays in L2
//!   for each tile's worth of panels
//!     for each KC of that block        unpacked into L1, while the next is prefetched
//!       for each MR rows               the micro-kernel
//! ```
//!
//! A few rows unpack in registers instead, and read the packed panels from end to end. For Winograd's micro-kernel a
//! block of the depth is one group, and the rows' part of it is first widened.
//!
//! A tile takes its panels from equal parts of the task's, so that it reads several long streams. One core of a Zen 3
//! gets 1.3 times as much from memory that way as from a single stream.

use super::Blocks;
use super::amx::TileKernel;
use super::kernels::{Kernels, Panels, Sums};
use super::winograd::WinogradKernel;
use crate::isa::Caches;
use crate::isa::tiles::TILE_ROWS;
use crate::os::Scratch;
use crate::view::{Element, Layout, Matrix, MatrixMut, blocks};
use std::ops::Range;

/// A multiple of every type's block.
const KC_UNIT: usize = super::form::NESTED_BLOCK;

impl Blocks {
    /// Returns the AMX micro-kernel, if a task of so many rows runs on it.
    pub fn amx_for(&self, rows: usize) -> Option<&TileKernel> {
        self.kernels.amx.as_ref().filter(|amx| rows >= TILE_ROWS && (amx.unit.is_permitted)())
    }

    /// Sets f32 sums, in rows of `stride`, to the product of some quantized rows and the panels of whole tiles.
    pub fn multiply_panels(
        &self,
        input: &Matrix,
        panels: Range<usize>,
        (sums, stride): (&mut [u32], usize),
        mut scratch: Scratch,
    ) {
        let (form, rows, &Kernels { lanes, tile_panels, .. }) = (&self.form, input.rows, self.kernels);
        let (tiles, panel_bytes) = (panels.len() / tile_panels, self.row_bytes() * lanes);
        let packed = |tile: usize, depth: Range<usize>| {
            let start = (panels.start + tile) * panel_bytes + form.weight_bytes(depth.start) * lanes;
            Panels { form, k: depth.len(), bytes: &self.panels[start..], stride: tiles * panel_bytes }
        };
        let strides = [stride, tiles * lanes];
        sums[..rows * stride].fill(0);
        if rows <= self.own.packed_rows {
            for tile in 0..tiles {
                (self.own.multiply_packed)(
                    &packed(tile, 0..self.k),
                    input,
                    Sums { values: &mut sums[tile * lanes..], strides },
                );
            }
            return;
        }
        let Caches { l1, l2 } = Caches::get();
        let winograd = self.kernels.winograd.as_ref().filter(|_| WinogradKernel::takes(form, rows));
        let kc = if winograd.is_some() { KC_UNIT } else { (l1 / 2 / self.nr() / KC_UNIT).max(1) * KC_UNIT };
        let in_l2 = if winograd.is_some() { kc } else { (l2 / 2 / (rows * form.input_bytes(kc))).max(1) * kc };
        let unpacked = scratch.take::<u8>(form.unpacked().weight_bytes(kc) * self.nr());
        let amx = self.amx_for(rows);
        let _session = amx.map(|amx| amx.unit.session(form.sub_block));
        let multiply = amx.map(|amx| amx.multiply).or(winograd.map(|it| it.multiply)).unwrap_or(self.kernels.multiply);
        for block in blocks(0..self.k, in_l2) {
            let mut input = input.block(0..rows, form.input_bytes(block.start)..form.input_bytes(block.end));
            let mut scratch = scratch.rest();
            if let Some(winograd) = winograd {
                let layout = Layout::dense(Element::U8, true, [rows, input.columns]);
                let widened = scratch.take::<u8>(layout.extent());
                (winograd.widen_rows)(form, &input, MatrixMut::new(&mut *widened, layout));
                input = Matrix::new(&*widened, layout);
            }
            for tile in 0..tiles {
                for depth in blocks(block.clone(), kc) {
                    let (next_tile, next) = match (depth.end < block.end, tile + 1 < tiles) {
                        (true, _) => (tile, depth.end),
                        (false, true) => (tile + 1, block.start),
                        (false, false) => (0, block.end),
                    };
                    (self.own.unpack)(&packed(tile, depth.clone()), unpacked);
                    let [start, end] = [depth.start, depth.end].map(|at| form.input_bytes(at - block.start));
                    let stride = form.unpacked().weight_bytes(depth.len()) * lanes;
                    // SAFETY: if this is the AMX micro-kernel, its session lasts.
                    unsafe {
                        multiply(
                            &Panels { form, k: depth.len(), bytes: unpacked, stride },
                            &input.block(0..rows, start..end),
                            Sums { values: &mut sums[tile * lanes..], strides },
                            &packed(next_tile, next..self.k.min(next + kc)),
                        )
                    };
                }
            }
        }
    }
}

//! One level's table of kernels for blocks. Each checks its sizes, and then works on pointers.

use super::amx::TileKernel;
use super::form::Form;
use super::input::quantize;
use super::lanes::Unpack;
use super::micro_kernel::{Operands, Prefetch, add_product, tile_panels};
use super::operands::{form_of, is_portable};
use super::types::EachType;
use super::unpacked::{Unpacked, unpack};
use super::winograd::WinogradKernel;
use crate::epilogue;
use crate::isa::tiles::Tiles;
use crate::isa::{Isa, kernel, not_unrolled, with_const};
use crate::pack::quantize::{Bytes, Floats};
use crate::view::Matrix;

/// How far beyond the next block a few rows prefetch each panel. Much further is slower.
const PREFETCH_BYTES: usize = 512;

/// The weights of as many panels as the accumulator tile has, over a depth of whole blocks.
#[derive(Clone, Copy)]
pub struct Panels<'a> {
    pub form: &'a Form,
    pub k: usize,
    pub bytes: &'a [u8],
    /// The bytes from one panel to the next.
    pub stride: usize,
}

/// The f32 sums of some rows, with a vector for each of those panels.
pub struct Sums<'a> {
    pub values: &'a mut [u32],
    /// The sums from row to row, and from panel to panel.
    pub strides: [usize; 2],
}

/// Adds the product of unpacked panels and some quantized rows to their sums. Meanwhile it prefetches the packed panels
/// that come last. It is unsafe because on AMX it needs a session.
pub type Multiply = unsafe fn(&Panels, &Matrix, Sums, &Panels);

pub struct Kernels {
    /// The output channels in a panel.
    pub lanes: usize,
    /// The rows of the accumulator tile, and the panels across it.
    pub mr: usize,
    pub tile_panels: usize,
    pub pairs_saturate: bool,
    /// Rounds a row into whole groups, as many as there is room for.
    pub quantize: fn(&Form, Floats, Bytes),
    /// It takes more rows than the type's `packed_rows`, and needs no session.
    pub multiply: Multiply,
    pub amx: Option<TileKernel>,
    pub winograd: Option<WinogradKernel>,
    pub types: EachType,
    pub epilogue: epilogue::Kernels,
}

/// What differs from type to type.
pub struct TypeKernels {
    /// Unpacks the panels, one after the other.
    pub unpack: fn(&Panels, &mut [u8]),
    /// Adds the product of packed panels and a few quantized rows to their sums.
    pub multiply_packed: fn(&Panels, &Matrix, Sums),
    /// The most rows that it takes.
    pub packed_rows: usize,
}

/// The most rows of a tile that reads packed panels. A nested type's totals leave room for fewer.
const fn packed_mr<S: Isa>(form: &Form) -> usize {
    match (is_portable::<S>(), form.is_nested()) {
        (true, _) => 0,
        (false, true) => 2,
        (false, false) => 4,
    }
}

/// Up to so many rows, unpacking in registers for each tile is quicker than unpacking once into L1 (measured on Zen 3).
/// The portable level's arithmetic hides any unpacking.
const fn packed_rows<S: Isa>(form: &Form) -> usize {
    packed_mr::<S>(form) * if form.is_nested() { 1 } else { 3 }
}

/// The most rows of the accumulator tile. Without a dot product AVX2 needs a register for each product. Six rows
/// would fit only just, and the compiler spills them.
const fn mr<S: Isa>() -> usize {
    match (S::LANES, S::PAIRS_SATURATE) {
        _ if is_portable::<S>() => 1,
        (4, _) => 4,
        (8, true) => 5,
        _ => 6,
    }
}

impl Kernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa>() -> Kernels {
        // SAFETY: these run only through the result, and so on a CPU that has `S`.
        unsafe {
            Kernels {
                lanes: S::LANES,
                mr: mr::<S>(),
                pairs_saturate: S::PAIRS_SATURATE,
                tile_panels: tile_panels::<S>(),
                quantize: |form, row, to| {
                    let isa = S::assume();
                    with_const!(SIZE = form.sub_block, [16, 32] if true, kernel!(isa, quantize::<S, SIZE>(isa, form, row, to)))
                },
                multiply: |panels, input, sums, next| multiply(S::assume(), panels, input, sums, next),
                amx: None,
                winograd: WinogradKernel::of::<S>(),
                types: EachType::of::<S>(),
                epilogue: epilogue::Kernels::of::<S::Base>(),
            }
        }
    }

    /// # Safety
    /// These kernels were made for `S`, and the result is used only where `T` is detected too.
    pub const unsafe fn with_amx<S: Isa, T: Tiles>(self) -> Kernels {
        // SAFETY: these are the same terms.
        Kernels { amx: Some(unsafe { TileKernel::of::<S, T>() }), ..self }
    }
}

impl TypeKernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa, T: Unpack>() -> TypeKernels {
        // SAFETY: these run only through the result, and so on a CPU that has `S`.
        unsafe {
            TypeKernels {
                unpack: |panels, to| kernel!(S::assume(), unpack_panels::<S, T>(S::assume(), panels, to)),
                multiply_packed: |panels, input, sums| multiply_packed::<S, T>(S::assume(), panels, input, sums),
                packed_rows: packed_rows::<S>(&T::FORM),
            }
        }
    }
}

impl Panels<'_> {
    #[inline(always)]
    fn check<S: Isa>(&self, form: &Form) {
        assert!(self.k < 1 << 24 && self.k & (form.block - 1) == 0 && self.stride <= self.bytes.len());
        assert!((tile_panels::<S>() - 1) * self.stride + form.weight_bytes(self.k) * S::LANES <= self.bytes.len());
    }

    /// Prefetches these packed panels in so many steps.
    #[inline(always)]
    pub fn prefetch<S: Isa>(&self, steps: usize) -> Prefetch {
        let step = (self.form.weight_bytes(self.k) * S::LANES).div_ceil(steps.max(1));
        Prefetch { next: self.bytes.as_ptr(), panel_stride: self.stride, step }
    }

    /// The operands of a product with these panels, which are in this form.
    #[inline(always)]
    pub fn operands<S: Isa>(&self, form: &Form, input: &Matrix, Sums { values, strides }: Sums) -> Operands {
        self.check::<S>(form);
        assert!(input.row_major && input.rows > 0 && input.line_bytes() >= form.input_bytes(self.k));
        assert!(strides[0].max(strides[1]).max(input.rows) < 1 << 24);
        assert!((input.rows - 1) * strides[0] + (tile_panels::<S>() - 1) * strides[1] + S::LANES <= values.len());
        Operands {
            groups: form.groups(self.k),
            weights: self.bytes.as_ptr(),
            panel_stride: self.stride,
            input: input.as_ptr(),
            input_stride: input.stride,
            sums: values.as_mut_ptr().cast(),
            sums_strides: [4 * strides[0], 4 * strides[1]],
        }
    }
}

#[inline(always)]
fn unpack_panels<S: Isa, T: Unpack>(isa: S, panels: &Panels, to: &mut [u8]) {
    let form = form_of::<S, T>(panels.form);
    let stride = form.unpacked().weight_bytes(panels.k) * S::LANES;
    panels.check::<S>(&form);
    assert!(to.len() >= tile_panels::<S>() * stride);
    for panel in 0..not_unrolled(tile_panels::<S>()) {
        // SAFETY: both were just seen to have this panel, at this depth.
        unsafe {
            let (from, to) = (panels.bytes.as_ptr().add(panel * panels.stride), to.as_mut_ptr().add(panel * stride));
            unpack::<S, T>(isa, form, form.groups(panels.k), from, to)
        }
    }
}

fn multiply_packed<S: Isa, T: Unpack>(isa: S, panels: &Panels, input: &Matrix, sums: Sums) {
    let operands = panels.operands::<S>(&form_of::<S, T>(panels.form), input, sums);
    for (rows, operands) in operands.tiles(input.rows, packed_mr::<S>(&T::FORM)) {
        let operands = &operands;
        with_const!(ROWS = rows, [1, 2, 3, 4] if ROWS <= packed_mr::<S>(&T::FORM), kernel!(isa, {
            let form = form_of::<S, T>(panels.form);
            // A block is not read in order, so all of it must have arrived.
            let next = operands.weights.wrapping_add(form.block_bytes() * S::LANES + PREFETCH_BYTES);
            let step = form.weight_bytes(form.sub_block * S::LANES);
            let ahead = Prefetch { next, panel_stride: operands.panel_stride, step };
            // SAFETY: the operands were checked, and these are among their rows.
            unsafe { add_product::<S, T, ROWS>(isa, form, *operands, ahead) }
        }))
    }
}

/// Chooses the micro-kernels. With a dot product of bytes, wide quants need none of their own.
fn multiply<S: Isa>(isa: S, panels: &Panels, input: &Matrix, sums: Sums, next: &Panels) {
    macro_rules! of_shape {
        ($nested:literal, $sub_block:literal) => {
            if const { S::PAIRS_SATURATE } && panels.form.is_wide {
                multiply_tiles::<S, Unpacked<$nested, true, $sub_block>>(isa, panels, input, sums, next)
            } else {
                multiply_tiles::<S, Unpacked<$nested, false, $sub_block>>(isa, panels, input, sums, next)
            }
        };
    }
    match (panels.form.is_nested(), panels.form.sub_block) {
        (false, 16) => of_shape!(false, 16),
        (false, _) => of_shape!(false, 32),
        (true, 16) => {
            assert!(!panels.form.is_wide, "no type is of this shape");
            multiply_tiles::<S, Unpacked<true, false, 16>>(isa, panels, input, sums, next)
        }
        (true, _) => of_shape!(true, 32),
    }
}

fn multiply_tiles<S: Isa, T: Unpack>(isa: S, panels: &Panels, input: &Matrix, sums: Sums, next: &Panels) {
    let (layer, form, most) = (panels.form, form_of::<S, T>(panels.form), mr::<S>());
    let operands = panels.operands::<S>(&form, input, sums);
    let (tiles, sub_blocks) = (input.rows.div_ceil(most), operands.groups * form.sub_blocks());
    let mut ahead = next.prefetch::<S>(tiles * sub_blocks);
    for (rows, operands) in operands.tiles(input.rows, most) {
        let own = (&operands, &ahead);
        with_const!(
            ROWS = rows,
            [1, 2, 3, 4, 5, 6] if ROWS <= mr::<S>() && 2 * ROWS >= mr::<S>(),
            // SAFETY: the operands were checked, and these are among their rows.
            kernel!(isa, unsafe { add_product::<S, T, ROWS>(isa, form_of::<S, T>(layer), *own.0, *own.1) })
        );
        ahead.next = ahead.next.wrapping_add(sub_blocks * ahead.step);
    }
}

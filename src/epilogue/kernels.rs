//! What the formats' drivers call: the choice of where the epilogue runs, and one level's kernels for each place.

use super::fused::{FusedTerms, activate_in_place, fuse};
use super::{Accumulators, Activation, Compensation, Fused, MOST_TILE_ROWS, Output};
use crate::isa::Isa;
use crate::view::{MatrixMut, blocks};

/// Where a product's epilogue runs. All three give the same bits, so a driver may always settle for `Separate`.
#[derive(Clone, Copy, PartialEq)]
pub enum Fusion {
    /// There is nothing to do: the micro-kernel stores its accumulators in the output.
    Raw,
    /// The micro-kernel applies it to its registers, through [`Kernels::fused`].
    Fused,
    /// The micro-kernel leaves an accumulator tile in L1, for [`Kernels::write`].
    Separate,
}

impl Output<'_> {
    /// Chooses the quickest way to finish sums whose rows and columns need this zero-point compensation.
    #[inline(always)]
    pub fn fusion(&self, [rows, columns]: [&Compensation; 2]) -> Fusion {
        if self.takes_raw_sums() && !rows.has_offsets() && !columns.has_offsets() {
            Fusion::Raw
        } else if self.can_fuse(!rows.zero_points.is_empty() || !columns.zero_points.is_empty()) {
            Fusion::Fused
        } else {
            Fusion::Separate
        }
    }
}

#[derive(Clone, Copy)]
pub struct Kernels {
    /// Applies the epilogue to an accumulator tile, and writes the result.
    pub write: fn(&mut Accumulators, &mut Output),
    fuse: for<'a> fn((&[Compensation; 2], usize), &'a mut Output, &'a mut FusedTerms) -> Fused<'a>,
    activate: fn(Activation, &mut MatrixMut),
}

impl Kernels {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub const unsafe fn of<S: Isa>() -> Kernels {
        // SAFETY: these run only through the result, and so on a CPU that has `S`.
        unsafe {
            Kernels {
                write: |tile, output| super::write(S::assume(), tile, output),
                fuse: |compensations, output, terms| fuse(S::assume(), compensations, output, terms),
                activate: |activation, matrix| activate_in_place(S::assume(), activation, matrix),
            }
        }
    }

    /// Lets `multiply` finish a block of the output in its micro-kernel. The block's fusion is not `Separate`, and it
    /// is no larger than `FUSED_SIZES`.
    ///
    /// A smooth activation would take too many registers there, so it follows while the block is in L1.
    #[inline(always)]
    pub fn fused(
        &self,
        compensations: &[Compensation; 2],
        k: usize,
        mut output: Output,
        multiply: impl FnOnce(&Fused),
    ) {
        let mut terms = FusedTerms::EMPTY;
        multiply(&(self.fuse)((compensations, k), &mut output, &mut terms));
        if let Some(activation) = output.activation() {
            (self.activate)(activation, &mut output.matrix);
        }
    }

    /// Writes the output of a product whose K is zero.
    pub fn write_zero_sums(&self, output: &mut Output) {
        for row in 0..output.matrix.rows {
            for columns in blocks(0..output.matrix.columns, MOST_TILE_ROWS) {
                let mut zeros = [0; MOST_TILE_ROWS];
                (self.write)(&mut Accumulators::plain(&mut zeros, 0), &mut output.block(row..row + 1, columns));
            }
        }
    }
}

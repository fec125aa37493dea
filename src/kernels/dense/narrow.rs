//! f32 products whose rows fit one vector. They are so soon done that the general tile's choices would take as long as the
//! arithmetic, so each number of rows has a function of its own, which a table gives.

use crate::isa::{Isa, in_register, kernel};
use crate::view::{Batch, Element, blocks};

const MOST_ROWS: usize = 8;
/// Taller products pass through the tiles several times, so few items at a time that they stay in L1.
const ITEMS_AT_ONCE: usize = 8;

/// Products in place. Each address comes with the bytes from row to row.
struct Operands {
    left: (*const u8, usize),
    right: (*const u8, usize),
    output: (*mut u8, usize),
    /// From one element of a left row to the next.
    step: usize,
    columns: usize,
    depth: usize,
    /// The items, and the bytes from one to the next in each of the three.
    items: (usize, [usize; 3]),
}

pub struct Narrow {
    lanes: [usize; 2],
    /// For a whole short vector, a whole vector, and fewer columns; then for each number of rows.
    tiles: [[unsafe fn(&Operands); MOST_ROWS]; 3],
}

impl Narrow {
    /// # Safety
    /// The result is used only on a CPU that has `S`.
    pub(in crate::kernels) const unsafe fn of<S: Isa>() -> Narrow {
        macro_rules! heights {
            ($S:ty, $short:literal) => { heights!($S, $short, 1 2 3 4 5 6 7 8) };
            ($S:ty, $short:literal, $($rows:literal)+) => { [$(multiply::<$S, $rows, $short>),+] };
        }
        let tiles = [heights!(S::Narrow, false), heights!(S, false), heights!(S, true)];
        Narrow { lanes: [S::Narrow::LANES, S::LANES], tiles }
    }

    #[inline(always)]
    pub fn most_columns(&self) -> usize {
        self.lanes[1]
    }

    /// `outputs = left * right`, where `right` is columns by depth with its lines across the depth. No size is zero.
    #[inline(always)]
    pub fn multiply(&self, left: &Batch, right: &Batch, mut outputs: Batch<true>) {
        let (items, rows, columns, depth) = (outputs.count(), outputs.rows, outputs.columns, left.columns);
        assert!(
            [left.element, right.element, outputs.element] == [Element::F32; 3]
                && outputs.row_major
                && !right.row_major
        );
        assert!(left.count() == items && left.rows == rows && right.count() == items && right.rows == columns);
        assert!(right.columns == depth && rows > 0 && depth > 0 && columns <= self.most_columns());
        let tiles = &self.tiles[if columns == self.lanes[0] { 0 } else { 1 + usize::from(columns != self.lanes[1]) }];
        let [row_stride, step] = if left.row_major { [left.stride, 4] } else { [4, left.stride] };
        let operands = Operands {
            left: (left.item(0).as_ptr(), row_stride),
            right: (right.item(0).as_ptr(), right.stride),
            output: (outputs.item_mut(0).as_mut_ptr(), outputs.stride),
            step,
            columns,
            depth,
            items: (items, [left.step(), right.step(), outputs.step()]),
        };
        // SAFETY: the batches have these sizes, and the tiles are those for these columns.
        unsafe { if rows <= MOST_ROWS { tiles[rows - 1](&operands) } else { multiply_tall(tiles, &operands, rows) } }
    }
}

/// # Safety
/// The operands have so many rows, and otherwise suit the tiles.
#[inline(never)]
unsafe fn multiply_tall(tiles: &[unsafe fn(&Operands); MOST_ROWS], all: &Operands, rows: usize) {
    let Operands { left, right, output, items: (items, steps), .. } = *all;
    for items in blocks(0..items, ITEMS_AT_ONCE) {
        for rows in blocks(0..rows, MOST_ROWS) {
            let left = (left.0.wrapping_add(items.start * steps[0] + rows.start * left.1), left.1);
            let right = (right.0.wrapping_add(items.start * steps[1]), right.1);
            let output = (output.0.wrapping_add(items.start * steps[2] + rows.start * output.1), output.1);
            // SAFETY: these items and rows are among the operands'.
            unsafe { tiles[rows.len() - 1](&Operands { left, right, output, items: (items.len(), steps), ..*all }) }
        }
    }
}

/// # Safety
/// The CPU has `S`. The operands have `ROWS` rows, some items and depth, and one vector of columns, or fewer if `SHORT`.
unsafe fn multiply<S: Isa, const ROWS: usize, const SHORT: bool>(operands: &Operands) {
    // SAFETY: the CPU has `S`, and only those rows, columns and that depth are touched.
    unsafe {
        let isa = S::assume();
        kernel!(isa, {
            let Operands { mut left, mut right, mut output, step, columns, depth, items: (items, steps) } = *operands;
            let bytes = if SHORT { 4 * columns } else { S::BYTES };
            std::hint::assert_unchecked(items > 0 && depth > 0 && (!SHORT || bytes < S::BYTES));
            for _ in 0..items {
                let (mut sums, mut rows) = ([isa.zero(); ROWS], [left.0; ROWS]);
                for row in 1..ROWS {
                    rows[row] = in_register(rows[row - 1].wrapping_add(left.1));
                }
                let (mut from, mut offset, mut to) = (right.0, 0, output.0);
                for _ in 0..depth {
                    let line = isa.load_up_to(from, bytes);
                    for row in 0..ROWS {
                        let word = isa.splat(rows[row].add(offset).cast::<u32>().read_unaligned());
                        sums[row] = isa.mul_add_f32(sums[row], line, word);
                    }
                    (from, offset) = (from.wrapping_add(right.1), offset + step);
                }
                for row in 0..ROWS {
                    isa.store_up_to(to, sums[row], bytes);
                    to = to.wrapping_add(output.1);
                }
                (left.0, right.0) = (left.0.wrapping_add(steps[0]), right.0.wrapping_add(steps[1]));
                output.0 = output.0.wrapping_add(steps[2]);
            }
        })
    }
}

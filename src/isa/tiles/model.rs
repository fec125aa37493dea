//! A software model of the tile instructions, as Intel's manual defines them. It panics where the CPU would fault.

use super::{Config, OperandTypes, TILE_ROWS, Tiles};
use crate::isa::{Arithmetic, Isa, MAX_LANES, Quads};
use std::cell::RefCell;

struct TileState {
    config: Config,
    tiles: [[[u32; MAX_LANES]; TILE_ROWS]; 8],
    products: usize,
}

thread_local! {
    static STATE: RefCell<TileState> = const { RefCell::new(TileState { config: Config::UNUSED, tiles: [[[0; _]; _]; _], products: 0 }) };
}

impl TileState {
    /// Returns a tile's number of rows, and the number of 32-bit elements in each.
    fn shape(&self, tile: usize) -> [usize; 2] {
        assert!(self.config.palette == 1 && self.config.rows[tile] > 0, "tile {tile} is not configured");
        [self.config.rows[tile].into(), usize::from(self.config.row_bytes[tile]) / 4]
    }
}

/// Adds the dot product of two KR groups to a sum.
fn add_product(operands: OperandTypes, sum: u32, left: u32, right: u32) -> u32 {
    let bytes = |unsigned: u32, signed: u32| {
        let pairs = unsigned.to_le_bytes().into_iter().zip(signed.to_le_bytes());
        pairs.fold(sum, |sum, (a, b)| sum.wrapping_add_signed(i32::from(a) * i32::from(b as i8)))
    };
    let flushed = |value: f32| if value.is_subnormal() { 0.0 } else { value };
    let halves = |pair: u32| [pair << 16, pair & 0xFFFF_0000].map(|bits| flushed(f32::from_bits(bits)));
    match operands {
        OperandTypes::U8ByI8 => bytes(left, right),
        OperandTypes::I8ByU8 => bytes(right, left),
        OperandTypes::Bf16 => {
            let pairs = halves(left).into_iter().zip(halves(right));
            pairs.fold(f32::from_bits(sum), |sum, (a, b)| flushed(sum + a * b)).to_bits()
        }
    }
}

/// With `PERMITTED` false, it stands for a system that refuses the tiles.
pub struct Model<const PERMITTED: bool = true>;

impl Model {
    /// Runs `work` as a host would that has configured the tiles, or has not. Panics unless they are left so, and
    /// returns the number of tile products that `work` made on this thread.
    pub fn count_products(host_uses_tiles: bool, work: impl FnOnce()) -> usize {
        let config = if host_uses_tiles { Config::of(12, 8) } else { Config::UNUSED };
        STATE.with_borrow_mut(|state| (state.config, state.products) = (config, 0));
        work();
        STATE.with_borrow(|state| {
            assert_eq!(state.config, config, "the host's configuration was not put back");
            state.products
        })
    }
}

impl<const PERMITTED: bool> Tiles for Model<PERMITTED> {
    fn is_detected() -> bool {
        true
    }

    fn is_permitted() -> bool {
        PERMITTED
    }

    unsafe fn config() -> Config {
        assert!(PERMITTED);
        STATE.with_borrow(|state| state.config)
    }

    unsafe fn configure(config: &Config) {
        assert!(PERMITTED);
        STATE.with_borrow_mut(|state| (state.config, state.tiles) = (*config, [[[0; _]; _]; _]));
    }

    unsafe fn zero<const TILE: usize>() {
        STATE.with_borrow_mut(|state| {
            state.shape(TILE);
            state.tiles[TILE] = [[0; _]; _];
        })
    }

    unsafe fn load<const TILE: usize>(from: *const u8, stride: usize, _: bool) {
        STATE.with_borrow_mut(|state| {
            let [rows, columns] = state.shape(TILE);
            for (row, to) in state.tiles[TILE][..rows].iter_mut().enumerate() {
                // SAFETY: each of the tile's rows is readable.
                unsafe { from.add(row * stride).copy_to_nonoverlapping(to.as_mut_ptr().cast(), 4 * columns) };
            }
        })
    }

    unsafe fn store<const TILE: usize>(to: *mut u8, stride: usize) {
        STATE.with_borrow(|state| {
            let [rows, columns] = state.shape(TILE);
            for (row, from) in state.tiles[TILE][..rows].iter().enumerate() {
                // SAFETY: each of the tile's rows is writable.
                unsafe { to.add(row * stride).copy_from_nonoverlapping(from.as_ptr().cast(), 4 * columns) };
            }
        })
    }

    unsafe fn dot<const SUMS: usize, const LEFT: usize, const RIGHT: usize>(operands: OperandTypes) {
        STATE.with_borrow_mut(|state| {
            let [m, n] = state.shape(SUMS);
            let [k, _] = state.shape(RIGHT);
            assert!(
                state.shape(LEFT) == [m, k]
                    && state.shape(RIGHT) == [k, n]
                    && SUMS != LEFT
                    && LEFT != RIGHT
                    && RIGHT != SUMS
            );
            for row in 0..m {
                for step in 0..k {
                    for column in 0..n {
                        let left = state.tiles[LEFT][row][step];
                        let right = state.tiles[RIGHT][step][column];
                        state.tiles[SUMS][row][column] =
                            add_product(operands, state.tiles[SUMS][row][column], left, right);
                    }
                }
            }
            state.products += 1;
        })
    }
}

/// A model of VNNI's byte products on any ISA, for products with too few rows for the modelled tiles.
#[derive(Clone, Copy)]
pub struct ModelQuads<const LEFT_UNSIGNED: bool>;

impl<const LEFT_UNSIGNED: bool> Arithmetic for ModelQuads<LEFT_UNSIGNED> {
    type Packed = Quads<false>;
    const KR: usize = 4;
    const ONES: u32 = 0x0101_0101;
    const LEFT_UNSIGNED: bool = LEFT_UNSIGNED;
    const NEEDS_UNSIGNED: bool = true;

    #[inline(never)]
    fn mul_add<S: Isa>(isa: S, sum: S::Vector, vector: S::Vector, left: S::Vector) -> S::Vector {
        let operands = if LEFT_UNSIGNED { OperandTypes::U8ByI8 } else { OperandTypes::I8ByU8 };
        let mut lanes = [[0u32; MAX_LANES]; 3];
        // SAFETY: each array holds the longest vector.
        unsafe {
            lanes.iter_mut().zip([sum, left, vector]).for_each(|(to, from)| isa.store(to.as_mut_ptr(), from));
            for lane in 0..S::LANES {
                lanes[0][lane] = add_product(operands, lanes[0][lane], lanes[1][lane], lanes[2][lane]);
            }
            isa.load(lanes[0].as_ptr())
        }
    }
}

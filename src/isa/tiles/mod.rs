//! Intel's AMX: eight tile registers of 16 rows, and instructions that multiply two of them into a third.
//!
//! Micro-kernels are written over the trait [`Tiles`]. The CPU implements it, and so does a software model, with which
//! the tests check them on any CPU. A row of sums is one vector.

#[cfg(target_arch = "x86_64")]
mod amx;
#[cfg(test)]
mod model;

#[cfg(target_arch = "x86_64")]
pub use amx::Amx;
#[cfg(test)]
pub use model::{Model, ModelQuads};

use super::Isa;
use std::marker::PhantomData;

pub const TILE_ROWS: usize = 16;

/// The operand of `ldtilecfg`: a palette, and each tile's shape. A palette of 0 means that the tiles are not in use.
#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(C, align(64))]
pub struct Config {
    palette: u8,
    start_row: u8,
    reserved: [u8; 14],
    row_bytes: [u16; 16],
    rows: [u8; 16],
}

impl Config {
    const UNUSED: Config = Config { palette: 0, start_row: 0, reserved: [0; _], row_bytes: [0; _], rows: [0; _] };

    /// Returns a configuration of eight tiles. A row of a left one has `k_bytes`, and any other row has `row_bytes`.
    const fn of(row_bytes: usize, k_bytes: usize) -> Config {
        let mut config = Config { palette: 1, ..Config::UNUSED };
        let mut tile = 0;
        while tile < 8 {
            // A right operand has a row for each KR group in a row of the left one.
            let is_right = tile >= FIRST_RIGHT_TILE;
            config.rows[tile] = if is_right { k_bytes / 4 } else { TILE_ROWS } as u8;
            let is_left = tile >= FIRST_LEFT_TILE && !is_right;
            config.row_bytes[tile] = if is_left { k_bytes } else { row_bytes } as u16;
            tile += 1;
        }
        config
    }
}

/// Tiles 0 to 3 hold accumulators, tiles 4 and 5 left operands, and tiles 6 and 7 right ones.
const FIRST_LEFT_TILE: usize = 4;
const FIRST_RIGHT_TILE: usize = 6;

/// The elements of a product's left and right operands.
#[derive(Clone, Copy, PartialEq)]
pub enum OperandTypes {
    U8ByI8,
    I8ByU8,
    /// The sums are f32. Subnormals count as zero, and rounding is always to nearest.
    Bf16,
}

/// The tile instructions. All but the first three need the system's permission, and all from `zero` on need a
/// [`Session`].
pub trait Tiles: 'static {
    fn is_detected() -> bool;

    /// Whether the process may use the tiles. The first call asks the system, so it should come only when they are
    /// needed.
    fn is_permitted() -> bool;

    /// # Safety
    /// The tiles are permitted.
    unsafe fn config() -> Config;

    /// Sets the shapes and zeroes every tile, or releases them all.
    ///
    /// # Safety
    /// The tiles are permitted, and the configuration is valid.
    unsafe fn configure(config: &Config);

    /// # Safety
    /// This thread is in a session.
    unsafe fn zero<const TILE: usize>();

    /// `is_streamed` tells the cache that the rows will not be read again soon.
    ///
    /// # Safety
    /// This thread is in a session, and each of the tile's rows is readable.
    unsafe fn load<const TILE: usize>(from: *const u8, stride: usize, is_streamed: bool);

    /// # Safety
    /// This thread is in a session, and each of the tile's rows is writable.
    unsafe fn store<const TILE: usize>(to: *mut u8, stride: usize);

    /// Adds the product of two tiles to a third. Each row of `RIGHT` holds one KR group of each column.
    ///
    /// # Safety
    /// This thread is in a session, and the three are an accumulator, a left and a right tile.
    unsafe fn dot<const SUMS: usize, const LEFT: usize, const RIGHT: usize>(operands: OperandTypes);
}

/// The functions that start a session, for code that is not generic over the tiles.
#[derive(Clone, Copy)]
pub struct TileUnit {
    pub row_bytes: usize,
    pub is_permitted: fn() -> bool,
    config: unsafe fn() -> Config,
    configure: unsafe fn(&Config),
}

impl TileUnit {
    /// A row of sums is one vector of `S`.
    ///
    /// # Safety
    /// The result is used only where `T` is detected.
    pub const unsafe fn of<S: Isa, T: Tiles>() -> TileUnit {
        TileUnit { row_bytes: S::BYTES, is_permitted: T::is_permitted, config: T::config, configure: T::configure }
    }

    /// Configures this thread's tiles, which must be permitted, for products over `k_bytes` of each left row.
    pub fn session(&self, k_bytes: usize) -> Session {
        assert!((self.is_permitted)() && (4..=64).contains(&k_bytes) && k_bytes.is_multiple_of(4));
        // SAFETY: the tiles are permitted, and these shapes are valid.
        unsafe {
            let host = (self.config)();
            (self.configure)(&Config::of(self.row_bytes, k_bytes));
            Session { host, configure: self.configure, on_one_thread: PhantomData }
        }
    }
}

/// Proof that this thread's tiles have sparq's shapes. Dropping it restores the host's configuration, since some
/// libraries load theirs once and rely on it. The tiles' contents are not restored, because every ABI makes them
/// caller-saved.
pub struct Session {
    host: Config,
    configure: unsafe fn(&Config),
    on_one_thread: PhantomData<*mut ()>,
}

impl Drop for Session {
    fn drop(&mut self) {
        // SAFETY: the tiles are permitted, and this thread had that configuration.
        unsafe { (self.configure)(&self.host) }
    }
}

//! Loads that convert stored numbers to f32, and the kernels that only move them.

use super::{holds, steps};
use crate::attention::tensor::{Rows, SPAN, Storage};
use crate::isa::{Isa, MAX_LANES, kernel};

/// A [`Storage`] that is known at compile time.
pub trait Stored {
    const STORAGE: Storage;
    const HAS_BLOCKS: bool = matches!(Self::STORAGE, Storage::Q8_0);

    /// Converts the elements at the start of a vector. They are not in blocks.
    #[inline(always)]
    fn convert<S: Isa>(isa: S, raw: S::Vector) -> S::Vector {
        match Self::STORAGE {
            Storage::F16 => isa.widen_f16(raw),
            Storage::Bf16 => isa.widen_bf16(raw),
            _ => raw,
        }
    }

    /// Reads the vector with this index, counted from the channel `first` of a row.
    ///
    /// # Safety
    /// The row has that vector, and its elements adjoin. In blocks, `first` starts a block or the vector is in the same
    /// one.
    #[inline(always)]
    unsafe fn read<S: Isa>(isa: S, row: *const u8, first: usize, vector: usize) -> S::Vector {
        let storage = Self::STORAGE;
        let skipped = vector * S::LANES;
        let from = row.wrapping_add(storage.bytes(first) + storage.bytes(skipped));
        // SAFETY: each arm reads the vector's elements, and the last one their block's scale too.
        unsafe {
            match storage {
                Storage::F32 => isa.load(from),
                Storage::F16 | Storage::Bf16 => Self::convert(isa, isa.load_part(from, 2)),
                Storage::Q8_0 => {
                    let scale = isa.widen_f16(isa.splat_u16(from.cast::<u16>().read_unaligned()));
                    let bytes = from.add(2 + first % Storage::Q8_0_ELEMENTS + skipped % Storage::Q8_0_ELEMENTS);
                    isa.mul_f32(scale, isa.i32_to_f32(isa.widen_bytes_to_i32::<true>(isa.load_part(bytes, 4))))
                }
            }
        }
    }
}

pub struct As<const STORAGE: u8>;

impl<const STORAGE: u8> Stored for As<STORAGE> {
    const STORAGE: Storage = [Storage::F32, Storage::F16, Storage::Bf16, Storage::Q8_0][STORAGE as usize];
}

/// Evaluates `body` with `T` as the [`Stored`] type of a storage.
macro_rules! with_storage {
    ($storage:expr, |$T:ident| $body:expr) => {
        with_storage!($storage, $T, $body, F32, F16, Bf16, Q8_0)
    };
    ($storage:expr, $T:ident, $body:expr, $($name:ident),+) => {
        match $storage {
            $($crate::attention::Storage::$name => {
                type $T = super::read::As<{ $crate::attention::Storage::$name as u8 }>;
                $body
            })+
        }
    };
}
pub(super) use with_storage;

/// Writes each row times `factor`, and then zeros up to whole vectors.
#[inline(always)]
pub fn widen<S: Isa>(isa: S, rows: &Rows, factor: f32, to: &mut [f32], stride: usize) {
    assert!(holds::<S>(to, [rows.count(), rows.channels()], stride));
    let to = to.as_mut_ptr();
    let whole = rows.whole_spans();
    with_storage!(rows.storage(), |T| kernel!(isa, {
        let rows = *rows;
        let factor = isa.splat_f32(factor);
        // Rows are short, so a loop that also handled their ends would spend most of its time on tests.
        rows.for_each(
            #[inline(always)]
            |index, row| {
                for channel in steps(0..whole, SPAN) {
                    for vector in 0..SPAN / S::LANES {
                        // SAFETY: the row and `to` have this span.
                        unsafe {
                            let floats = isa.mul_f32(T::read(isa, row, channel, vector), factor);
                            isa.store(to.add(index * stride + channel + vector * S::LANES), floats);
                        }
                    }
                }
            },
        );
        if !T::HAS_BLOCKS && whole < rows.channels() {
            rows.for_each(
                #[inline(always)]
                |index, row| {
                    for channel in steps(whole..rows.channels(), S::LANES) {
                        // SAFETY: the row has this channel, and `to` has whole vectors.
                        unsafe {
                            let floats = T::convert(isa, gather::<S, T>(isa, &rows, row, channel));
                            isa.store(to.add(index * stride + channel), isa.mul_f32(floats, factor));
                        }
                    }
                },
            );
        }
    }))
}

/// Reads a vector of raw elements from the channel `first` on, whether or not they are contiguous. Zeros follow the
/// row's end.
///
/// # Safety
/// `row` is one of the rows, which have the channel `first` and are not in blocks.
#[inline(always)]
unsafe fn gather<S: Isa, T: Stored>(isa: S, rows: &Rows, row: *const u8, first: usize) -> S::Vector {
    let count = S::LANES.min(rows.channels() - first);
    let size = T::STORAGE.bytes(1);
    // SAFETY: only the row's channels are read, and a vector of them fits the array.
    unsafe {
        if rows.channels_adjoin() {
            return isa.load_up_to(row.add(first * size), count * size);
        }
        let mut elements = [0u8; 4 * MAX_LANES];
        for lane in 0..count {
            elements
                .as_mut_ptr()
                .add(lane * size)
                .copy_from_nonoverlapping(row.add((first + lane) * rows.step()), size);
        }
        isa.load(elements.as_ptr())
    }
}

/// Writes a row for each channel of rows that `are_vectors`. The last row is repeated up to whole vectors.
#[inline(always)]
pub fn transpose<S: Isa>(isa: S, rows: &Rows, to: &mut [f32], stride: usize) {
    assert!(rows.are_vectors(S::LANES) && holds::<S>(to, [rows.channels(), rows.count()], stride));
    let to = to.as_mut_ptr();
    with_storage!(rows.storage(), |T| kernel!(isa, {
        let count = rows.count();
        let rows = *rows;
        for first in (0..count).step_by(S::LANES) {
            let mut addresses = [rows.address(0, 0); MAX_LANES];
            for lane in 0..S::LANES {
                addresses[lane] = rows.address(0, (first + lane).min(count - 1));
            }
            for channel in (0..rows.channels()).step_by(S::LANES) {
                let mut square = [isa.zero(); MAX_LANES];
                // SAFETY: the rows have this vector, and `to` has whole vectors for each of its channels.
                unsafe {
                    for lane in 0..S::LANES {
                        square[lane] = T::read(isa, addresses[lane], channel, 0);
                    }
                    isa.transpose(&mut square);
                    for lane in 0..S::LANES {
                        isa.store(to.add((channel + lane) * stride + first), square[lane]);
                    }
                }
            }
        }
    }))
}

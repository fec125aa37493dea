//! Helpers for the property tests: seeded data, in buffers that end at an inaccessible page to catch overruns.

use crate::compat::libxsmm::{SliceGrid, SliceStorage, Slices};
use crate::os;
use crate::view::{Element, Layout, Matrix, MatrixMut};
use proptest::test_runner::{Config, RngSeed};
use std::ops::{Deref, DerefMut};

/// A fixed seed and `cases` cases, unless `PROPTEST_RNG_SEED` or `PROPTEST_CASES` say otherwise.
pub fn config(cases: u32) -> Config {
    proptest::test_runner::contextualize_config(Config {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Config::default()
    })
}

/// SplitMix64.
pub struct Random(pub u64);

impl Random {
    pub fn between(&mut self, low: i64, high: i64) -> i64 {
        self.0 = self.0.wrapping_add(0x9E37_79B9_7F4A_7C15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
        low + ((mixed ^ mixed >> 31) % (high - low + 1) as u64) as i64
    }
}

/// An array of integer values, stored in any element type. Floats are small, so that every order of summation is exact.
pub struct Values {
    pub element: Element,
    pub count: usize,
    mapping: *mut u8,
    mapped: usize,
}

const GUARD_BYTES: usize = 1 << 16;

impl Values {
    pub fn from_fn(element: Element, count: usize, mut value: impl FnMut(usize) -> i64) -> Values {
        let mapped = (count * element.size()).next_multiple_of(GUARD_BYTES);
        let mapping = os::reserve(mapped + GUARD_BYTES).unwrap();
        // SAFETY: the mapping is fresh. Its first `mapped` bytes stay accessible, and end with the `count` elements.
        unsafe {
            os::forbid_access(mapping.add(mapped), GUARD_BYTES);
            let mut values = Values { element, count, mapping: mapping.as_ptr(), mapped };
            for (index, bytes) in values.chunks_exact_mut(element.size()).enumerate() {
                let (value, size) = (value(index), bytes.len());
                let bits = if element.is_float() { (value as f32).to_bits() >> (32 - 8 * size) } else { value as u32 };
                let bits =
                    if element == Element::F16 { half::f16::from_f32(value as f32).to_bits().into() } else { bits };
                bytes.copy_from_slice(&bits.to_le_bytes()[..size]);
            }
            values
        }
    }

    pub fn random(random: &mut Random, element: Element, count: usize) -> Values {
        Values::sparse(random, element, count, 100, 0)
    }

    /// About `percent` of the elements are random, and the others are `zero`.
    pub fn sparse(random: &mut Random, element: Element, count: usize, percent: i64, zero: i64) -> Values {
        let (low, high) = match element {
            Element::F32 | Element::Bf16 | Element::F16 => (-8, 8),
            Element::U8 => (0, 255),
            Element::I8 => (-128, 127),
            Element::I16 => (-32_768, 32_767),
            Element::I32 => (-100_000, 100_000),
        };
        Values::from_fn(
            element,
            count,
            |_| if random.between(0, 99) < percent { random.between(low, high) } else { zero },
        )
    }

    pub fn float(&self, index: usize) -> f64 {
        match (self.element, &self[index * self.element.size()..]) {
            (Element::F32, &[a, b, c, d, ..]) => f32::from_le_bytes([a, b, c, d]).into(),
            (Element::Bf16, &[a, b, ..]) => f32::from_le_bytes([0, 0, a, b]).into(),
            (Element::F16, &[a, b, ..]) => half::f16::from_le_bytes([a, b]).into(),
            (Element::I32, &[a, b, c, d, ..]) => i32::from_le_bytes([a, b, c, d]).into(),
            (Element::I16, &[a, b, ..]) => i16::from_le_bytes([a, b]).into(),
            (Element::U8, bytes) => bytes[0].into(),
            (_, bytes) => (bytes[0] as i8).into(),
        }
    }

    pub fn get(&self, index: usize) -> i64 {
        self.float(index) as i64
    }

    pub fn floats(&self) -> Vec<f32> {
        (0..self.count).map(|index| self.float(index) as f32).collect()
    }

    /// Views the values as a matrix, with `gap` elements between its lines.
    pub fn matrix(&self, sizes: [usize; 2], row_major: bool, gap: usize) -> Matrix<'_> {
        Matrix::new(&self[..], Layout::new(self.element, row_major, sizes, sizes[usize::from(row_major)] + gap))
    }

    pub fn matrix_mut(&mut self, sizes: [usize; 2], row_major: bool, gap: usize) -> MatrixMut<'_> {
        let layout = *self.matrix(sizes, row_major, gap);
        MatrixMut::new(&mut self[..], layout)
    }

    fn bytes(&self) -> *mut [u8] {
        let bytes = self.count * self.element.size();
        std::ptr::slice_from_raw_parts_mut(self.mapping.wrapping_add(self.mapped - bytes), bytes)
    }
}

impl Deref for Values {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the bytes are the end of the mapping's accessible part.
        unsafe { &*self.bytes() }
    }
}

impl DerefMut for Values {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: the bytes are the end of the mapping's accessible part, which only this value uses.
        unsafe { &mut *self.bytes() }
    }
}

impl Clone for Values {
    fn clone(&self) -> Values {
        Values::from_fn(self.element, self.count, |index| self.get(index))
    }
}

impl Drop for Values {
    fn drop(&mut self) {
        // SAFETY: this is the mapping that `from_fn` made.
        unsafe { os::release(std::ptr::NonNull::new_unchecked(self.mapping), self.mapped + GUARD_BYTES) };
    }
}

/// Compresses A into libxsmm's slices, and calls `work` with them.
pub fn with_slices<R>(level: &crate::levels::Level, grid: &SliceGrid, a: Matrix, work: impl FnOnce(Slices) -> R) -> R {
    let storage = SliceStorage::allocate(grid).unwrap();
    // SAFETY: the storage was allocated for this grid. Every slice is filled before `work` runs, and freed after it.
    unsafe {
        for number in 0..grid.count() {
            let (rows, k) = grid.extent(number);
            (*storage.slices.add(number)).fill(level, &a.block(rows, k)).unwrap();
        }
        let result = work(Slices::new(grid, storage.slices));
        storage.free();
        result
    }
}

//! What the property tests share: seeded data in buffers that end at an inaccessible page.

use crate::matrix::{Element, Order, View};
use proptest::test_runner::{Config, RngSeed};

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

/// An array of whole numbers in some element type. Floats are small, so that every order of summation is exact.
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
        // SAFETY: a fresh mapping, whose first `mapped` bytes are opened and hold the `count` elements at their end.
        unsafe {
            let mapping = libc::mmap(
                std::ptr::null_mut(),
                mapped + GUARD_BYTES,
                libc::PROT_NONE,
                libc::MAP_PRIVATE | libc::MAP_ANON,
                -1,
                0,
            );
            // qemu refuses to protect zero bytes.
            assert!(mapped == 0 || libc::mprotect(mapping, mapped, libc::PROT_READ | libc::PROT_WRITE) == 0);
            let mut values = Values { element, count, mapping: mapping.cast(), mapped };
            let data = values.as_mut_ptr();
            for index in 0..count {
                let value = value(index);
                match element {
                    Element::F32 => *data.cast::<f32>().add(index) = value as f32,
                    Element::Bf16 => *data.cast::<u16>().add(index) = ((value as f32).to_bits() >> 16) as u16,
                    Element::I32 => *data.cast::<i32>().add(index) = value as i32,
                    Element::U8 | Element::I8 => *data.add(index) = value as u8,
                }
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
            Element::F32 | Element::Bf16 => (-8, 8),
            Element::U8 => (0, 255),
            Element::I8 => (-128, 127),
            Element::I32 => (-100_000, 100_000),
        };
        Values::from_fn(
            element,
            count,
            |_| if random.between(0, 99) < percent { random.between(low, high) } else { zero },
        )
    }

    pub fn as_ptr(&self) -> *const u8 {
        self.mapping.wrapping_add(self.mapped - self.count * self.element.size())
    }

    pub fn as_mut_ptr(&mut self) -> *mut u8 {
        self.as_ptr().cast_mut()
    }

    pub fn float(&self, index: usize) -> f64 {
        assert!(index < self.count);
        let data = self.as_ptr();
        // SAFETY: the index was checked.
        unsafe {
            match self.element {
                Element::F32 => (*data.cast::<f32>().add(index)).into(),
                Element::Bf16 => f32::from_bits(u32::from(*data.cast::<u16>().add(index)) << 16).into(),
                Element::I32 => (*data.cast::<i32>().add(index)).into(),
                Element::U8 => (*data.add(index)).into(),
                Element::I8 => (*data.cast::<i8>().add(index)).into(),
            }
        }
    }

    pub fn get(&self, index: usize) -> i64 {
        self.float(index) as i64
    }

    pub fn floats(&self) -> Vec<f32> {
        (0..self.count).map(|index| self.float(index) as f32).collect()
    }

    /// These values as an unpadded operand.
    pub fn matrix(&self, outer: usize, depth: usize, along_depth: bool) -> Matrix<'_> {
        self.strided(if along_depth { depth } else { outer }, along_depth)
    }

    pub fn strided(&self, stride: usize, along_depth: bool) -> Matrix<'_> {
        let (order, steps) =
            if along_depth { (Order::AlongDepth, (stride, 1)) } else { (Order::AcrossDepth, (1, stride)) };
        Matrix { view: View::new(self.as_ptr(), self.element, order, stride), values: self, steps }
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
        unsafe { libc::munmap(self.mapping.cast(), self.mapped + GUARD_BYTES) };
    }
}

pub struct Matrix<'a> {
    pub view: View,
    values: &'a Values,
    steps: (usize, usize),
}

impl Matrix<'_> {
    pub fn get(&self, outer: usize, depth: usize) -> i64 {
        self.get_after(0, outer, depth)
    }

    /// An element of the like matrix that starts `offset` elements later.
    pub fn get_after(&self, offset: usize, outer: usize, depth: usize) -> i64 {
        self.values.get(offset + outer * self.steps.0 + depth * self.steps.1)
    }
}

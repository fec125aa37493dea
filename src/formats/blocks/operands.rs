//! A type's parts as an ISA multiplies them, and the walk along a panel, which the micro-kernel and the unpacking
//! share.

use super::form::Form;
use super::lanes::{Block, Unpack, Words};
use crate::isa::Isa;

pub const fn is_portable<S: Isa>() -> bool {
    S::LANES == 4 && !S::BY_ELEMENT
}

/// Whether unpacking can be what limits the level. AVX-512 outruns memory anyway, and the portable products are far
/// slower.
pub const fn repays_unrolling<S: Isa>() -> bool {
    S::LANES < 16 && !is_portable::<S>()
}

/// Whether a sub-block is summed as two i16 in each lane.
pub const fn sums_in_pairs<S: Isa>(form: &Form) -> bool {
    S::PAIRS_SATURATE && !form.is_wide
}

/// Whether wide quants must be lowered by 128, for a dot product of signed bytes.
const fn lowers<S: Isa>(form: &Form) -> bool {
    form.is_wide && !S::FIRST_UNSIGNED
}

/// The centre of the quants that `quants` gives.
pub const fn centre<S: Isa>(form: &Form) -> i32 {
    if lowers::<S>(form) { 0 } else { form.centre }
}

/// A layer's form, with as much of it constant as `T` and the level allow.
#[inline(always)]
pub fn form_of<S: Isa, T: Unpack>(layer: &Form) -> Form {
    T::form(layer).at_level(S::PAIRS_SATURATE)
}

/// Four quants, as the ISA multiplies them.
#[inline(always)]
pub fn quants<S: Isa, T: Unpack>(block: Block<S>, at: usize) -> S::Vector {
    let quants = T::quants(block, at);
    if const { lowers::<S>(&T::FORM) && !T::IS_UNPACKED } { quants.flip(0x8080_8080).1 } else { quants.1 }
}

/// A sub-block's multiple: twice as i16 if the sums are pairs, and otherwise in the type of the totals.
#[inline(always)]
pub fn multiple<S: Isa, T: Unpack>(block: Block<S>, sub_block: usize) -> S::Vector {
    let multiple = T::multiple(block, sub_block);
    if const { T::IS_UNPACKED || S::PAIRS_SATURATE && T::FORM.is_wide } {
        multiple.1
    } else if const { sums_in_pairs::<S>(&T::FORM) } {
        twice(multiple)
    } else {
        multiple.to_f32().1
    }
}

/// Each lane's number in both of its i16.
#[inline(always)]
pub fn twice<S: Isa>(numbers: Words<S>) -> S::Vector {
    (numbers.masked(0, 0xFFFF) | numbers << 16).1
}

/// Walks along the groups of a panel.
#[derive(Clone, Copy)]
pub struct Cursor {
    pub block: *const u8,
    /// The group's first weight in its block.
    pub at: usize,
}

impl Cursor {
    #[inline(always)]
    pub fn new(panel: *const u8) -> Cursor {
        Cursor { block: panel, at: 0 }
    }

    #[inline(always)]
    pub fn next_group<S: Isa>(&mut self, form: &Form) {
        self.at += form.group;
        if form.group == form.block || self.at == form.block {
            *self = Cursor { block: self.block.wrapping_add(form.block_bytes() * S::LANES), at: 0 };
        }
    }
}

/// Runs `body` for each sub-block of a group of `T`. Unrolling eight of them makes a packed type's shifts constants,
/// which saves a fifth of its instructions, but is slow to compile.
macro_rules! for_each_sub_block {
    ($sub_block:ident in $type:ty, unrolled if $condition:expr, $body:block) => {
        if const { $condition && <$type>::FORM.is_nested() && !<$type>::IS_UNPACKED } {
            for pass in 0..<$type>::FORM.sub_blocks() / 8 {
                for_each_sub_block!($sub_block = 8 * pass + [0, 1, 2, 3, 4, 5, 6, 7], $body);
            }
        } else {
            for $sub_block in 0..<$type>::FORM.sub_blocks() $body
        }
    };
    ($sub_block:ident = 8 * $pass:ident + [$($number:literal),+], $body:block) => {$({
        let $sub_block = 8 * $pass + $number;
        $body
    })+};
}
pub(super) use for_each_sub_block;

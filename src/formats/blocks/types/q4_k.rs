//! Q4_K: 8 sub-blocks of 32 weights with 4 bits.
//!
//! ```text
//!  0   the f16 scale, and that of the minimums
//!  4   12 bytes with each sub-block's multiple and that of its minimum, in 6 bits
//! 16   32 bytes for each two sub-blocks, the second of which has their high halves
//! ```

use super::*;

pub struct Q4_K;

// SAFETY: each read is of one of the fields that the form lists.
unsafe impl Unpack for Q4_K {
    const FORM: Form = Form::nested(32, [(2, 2), (1, 12), (4, 32)]).with_offsets();

    #[inline(always)]
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S> {
        four_bits(block, 16, at)
    }

    #[inline(always)]
    fn scale<S: Isa>(block: Block<S>) -> Floats<S> {
        block.f16(0)
    }

    #[inline(always)]
    fn multiple<S: Isa>(block: Block<S>, sub_block: usize) -> Words<S> {
        six_bits(block, sub_block, 0)
    }

    #[inline(always)]
    fn offset<S: Isa>(block: Block<S>, sub_block: usize) -> Floats<S> {
        block.f16(2) * -1.0 * six_bits(block, sub_block, 1).to_f32()
    }
}

/// Four nibbles, from the 128 bytes at `first`.
#[inline(always)]
pub fn four_bits<S: Isa>(block: Block<S>, first: usize, at: usize) -> Words<S> {
    block.word(first + at / 64 * 32 + at % 32).bits(at / 32 % 2 * 4, 4)
}

/// The multiple of the scale if `which` is 0, and that of the minimum if it is 1.
#[inline(always)]
fn six_bits<S: Isa>(block: Block<S>, sub_block: usize, which: usize) -> Words<S> {
    // The first four have bytes of their own, whose top bits belong to the other four.
    let own = block.u8(4 + 4 * which + sub_block % 4);
    if sub_block < 4 { own.bits(0, 6) } else { block.u8(12 + sub_block % 4).bits(4 * which, 4) | own.masked(2, 0x30) }
}

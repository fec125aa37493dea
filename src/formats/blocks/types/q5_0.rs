//! Q5_0: an f16 scale, a word with each weight's fifth bit, and 32 nibbles.

use super::*;

pub struct Q5_0;

// SAFETY: each read is of one of the fields that the form lists.
unsafe impl Unpack for Q5_0 {
    const FORM: Form = Form::flat([(2, 1), (4, 5), NONE]).centred(16);

    #[inline(always)]
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S> {
        five_bits(block, 2, at)
    }

    #[inline(always)]
    fn scale<S: Isa>(block: Block<S>) -> Floats<S> {
        block.f16(0)
    }
}

/// Four quants, from the word of fifth bits at `first` and the nibbles that follow it.
#[inline(always)]
pub fn five_bits<S: Isa>(block: Block<S>, first: usize, at: usize) -> Words<S> {
    // The product repeats four bits at steps of seven, which puts each at the bit 4 of its own byte.
    block.nibbles(first + 4, at) | (block.word(first).masked(at, 15) * 0x0204_0810).masked(0, 0x1010_1010)
}

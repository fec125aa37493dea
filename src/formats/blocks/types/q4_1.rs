//! Q4_1: an f16 scale, an f16 offset, and 32 nibbles.

use super::*;

pub struct Q4_1;

// SAFETY: each read is of one of the fields that the form lists.
unsafe impl Unpack for Q4_1 {
    const FORM: Form = Form::flat([(2, 2), (4, 4), NONE]).with_offsets();

    #[inline(always)]
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S> {
        block.nibbles(4, at)
    }

    #[inline(always)]
    fn scale<S: Isa>(block: Block<S>) -> Floats<S> {
        block.f16(0)
    }

    #[inline(always)]
    fn offset<S: Isa>(block: Block<S>, _sub_block: usize) -> Floats<S> {
        block.f16(2)
    }
}

//! Q4_0: an f16 scale, and 32 nibbles.

use super::*;

pub struct Q4_0;

// SAFETY: each read is of one of the fields that the form lists.
unsafe impl Unpack for Q4_0 {
    const FORM: Form = Form::flat([(2, 1), (4, 4), NONE]).centred(8);

    #[inline(always)]
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S> {
        block.nibbles(2, at)
    }

    #[inline(always)]
    fn scale<S: Isa>(block: Block<S>) -> Floats<S> {
        block.f16(0)
    }
}

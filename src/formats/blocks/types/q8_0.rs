//! Q8_0: an f16 scale, and 32 signed bytes.

use super::*;

pub struct Q8_0;

// SAFETY: each read is of one of the fields that the form lists.
unsafe impl Unpack for Q8_0 {
    const FORM: Form = Form::flat([(2, 1), (4, 8), NONE]).wide();

    #[inline(always)]
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S> {
        block.word(2 + at).flip(0x8080_8080)
    }

    #[inline(always)]
    fn scale<S: Isa>(block: Block<S>) -> Floats<S> {
        block.f16(0)
    }
}

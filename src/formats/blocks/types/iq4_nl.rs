//! IQ4_NL: an f16 scale, and 32 nibbles that choose among unevenly spaced values.

use super::*;

pub const VALUES: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];

pub struct IQ4_NL;

// SAFETY: each read is of one of the fields that the form lists.
unsafe impl Unpack for IQ4_NL {
    const FORM: Form = Form::flat([(2, 1), (4, 4), NONE]).wide();

    #[inline(always)]
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S> {
        block.nibbles(2, at).look_up(&VALUES)
    }

    #[inline(always)]
    fn scale<S: Isa>(block: Block<S>) -> Floats<S> {
        block.f16(0)
    }
}

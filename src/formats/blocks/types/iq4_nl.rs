//! IQ4_NL: an f16 scale, and 32 nibbles that choose among unevenly spaced values.

use super::*;

/// They run from -127 to 113, plus the centre.
pub const VALUES: [u8; 16] = [1, 24, 45, 63, 79, 93, 106, 118, 129, 141, 153, 166, 181, 197, 217, 241];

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

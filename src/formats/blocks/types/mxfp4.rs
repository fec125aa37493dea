//! MXFP4: an exponent, and 32 floats of four bits (E2M1).

use super::*;

/// Twice each float, plus the centre.
const VALUES: [u8; 16] = [12, 13, 14, 15, 16, 18, 20, 24, 12, 11, 10, 9, 8, 6, 4, 0];

pub struct MXFP4;

// SAFETY: each read is of one of the fields that the form lists.
unsafe impl Unpack for MXFP4 {
    const FORM: Form = Form::flat([(1, 1), (4, 4), NONE]).centred(12);

    #[inline(always)]
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S> {
        block.nibbles(1, at).look_up(&VALUES)
    }

    #[inline(always)]
    fn scale<S: Isa>(block: Block<S>) -> Floats<S> {
        // It is 2^(exponent - 128), since the values are doubled. The least two are subnormal.
        let exponent = block.u8(0);
        let (normal, subnormal) = ((exponent + -1) << 23, (exponent + 1).min(block.constant(2)) << 21);
        normal.max(subnormal).into_floats()
    }
}

//! IQ4_XS: 8 sub-blocks with the quants of IQ4_NL.
//!
//! ```text
//! 0   the f16 scale
//! 2   2 bytes with the high two bits of each multiple, and 4 with the low four
//! 8   16 bytes for each sub-block
//! ```

use super::*;

pub struct IQ4_XS;

// SAFETY: each read is of one of the fields that the form lists.
unsafe impl Unpack for IQ4_XS {
    const FORM: Form = Form::nested(32, [(2, 1), (1, 6), (4, 32)]).wide();

    #[inline(always)]
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S> {
        block.nibbles(8 + at / 32 * 16, at % 32).look_up(&iq4_nl::VALUES)
    }

    #[inline(always)]
    fn scale<S: Isa>(block: Block<S>) -> Floats<S> {
        block.f16(0)
    }

    #[inline(always)]
    fn multiple<S: Isa>(block: Block<S>, sub_block: usize) -> Words<S> {
        let low = block.u8(4 + sub_block / 2).bits(sub_block % 2 * 4, 4);
        let high = block.u8(2 + sub_block / 4).bits(sub_block % 4 * 2, 2);
        (low | high << 4) + -32
    }
}

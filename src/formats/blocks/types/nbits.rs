//! ONNX Runtime's `MatMulNBits`. Its three arrays are joined into blocks: the quants, the scale, and any zero point.

use super::*;

pub struct NBits<const BITS: usize>;

/// The arrays of a `MatMulNBits`, with a row for each output channel.
pub struct NBitsArrays<'a> {
    /// 4 or 8.
    pub bits: usize,
    /// A power of two from 16 to 256.
    pub block: usize,
    /// 2 for f16, or 4 for f32.
    pub scale_bytes: usize,
    pub quants: &'a [u8],
    pub scales: &'a [u8],
    /// They are packed like the quants, and each row starts a byte.
    pub zero_points: Option<&'a [u8]>,
}

const fn form_of(bits: usize, block: usize, scale_bytes: usize, has_offsets: bool) -> Form {
    let group = if block < 32 { block } else { 32 };
    let fields = [(4, block * bits / 32), (scale_bytes, 1), (1, has_offsets as usize)];
    Form {
        block,
        group,
        sub_block: group,
        fields,
        is_wide: bits == 8,
        // Nibbles need no centre to fit their sums, and the offsets can take its place.
        centre: if bits == 4 && has_offsets { 0 } else { 1 << (bits - 1) },
        has_offsets,
        has_masks: false,
    }
}

impl NBitsArrays<'_> {
    pub fn form(&self) -> Form {
        form_of(self.bits, self.block, self.scale_bytes, self.zero_points.is_some())
    }

    /// Writes a channel's block, of the `blocks` that it has.
    pub fn join(&self, channel: usize, (block, blocks): (usize, usize), to: &mut [u8]) {
        let (number, quant_bytes) = (channel * blocks + block, self.block * self.bits / 8);
        let (quants, terms) = to.split_at_mut(quant_bytes);
        let given = self.quants[number * quant_bytes..].as_chunks().0;
        for (to, &word) in quants.as_chunks_mut().0.iter_mut().zip(given) {
            let word = u32::from_le_bytes(word);
            *to = u32::to_le_bytes(if self.bits == 8 { word } else { deal_nibbles(word) });
        }
        terms[..self.scale_bytes].copy_from_slice(&self.scales[number * self.scale_bytes..][..self.scale_bytes]);
        if let Some(zero_points) = self.zero_points {
            let packed = zero_points[channel * (blocks * self.bits).div_ceil(8) + block * self.bits / 8];
            terms[self.scale_bytes] = packed >> (block * self.bits % 8) & u8::MAX >> (8 - self.bits);
        }
    }
}

/// Moves the first four of eight nibbles to the low halves of the bytes, and the others to the high halves.
fn deal_nibbles(word: u32) -> u32 {
    let swap = |word: u32, mask: u32, distance: u32| {
        let difference = (word ^ word >> distance) & mask;
        word ^ difference ^ difference << distance
    };
    swap(swap(word, 0x0000_FF00, 8), 0x00F0_00F0, 4)
}

// SAFETY: each read is of one of the fields that the form lists.
unsafe impl<const BITS: usize> Unpack for NBits<BITS> {
    const FORM: Form = form_of(BITS, 32, 4, false);

    #[inline(always)]
    fn form(layer: &Form) -> Form {
        form_of(BITS, layer.block, layer.fields[1].0, layer.has_offsets)
    }

    #[inline(always)]
    fn quants<S: Isa>(block: Block<S>, at: usize) -> Words<S> {
        if BITS == 8 { block.word(at) } else { block.word(at / 8 * 4).bits(at % 8, 4) }
    }

    #[inline(always)]
    fn scale<S: Isa>(block: Block<S>) -> Floats<S> {
        let [(_, words), (scale_bytes, _), _] = block.form.fields;
        if scale_bytes == 2 { block.f16(4 * words) } else { block.word(4 * words).into_floats() }
    }

    #[inline(always)]
    fn offset<S: Isa>(block: Block<S>, _sub_block: usize) -> Floats<S> {
        let zero_point = block.u8(block.form.block_bytes() - 1);
        Self::scale(block) * -1.0 * (zero_point + if BITS == 8 { -128 } else { 0 }).to_f32()
    }
}

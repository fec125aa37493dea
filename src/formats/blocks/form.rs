//! What the kernels know of a type of blocks, beside how to unpack it.

/// The weights in a block of GGUF's plain types, and in one of its K-quants.
const FLAT_BLOCK: usize = 32;
pub const NESTED_BLOCK: usize = 256;

/// A weight is `scale * multiple * (quant - centre) + offset`, where the quant is unsigned. A block has one scale, and
/// each of its sub-blocks has a multiple and an offset. Only a nested type has multiples other than 1.
#[derive(Clone, Copy)]
pub struct Form {
    /// The weights in a block: a power of two from 16 to 256.
    pub block: usize,
    /// The inputs that are rounded with one scale. It divides the block.
    pub group: usize,
    /// 16 or 32. It is the group, unless the type is nested.
    pub sub_block: usize,
    /// A block's bytes as runs of fields: the size of a field, which is 1, 2 or 4, and how many follow each other.
    pub fields: [(usize, usize); 3],
    /// Quants are whole bytes, with the centre 128. Otherwise `|quant - centre| * sub_block` is at most 512, so that
    /// half a sub-block's products fit in 16 bits.
    pub is_wide: bool,
    pub centre: i32,
    pub has_offsets: bool,
    /// Each input has a mask for its quants, as `input` describes. That depends on the level, and not on the type
    /// alone.
    pub has_masks: bool,
}

impl Form {
    /// Blocks of 32 weights.
    pub const fn flat(fields: [(usize, usize); 3]) -> Form {
        let block = FLAT_BLOCK;
        Form {
            block,
            group: block,
            sub_block: block,
            fields,
            is_wide: false,
            centre: 0,
            has_offsets: false,
            has_masks: false,
        }
    }

    /// Blocks of 256 weights, in sub-blocks of this size.
    pub const fn nested(sub_block: usize, fields: [(usize, usize); 3]) -> Form {
        Form { block: NESTED_BLOCK, group: NESTED_BLOCK, sub_block, ..Form::flat(fields) }
    }

    pub const fn centred(self, centre: i32) -> Form {
        Form { centre, ..self }
    }

    pub const fn wide(self) -> Form {
        Form { is_wide: true, centre: 128, ..self }
    }

    pub const fn with_offsets(self) -> Form {
        Form { has_offsets: true, ..self }
    }

    /// This form at a level whose pairs of byte products may saturate, or may not.
    #[inline(always)]
    pub const fn at_level(self, pairs_saturate: bool) -> Form {
        Form { has_masks: self.is_wide && pairs_saturate, ..self }
    }

    #[inline(always)]
    pub const fn is_nested(&self) -> bool {
        self.group == NESTED_BLOCK
    }

    /// The sub-blocks in a group.
    #[inline(always)]
    pub const fn sub_blocks(&self) -> usize {
        self.group >> self.sub_block.trailing_zeros()
    }

    /// The groups in a depth that is whole groups.
    #[inline(always)]
    pub const fn groups(&self, k: usize) -> usize {
        k >> self.group.trailing_zeros()
    }

    #[inline(always)]
    pub const fn block_bytes(&self) -> usize {
        let [first, second, third] = self.fields;
        first.0 * first.1 + second.0 * second.1 + third.0 * third.1
    }

    /// The bytes of so many weights, rounded down.
    #[inline(always)]
    pub const fn weight_bytes(&self, count: usize) -> usize {
        (count * self.block_bytes()) >> self.block.trailing_zeros()
    }

    /// Where the masks begin in a sub-block of a quantized row.
    #[inline(always)]
    pub const fn masks_at(&self) -> usize {
        self.sub_block + 8
    }

    /// The bytes of a sub-block of a quantized row: its inputs, two terms, and any masks.
    #[inline(always)]
    pub const fn sub_block_input_bytes(&self) -> usize {
        self.masks_at() + if self.has_masks { self.sub_block } else { 0 }
    }

    /// The bytes of a quantized row, for a depth that is whole groups.
    #[inline(always)]
    pub const fn input_bytes(&self, k: usize) -> usize {
        self.groups(k) * (self.sub_blocks() * self.sub_block_input_bytes() + size_of::<f32>())
    }
}

//! Layers whose weights come in quantized blocks.

use super::check::{self, signed};
use super::{Layer, Scalar};
use crate::error::{Result, refuse, require};
use crate::formats::blocks::{Blocks, GgufType, MOST_K, NBitsArrays};
use crate::levels::Level;
use crate::view::{Element, Memory, Unaligned};

/// The attributes and the small arrays of ONNX Runtime's `MatMulNBits`. A row has `in_features / block_size` blocks,
/// rounded up.
#[derive(Clone, Copy)]
pub struct NBits<'a> {
    pub(crate) bits: i64,
    pub(crate) block_size: i64,
    pub(crate) scale_type: Element,
    /// Each array comes with its length.
    pub(crate) scales: (Memory<'a>, usize),
    pub(crate) zero_points: Option<(Memory<'a>, usize)>,
}

impl<'a> NBits<'a> {
    /// 4 or 8 bits, blocks of a power of two from 16 to 256, and an `f32` or [`f16`](half::f16) scale for each.
    pub fn new<T: Scalar>(bits: usize, block_size: usize, scales: &'a [T]) -> Self {
        let (bits, block_size) = (signed(bits), signed(block_size));
        NBits { bits, block_size, scale_type: T::ELEMENT, scales: (scales.into(), scales.len()), zero_points: None }
    }

    /// One for each block, packed like the weights, with each row starting a byte. Without them, the zero point is 8 or
    /// 128.
    pub fn zero_points(self, zero_points: &'a [u8]) -> Self {
        NBits { zero_points: Some((zero_points.into(), zero_points.len())), ..self }
    }

    fn build(&self, layer: &Layer, [channels, depth]: [usize; 2]) -> Result<Blocks> {
        let NBits { bits, block_size, scale_type: scale, scales: (scales, count), zero_points } = *self;
        require!(matches!(bits, 4 | 8), "bits = {bits} is neither 4 nor 8");
        require!(
            matches!(block_size, 16 | 32 | 64 | 128 | 256),
            "block_size = {block_size} is not a power of two from 16 to 256"
        );
        if !matches!(scale, Element::F32 | Element::F16) {
            refuse!(Unsupported, "scale_type {scale:?} is neither F32 nor F16");
        }
        let (bits, block) = (bits as usize, block_size as usize);
        let (blocks, zero_bytes) =
            (channels * depth.div_ceil(block), channels * (depth.div_ceil(block) * bits).div_ceil(8));
        require!(count == blocks, "scale_count = {count} is not the {blocks} blocks");
        let (scales, mut zeros) = (Unaligned::bytes(check::array("scales", scales, scale, count)?), None);
        if let Some((memory, count)) = zero_points {
            require!(count == zero_bytes, "zero_point_bytes = {count} is not the {zero_bytes} that the blocks need");
            zeros = Some(Unaligned::bytes(check::array("zero_points", memory, Element::U8, count)?));
        }
        let quants = layer.weight_bytes(blocks * block * bits / 8)?;
        let arrays = NBitsArrays { bits, block, scale_bytes: scale.size(), quants, scales, zero_points: zeros };
        Blocks::from_nbits(&Level::current().blocks, &layer.context.0, &arrays, [channels, depth])
    }
}

#[derive(Clone, Copy)]
pub enum BlockType<'a> {
    Gguf(GgufType),
    NBits(NBits<'a>),
}

impl BlockType<'_> {
    pub(super) fn build(&self, layer: &Layer, sizes @ [channels, depth]: [usize; 2]) -> Result<Blocks> {
        if depth > MOST_K {
            refuse!(Unsupported, "in_features = {depth} is more than the {MOST_K} that blocks take");
        }
        let kind = match *self {
            BlockType::Gguf(kind) => kind,
            BlockType::NBits(arrays) => return arrays.build(layer, sizes),
        };
        let (size, bytes) = (kind.block_size(), kind.block_bytes());
        require!(depth.is_multiple_of(size), "in_features = {depth} is not a multiple of {size}, as {kind:?} demands");
        Blocks::from_gguf(
            &Level::current().blocks,
            &layer.context.0,
            kind,
            layer.weight_bytes(channels * (depth / size) * bytes)?,
            sizes,
        )
    }
}

impl<'a> Layer<'a> {
    /// A linear layer from f32 to f32, whose weights are a GGUF tensor's bytes as they lie in the file.
    ///
    /// Each run rounds the inputs of each block of a row to i8, with a scale of their own.
    ///
    /// ```
    /// use sparq::{Context, GgufType, Layer, Linear, f16};
    ///
    /// // A scale of 0.5, then 32 weights of 9 - 8.
    /// let tensor = [&f16::from_f32(0.5).to_le_bytes()[..], &[0x99; 16]].concat();
    /// let linear = Linear::new(&Layer::gguf(GgufType::Q4_0, &tensor), 1, 32)?;
    /// let mut output = [0f32];
    /// linear.run(&Context::default(), 1, &[127f32; 32], &mut output)?;
    /// assert_eq!(output, [127.0 * 16.0]);
    /// # Ok::<(), sparq::Error>(())
    /// ```
    pub fn gguf(kind: GgufType, tensor: &'a [u8]) -> Self {
        Layer { blocks: Some(BlockType::Gguf(kind)), ..Layer::new::<f32, u8, f32>(tensor) }
    }

    /// The same for `MatMulNBits`, whose input B is `weights`.
    pub fn nbits(weights: &'a [u8], arrays: NBits<'a>) -> Self {
        Layer { blocks: Some(BlockType::NBits(arrays)), ..Layer::new::<f32, u8, f32>(weights) }
    }
}

//! Weights in blocks, laid out as `kernels::block` describes, from GGUF tensors and from `MatMulNBits` arrays.

use super::Kernels;
use super::kernel::{BlockForm, Blocked, NESTED_BLOCKS, Offsets, UNIT};
use crate::buffer::Buffer;
use crate::error::Result;
use crate::os::OutOfMemory;
use crate::view::Element;

/// The type of a GGUF tensor's blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(non_camel_case_types, reason = "these are GGUF's names")]
#[non_exhaustive]
pub enum GgufType {
    /// 32 weights of 4 bits, with one scale.
    Q4_0,
    /// 32 weights of 8 bits, with one scale.
    Q8_0,
    /// 256 weights of 4 bits, with a scale and an offset for each 32.
    Q4_K,
}

impl GgufType {
    /// The weights in one of the file's blocks, and its bytes.
    pub(crate) fn sizes(self) -> [usize; 2] {
        match self {
            GgufType::Q4_0 => [32, 18],
            GgufType::Q8_0 => [32, 34],
            GgufType::Q4_K => [256, 144],
        }
    }
}

const LOW_HALVES: u64 = 0x0F0F_0F0F_0F0F_0F0F;

fn eight(bytes: &[u8], at: usize) -> u64 {
    u64::from_le_bytes(bytes[at..][..8].try_into().unwrap_or_default())
}

pub struct Blocks {
    pub(super) kernels: &'static Kernels,
    pub form: BlockForm,
    panels: usize,
    arrays: [Buffer<u8>; 3],
}

/// Writes one channel into its lane of a panel. Each array is filled a line after the other.
struct Lane<'a> {
    lines: [(&'a mut [u8], usize); 3],
    lane: usize,
    width: usize,
    flip: u64,
}

impl Lane<'_> {
    #[inline(always)]
    fn push<const SIZE: usize>(&mut self, array: usize, bytes: [u8; SIZE]) {
        let (lines, line) = &mut self.lines[array];
        lines.as_chunks_mut().0[*line * self.width + self.lane] = bytes;
        *line += 1;
    }

    #[inline(always)]
    fn push_words(&mut self, two: u64) {
        self.push(0, (two as u32).to_le_bytes());
        self.push(0, ((two >> 32) as u32).to_le_bytes());
    }

    /// A unit, from the low halves of the bytes of its first eight and its last eight.
    #[inline(always)]
    fn push_nibbles(&mut self, [first, last]: [u64; 2]) {
        self.push_words(first & LOW_HALVES | (last & LOW_HALVES) << 4);
    }

    /// Unsigned q, once `flip` is flipped in each.
    #[inline(always)]
    fn push_bytes(&mut self, quants: &[u8], flip: u64) {
        (0..quants.len() / 8).for_each(|part| self.push_words(eight(quants, 8 * part) ^ flip ^ self.flip));
    }
}

impl Blocks {
    fn build(
        kernels: &'static Kernels,
        form: BlockForm,
        channels: usize,
        fill: impl Fn(usize, &mut Lane),
    ) -> Result<Blocks> {
        let (width, bytes) = (kernels.blocks.panel_channels, form.bytes());
        let (panels, flip) = (channels.div_ceil(width), u64::from_ne_bytes([kernels.blocks.flip; 8]));
        let array = |array: usize| Buffer::zeroed((panels * width).checked_mul(bytes[array]).ok_or(OutOfMemory)?);
        let mut arrays = [array(0)?, array(1)?, array(2)?];
        for channel in 0..if form.blocks == 0 { 0 } else { channels } {
            let ([quants, scales, others], first) = (&mut arrays, channel / width * width);
            let lines =
                [&mut quants[first * bytes[0]..], &mut scales[first * bytes[1]..], &mut others[first * bytes[2]..]];
            fill(channel, &mut Lane { lines: lines.map(|lines| (lines, 0)), lane: channel - first, width, flip });
        }
        Ok(Blocks { kernels, form, panels, arrays })
    }

    /// The tensor has these sizes, and its depth is whole blocks.
    pub fn from_gguf(
        kernels: &'static Kernels,
        kind: GgufType,
        tensor: &[u8],
        [channels, k]: [usize; 2],
    ) -> Result<Blocks> {
        let (bits, offsets) = (
            if kind == GgufType::Q8_0 { 8 } else { 4 },
            if kind == GgufType::Q4_K { Offsets::Nested } else { Offsets::Centred },
        );
        let (form, [size, bytes]) =
            (BlockForm { bits, block: 32, blocks: k / 32, scale: Element::F16, offsets }, kind.sizes());
        Blocks::build(kernels, form, channels, |channel, lane| {
            for block in tensor[channel * (k / size) * bytes..][..k / size * bytes].chunks_exact(bytes) {
                lane.push(1, [block[0], block[1]]);
                match kind {
                    // The low halves are the first 16, and the high halves the rest.
                    GgufType::Q4_0 => [0, 4]
                        .into_iter()
                        .for_each(|shift| lane.push_nibbles([eight(block, 2) >> shift, eight(block, 10) >> shift])),
                    GgufType::Q8_0 => lane.push_bytes(&block[2..34], 0x8080_8080_8080_8080),
                    GgufType::Q4_K => {
                        lane.push(1, [block[2], block[3]]);
                        (0..NESTED_BLOCKS).for_each(|inner| push_nested(lane, block, inner));
                    }
                }
            }
        })
    }

    /// The arrays are the quants, the scales and the zero points, with the sizes that the form gives them.
    pub fn from_nbits(
        kernels: &'static Kernels,
        form: BlockForm,
        [quants, scales, zero_points]: [&[u8]; 3],
        channels: usize,
    ) -> Result<Blocks> {
        /// Gives each of eight neighbouring nibbles a byte.
        fn spread(nibbles: u32) -> u64 {
            let halves = (u64::from(nibbles) | u64::from(nibbles) << 16) & 0x0000_FFFF_0000_FFFF;
            let quarters = (halves | halves << 8) & 0x00FF_00FF_00FF_00FF;
            quarters | quarters << 4
        }
        let (bytes, zero_bytes) = (form.bytes(), (form.blocks * form.bits).div_ceil(8));
        Blocks::build(kernels, form, channels, |channel, lane| {
            let (quants, scales) =
                (&quants[channel * bytes[0]..][..bytes[0]], &scales[channel * bytes[1]..][..bytes[1]]);
            match form.bits {
                4 => quants
                    .as_chunks::<{ UNIT / 2 }>()
                    .0
                    .iter()
                    .map(|&unit| u64::from_le_bytes(unit))
                    .for_each(|unit| lane.push_nibbles([spread(unit as u32), spread((unit >> 32) as u32)])),
                _ => lane.push_bytes(quants, 0),
            }
            match form.scale {
                Element::F16 => scales.as_chunks::<2>().0.iter().for_each(|&scale| lane.push(1, scale)),
                _ => scales.as_chunks::<4>().0.iter().for_each(|&scale| lane.push(1, scale)),
            }
            for block in 0..bytes[2] {
                let packed = zero_points[channel * zero_bytes + block * form.bits / 8];
                lane.push(2, [packed >> (block * form.bits % 8) & u8::MAX >> (8 - form.bits)]);
            }
        })
    }

    pub fn blocked(&self) -> Blocked<'_> {
        Blocked { form: self.form, panels: self.panels, arrays: self.arrays.each_ref().map(|array| &array[..]) }
    }

    pub(super) fn array_bytes(&self) -> usize {
        self.arrays.iter().map(Buffer::bytes).sum()
    }
}

/// One of the eight blocks of a Q4_K block, which is two f16, twelve bytes of 6-bit multiples, and the nibbles.
#[inline(always)]
fn push_nested(lane: &mut Lane, block: &[u8], inner: usize) {
    for (first, shift) in [(4, 0), (8, 4)] {
        // The first four multiples have bytes of their own, whose top bits belong to the other four.
        let own = block[first + inner % 4];
        lane.push(2, [if inner < 4 { own & 63 } else { block[8 + inner] >> shift & 15 | own >> 6 << 4 }]);
    }
    // Two blocks share 32 bytes, and the second has their high halves.
    for at in [0, UNIT].map(|unit| 16 + inner / 2 * 32 + unit) {
        lane.push_nibbles([eight(block, at), eight(block, at + 8)].map(|bytes| bytes >> (4 * (inner % 2))));
    }
}

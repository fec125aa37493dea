//! The types of blocks. Each file says how to unpack one, and a line of the list below makes its kernels.
#![allow(non_camel_case_types, clippy::upper_case_acronyms, reason = "these are GGUF's names")]

mod iq4_nl;
mod iq4_xs;
mod mxfp4;
mod nbits;
mod q2_k;
mod q3_k;
mod q4_0;
mod q4_1;
mod q4_k;
mod q5_0;
mod q5_1;
mod q5_k;
mod q6_k;
mod q8_0;

pub use nbits::NBitsArrays;

use super::form::Form;
use super::kernels::TypeKernels;
use super::lanes::{Block, Floats, Unpack, Words};
use crate::isa::Isa;

/// A run of no fields.
const NONE: (usize, usize) = (1, 0);

macro_rules! gguf_types {
    ($($(#[$doc:meta])+ $module:ident::$name:ident,)+) => {
        /// The type of a GGUF tensor's blocks.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[non_exhaustive]
        pub enum GgufType {
            $($(#[$doc])+ $name,)+
        }

        const GGUF_FORMS: &[Form] = &[$($module::$name::FORM),+];

        /// One level's kernels for each type.
        pub struct EachType {
            gguf: [TypeKernels; GGUF_FORMS.len()],
            nbits: [TypeKernels; 2],
        }

        impl EachType {
            /// # Safety
            /// The result is used only on a CPU that has `S`.
            pub const unsafe fn of<S: Isa>() -> EachType {
                // SAFETY: each part has the same terms.
                unsafe {
                    EachType {
                        gguf: [$(TypeKernels::of::<S, $module::$name>()),+],
                        nbits: [TypeKernels::of::<S, nbits::NBits<4>>(), TypeKernels::of::<S, nbits::NBits<8>>()],
                    }
                }
            }
        }
    };
}

gguf_types! {
    /// 32 weights of 4 bits, with a scale.
    q4_0::Q4_0,
    /// 32 weights of 8 bits, with a scale.
    q8_0::Q8_0,
    /// 256 weights of 4 bits, with a scale and an offset for each 32.
    q4_k::Q4_K,
    /// 32 weights of 4 bits, with a scale and an offset.
    q4_1::Q4_1,
    /// 32 weights of 5 bits, with a scale.
    q5_0::Q5_0,
    /// 32 weights of 5 bits, with a scale and an offset.
    q5_1::Q5_1,
    /// 256 weights of 2 bits, with a scale and an offset for each 16.
    q2_k::Q2_K,
    /// 256 weights of 3 bits, with a scale for each 16.
    q3_k::Q3_K,
    /// 256 weights of 5 bits, with a scale and an offset for each 32.
    q5_k::Q5_K,
    /// 256 weights of 6 bits, with a scale for each 16.
    q6_k::Q6_K,
    /// 32 weights of 16 unevenly spaced values, with a scale.
    iq4_nl::IQ4_NL,
    /// 256 weights of the same values, with a scale for each 32.
    iq4_xs::IQ4_XS,
    /// 32 floats of 4 bits, with a power of two as their scale.
    mxfp4::MXFP4,
}

impl GgufType {
    /// The weights in one of the file's blocks.
    pub fn block_size(self) -> usize {
        self.form().block
    }

    /// The bytes of such a block.
    pub fn block_bytes(self) -> usize {
        self.form().block_bytes()
    }

    pub(super) fn form(self) -> Form {
        GGUF_FORMS[self as usize]
    }
}

impl EachType {
    pub fn gguf(&self, kind: GgufType) -> &TypeKernels {
        &self.gguf[kind as usize]
    }

    pub fn nbits(&self, bits: usize) -> &TypeKernels {
        &self.nbits[usize::from(bits == 8)]
    }
}

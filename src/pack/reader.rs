//! Vector loads that convert an operand's elements to the type that an arithmetic multiplies.

use crate::isa::{Arithmetic, Isa};
use crate::view::Element;
use std::marker::PhantomData;

/// An element type, known at compile time.
pub trait ElementType: Copy {
    const ELEMENT: Element;
    const SIZE: usize = Self::ELEMENT.size();
}

pub mod element {
    macro_rules! element_types {
        ($($name:ident),+) => {$(
            #[derive(Clone, Copy)]
            pub struct $name;

            impl super::ElementType for $name {
                const ELEMENT: super::Element = super::Element::$name;
            }
        )+};
    }
    element_types!(F32, Bf16, F16, U8, I8, I32);
}

/// Evaluates `body` with `T` as the [`ElementType`] of `element` for the arithmetic `A`. To save instantiations, i8 is
/// read as u8 unless it is widened, and i32 is moved as f32.
macro_rules! with_element {
    ($A:ty, $element:expr, |$T:ident| $body:expr) => {{
        use $crate::{pack::element, view::Element};
        match $element {
            Element::F32 | Element::I32 if const { <$A>::FLOAT } => {
                type $T = element::F32;
                $body
            }
            Element::Bf16 if const { <$A>::KR <= 2 } => {
                type $T = element::Bf16;
                $body
            }
            Element::F16 if const { <$A>::FLOAT } => {
                type $T = element::F16;
                $body
            }
            Element::I8 if const { <$A>::KR == 2 } => {
                type $T = element::I8;
                $body
            }
            Element::U8 | Element::I8 if const { !<$A>::FLOAT } => {
                type $T = element::U8;
                $body
            }
            _ => unreachable!("the arithmetic does not take this element"),
        }
    }};
}
pub(crate) use with_element;

#[derive(Clone, Copy)]
pub struct Reader<S: Isa, A, T> {
    isa: S,
    shift: S::Vector,
    types: PhantomData<(A, T)>,
}

impl<S: Isa, A: Arithmetic, T: ElementType> Reader<S, A, T> {
    /// The number of elements in a vector.
    pub const SPAN: usize = S::LANES * A::KR;
    /// How many times larger an element becomes.
    const WIDENING: usize = 4 / A::KR / T::SIZE;

    /// `shift` is added to each integer. If bytes are not widened, it must be 0, or ±128 to change their signedness.
    #[inline(always)]
    pub fn new(isa: S, shift: i32) -> Self {
        let shift = isa.splat_u16(if A::KR == 4 { u16::from(shift as u8) * 0x0101 } else { shift as u16 });
        Reader { isa, shift, types: PhantomData }
    }

    /// Reads `count` elements, or `SPAN` if that is less, and zeroes the rest of the vector.
    ///
    /// # Safety
    /// Those elements are readable.
    #[inline(always)]
    pub unsafe fn read(&self, from: *const u8, count: usize) -> S::Vector {
        let isa = self.isa;
        // SAFETY: a whole vector takes `SPAN` elements, and a partial load only `count`.
        unsafe {
            if count >= Self::SPAN {
                self.convert(if Self::WIDENING == 1 { isa.load(from) } else { isa.load_part(from, 2) })
            } else {
                let vector = self.convert(isa.load_partial(from, count * T::SIZE));
                if A::FLOAT { vector } else { isa.keep_bytes(vector, count * 4 / A::KR) }
            }
        }
    }

    #[inline(always)]
    pub fn convert(&self, raw: S::Vector) -> S::Vector {
        let isa = self.isa;
        match (T::ELEMENT, A::KR) {
            // Only AMX multiplies pairs of bf16.
            (Element::Bf16, 2) => raw,
            (Element::Bf16, _) => isa.widen_bf16(raw),
            (Element::F16, _) => isa.widen_f16(raw),
            (_, 1) => raw,
            (Element::I8, 2) => isa.add_i16(isa.widen_bytes_to_i16::<true>(raw), self.shift),
            (_, 2) => isa.add_i16(isa.widen_bytes_to_i16::<false>(raw), self.shift),
            _ => isa.xor(raw, self.shift),
        }
    }
}

//! One table of kernels for each ISA level, and the choice of one for the process.

use crate::formats::{SparseFormat, blocks, csr, dense, depthwise, ell, permute, wide};
use crate::isa::{self, AnyIsa, Arithmetic, Isa, Pairs, Quads};
use crate::os::{self, Cached};
use crate::{attention, epilogue, pack};
use std::ffi::CStr;

/// The values that `SPARQ_ISA` accepts.
const NAMES: [&CStr; 9] =
    [c"portable", c"avx2", c"avxvnni", c"avx512", c"avx512vnni", c"amx", c"neon", c"dotprod", c"i8mm"];

/// This architecture's levels, in rising order.
// SAFETY: a table leaves this module only after `is_detected`.
static LEVELS: &[Level] = &unsafe {
    [
        Level::of::<isa::Portable, Pairs, Pairs>(c"portable"),
        #[cfg(target_arch = "x86_64")]
        Level::of::<isa::Avx2<false>, Pairs, Pairs>(c"avx2"),
        #[cfg(target_arch = "x86_64")]
        Level::of::<isa::Avx2<true>, Quads<false>, Quads<true>>(c"avxvnni"),
        #[cfg(target_arch = "x86_64")]
        Level::of::<isa::Avx512<false>, Pairs, Pairs>(c"avx512"),
        #[cfg(target_arch = "x86_64")]
        Level::of::<isa::Avx512<true>, Quads<false>, Quads<true>>(c"avx512vnni"),
        #[cfg(target_arch = "x86_64")]
        Level::with_permutes::<isa::Avx512<true>, isa::Avx512<true, true>, Quads<false>, Quads<true>>(c"avx512vnni"),
        #[cfg(target_arch = "x86_64")]
        Level::with_permutes::<isa::Avx512<true>, isa::Avx512<true, true>, Quads<false>, Quads<true>>(c"amx")
            .with_amx::<isa::Avx512<true>, isa::Avx512<true, true>, isa::tiles::Amx>(),
        #[cfg(target_arch = "aarch64")]
        Level::of::<isa::Neon<{ isa::PLAIN }>, Pairs, Pairs>(c"neon"),
        #[cfg(target_arch = "aarch64")]
        Level::of::<isa::Neon<{ isa::DOTPROD }>, Quads<false>, Quads<false>>(c"dotprod"),
        #[cfg(target_arch = "aarch64")]
        Level::of::<isa::Neon<{ isa::I8MM }>, Quads<false>, Quads<true>>(c"i8mm"),
    ]
};

/// The kernels of a level that this CPU has.
pub struct Level {
    pub name: &'static CStr,
    is_detected: fn() -> bool,
    /// The ISA itself, for the drop-ins' own kernels, which lie above this table.
    pub isa: AnyIsa,
    pub dense: dense::Kernels,
    /// The formats that skip zeros, among which the choice table decides.
    pub sparse_formats: &'static [&'static dyn SparseFormat],
    /// The drop-ins run CSR on their callers' arrays.
    pub csr: csr::Kernels,
    pub depthwise: depthwise::Kernels,
    pub blocks: blocks::Kernels,
    pub wide: wide::Kernels,
    pub attention: attention::Kernels,
    pub pack: pack::Kernels,
    pub epilogue: epilogue::Kernels,
}

pub const SPARSE_FORMATS: usize = LEVELS[0].sparse_formats.len();

impl Level {
    /// `Signed` and `Unsigned` multiply integers, with a left operand of that kind if the ISA has the choice.
    ///
    /// # Safety
    /// The kernels are used only on a CPU that has `S`.
    const unsafe fn of<S: Isa, Signed: Arithmetic, Unsigned: Arithmetic>(name: &'static CStr) -> Level {
        // SAFETY: these are the same terms.
        unsafe { Level::with_permutes::<S, S, Signed, Unsigned>(name) }
    }

    /// The same for a CPU that also has the wider permutes of `Widest`.
    ///
    /// # Safety
    /// `Widest` includes `S`, and the kernels are used only on a CPU that has it.
    const unsafe fn with_permutes<S: Isa, Widest: Isa, Signed: Arithmetic, Unsigned: Arithmetic>(
        name: &'static CStr,
    ) -> Level {
        // SAFETY: `S` and its base are parts of `Widest`, so the terms of this function cover every table.
        unsafe {
            Level {
                name,
                is_detected: Widest::is_detected,
                isa: AnyIsa::of::<S>(),
                dense: dense::Kernels::of::<S, Signed, Unsigned>(),
                sparse_formats: const {
                    &[
                        &csr::Kernels::of::<S, Signed>() as &dyn SparseFormat,
                        &permute::Kernels::of::<Widest>(),
                        &ell::Kernels::of::<S, Signed>(),
                    ]
                },
                csr: csr::Kernels::of::<S, Signed>(),
                depthwise: depthwise::Kernels::of::<S, Signed>(),
                blocks: blocks::Kernels::of::<S>(),
                wide: wide::Kernels::of::<S::Base>(),
                attention: attention::Kernels::of::<S::Base>(),
                pack: pack::Kernels::of::<S::Base>(),
                epilogue: epilogue::Kernels::of::<S::Base>(),
            }
        }
    }

    /// The same level, on a CPU that has the tiles `T`. Its kernels are those of `S`, and it needs all of `Widest`.
    ///
    /// # Safety
    /// The level is that of `S` with byte products, and `Widest` includes every ISA that it uses.
    #[cfg_attr(not(target_arch = "x86_64"), allow(dead_code, reason = "elsewhere, only the tests model the tiles"))]
    const unsafe fn with_amx<S: Isa, Widest: Isa, T: isa::tiles::Tiles>(mut self) -> Level {
        self.is_detected = || Widest::is_detected() && T::is_detected();
        // SAFETY: the table is now detected only with the tiles.
        unsafe { (self.dense, self.blocks) = (self.dense.with_amx::<S, T>(), self.blocks.with_amx::<S, T>()) };
        self
    }

    /// The level `amx`, with a software model of its instructions.
    #[cfg(test)]
    pub const fn modelled<const PERMITTED: bool>() -> Level {
        use isa::Portable;
        use isa::tiles::{Model, ModelQuads};
        // SAFETY: every CPU has these.
        unsafe {
            let dense = dense::Kernels::of::<Portable, ModelQuads<false>, ModelQuads<true>>();
            Level { dense, ..Level::of::<Portable, Pairs, Pairs>(c"amx") }
                .with_amx::<Portable, Portable, Model<PERMITTED>>()
        }
    }

    /// Every level that this CPU has, and the model of AMX.
    #[cfg(test)]
    pub fn supported() -> impl Iterator<Item = &'static Level> {
        static MODELLED: Level = Level::modelled::<true>();
        LEVELS.iter().filter(|level| (level.is_detected)()).chain([&MODELLED])
    }

    /// Returns the index of the best level that is no higher than `cap`. A level of another architecture caps nothing.
    fn best(cap: Option<&CStr>) -> usize {
        let end = LEVELS.iter().rposition(|level| Some(level.name) == cap).map_or(LEVELS.len(), |place| place + 1);
        LEVELS[..end].iter().rposition(|level| (level.is_detected)()).unwrap_or(0)
    }

    /// The level that the library uses, chosen on the first call.
    #[inline(always)]
    pub fn current() -> &'static Level {
        static PLACE: Cached = Cached::new();
        &LEVELS[PLACE.get_or(|| {
            let cap = os::environment(c"SPARQ_ISA");
            if let Some(unknown) = cap.as_deref().filter(|cap| !NAMES.contains(cap)) {
                os::log_line(format_args!("ignoring SPARQ_ISA={unknown:?}, which is none of {NAMES:?}"));
            }
            Self::best(cap.as_deref()) as u32
        }) as usize]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_selects_that_level_and_an_unknown_one_the_best() {
        let detected = || LEVELS.iter().filter(|level| (level.is_detected)());
        for level in detected() {
            assert!(NAMES.contains(&level.name));
            assert_eq!(LEVELS[Level::best(Some(level.name))].name, level.name);
        }
        assert_eq!(LEVELS[Level::best(Some(c"mmx"))].name, detected().next_back().unwrap().name);
    }
}

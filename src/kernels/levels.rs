//! One table of kernels for each ISA level, and the choice of one for the process.

use super::block::BlockTile;
use super::bundle::Bundled;
use super::dense::{Dense, Narrow};
use super::halves::Halves;
use super::image::Image;
use super::output::{self, Activation, Edge, Fused, FusedTerms, Output, Strip};
use super::quantize::Quantizers;
use super::scans::Scans;
use super::sparse::Sparse;
use super::transform::Transform;
use super::window::Window;
use crate::isa::{self, Arithmetic, Float, Isa, Modest, Pairs, Quads};
use crate::os::{self, Cached};
use crate::view::{Matrix, MatrixMut};
use std::ffi::CStr;

/// What `SPARQ_ISA` may say.
const NAMES: [&CStr; 8] = [c"portable", c"avx2", c"avxvnni", c"avx512", c"avx512vnni", c"neon", c"dotprod", c"i8mm"];

/// This architecture's levels, in rising order.
// SAFETY: a table leaves this module only after `is_detected`.
static LEVELS: &[Kernels] = &unsafe {
    [
        Kernels::of::<isa::Portable, Pairs, Pairs>(c"portable"),
        #[cfg(target_arch = "x86_64")]
        Kernels::of::<isa::Avx2<false>, Pairs, Pairs>(c"avx2"),
        #[cfg(target_arch = "x86_64")]
        Kernels::of::<isa::Avx2<true>, Quads<false>, Quads<true>>(c"avxvnni"),
        #[cfg(target_arch = "x86_64")]
        Kernels::of::<isa::Avx512<false>, Pairs, Pairs>(c"avx512"),
        #[cfg(target_arch = "x86_64")]
        Kernels::of::<isa::Avx512<true>, Quads<false>, Quads<true>>(c"avx512vnni"),
        #[cfg(target_arch = "x86_64")]
        Kernels::of::<isa::Avx512<true>, Quads<false>, Quads<true>>(c"avx512vnni")
            .with_windows_of::<isa::Avx512<true, true>>(),
        #[cfg(target_arch = "aarch64")]
        Kernels::of::<isa::Neon<{ isa::PLAIN }>, Pairs, Pairs>(c"neon"),
        #[cfg(target_arch = "aarch64")]
        Kernels::of::<isa::Neon<{ isa::DOTPROD }>, Quads<false>, Quads<false>>(c"dotprod"),
        #[cfg(target_arch = "aarch64")]
        Kernels::of::<isa::Neon<{ isa::I8MM }>, Quads<false>, Quads<true>>(c"i8mm"),
    ]
};

/// The kernels of a level that this CPU has.
pub struct Kernels {
    pub name: &'static CStr,
    is_detected: fn() -> bool,
    pub floats: Dense,
    pub narrow_floats: Narrow,
    /// For a repeated word of signed integers, and of unsigned ones.
    pub integers: [Dense; 2],
    /// For prepared weights that are modest, where that is quicker.
    pub modest_integers: Option<Dense>,
    pub sparse_floats: Sparse,
    /// With vectors of at most 256 bits.
    pub narrow_sparse_floats: Sparse,
    pub sparse_integers: Sparse,
    /// For integers, and for floats.
    windows: [Window; 2],
    pub multiply_bundles: fn(&Bundled, &Matrix, &mut [u32], bool),
    pub blocks: BlockTile,
    pub quantizers: Quantizers,
    pub image: Image,
    pub scans: Scans,
    pub transform: fn(&Transform, Option<Matrix>, &[u8], &mut MatrixMut),
    pub halves: Halves,
    /// Takes a strip through the output stage.
    pub write: fn(&mut Strip, &mut Output),
    /// Prepares that stage for a tile's registers, from the edges and the depth. Any curve is bent afterwards.
    pub fuse: for<'a> fn((&[Edge; 2], usize), &'a mut Output, &'a mut FusedTerms) -> Fused<'a>,
    pub bend: fn(Activation, &mut MatrixMut),
}

impl Kernels {
    /// `Signed` and `Unsigned` multiply integers, with a repeated word of that kind if the ISA has the choice.
    ///
    /// # Safety
    /// The kernels are used only on a CPU that has `S`.
    const unsafe fn of<S: Isa, Signed: Arithmetic, Unsigned: Arithmetic>(name: &'static CStr) -> Kernels {
        // SAFETY: the base and the narrow ISA are parts of `S`, so the terms of this function cover every table.
        unsafe {
            Kernels {
                name,
                is_detected: S::is_detected,
                floats: Dense::of::<S::Base, Float>(),
                narrow_floats: Narrow::of::<S::Base>(),
                integers: [Dense::of::<S, Signed>(), Dense::of::<S, Unsigned>()],
                modest_integers: if S::PAIRS_SATURATE { Some(Dense::of::<S, Modest>()) } else { None },
                sparse_floats: Sparse::of::<S::Base, Float>(),
                narrow_sparse_floats: Sparse::of::<S::Narrow, Float>(),
                sparse_integers: Sparse::of::<S, Signed>(),
                windows: [Window::of::<S, false>(), Window::of::<S::Base, true>()],
                multiply_bundles: |bundles, lines, sums, continues| {
                    bundles.multiply(S::assume().base(), lines, sums, continues)
                },
                blocks: BlockTile::of::<S>(),
                quantizers: Quantizers::of::<S::Base>(),
                image: Image::of::<S, Signed>(),
                scans: Scans::of::<S::Base>(),
                transform: |rule, input, biases, output| rule.apply(S::assume().base(), input, biases, output),
                halves: Halves::of::<S::Base>(),
                write: |strip, output| output::write(S::assume().base(), strip, output),
                fuse: |edges, output, terms| output::fuse(S::assume().base(), edges, output, terms),
                bend: |curve, matrix| output::bend_in_place(S::assume().base(), curve, matrix),
            }
        }
    }

    /// The same level, on a CPU that also has the wider windows of `S`.
    ///
    /// # Safety
    /// `S` includes the level's ISA.
    #[cfg(target_arch = "x86_64")]
    const unsafe fn with_windows_of<S: Isa>(mut self) -> Kernels {
        // SAFETY: the table is now detected only with `S`.
        (self.is_detected, self.windows[0]) = (S::is_detected, unsafe { Window::of::<S, false>() });
        self
    }

    #[inline(always)]
    pub fn window(&self, is_float: bool) -> &Window {
        &self.windows[usize::from(is_float)]
    }

    #[inline(always)]
    pub fn dense(&self, is_float: bool, word_unsigned: bool) -> &Dense {
        if is_float { &self.floats } else { &self.integers[usize::from(word_unsigned)] }
    }

    #[inline(always)]
    pub fn sparse(&self, is_float: bool) -> &Sparse {
        if is_float { &self.sparse_floats } else { &self.sparse_integers }
    }

    /// Every level that this CPU has, in rising order.
    #[cfg(test)]
    pub fn supported() -> impl Iterator<Item = &'static Kernels> {
        LEVELS.iter().filter(|level| (level.is_detected)())
    }

    /// The place of the best level that is no higher than `cap`. A level of another architecture caps nothing.
    fn best(cap: Option<&CStr>) -> usize {
        let end = LEVELS.iter().rposition(|level| Some(level.name) == cap).map_or(LEVELS.len(), |place| place + 1);
        LEVELS[..end].iter().rposition(|level| (level.is_detected)()).unwrap_or(0)
    }

    /// The level that the library uses, chosen on the first call.
    #[inline(always)]
    pub fn current() -> &'static Kernels {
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
        for level in Kernels::supported() {
            assert!(NAMES.contains(&level.name));
            assert_eq!(LEVELS[Kernels::best(Some(level.name))].name, level.name);
        }
        assert_eq!(LEVELS[Kernels::best(Some(c"mmx"))].name, Kernels::supported().last().unwrap().name);
    }
}

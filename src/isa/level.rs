//! The table of ISA levels, and the choice of one for the process.

#[cfg(target_arch = "aarch64")]
use super::neon::{self, Neon};
use super::portable::Portable;
#[cfg(target_arch = "x86_64")]
use super::{avx2::Avx2, avx512::Avx512};
use crate::os;
use std::ffi::CStr;

/// What `SPARQ_ISA` may say, in rising order within each architecture.
const NAMES: [&CStr; 8] = [c"portable", c"avx2", c"avxvnni", c"avx512", c"avx512vnni", c"neon", c"dotprod", c"i8mm"];

/// The token of one level. Its byte is the level's place in [`NAMES`].
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Token {
    Portable(Portable),
    #[cfg(target_arch = "x86_64")]
    Avx2(Avx2<false>),
    #[cfg(target_arch = "x86_64")]
    AvxVnni(Avx2<true>),
    #[cfg(target_arch = "x86_64")]
    Avx512(Avx512<false>),
    #[cfg(target_arch = "x86_64")]
    Avx512Vnni(Avx512<true>),
    #[cfg(target_arch = "aarch64")]
    Neon(Neon<{ neon::PLAIN }>) = 5,
    #[cfg(target_arch = "aarch64")]
    Dotprod(Neon<{ neon::DOTPROD }>),
    #[cfg(target_arch = "aarch64")]
    I8mm(Neon<{ neon::I8MM }>),
}

/// Evaluates `body` with `isa` bound to the token of `level`.
macro_rules! dispatch {
    ($level:expr, |$isa:ident| $body:expr) => {
        match $level.token {
            $crate::isa::Token::Portable($isa) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Token::Avx2($isa) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Token::AvxVnni($isa) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Token::Avx512($isa) => $body,
            #[cfg(target_arch = "x86_64")]
            $crate::isa::Token::Avx512Vnni($isa) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Token::Neon($isa) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Token::Dotprod($isa) => $body,
            #[cfg(target_arch = "aarch64")]
            $crate::isa::Token::I8mm($isa) => $body,
        }
    };
}
pub(crate) use dispatch;

/// An ISA level that this CPU has.
#[derive(Clone, Copy)]
pub struct Level {
    pub name: &'static CStr,
    pub token: Token,
}

impl Level {
    /// This architecture's levels in rising order, each with its token if the CPU has it.
    fn table() -> impl Iterator<Item = (&'static CStr, Option<Token>)> {
        [
            (c"portable", Some(Token::Portable(Portable))),
            #[cfg(target_arch = "x86_64")]
            (c"avx2", Avx2::detect().map(Token::Avx2)),
            #[cfg(target_arch = "x86_64")]
            (c"avxvnni", Avx2::detect().map(Token::AvxVnni)),
            #[cfg(target_arch = "x86_64")]
            (c"avx512", Avx512::detect().map(Token::Avx512)),
            #[cfg(target_arch = "x86_64")]
            (c"avx512vnni", Avx512::detect().map(Token::Avx512Vnni)),
            #[cfg(target_arch = "aarch64")]
            (c"neon", Neon::detect().map(Token::Neon)),
            #[cfg(target_arch = "aarch64")]
            (c"dotprod", Neon::detect().map(Token::Dotprod)),
            #[cfg(target_arch = "aarch64")]
            (c"i8mm", Neon::detect().map(Token::I8mm)),
        ]
        .into_iter()
    }

    /// Every level that this CPU has, in rising order.
    #[cfg(test)]
    pub fn supported() -> impl Iterator<Item = Level> {
        Self::table().filter_map(|(name, token)| Some(Level { name, token: token? }))
    }

    /// The best level that is no higher than `cap`. A level of another architecture caps nothing.
    fn best(cap: Option<&CStr>) -> Level {
        let mut best = Level { name: NAMES[0], token: Token::Portable(Portable) };
        for (name, token) in Self::table() {
            if let Some(token) = token {
                best = Level { name, token };
            }
            if Some(name) == cap {
                break;
            }
        }
        best
    }

    /// The level that the library uses, chosen on the first call.
    #[inline]
    pub fn current() -> Level {
        static CURRENT: os::Cached = os::Cached::new();
        let place = CURRENT.get_or(|| {
            let cap = os::environment(c"SPARQ_ISA");
            if let Some(unknown) = cap.as_deref().filter(|cap| !NAMES.contains(cap)) {
                os::log_line(format_args!("ignoring SPARQ_ISA={unknown:?}, which is none of {NAMES:?}"));
            }
            // SAFETY: a token is its one-byte tag, since every variant's field is empty.
            unsafe { std::mem::transmute::<Token, u8>(Self::best(cap.as_deref()).token) }.into()
        }) as u8;
        // SAFETY: the byte is that of a token which was detected above.
        let token = unsafe { std::mem::transmute::<u8, Token>(place) };
        Level { name: NAMES[usize::from(place) % NAMES.len()], token }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cap_selects_that_level_and_an_unknown_one_the_best() {
        for level in Level::supported() {
            assert!(NAMES.contains(&level.name));
            assert_eq!(Level::best(Some(level.name)).name, level.name);
        }
        assert_eq!(Level::best(Some(c"mmx")).name, Level::supported().last().unwrap().name);
    }
}

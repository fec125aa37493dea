//! Chooses the formats in which an operator keeps its weights: those that make its runs quickest, within its memory.

use crate::engine::tuning::{Costs, Format, THIN_ROWS};

/// Which engine runs a layer. All give the same integer results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// The fastest format, judged from the weights' zeros, the shape and the CPU.
    #[default]
    Auto,
    /// The engine that multiplies zeros too.
    Dense,
    /// The fastest format that skips zeros.
    Sparse,
    /// This format where the layer can have it, and otherwise as `Sparse`. It serves to measure one against another.
    Only(Format),
}

/// A typical number of pixels, for which set-up costs have faded.
pub const MANY_PIXELS: usize = 128;
/// The runs that a linear layer expects.
pub const ANY_ROWS: &[usize] = &[1, 2, 4, THIN_ROWS, 16, 32, MANY_PIXELS];

/// For each of `Format::ALL`: the bytes that it would take, if the layer can have it.
pub type Candidates = [Option<usize>; Format::ALL.len()];

impl Strategy {
    /// The candidates that this strategy allows. The dense format stands in where there is no other.
    pub fn allowed(self, candidates: Candidates) -> Candidates {
        let only = |allows: &dyn Fn(Format) -> bool| {
            let allowed = Format::ALL.map(|format| candidates[format as usize].filter(|_| allows(format)));
            allowed.iter().any(Option::is_some).then_some(allowed)
        };
        let sparse = || only(&|format| format != Format::Dense);
        let allowed = match self {
            Strategy::Auto => None,
            Strategy::Dense => only(&|format| format == Format::Dense),
            Strategy::Sparse => sparse(),
            Strategy::Only(wanted) => only(&|format| format == wanted).or_else(sparse),
        };
        allowed.unwrap_or(candidates)
    }
}

/// The formats to keep for runs of these pixels. Together they take no more than `budget`, or else they are the smallest
/// one alone; with `any_one`, any one may exceed it.
pub fn choose(
    candidates: Candidates,
    costs: &Costs,
    pixels: &[usize],
    budget: usize,
    any_one: bool,
) -> [bool; Format::ALL.len()] {
    /// What another format must gain, in the sum of the worst and the mean loss, to be worth building and holding.
    const LEAST_GAIN: f32 = 0.04;
    let members = |set: usize| Format::ALL.into_iter().filter(move |&format| set >> format as usize & 1 == 1);
    let all =
        (0..candidates.len()).filter(|&format| candidates[format].is_some()).fold(0, |set, format| set | 1 << format);
    let smallest = candidates.iter().flatten().fold(usize::MAX, |least, &bytes| least.min(bytes));
    let is_allowed = |&set: &usize| {
        let bytes = members(set).map(|format| candidates[format as usize].unwrap_or(0)).fold(0, usize::saturating_add);
        set & !all == 0 && (bytes <= budget || (set.is_power_of_two() && (any_one || bytes == smallest)))
    };
    let loss = |set: usize| {
        let time = |set, pixels| members(set).map(|format| costs.of(format, pixels)).fold(f32::INFINITY, f32::min);
        let ratios = pixels.iter().map(|&pixels| time(set, pixels) / time(all, pixels));
        ratios.clone().fold(1.0, f32::max)
            + ratios.sum::<f32>() / pixels.len() as f32
            + LEAST_GAIN * set.count_ones() as f32
    };
    let sets = (1..=all).filter(is_allowed);
    let best = if all.is_power_of_two() {
        all
    } else {
        sets.map(|set| (loss(set), set)).min_by(|a, b| a.0.total_cmp(&b.0)).map_or(all, |best| best.1)
    };
    Format::ALL.map(|format| best >> format as usize & 1 == 1)
}

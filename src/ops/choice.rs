//! Chooses the formats in which an operator keeps its weights: those that make its runs quickest, within its memory.

use super::crossovers::{self, Crossovers};
use crate::error::Result;
use crate::formats::{Format, Request, Size, SparseFormat, dense};
use crate::isa::Cpu;
use crate::levels::{Level, SPARSE_FORMATS};

/// How a layer's weight format is chosen. All formats give the same integer results.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Strategy {
    /// The fastest format, judged from the weights' zeros, the shape and the CPU.
    #[default]
    Auto,
    /// The dense format, which multiplies zeros too.
    Dense,
    /// The fastest format that skips zeros.
    Sparse,
    /// This format where the layer can have it, and otherwise as `Sparse`. It serves to measure one against another.
    Only(Format),
}

/// The M that a convolution is assumed to have. At this size, the cost of setting up a run no longer counts.
pub const MANY_ROWS: usize = 128;
/// The values of M that a linear layer is judged on. They include those that fill their last vector worst.
const ANY_ROWS: &[usize] = &[1, 2, 4, 8, 9, 16, 17, 33, MANY_ROWS];

/// The number of formats: the dense one, and then the level's sparse ones.
pub const FORMATS: usize = 1 + SPARSE_FORMATS;

/// Returns a sparse format's *load*: its bytes, plus an allowance for its work on each input and output, divided by the
/// dense weights' bytes.
///
/// That work is greater if the format's lanes run across the tensors' lines, so that it must transpose them.
pub fn load(request: &Request, format: &dyn SparseFormat, bytes: usize) -> f32 {
    let layout = request.weights.layout();
    let transposes = format.lanes_along_m().is_some() == request.channels_last;
    // A non-zero takes about this many bytes.
    let entry = layout.element.size() + 1;
    let [per_output, per_input] = if transposes { [12 * entry, 5 * entry] } else { [16, 2 * entry] };
    // With a padded copy, the dense format avoids the im2col that a sparse one needs. It is slowest for groups, whose
    // channels it copies in short pieces.
    let im2col = match (request.pads_images, request.groups) {
        (false, _) => 0,
        (true, 1) => 2 * entry,
        (true, _) => 8 * entry,
    };
    let allowance = per_output * layout.rows + (per_input + im2col) * layout.columns * request.groups;
    (bytes + allowance) as f32 / layout.extent() as f32
}

/// A format's time for any number of rows, where the dense format's is 1.
#[derive(Clone, Copy)]
pub struct Time {
    load: f32,
    crossovers: Crossovers,
    /// Rows are padded to a multiple of this power of two.
    row_unit: usize,
}

impl Time {
    pub const DENSE: Time = Time { load: 1.0, crossovers: [100; _], row_unit: 1 };

    pub fn at(&self, rows: usize) -> f32 {
        let rows = rows.max(1);
        let last = self.crossovers.len() - 1;
        // This is the table's time for some rows that fill their vectors, in rows of the dense format.
        let part = |rows: usize| {
            let column = |column: u32| f32::from(self.crossovers[(column as usize).min(last)]);
            let below = column(rows.max(1).ilog2());
            let above = column(rows.max(1).ilog2() + 1);
            // Three vectors of rows lie half-way between two columns. On Zen 2 they take nearly as long as four.
            let crossover = match rows == 3 * self.row_unit && self.row_unit > 1 {
                true if Cpu::get() == Cpu::Zen2 => 0.8 * above,
                true => below.midpoint(above),
                false => below,
            };
            100.0 * self.load * rows as f32 / crossover.max(0.01)
        };
        // The rows that are left over after whole tiles run no faster than they would alone.
        let time = |padded: usize| (part(padded >> last << last) + part(padded % (1 << last))) / rows as f32;
        let whole_vectors = time((rows + self.row_unit - 1) & !(self.row_unit - 1));
        if rows < self.row_unit { whole_vectors.min(time(rows)) } else { whole_vectors }
    }
}

/// A format that could hold a layer's weights.
#[derive(Clone, Copy)]
pub struct Candidate {
    /// This is None for the dense format.
    pub sparse: Option<&'static dyn SparseFormat>,
    pub size: Size,
    pub time: Time,
    is_exact: bool,
}

/// The dense format's time for each column of the table, as a multiple of what the table assumes.
type DenseTime = [f32; size_of::<Crossovers>()];

type Candidates = [Option<Candidate>; FORMATS];

impl Candidate {
    fn sparse(
        (level, dense_time): (&Level, &DenseTime),
        request: &Request,
        format: &'static dyn SparseFormat,
        is_exact: bool,
    ) -> Result<Option<Self>> {
        let listed = crossovers::of(level, &request.weights.layout(), format.format());
        let crossovers = std::array::from_fn(|column| (f32::from(listed[column]) * dense_time[column]) as u8);
        let row_unit = format.lanes_along_m().unwrap_or(1);
        Ok(format.size(request, is_exact)?.map(|size| {
            let time = Time { load: load(request, format, size.bytes), crossovers, row_unit };
            Candidate { sparse: Some(format), size, time, is_exact }
        }))
    }

    fn format(&self) -> Format {
        self.sparse.map_or(Format::Dense, SparseFormat::format)
    }
}

impl Strategy {
    /// Returns the candidates that this strategy allows. The dense format stands in where there is no other.
    fn allowed(self, candidates: Candidates) -> Candidates {
        let only = |allows: &dyn Fn(Format) -> bool| {
            let allowed = candidates.map(|candidate| candidate.filter(|it| allows(it.format())));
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

/// Returns the formats to keep, with their exact sizes.
pub fn choose(level: &'static Level, request: &Request, strategy: Strategy) -> Result<Candidates> {
    let layout = request.weights.layout();
    let size = Size { entries: 0, bytes: layout.extent() };
    let mut candidates = [None; FORMATS];
    candidates[0] = Some(Candidate { sparse: None, size, time: Time::DENSE, is_exact: true });
    let mut dense_time: DenseTime = [1.0; _];
    if !layout.is_empty() && strategy != Strategy::Dense {
        let time = dense::relative_time(&level.dense, request)?;
        dense_time = std::array::from_fn(|column| time(1 << column));
        for (candidate, &format) in candidates[1..].iter_mut().zip(level.sparse_formats) {
            *candidate = Candidate::sparse((level, &dense_time), request, format, false)?;
        }
    }
    // An exact size takes a pass over the weights, so a lower bound serves for as long as it rules a format out.
    loop {
        let kept = best_set(strategy.allowed(candidates), request, strategy == Strategy::Auto);
        let Some(place) = kept.iter().position(|candidate| candidate.is_some_and(|it| !it.is_exact)) else {
            return Ok(kept);
        };
        candidates[place] = Candidate::sparse((level, &dense_time), request, level.sparse_formats[place - 1], true)?;
    }
}

/// Returns the best subset of the candidates. Together they may take twice the bytes in which the weights were given. A
/// single format may take more if it is the smallest, or if the caller asked for it.
fn best_set(candidates: Candidates, request: &Request, is_automatic: bool) -> Candidates {
    /// A small layer may hold this much more, which is mostly padding.
    const SLACK_BYTES: usize = 2 << 10;
    /// What another format must gain, in the sum of the worst and the mean slowdown, to be worth packing and holding.
    const LEAST_GAIN: f32 = 0.04;
    let rows = if request.is_linear { ANY_ROWS } else { &[MANY_ROWS] };
    let budget = request.given_bytes.saturating_mul(2).saturating_add(SLACK_BYTES);
    let smallest = candidates.iter().flatten().map(|it| it.size.bytes).min();
    let fits = |set: &Candidates| {
        let bytes = set.iter().flatten().map(|it| it.size.bytes).fold(0, usize::saturating_add);
        match set.iter().flatten().count() {
            0 => false,
            1 => bytes <= budget || !is_automatic || Some(bytes) == smallest,
            _ => bytes <= budget,
        }
    };
    let time = |set: &Candidates, rows| set.iter().flatten().map(|it| it.time.at(rows)).fold(f32::INFINITY, f32::min);
    let score = |set: &Candidates| {
        let loses_to_dense = is_automatic && rows.iter().any(|&rows| time(set, rows) > 1.0);
        let slowdowns = rows.iter().map(|&rows| time(set, rows) / time(&candidates, rows));
        let worst = slowdowns.clone().fold(1.0, f32::max);
        let mean = slowdowns.sum::<f32>() / rows.len() as f32;
        (loses_to_dense, worst + mean + LEAST_GAIN * set.iter().flatten().count() as f32)
    };
    // Most weights have too few zeros for any sparse format. They skip the search, which would slow preparing a small
    // layer.
    if let Some(dense) = candidates[0].filter(|it| it.size.bytes <= budget)
        && rows.iter().all(|&rows| time(&candidates, rows) >= 1.0)
    {
        return std::array::from_fn(|place| (place == 0).then_some(dense));
    }
    let sets = (1..1usize << FORMATS)
        .filter(|set| (0..FORMATS).all(|place| set >> place & 1 == 0 || candidates[place].is_some()))
        .map(|set| std::array::from_fn(|place| candidates[place].filter(|_| set >> place & 1 == 1)));
    let scored = sets.filter(fits).map(|set| (score(&set), set));
    scored.min_by(|(a, _), (b, _)| a.0.cmp(&b.0).then(a.1.total_cmp(&b.1))).map_or(candidates, |(_, set)| set)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::formats::layer::{Conversion, Layer};
    use crate::formats::source::{PerChannel, RawWeights};
    use crate::ops::linear::Linear;
    use crate::testing::{Random, Values};
    use crate::view::{Element, Layout};

    #[test]
    fn amx_keeps_many_rows_dense_up_to_very_many_zeros() {
        static AMX: Level = Level::modelled::<true>();
        let (layout, zero_points) = (Layout::dense(Element::I8, true, [768, 768]), PerChannel::uniform(0));
        let conversion = Conversion {
            bias: &[],
            scales: PerChannel::uniform(1.0),
            activation: Default::default(),
            output: Element::I32,
            output_scale: 1.0,
            output_zero_point: 0,
            round_away: false,
            is_dynamic: false,
        };
        let layer = Layer::new((Element::U8, 0), (&layout, zero_points), conversion, 768);
        let formats = |percent_nonzero| {
            let values = Values::sparse(&mut Random(1), Element::I8, 768 * 768, percent_nonzero, 0);
            let weights = RawWeights { bytes: &values, layout, zero_points };
            let linear = Linear::new(&AMX, &layer, (&weights, 768 * 768), Strategy::Auto, Default::default()).unwrap();
            [1, 100].map(|rows| linear.format_for(rows) == Format::Dense)
        };
        assert_eq!([100, 25, 2].map(formats), [[true, true], [false, true], [false, false]]);
    }
}

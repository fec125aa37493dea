//! An operator's weights in one or more formats, of which each run takes the fastest.

use super::choice::{FORMATS, Strategy, Time, choose};
use crate::error::Result;
use crate::formats::layer::{Layer, OwnedLayer};
use crate::formats::{PackedWeights, Products, Request, dense};
use crate::levels::Level;
use crate::os::Threads;
use crate::tasks::Path;

struct TimedWeights {
    weights: Box<dyn PackedWeights>,
    time: Time,
}

/// A layer with its own copies of everything.
pub struct Prepared {
    pub level: &'static Level,
    pub layer: OwnedLayer,
    /// The dense format, if it is kept, is the first.
    first: TimedWeights,
    others: [Option<TimedWeights>; FORMATS - 1],
}

impl Prepared {
    /// Chooses the formats, and packs the weights into them.
    pub fn new(level: &'static Level, request: &Request, strategy: Strategy) -> Result<Prepared> {
        let mut packed = choose(level, request, strategy)?.into_iter().flatten().map(|candidate| {
            let weights = match candidate.sparse {
                Some(format) => format.pack(request, candidate.size),
                None => dense::pack(&level.dense, request),
            };
            weights.map(|weights| TimedWeights { weights, time: candidate.time })
        });
        let first = packed.next().expect("some format is kept")?;
        let mut others = [const { None }; _];
        for other in &mut others {
            *other = packed.next().transpose()?;
        }
        Ok(Prepared { level, layer: OwnedLayer::new(request.layer)?, first, others })
    }

    /// Wraps weights that have only one format.
    pub fn of(level: &'static Level, layer: &Layer, weights: Box<dyn PackedWeights>) -> Result<Prepared> {
        let first = TimedWeights { weights, time: Time::DENSE };
        Ok(Prepared { level, layer: OwnedLayer::new(layer)?, first, others: [const { None }; _] })
    }

    /// Returns the weights that a run of so many rows reads.
    #[inline]
    pub fn weights_for(&self, rows: usize) -> &dyn PackedWeights {
        let faster = |best: &TimedWeights, other: &TimedWeights| other.time.at(rows) < best.time.at(rows);
        let others = self.others.iter().map_while(Option::as_ref);
        &*others.fold(&self.first, |best, other| if faster(best, other) { other } else { best }).weights
    }

    /// Returns the first format's weights, which are the dense ones if those are kept.
    #[inline(always)]
    pub fn first(&self) -> &dyn PackedWeights {
        &*self.first.weights
    }

    /// The bits in the operands that the dense format multiplies, or would multiply.
    pub fn multiply_bits(&self) -> u32 {
        let plain = self.level.dense.get(self.layer.bare.input.is_float(), false);
        self.first().multiply_bits().unwrap_or(32 / plain.packing.kr() as u32)
    }

    pub fn bytes(&self) -> usize {
        let all = self.others.iter().flatten().chain([&self.first]);
        self.layer.bytes() + all.map(|packed| packed.weights.bytes()).sum::<usize>()
    }

    /// `layer` is a view of this operator's layer, and the products have the layout that it was prepared for.
    #[inline(always)]
    pub fn run(&self, threads: &Threads, layer: &Layer, products: Products) -> Result<Path> {
        if products.outputs.is_empty() {
            return Ok("empty");
        }
        self.weights_for(products.outputs.matrices.rows).multiply(threads, layer, products)
    }
}

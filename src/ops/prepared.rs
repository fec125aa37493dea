//! An operator's weights in one or more formats, of which each run takes the fastest.

use super::choice::{FORMATS, MANY_ROWS, Strategy, choose};
use crate::error::Result;
use crate::formats::layer::{Layer, OwnedLayer};
use crate::formats::{PackedWeights, Products, Request, dense};
use crate::levels::Level;
use crate::os::Threads;
use crate::tasks::Path;

/// A layer with its own copies of everything.
pub struct Prepared {
    pub level: &'static Level,
    pub layer: OwnedLayer,
    /// The dense format, if it is kept, is the first.
    first: Box<dyn PackedWeights>,
    others: [Option<Box<dyn PackedWeights>>; FORMATS - 1],
    /// For each number of rows, the fastest format: 0 for `first`, and otherwise one more than its place in `others`.
    fastest: [u8; MANY_ROWS + 1],
}

impl Prepared {
    /// Chooses the formats, and packs the weights into them.
    pub fn new(level: &'static Level, request: &Request, strategy: Strategy) -> Result<Prepared> {
        let kept = choose(level, request, strategy)?;
        let mut packed = kept.iter().flatten().map(|candidate| match candidate.sparse {
            Some(format) => format.pack(request, candidate.size),
            None => dense::pack(&level.dense, request),
        });
        let mut prepared = Prepared::of(level, request.layer, packed.next().expect("some format is kept")?)?;
        for other in &mut prepared.others {
            *other = packed.next().transpose()?;
        }
        if prepared.others[0].is_some() {
            prepared.fastest = std::array::from_fn(|rows| {
                let times = kept.iter().flatten().map(|candidate| candidate.time.at(rows)).enumerate();
                times.min_by(|a, b| a.1.total_cmp(&b.1)).map_or(0, |(place, _)| place as u8)
            });
        }
        Ok(prepared)
    }

    /// Wraps weights that have only one format.
    pub fn of(level: &'static Level, layer: &Layer, weights: Box<dyn PackedWeights>) -> Result<Prepared> {
        Ok(Prepared {
            level,
            layer: OwnedLayer::new(layer)?,
            first: weights,
            others: [const { None }; _],
            fastest: [0; _],
        })
    }

    /// Returns the weights that a run of so many rows reads.
    #[inline]
    pub fn weights_for(&self, rows: usize) -> &dyn PackedWeights {
        match self.fastest[rows.min(MANY_ROWS)] {
            0 => self.first(),
            place => self.others[usize::from(place) - 1].as_deref().expect("the fastest format is kept"),
        }
    }

    /// Returns the first format's weights, which are the dense ones if those are kept.
    #[inline(always)]
    pub fn first(&self) -> &dyn PackedWeights {
        &*self.first
    }

    /// The bits in the operands that the dense format multiplies, or would multiply.
    pub fn multiply_bits(&self) -> u32 {
        let plain = self.level.dense.get(self.layer.bare.input.is_float(), false);
        self.first().multiply_bits().unwrap_or(32 / plain.packing.kr() as u32)
    }

    pub fn bytes(&self) -> usize {
        let all = self.others.iter().flatten().chain([&self.first]);
        self.layer.bytes() + all.map(|packed| packed.bytes()).sum::<usize>()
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

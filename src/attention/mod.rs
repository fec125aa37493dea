//! Scaled dot-product attention, with an online softmax.
//!
//! A *row* is one query of one head, and a *panel* is a few rows that read the same keys. A task passes its panels over
//! one block of keys after another. Each step multiplies the rows by the keys, turns those logits into softmax weights,
//! and adds the weighted values to each row's running state. With many rows, a block is widened to f32 once and
//! multiplied by the dense micro-kernel. With a few rows, the keys and values are read in place.
//!
//! Panels, blocks and the splits of the keys follow from the problem alone. Threads only change which panels share a
//! task, so they change no bit of the result.

mod kernels;
mod pass;
mod plan;
mod task;
mod tensor;
#[cfg(test)]
mod tests;

pub use kernels::Kernels;
pub use tensor::{Storage, Tensor};

use crate::error::Result;
use crate::formats::dense::kernels::MicroKernels;
use crate::os::Threads;
use crate::tasks::Path;
use crate::view::Unaligned;
use pass::AttentionPass;
use plan::Plan;
use std::ops::Range;

/// The longest head, of keys or of values, that the scratch is planned for.
pub const MOST_CHANNELS: usize = 576;

/// Which keys a query sees, by its position among them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Causal {
    /// A query may see every key.
    #[default]
    None,
    /// Query `i` is at position `i + offset`, and sees no later key.
    FromStart,
    /// The last query is at the position of its item's last key, plus the offset. No query sees a key after its own
    /// position.
    FromEnd,
}

/// A call whose arguments have been checked. It has at least one row.
pub struct Problem<'a> {
    pub queries: Tensor<'a>,
    pub keys: Tensor<'a>,
    pub values: Tensor<'a>,
    pub output: Tensor<'a, true>,
    pub mask: Option<Tensor<'a>>,
    /// The number of keys of each item. It is empty if all items have every key.
    pub key_lengths: &'a [Unaligned<i64>],
    /// The logit of each query head's attention sink. It is empty if there are no sinks.
    pub sinks: &'a [Unaligned<f32>],
    pub scale: f32,
    pub soft_cap: Option<f32>,
    pub causal: Causal,
    pub causal_offset: i64,
    /// The length of the sliding window, or 0 if there is none.
    pub window: usize,
    pub masked_row_value: f32,
}

/// The keys that an item's queries see, before any mask: query `i` sees the `window` keys below `first_end + i`.
#[derive(Clone, Copy)]
struct Band {
    first_end: i64,
    window: i64,
    keys: usize,
}

impl Band {
    /// Returns the keys that any of these queries sees.
    #[inline(always)]
    fn of(&self, queries: Range<usize>) -> Range<usize> {
        let within = |key: i64| key.max(0).min(self.keys as i64) as usize;
        within(self.first_end + queries.start as i64 - self.window)..within(self.first_end + queries.end as i64 - 1)
    }

    /// Whether each of the first so many queries sees every key.
    #[inline(always)]
    fn is_full(&self, queries: usize) -> bool {
        self.first_end >= self.keys as i64 && self.first_end + queries as i64 - 1 <= self.window
    }

    /// Returns the same band, with queries counted from `first_query` and keys from the start of `keys`.
    #[inline(always)]
    fn block(&self, first_query: usize, keys: &Range<usize>) -> Band {
        Band { first_end: self.first_end + first_query as i64 - keys.start as i64, keys: keys.len(), ..*self }
    }
}

impl Problem<'_> {
    fn band(&self, item: usize) -> Band {
        /// This window is longer than any position and offset can reach.
        const ENDLESS: i64 = 1 << 40;
        let keys = self.key_lengths.get(item).map_or(self.keys.tokens(), |length| length.get() as usize);
        let first_position = match self.causal {
            Causal::None => keys as i64,
            Causal::FromStart => self.causal_offset,
            Causal::FromEnd => keys as i64 - self.queries.tokens() as i64 + self.causal_offset,
        };
        Band {
            first_end: first_position + 1,
            window: if self.window == 0 { ENDLESS } else { self.window as i64 },
            keys,
        }
    }

    /// Computes the output, and returns the name of the path.
    pub fn run(&self, kernels: &Kernels, dense: &MicroKernels, threads: &Threads) -> Result<Path> {
        let plan = Plan::new(self, kernels.lanes(), threads);
        let pass = |is_careful| AttentionPass { problem: self, plan: &plan, kernels, dense, is_careful };
        // A weight of zero does not hide NaN or infinity in a masked key or value, and checking for them would slow
        // every call. So a second, careful pass runs only if one has reached the output. It gives the same bits for the
        // other rows.
        if !pass(false).run(threads)? {
            pass(true).run(threads)?;
        }
        Ok(if plan.reads_keys_in_place { "in place" } else { "dense" })
    }
}

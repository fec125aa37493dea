//! One pass over the whole problem. It runs the tasks, merges their splits of the keys, and writes the output.

use super::kernels::Kernels;
use super::plan::{Panel, Plan};
use super::task::Task;
use super::{MOST_CHANNELS, Problem};
use crate::error::Result;
use crate::formats::dense::kernels::MicroKernels;
use crate::isa::MAX_LANES;
use crate::os::{Threads, with_staging};
use crate::view::{Batch, Element, Layout};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// What all tasks share.
#[derive(Clone, Copy)]
pub struct AttentionPass<'a> {
    pub problem: &'a Problem<'a>,
    pub plan: &'a Plan,
    pub kernels: &'a Kernels,
    pub dense: &'a MicroKernels,
    /// Whether masked keys and values are checked for NaN and infinity.
    pub is_careful: bool,
}

impl AttentionPass<'_> {
    /// Writes the whole output, and tells whether all that it computed is finite.
    pub fn run(&self, threads: &Threads) -> Result<bool> {
        let plan = self.plan;
        let is_finite = AtomicBool::new(true);
        let run_tasks = |partial_states: Option<&Batch<true>>| {
            threads.run(plan.threads, plan.tasks, |index, scratch| {
                if !Task::new(self, plan.assignment(index), scratch).run(partial_states) {
                    is_finite.store(false, Relaxed);
                }
            })
        };
        if plan.splits == 1 {
            run_tasks(None)?;
            return Ok(is_finite.into_inner());
        }
        with_staging(|mut staging| {
            let count = plan.panels * plan.splits;
            let floats = plan.panel_floats();
            let states = &mut staging.take::<f32>(count * floats)[..count * floats];
            run_tasks(Some(&Batch::new((&mut *states).into(), Layout::dense(Element::F32, true, [1, floats]), count)))?;
            Ok(self.merge_splits(states))
        })?
    }

    /// Joins the states of each panel's splits in their order, and writes the output. Tells whether it is finite.
    fn merge_splits(&self, states: &mut [f32]) -> bool {
        let plan = self.plan;
        let mut is_finite = true;
        for (number, splits) in states.chunks_exact_mut(plan.splits * plan.panel_floats()).enumerate() {
            let panel = plan.numbered_panel(number);
            let (first, others) = splits.split_at_mut(plan.panel_floats());
            let first = &mut first[..panel.rows() * plan.state.floats()];
            for other in others.chunks_exact(plan.panel_floats()) {
                (self.kernels.merge)(plan.state, first, other);
            }
            // SAFETY: the tasks wrote no output, and they are over.
            is_finite &= unsafe { self.write(&panel, first) };
        }
        is_finite
    }

    /// Turns a panel's states into its output, and tells whether that is finite.
    ///
    /// # Safety
    /// No other thread writes this panel.
    pub unsafe fn write(&self, panel: &Panel, states: &mut [f32]) -> bool {
        if !self.problem.sinks.is_empty() {
            self.add_sinks(panel, states);
        }
        let output = self.problem.output.rows(panel.item, panel.heads.clone(), panel.queries.clone());
        // SAFETY: the output does not overlap itself, so these rows are this panel's alone.
        unsafe { (self.kernels.normalize)(self.plan.state, states, self.problem.masked_row_value, &output) }
    }

    #[inline(never)]
    fn add_sinks(&self, panel: &Panel, states: &mut [f32]) {
        let state = self.plan.state;
        let mut sink = [0.0; MOST_CHANNELS + 2 * MAX_LANES];
        let mut rows = states.chunks_exact_mut(state.floats());
        for logit in &self.problem.sinks[panel.heads.clone()] {
            state.set_sink(&mut sink, logit.get());
            for row in rows.by_ref().take(panel.queries.len()) {
                (self.kernels.merge)(state, row, &sink);
            }
        }
    }
}

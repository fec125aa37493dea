//! The numbers that were fitted to measurements. `cargo bench --bench fit` measures them again on the host.
#![allow(missing_docs)]

use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

pub struct Fitted {
    pub name: &'static str,
    /// The CPUs that it was measured on.
    pub cpus: &'static str,
    bits: AtomicU32,
}

impl Fitted {
    #[inline(always)]
    pub fn get(&self) -> f32 {
        f32::from_bits(self.bits.load(Relaxed))
    }

    /// Only for fitting, and never during a call.
    pub fn set(&self, value: f32) {
        self.bits.store(value.to_bits(), Relaxed);
    }
}

macro_rules! fitted {
    ($($cpus:literal { $($(#[$doc:meta])* $name:ident = $value:literal;)+ })+) => {
        $($(
            $(#[$doc])*
            pub static $name: Fitted = Fitted { name: stringify!($name), cpus: $cpus, bits: AtomicU32::new(f32::to_bits($value)) };
        )+)+
        pub static ALL: &[&Fitted] = &[$($(&$name,)+)+];
    };
}

// Costs are in cycles. A "pass" is a vector's trip through a pipe, of which Zen 4 needs two for 512 bits.
fitted! {
    "Zen 3 (AVX2), Zen 4 and Zen 5 (AVX-512)" {
        /// The least work for each thread. Handing over less costs more in cache misses than it saves.
        CYCLES_PER_THREAD = 25_000.0;
        /// Groups of a channels-last convolution are joined up to this many channels.
        JOINED_GROUP_CHANNELS = 16.0;
        /// The fewest non-zeros in a row of a sparse panel that repay fitting the panel in L1.
        FEWEST_FLOATS_FOR_L1 = 4.0;
        /// A line of bytes feeds four times the arithmetic, so L2 nearly keeps up.
        FEWEST_BYTES_FOR_L1 = 64.0;
        /// How often the sparse tile must use each line of a panel, on average, to repay copying it.
        FEWEST_USES_TO_PACK = 3.0;

        DENSE_PER_PASS = 0.55;
        /// The share of L2 in which weights stay from run to run.
        DENSE_L2_SHARE = 0.75;
        DENSE_L2_PASSES_PER_CYCLE = 0.8;
        DENSE_L3_VECTORS_PER_CYCLE = 0.25;
        DENSE_L3_BYTES_PER_CYCLE = 10.0;
        EXPANDING_PER_ENTRY = 1.5;
        EXPANDING_PER_PASS = 4.0;

        /// For each entry of the sparse tile. A float's cost is that of a wide tile or a narrow one, whichever is more.
        PANEL_FLOAT_PER_VECTOR = 0.2;
        PANEL_FLOAT_PER_PASS = 0.72;
        PANEL_NARROW_FLOAT_FIXED = 1.4;
        PANEL_NARROW_FLOAT_PER_PASS = 0.48;
        PANEL_PAIRS_PER_PANEL = 1.2;
        PANEL_PAIRS_PER_PASS = 0.38;
        PANEL_QUADS_PER_PANEL = 1.25;
        PANEL_QUADS_PER_PASS = 0.19;
        /// For each pass of a line that is packed, and of a row that is written.
        PANEL_LINE = 1.5;
        PANEL_LINE_TRANSPOSED = 4.0;
        PANEL_ROW = 1.0;
        PANEL_ROW_TRANSPOSED = 5.0;
        /// How much longer a vector of bytes takes to pack than one of floats.
        PANEL_BYTE_LINE_FACTOR = 1.5;
        PANEL_ROW_START = 12.0;
        PANEL_FIXED = 300.0;

        VECTOR_GATHER_PER_ENTRY = 0.8;
        VECTOR_LOOK_UP_PER_ENTRY = 0.24;
        VECTOR_ROW_START = 16.0;
        VECTOR_FIXED = 100.0;

        /// For each vector of depthwise outputs.
        STENCIL_PER_TAP = 0.75;
        STENCIL_PER_VECTOR = 5.0;
        /// How much more the borders' tests slow the scalar loop than gathering patches slows the tile.
        SCALAR_CONV_FACTOR = 2.0;
        /// For each column with entries, in each eight rows of the scalar loop.
        SCALAR_COLUMN_START = 4.0;
    }
    "Zen 3 (AVX2)" {
        /// The most rows for which the tile widens narrow weights itself. More rows share a widened copy.
        MOST_ROWS_TO_WIDEN_IN_TILE = 24.0;
        /// The share of the shorter of arithmetic and reading the weights that is not hidden behind the other.
        UNHIDDEN_SHARE = 0.16;
        /// The weights that stay in a shared L3 from run to run, and what each byte beyond costs more.
        KEPT_L3_BYTES = 4_000_000.0;
        MEMORY_PER_BYTE = 0.04;
        /// What widening narrow weights costs, in rows.
        DENSE_WIDENING_ROWS = 0.7;
        DENSE_FIXED = 280.0;

        /// The steps that sorting must save for each channel.
        WINDOW_STEPS_TO_SORT = 1.0;

        /// For each step of the window tile: in each tile of rows, and for each instruction of each row.
        WINDOW_STEP = 0.75;
        WINDOW_PER_BYTE_INSTRUCTION = 0.28;
        WINDOW_PER_FLOAT_INSTRUCTION = 0.47;
        /// For each vector of channels: in each tile of rows, and in each row.
        WINDOW_VECTOR_START = 6.0;
        WINDOW_VECTOR_ROW = 1.1;
        WINDOW_UNSORT_PER_OUTPUT = 0.85;
        /// For each word of an input, and of an output, whose lines are channels.
        WINDOW_TRANSPOSE_PER_WORD = 0.6;
        WINDOW_FIXED = 450.0;

        /// For each entry of the bundle tile, in each panel and for each pass.
        BUNDLE_ENTRY = 0.78;
        BUNDLE_PER_PASS = 0.51;
        /// For each bundle, likewise.
        BUNDLE_START = 5.0;
        BUNDLE_START_PER_PASS = 2.6;
    }
    "Zen 5 (AVX-512)" {
        /// For each piece of a patch that is gathered, and each vector of it.
        GATHER_PER_RUN = 4.0;
        GATHER_PER_VECTOR = 2.5;
    }
    "Ice Lake (AVX-512)" {
        /// Intel runs all 512-bit work on the two ports that multiply, and its outer caches are slower. So nearly all but
        /// a bare multiply-add takes this much longer than on AMD.
        CROWDING_ON_INTEL = 1.45;
    }
    "Skylake (AVX-512)" {
        /// Intel's L2 nearly keeps up with the tile, and starting a row takes longer there.
        FEWEST_FLOATS_FOR_L1_ON_INTEL = 18.0;
        /// Aligned lines that lie close together gain little from a copy that would not fit L1 either.
        FEWEST_USES_TO_PACK_CLOSE_LINES = 64.0;
    }
}

//! Measures the numbers of `src/engine/tuning/fitted.rs` again on this host, and prints them beside today's. It changes
//! no file. `SPARQ_ISA` caps the level.
//!
//! A number that moves a linear layer's estimate is fitted to timed layers. Any other is swept on its row of `PROBES`.

use std::{ffi::CStr, hint::black_box, rc::Rc, time::Instant};

use sparq::Strategy::{self, Auto, Dense, Only};
use sparq::ffi::{csc::*, library::*};
use sparq::{Context, Conv, ConvLayout, ConvShape, FITTED, Fitted, Format, Layer, Linear, Scalar, bf16};

/// The weights' type. Int8 is u8 times i8 into i32.
#[derive(Clone, Copy)]
enum Type {
    F32,
    Bf16,
    Int8,
}
use Type::*;

type Job = Box<dyn FnMut()>;
type Probe = fn() -> Vec<Job>;

/// The grid: outputs and inputs, from well inside L1 to beyond L3's share; rows; and the sparse layers' percentages of zeros.
const SHAPES: [[usize; 2]; 9] =
    [[32, 64], [256, 64], [48, 768], [256, 256], [128, 1024], [1000, 200], [640, 640], [1000, 1536], [2560, 1280]];
const ROWS: [usize; 8] = [1, 2, 4, 8, 16, 32, 64, 128];
const ZEROS: [u64; 4] = [50, 75, 90, 97];

const COMPRESSED: Strategy = Only(Format::Compressed);
const SPARSE: [Strategy; 3] = [COMPRESSED, Only(Format::Windows), Only(Format::Bundles)];

/// Numbers, and calls on both sides of the choice that they make.
const PROBES: &[(&[&str], Probe)] = &[
    (&["CYCLES_PER_THREAD"], || [2, 4, 8, 16, 32, 64].map(|rows| linear(F32, Dense, [rows, 256, 256], 0, 0)).into()),
    (&["JOINED_GROUP_CHANNELS"], || [2, 4, 8, 16].map(grouped).into()),
    (&["FEWEST_FLOATS_FOR_L1", "FEWEST_FLOATS_FOR_L1_ON_INTEL"], || {
        [80, 90, 95, 98, 99].map(|zeros| linear(F32, COMPRESSED, [64, 512, 2048], zeros, 1)).into()
    }),
    (&["FEWEST_BYTES_FOR_L1"], || {
        [50, 80, 90, 95, 98].map(|z| linear(Int8, COMPRESSED, [128, 512, 4096], z, 1)).into()
    }),
    (&["FEWEST_USES_TO_PACK"], || {
        [8, 16, 32, 64, 128].map(|outputs| planes(COMPRESSED, [784, outputs, 256], 90)).into()
    }),
    (&["FEWEST_USES_TO_PACK_CLOSE_LINES"], || {
        [88, 95, 98].map(|zeros| planes(COMPRESSED, [64, 512, 1024], zeros)).into()
    }),
    (&["MOST_ROWS_TO_WIDEN_IN_TILE"], || {
        let both = |rows| [Bf16, Int8].map(|weights| linear(weights, Dense, [rows, 512, 512], 0, 1));
        [6, 12, 24, 48, 96].into_iter().flat_map(both).collect()
    }),
    (&["PANEL_LINE", "PANEL_ROW"], || {
        [[196, 16, 256], [196, 256, 16]].into_iter().flat_map(|it| [50, 65, 80].map(|z| planes(Auto, it, z))).collect()
    }),
    (&["EXPANDING_PER_ENTRY", "EXPANDING_PER_PASS"], || [0, 30, 50, 70, 85].map(|z| csc([128, 256, 256], z)).into()),
    (&["SCALAR_COLUMN_START"], || [1, 2, 4, 8, 16].map(|rows| csc([rows, 128, 128], 98)).into()),
];
/// Today's value comes first.
const MULTIPLES: [f32; 7] = [1.0, 0.5, 2.0, 0.25, 4.0, 0.125, 8.0];
/// A ratio of times below this is taken for noise.
const NOISE: f32 = 1.03;

/// Pseudo-random weights, of which about `zeros` percent are zero.
fn weights(count: usize, zeros: u64) -> Vec<i8> {
    let states = std::iter::successors(Some(1u64), |state| Some(state.wrapping_mul(6364136223846793005)));
    states.take(count).map(|state| if (state >> 32) % 100 < zeros { 0 } else { (state >> 56) as i8 | 1 }).collect()
}

fn with_layer<T>(kind: Type, strategy: Strategy, weights: &[i8], prepare: impl Fn(&Layer) -> sparq::Result<T>) -> T {
    let floats = weights.iter().map(|&weight| f32::from(weight));
    let prepare = |layer: Layer| prepare(&layer.strategy(strategy)).unwrap();
    match kind {
        F32 => prepare(Layer::new::<f32, _, f32>(&floats.collect::<Vec<_>>())),
        Bf16 => prepare(Layer::new::<f32, _, f32>(&floats.map(bf16::from_f32).collect::<Vec<_>>())),
        Int8 => prepare(Layer::new::<u8, _, i32>(weights)),
    }
}

/// Gives `call` an input and an output of these sizes, each at the start of a cache line.
fn job<I: Scalar + From<u8>, O: Scalar + From<u8>>(sizes: [usize; 2], call: impl Fn(&[I], &mut [O]) + 'static) -> Job {
    let (input, mut output) = (vec![I::from(1); sizes[0] + 64], vec![O::from(0); sizes[1] + 64]);
    let (from, to) = (input.as_ptr().align_offset(64), output.as_ptr().align_offset(64));
    Box::new(move || call(&input[from..][..sizes[0]], &mut output[to..][..sizes[1]]))
}

fn run(layer: Rc<Linear>, kind: Type, rows: usize, threads: usize) -> Job {
    let (sizes, context) = ([rows * layer.in_features(), rows * layer.out_features()], Context::new(threads));
    match kind {
        Int8 => job::<u8, i32>(sizes, move |input, output| layer.run(&context, rows, input, output).unwrap()),
        _ => job::<f32, f32>(sizes, move |input, output| layer.run(&context, rows, input, output).unwrap()),
    }
}

fn prepare(kind: Type, strategy: Strategy, [outputs, inputs]: [usize; 2], zeros: u64) -> Rc<Linear> {
    Rc::new(with_layer(kind, strategy, &weights(outputs * inputs, zeros), |layer| Linear::new(layer, outputs, inputs)))
}

fn linear(kind: Type, strategy: Strategy, [rows, outputs, inputs]: [usize; 3], zeros: u64, threads: usize) -> Job {
    run(prepare(kind, strategy, [outputs, inputs], zeros), kind, rows, threads)
}

/// A 1 x 1 f32 convolution with the channels first.
fn planes(strategy: Strategy, [pixels, outputs, inputs]: [usize; 3], zeros: u64) -> Job {
    let shape = ConvShape::new(ConvLayout::Nchw, inputs, outputs, [1, 1]);
    let conv = with_layer(F32, strategy, &weights(outputs * inputs, zeros), |layer| Conv::new(layer, &shape));
    let sizes = [pixels * inputs, pixels * outputs];
    job::<f32, f32>(sizes, move |input, output| conv.run(&Context::default(), [1, 1, pixels], input, output).unwrap())
}

/// A 3 x 3 int8 convolution with the channels last, and so many of them in each group.
fn grouped(channels: usize) -> Job {
    let shape = ConvShape::new(ConvLayout::Nhwc, 128, 128, [3, 3]).groups(128 / channels).padding([1; 4]);
    let conv = with_layer(Int8, Dense, &weights(128 * 9 * channels, 0), |layer| Conv::new(layer, &shape));
    job::<u8, i32>([196 * 128; 2], move |from, to| conv.run(&Context::default(), [1, 14, 14], from, to).unwrap())
}

fn csc([rows, columns, depth]: [usize; 3], zeros: u64) -> Job {
    let (mut starts, mut entries) = (vec![0], (Vec::new(), Vec::new()));
    for column in weights(columns * depth, zeros).chunks(depth) {
        entries.extend((0u16..).zip(column.iter().copied()).filter(|&(_, value)| value != 0));
        starts.push(entries.0.len() as i32);
    }
    let (block, lda) = (sparq_block { row_start: 0, row_size: rows as _, col_start: 0, col_size: columns as _ }, depth);
    // SAFETY: the struct is numbers and pointers, which may be zero. Its arrays, A and C have the sizes given.
    job::<u8, i32>([rows * depth, rows * columns], move |a, c| unsafe {
        let mut b: sparq_csc = std::mem::zeroed();
        (b.struct_size, b.rows, b.columns) = (size_of::<sparq_csc>(), depth as _, columns as _);
        (b.column_starts, b.row_indices, b.values) = (starts.as_ptr(), entries.0.as_ptr(), entries.1.as_ptr());
        (b.row_index_count, b.value_count) = (entries.0.len(), entries.1.len());
        let status = sparq_csc_spmdm(&b, &block, a.as_ptr(), lda as _, false, c.as_mut_ptr(), columns as _);
        assert!(matches!(status, sparq_status::SPARQ_OK));
    })
}

/// The least seconds for a warm call, over a millisecond of short repeats.
fn seconds(job: &mut dyn FnMut()) -> f32 {
    let mut time = |calls: u32| {
        let start = Instant::now();
        (0..calls).for_each(|_| job());
        start.elapsed().as_secs_f32() / calls as f32
    };
    let mut least = time(1).min(time(1));
    let (calls, start) = ((20e-6 / least).clamp(1.0, 200.0) as u32, Instant::now());
    while start.elapsed().as_millis() < 1 {
        least = least.min(time(calls));
    }
    least
}

/// Cycles in a second, from a chain of additions that each wait for the last.
fn clock() -> f32 {
    const ADDITIONS: u32 = 100_000;
    let mut chain = || {
        let (mut sum, step) = (0usize, black_box(1));
        for _ in 0..ADDITIONS / 10 {
            for _ in 0..10 {
                sum = sum.wrapping_add(step);
                // SAFETY: there is no instruction. It only hides the sum from the optimiser.
                unsafe { std::arch::asm!("/* {0} */", inout(reg) sum, options(nomem, nostack)) };
            }
        }
    };
    ADDITIONS as f32 / (0..200).map(|_| seconds(&mut chain)).fold(f32::MAX, f32::min)
}

/// Coordinate descent, in ever finer ratios.
fn descend(numbers: &[&Fitted], loss: impl Fn() -> f32) {
    let mut least = loss();
    for step in [2.0, 1.4, 1.2, 1.1, 1.03, 1.01] {
        let mut improve = |number: &Fitted, ratio: f32| {
            let before = number.get();
            number.set(before * ratio);
            let now = loss();
            number.set(if now < least { before * ratio } else { before });
            (now < least).then(|| least = now).is_some()
        };
        while numbers.iter().filter(|number| improve(number, step) || improve(number, 1.0 / step)).count() > 0 {}
    }
}

/// The best multiple of the number on its probe, if the probe tells them apart, and a remark.
fn sweep(number: &Fitted) -> (Option<f32>, String) {
    let Some((_, probe)) = PROBES.iter().find(|(names, _)| names.contains(&number.name)) else {
        return (None, "no: it moves no estimate at this level, and has no probe".into());
    };
    let today = number.get();
    // Some numbers act when a layer is prepared, so each pass prepares its own. It compares times that are close together.
    let passes = [(); 15].map(|()| {
        let logs = MULTIPLES.map(|multiple| {
            number.set(today * multiple);
            let mut jobs = probe();
            jobs.iter_mut().map(|job| seconds(job).ln()).sum::<f32>() / jobs.len() as f32
        });
        logs.map(|log| (log - logs[0]).exp())
    });
    number.set(today);
    // A gain or a loss counts only as far as four passes in five show it.
    let sure = |mut ratios: [f32; 15]| (ratios.sort_by(f32::total_cmp), 1f32.clamp(ratios[3], ratios[11])).1;
    let ratios: Vec<f32> = (0..MULTIPLES.len()).map(|at| sure(passes.map(|pass| pass[at]))).collect();
    let least = ratios.iter().copied().fold(f32::MAX, f32::min);
    if ratios.iter().all(|&ratio| ratio < least * NOISE) {
        return (None, "no: its probe shows no sure change at any multiple".into());
    }
    let best = ratios.iter().position(|&ratio| ratio < least * NOISE).unwrap();
    (Some(today * MULTIPLES[best]), format!("swept: {:.2} of today's time", ratios[best]))
}

fn main() {
    for name in PROBES.iter().flat_map(|(names, _)| *names) {
        assert!(FITTED.iter().any(|number| number.name == *name), "PROBES names {name}, which is no fitted number");
    }
    let (hertz, mut grid) = (clock(), Vec::new());
    for (shape, kind) in SHAPES.into_iter().flat_map(|shape| [F32, Bf16, Int8].map(|kind| (shape, kind))) {
        for (strategy, zeros) in SPARSE.into_iter().flat_map(|it| ZEROS.map(|zeros| (it, zeros))).chain([(Dense, 0)]) {
            let layer = prepare(kind, strategy, shape, zeros);
            if strategy == Dense || strategy == Only(layer.info(1).format) {
                grid.extend(ROWS.map(|rows| (layer.clone(), kind, rows)));
            }
        }
    }
    // SAFETY: the name is a static C string.
    let level = unsafe { CStr::from_ptr(sparq_isa()) }.to_string_lossy();
    println!("Timing {} runs at {level}, with a clock of {:.2} GHz.\n", grid.len(), hertz / 1e9);

    let estimates = || grid.iter().map(|(layer, _, rows)| layer.estimated_cycles(*rows));
    let cycles = |at: usize| hertz * seconds(&mut run(grid[at].0.clone(), grid[at].1, grid[at].2, 1));
    let error = |timed: &[f32]| estimates().zip(timed).map(|(ours, timed)| (ours / timed).ln().powi(2)).sum::<f32>();
    let (today, unmoved): (Vec<f32>, Vec<f32>) = (FITTED.iter().map(|it| it.get()).collect(), estimates().collect());
    let moves = |number: &&Fitted| {
        let value = number.get();
        let moved = [0.25, 4.0].map(|ratio| (number.set(value * ratio), estimates().ne(unmoved.iter().copied())).1);
        number.set(value);
        moved.contains(&true)
    };
    let costs: Vec<&Fitted> = FITTED.iter().copied().filter(moves).collect();
    // Today's value counts as one more run, which holds a number that the runs say little about.
    let drift = || FITTED.iter().zip(&today).map(|(it, today)| (it.get() / today).ln().powi(2).max(0.0)).sum::<f32>();
    // The costs choose each sparse run's path, so the runs are timed again under the first fit.
    let errors = [(); 2].map(|()| {
        // Each run's least time over several passes, so that a busy moment spoils none.
        let pass = |least: Vec<f32>, _| (0..grid.len()).map(|at| least[at].min(cycles(at))).collect();
        let timed = (0..4).fold(vec![f32::MAX; grid.len()], pass);
        let before = error(&timed);
        descend(&costs, || error(&timed) + drift());
        [before, error(&timed)].map(|sum| (sum / grid.len() as f32).sqrt().exp())
    });

    println!("{:32} {:>9} {:>9}  {:57} Today's is from", "Number", "Today", "Measured", "At this level");
    for (number, today) in FITTED.iter().zip(&today) {
        let is_cost = costs.iter().any(|cost| cost.name == number.name);
        let (value, how) = if is_cost { (Some(number.get()), "fitted".into()) } else { sweep(number) };
        let value = value.map_or("-".into(), |value| format!("{value:.2}"));
        println!("{:32} {today:9.2} {value:>9}  {how:57} {}", number.name, number.cpus);
    }
    println!("\nEstimates are off by a factor (RMS) of {:.3} before, and {:.3} after.", errors[0][0], errors[1][1]);
}

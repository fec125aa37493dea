//! Prints this host's lines of the choice table in `src/ops/crossovers.rs`. It takes about half a minute, and `SPARQ_ISA`
//! caps the level.
//!
//! Each sparse format is timed beside the dense one, on one thread, at rising densities until it loses. CSR gains
//! least with many zeros, where it competes with the others, so its crossover is extrapolated from there.

use sparq::{Context, Format, Layer, Linear, Scalar, Strategy, f16};
use std::time::{Duration, Instant};

/// The row counts that stand for each column of the table. The worst of them counts.
const ROWS: [&[usize]; 6] = [&[1], &[2, 3], &[4, 6], &[8], &[16], &[32, 128]];
const DENSITIES: [f64; 12] = [0.005, 0.02, 0.04, 0.07, 0.12, 0.2, 0.3, 0.4, 0.5, 0.6, 0.75, 0.9];
/// Other shapes differ a little, so a format must win by this much.
const MARGIN: f64 = 1.04;
/// The bytes of dense weights that fit any L2, and of those that fit none.
const BYTES: [usize; 2] = [200 << 10, 4 << 20];

/// Bell-shaped weights, as trained ones are, of which this share is not zero.
fn weights(count: usize, density: f64) -> impl Iterator<Item = i8> {
    let mut state = 1u64;
    (0..count).map(move |_| {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        let bell = (4..8).map(|byte| i32::from((state >> (8 * byte)) as i8)).sum::<i32>() / 8;
        if f64::from((state >> 16) as u16) < density * 65536.0 { bell as i8 | 1 } else { 0 }
    })
}

/// The same as `load` in `src/ops/choice.rs`, in percent, for a square linear layer.
fn load(format: Format, bytes: usize, side: usize, element_bytes: usize) -> f64 {
    let entry = element_bytes + 1;
    let allowance = side * if format == Format::Windows { 16 + 2 * entry } else { (12 + 5) * entry };
    100.0 * (bytes + allowance) as f64 / (side * side * element_bytes) as f64
}

/// The time of the first operator over that of the second. They take turns, and each one's best run counts.
fn time_ratio<I: Scalar + From<u8>>(operators: [&Linear; 2], rows: usize) -> f64 {
    let input = vec![I::from(3); rows * operators[0].in_features()];
    let mut output = vec![0f32; rows * operators[0].out_features()];
    let (start, mut best) = (Instant::now(), [Duration::MAX; 2]);
    while start.elapsed() < Duration::from_millis(15) {
        for (operator, best) in operators.iter().zip(&mut best) {
            // The first run only brings the weights back into the cache.
            for _ in 0..3 {
                let start = Instant::now();
                operator.run(&Context::default(), rows, &input, &mut output).unwrap();
                *best = start.elapsed().min(*best);
            }
        }
    }
    best[0].div_duration_f64(best[1])
}

fn crossovers<I: Scalar + From<u8>, W: Scalar>(format: Format, bytes: usize, convert: fn(i8) -> W) -> [u8; 6] {
    let side = (bytes / size_of::<W>()).isqrt() / 96 * 96;
    // For each column: the last load at which the format won and its time there, and then the crossover.
    let (mut won, mut found) = ([(0.0, 0.0); 6], [None; 6]);
    for density in DENSITIES {
        let weights: Vec<W> = weights(side * side, density).map(convert).collect();
        let prepare =
            |strategy| Linear::new(&Layer::new::<I, W, f32>(&weights).strategy(strategy), side, side).unwrap();
        let (sparse, dense) = (prepare(Strategy::Only(format)), prepare(Strategy::Dense));
        let load = load(format, sparse.info(1).bytes, side, size_of::<W>());
        for column in 0..ROWS.len() {
            if found[column].is_some() {
                continue;
            }
            let time =
                ROWS[column].iter().map(|&rows| time_ratio::<I>([&sparse, &dense], rows)).fold(0.0, f64::max) * MARGIN;
            let (last_load, last_time) = won[column];
            if time > 1.0 {
                found[column] = Some(last_load + (load - last_load) * (1.0 - last_time) / (time - last_time));
            }
            won[column] = (load, time);
            if format == Format::Compressed && density == 0.12 && time < 1.0 {
                found[column] = Some(load / time);
            }
        }
        if found.iter().all(Option::is_some) {
            break;
        }
    }
    std::array::from_fn(|column| found[column].unwrap_or(won[column].0) as u8)
}

fn print_lines<I: Scalar + From<u8>, W: Scalar>(name: &str, formats: &[Format], convert: fn(i8) -> W) {
    for &format in formats {
        let [cached, streamed] = BYTES.map(|bytes| crossovers::<I, W>(format, bytes, convert));
        println!("    ({:5} {:11} {cached:3?}, {streamed:3?}),", format!("{name},"), format!("{format:?},"));
    }
}

fn main() {
    let formats = [Format::Compressed, Format::Windows, Format::Bundles];
    print_lines::<u8, i8>("Int8", &formats[..2], |weight| weight);
    print_lines::<f32, f32>("F32", &formats, f32::from);
    print_lines::<f32, f16>("Half", &formats, f16::from);
}

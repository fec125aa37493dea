//! Times each kernel through the C ABI, on one thread. A throughput "element" is an operation on a non-zero weight, two
//! per multiply-add, or in slicing an element of A. `SPARQ_ISA` caps the level.

use std::mem::{MaybeUninit, zeroed};
use std::ptr::{null, null_mut};
use std::time::Duration;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use sparq::ffi::{conv::*, csc::*, gemm::*, gemmlowp::*, layer::*, library::*, libxsmm::*, linear::*};

/// Rows of activations, outputs and depth: a large layer, a few rows, one row, and a tiny product.
const SHAPES: [[usize; 3]; 4] = [[128, 768, 768], [8, 768, 768], [1, 768, 768], [8, 16, 32]];

/// Pseudo-random bytes, of which about `zeros` percent are zero.
fn bytes(count: usize, zeros: u64) -> Vec<u8> {
    let mut state = 1u64;
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        if (state >> 32) % 100 < zeros { 0 } else { (state >> 56) as u8 | 1 }
    };
    (0..count).map(|_| next()).collect()
}

fn floats(bytes: &[u8]) -> Vec<f32> {
    bytes.iter().map(|&byte| f32::from(byte as i8) / 128.0).collect()
}

fn non_zeros(bytes: &[u8]) -> usize {
    bytes.iter().filter(|&&byte| byte != 0).count()
}

fn succeed(status: sparq_status) {
    assert!(matches!(status, sparq_status::SPARQ_OK));
}

fn time(criterion: &mut Criterion, kernel: &str, case: &str, elements: usize, mut call: impl FnMut()) {
    let mut group = criterion.benchmark_group(kernel);
    group.throughput(Throughput::Elements(elements as u64)).bench_function(case, |bencher| bencher.iter(&mut call));
}

/// Calls `run` with a name, the sizes and n x k weights, for each shape at each percentage of zeros.
fn each_product(zeros: &[u64], mut run: impl FnMut(&str, [usize; 3], &[u8])) {
    for [m, n, k] in SHAPES {
        for &zeros in zeros {
            run(&format!("{m}x{n}x{k}-{zeros}"), [m, n, k], &bytes(n * k, zeros));
        }
    }
}

/// A layer whose input, weights and output are all f32, or all i8.
fn layer<T>(weights: &[T]) -> sparq_layer {
    let dtype = || MaybeUninit::new(if size_of::<T>() == 1 { sparq_dtype::SPARQ_I8 } else { sparq_dtype::SPARQ_F32 });
    sparq_layer {
        struct_size: size_of::<sparq_layer>(),
        input_type: dtype(),
        weight_type: dtype(),
        output_type: dtype(),
        weights: weights.as_ptr().cast(),
        scales: &2e-4,
        scale_count: 1,
        output_scale: 1.0,
        // SAFETY: zero is the default of every field.
        ..unsafe { zeroed() }
    }
}

fn spmdm(criterion: &mut Criterion) {
    each_product(&[70, 90, 98], |case, [n, m, k], weights| {
        let (a, b, mut c) = (floats(weights), floats(&bytes(k * n, 0)), vec![0.0; m * n]);
        let (mut handle, mut slices, as_is) = (MaybeUninit::uninit(), null_mut(), b'N' as _);
        let (handle, a, b, c) = (handle.as_mut_ptr(), a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
        // SAFETY: A is m x k, B is k x n and C is m x n, and the handle is used between its init and its destroy.
        unsafe {
            libxsmm_spmdm_init(m as _, n as _, k as _, 1, handle, &mut slices);
            let slice = || {
                for block in 0..libxsmm_spmdm_get_num_createSparseSlice_blocks(handle) {
                    libxsmm_spmdm_createSparseSlice_fp32_thread(handle, as_is, a, slices, block, 0, 1);
                }
            };
            slice();
            time(criterion, "spmdm-slice", case, m * k, slice);
            time(criterion, "spmdm-compute", case, 2 * n * non_zeros(weights), || {
                for block in 0..libxsmm_spmdm_get_num_compute_blocks(handle) {
                    libxsmm_spmdm_compute_fp32_thread(
                        handle, as_is, as_is, &1.0, slices, b, as_is, &0.0, c, block, 0, 1,
                    );
                }
            });
            libxsmm_spmdm_destroy(handle);
        }
    });
}

fn qgemm(criterion: &mut Criterion) {
    each_product(&[0], |case, sizes @ [m, n, k], weights| {
        let (lhs, mut result) = (bytes(m * k, 0), vec![0; m * n]);
        let (lhs, rhs, result) = (lhs.as_ptr(), weights.as_ptr(), result.as_mut_ptr());
        time(criterion, "qgemm", case, 2 * m * n * k, || {
            let [m, n, k] = sizes.map(|size| size as i32);
            // SAFETY: the operands are m x k, n x k and m x n, and the scratch is never used.
            succeed(unsafe {
                sparq_meta_gemm_q8_strided(null_mut(), lhs, rhs, m, n, k, -125, -131, 0, 1, 12, result, n)
            });
        });
    });
}

fn sgemm(criterion: &mut Criterion) {
    each_product(&[0], |case, sizes @ [m, n, k], weights| {
        let (a, b, mut c) = (floats(&bytes(m * k, 0)), floats(weights), vec![0.0; m * n]);
        let (a, b, c) = (a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
        let rows = || MaybeUninit::new(sparq_major::SPARQ_ROW_MAJOR);
        time(criterion, "sgemm", case, 2 * m * n * k, || {
            let [m, n, k] = sizes.map(|size| size as i64);
            // SAFETY: the operands are unpadded, and m x k, k x n and m x n.
            succeed(unsafe {
                sparq_gemm_f32(null_mut(), 1, m, n, k, 1.0, a, rows(), k, 0, b, rows(), n, 0, 0.0, c, rows(), n, 0)
            });
        });
    });
}

fn csc(criterion: &mut Criterion) {
    each_product(&[70, 90, 99], |case, [m, n, k], weights| {
        let (mut starts, mut rows, mut values) = (vec![0], vec![], vec![]);
        for column in weights.chunks(k) {
            rows.extend((0..k as u16).filter(|&row| column[usize::from(row)] != 0));
            values.extend(column.iter().filter(|&&value| value != 0).map(|&value| value as i8));
            starts.push(values.len() as i32);
        }
        let b = sparq_csc {
            struct_size: size_of::<sparq_csc>(),
            rows: k as _,
            columns: n as _,
            column_starts: starts.as_ptr(),
            values: values.as_ptr(),
            value_count: values.len(),
            row_indices: rows.as_ptr(),
            row_index_count: rows.len(),
            tap_rows: null(),
            tap_columns: null(),
            tap_channels: null(),
            tap_count: 0,
        };
        let block = sparq_block { row_start: 0, row_size: m as _, col_start: 0, col_size: n as _ };
        let (a, mut c) = (bytes(m * k, 0), vec![0; m * n]);
        time(criterion, "csc", case, 2 * m * values.len(), || {
            // SAFETY: `b` points into live vectors, A is m x k and C is m x n.
            succeed(unsafe { sparq_csc_spmdm(&b, &block, a.as_ptr(), k as _, false, c.as_mut_ptr(), n as _) });
        });
    });
}

fn linear_of<T: Clone + Default>(criterion: &mut Criterion, kernel: &str, convert: impl Fn(&[u8]) -> Vec<T>) {
    each_product(&[0, 90], |case, [m, n, k], weights| {
        let (input, mut output, mut linear) = (convert(&bytes(m * k, 0)), vec![T::default(); m * n], null_mut());
        let (input, output) = (input.as_ptr().cast(), output.as_mut_ptr().cast());
        // SAFETY: the weights are n x k, the input m x k and the output m x n, all of the layer's type.
        unsafe {
            succeed(sparq_linear_create(&layer(&convert(weights)), n as _, k as _, &mut linear));
            time(criterion, kernel, case, 2 * m * non_zeros(weights), || {
                succeed(sparq_linear_run(linear, null_mut(), m as _, input, k as _, output, n as _));
            });
            sparq_linear_destroy(linear);
        }
    });
}

fn linear(criterion: &mut Criterion) {
    linear_of(criterion, "linear-f32", floats);
    linear_of(criterion, "linear-i8", <[u8]>::to_vec);
}

fn conv(criterion: &mut Criterion) {
    const SIDE: i64 = 56;
    const OUT_CHANNELS: i64 = 64;
    let pixels = (SIDE * SIDE) as usize;
    // Name, input channels, groups, kernel size and percentage of zeros. The padding keeps the image's size.
    for (name, in_channels, groups, kernel, zeros) in [
        ("stem", 3, 1, 7, 0),
        ("3x3", 64, 1, 3, 0),
        ("3x3-90", 64, 1, 3, 90),
        ("1x1", 256, 1, 1, 0),
        ("depthwise", 64, 64, 3, 0),
    ] {
        let weights = bytes((OUT_CHANNELS * in_channels / groups * kernel * kernel) as usize, zeros);
        let (input, mut output) = (bytes(in_channels as usize * pixels, 0), vec![0u8; OUT_CHANNELS as usize * pixels]);
        let (input, output) = (input.as_ptr().cast(), output.as_mut_ptr().cast());
        for (group, layout) in [("conv-nchw", sparq_layout::SPARQ_NCHW), ("conv-nhwc", sparq_layout::SPARQ_NHWC)] {
            let shape = sparq_conv_shape {
                struct_size: size_of::<sparq_conv_shape>(),
                layout: MaybeUninit::new(layout),
                in_channels,
                out_channels: OUT_CHANNELS,
                groups,
                kernel: [kernel; 2],
                stride: [1; 2],
                dilation: [1; 2],
                padding: [kernel / 2; 4],
            };
            let mut conv = null_mut();
            // SAFETY: the weights and both images have the sizes that `shape` and SIDE give.
            unsafe {
                succeed(sparq_conv_create(&layer(&weights), &shape, &mut conv));
                time(criterion, group, name, 2 * pixels * non_zeros(&weights), || {
                    succeed(sparq_conv_run(conv, null_mut(), 1, SIDE, SIDE, input, output));
                });
                sparq_conv_destroy(conv);
            }
        }
    }
}

criterion_group! {
    name = kernels;
    config = Criterion::default()
        .warm_up_time(Duration::from_millis(200))
        .measurement_time(Duration::from_secs(1))
        .sample_size(20);
    targets = spmdm, qgemm, sgemm, csc, linear, conv
}
criterion_main!(kernels);

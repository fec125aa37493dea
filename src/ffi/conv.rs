//! Convolution, prepared and one-shot, which also serves ExecuTorch's adapters.

use super::check::{Versioned, create, destroy, enumerator, guard, handle, not_null, read_sized};
use super::context::sparq_context;
use super::layer::{sparq_layer, sparq_operator_info};
use super::library::sparq_status;
use super::options::sparq_run_options;
use crate::api::{Conv, ConvLayout, ConvShape, RunOptions};
use crate::error::Result;
use crate::view::Memory;
use std::ffi::c_void;
use std::fmt::Error;
use std::mem::MaybeUninit;

/// The memory layout of a convolution's tensors. They are contiguous by default. Below, m is in_channels / groups.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum sparq_layout {
    /// Input `[n][c][h][w]`, weights `[oc][m][kh][kw]`, output `[n][oc][oh][ow]`.
    SPARQ_NCHW = 0,
    /// Input `[n][h][w][c]`, weights `[oc][kh][kw][m]`, output `[n][oh][ow][oc]`.
    SPARQ_NHWC,
    /// Like `SPARQ_NHWC` with a group for each input channel, and weights `[kh][kw][oc]`.
    SPARQ_NHWC_DEPTHWISE,
}

/// The geometry of a convolution. Each pair is height, then width. For a 1-D convolution, use a height of 1.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sparq_conv_shape {
    /// Set this to sizeof(sparq_conv_shape).
    pub struct_size: usize,
    pub layout: MaybeUninit<sparq_layout>,
    pub in_channels: i64,
    pub out_channels: i64,
    /// The number of groups. It is at least 1, and divides both `in_channels` and `out_channels`.
    pub groups: i64,
    /// The kernel's size. It is at least 1, as are the stride and the dilation.
    pub kernel: [i64; 2],
    pub stride: [i64; 2],
    pub dilation: [i64; 2],
    /// The padding at the top, left, bottom and right. It reads as the input's zero point. A negative number crops the
    /// input.
    pub padding: [i64; 4],
}

/// A prepared convolution, which runs on images of any size. It is immutable, so any number of threads may run it at
/// once.
pub struct sparq_conv(Conv);

// SAFETY: its fields are numbers.
unsafe impl Versioned for sparq_conv_shape {}

impl sparq_conv_shape {
    /// # Safety
    /// The pointer is null, or readable.
    unsafe fn read(shape: *const Self) -> Result<ConvShape> {
        // SAFETY: the struct is initialised to the size that it says.
        let (Self { in_channels, out_channels, groups, kernel, stride, dilation, padding, .. }, layout) = unsafe {
            let shape = read_sized("shape", shape)?;
            (
                shape,
                enumerator("layout", shape.layout, &[ConvLayout::Nchw, ConvLayout::Nhwc, ConvLayout::NhwcDepthwise])?,
            )
        };
        Ok(ConvShape { layout, in_channels, out_channels, groups, kernel, stride, dilation, padding })
    }
}

/// Computes the output's height and width for an input of `height` x `width`.
///
/// Each is (input + both paddings - dilation * (kernel - 1) - 1) / stride + 1. If the kernel does not fit in the padded
/// input, the call is refused.
///
/// # Safety
/// `shape` is null or readable. `out_height` and `out_width` are null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_conv_output_size(
    shape: *const sparq_conv_shape,
    height: i64,
    width: i64,
    out_height: *mut i64,
    out_width: *mut i64,
) -> sparq_status {
    // SAFETY: the shape is null or readable, and the results are written only if they are not null.
    guard(
        "sparq_conv_output_size",
        |f| write!(f, "height={height} width={width}"),
        || unsafe {
            let [height, width] = sparq_conv_shape::read(shape)?.output_of([height, width])?;
            not_null("out_height", out_height)?;
            not_null("out_width", out_width)?;
            out_height.write_unaligned(height as i64);
            out_width.write_unaligned(width as i64);
            Ok("query")
        },
    )
}

/// Creates a convolution and packs its weights. It copies all of the layer's arrays, so you may free them afterwards.
///
/// # Safety
/// The layer's arrays have the sizes that the shape implies, and `out` is null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_conv_create(
    layer: *const sparq_layer,
    shape: *const sparq_conv_shape,
    out: *mut *mut sparq_conv,
) -> sparq_status {
    // SAFETY: the structs are null or readable, and the layer's arrays are copied before this returns.
    unsafe {
        guard(
            "sparq_conv_create",
            |f| sparq_conv_shape::read(shape).map_err(|_| Error)?.describe(f, [0; 3]),
            || {
                create(out, || {
                    let shape = sparq_conv_shape::read(shape)?;
                    Conv::new(&sparq_layer::read(layer)?, &shape).map(sparq_conv)
                })
            },
        )
    }
}

/// Runs a convolution on `batch` images of `height` x `width`.
///
/// # Safety
/// `conv` and `context` are each null or live. The input and the output have the sizes that the shape implies, and do
/// not overlap.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_conv_run(
    conv: *const sparq_conv,
    context: *mut sparq_context,
    batch: i64,
    height: i64,
    width: i64,
    input: *const c_void,
    output: *mut c_void,
) -> sparq_status {
    // SAFETY: the handles are null or live, and the tensors have their sizes and do not overlap.
    unsafe {
        guard(
            "sparq_conv_run",
            |f| (*conv).0.shape.describe(f, [batch, height, width]),
            || {
                let (input, output) = (Memory::of_caller(input), Memory::of_caller(output));
                handle("conv", conv)?.0.run_on(
                    &sparq_context::get(context),
                    [batch, height, width],
                    input,
                    output,
                    &RunOptions::default(),
                )
            },
        )
    }
}

/// Like `sparq_conv_run`, with options. Only the residual and the strides apply to a convolution. `options` may be
/// null.
///
/// # Safety
/// As for `sparq_conv_run`. A residual has the same size as the output.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_conv_run_with(
    conv: *const sparq_conv,
    context: *mut sparq_context,
    batch: i64,
    height: i64,
    width: i64,
    input: *const c_void,
    output: *mut c_void,
    options: *const sparq_run_options,
) -> sparq_status {
    // SAFETY: the handles are null or live, and the tensors have their sizes. Only the residual may be the output.
    unsafe {
        guard(
            "sparq_conv_run_with",
            |f| (*conv).0.shape.describe(f, [batch, height, width]),
            || {
                let options = sparq_run_options::read(options, (output, None))?;
                let (input, output) = (Memory::of_caller(input), Memory::of_caller(output));
                handle("conv", conv)?.0.run_on(
                    &sparq_context::get(context),
                    [batch, height, width],
                    input,
                    output,
                    &options,
                )
            },
        )
    }
}

/// Runs a convolution once, straight from the layer's arrays, and keeps nothing.
///
/// It uses the dense format. With `SPARQ_STRATEGY_SPARSE` it instead creates an operator, runs it and frees it. Unlike
/// `sparq_conv_create`, it accepts any values for the scales.
///
/// # Safety
/// As for `sparq_conv_create` and `sparq_conv_run`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_conv_once(
    layer: *const sparq_layer,
    shape: *const sparq_conv_shape,
    context: *mut sparq_context,
    batch: i64,
    height: i64,
    width: i64,
    input: *const c_void,
    output: *mut c_void,
) -> sparq_status {
    // SAFETY: the structs and their arrays are readable, and the tensors have their sizes and do not overlap.
    unsafe {
        guard(
            "sparq_conv_once",
            |f| sparq_conv_shape::read(shape).map_err(|_| Error)?.describe(f, [batch, height, width]),
            || {
                let (shape, layer) = (sparq_conv_shape::read(shape)?, sparq_layer::read(layer)?);
                let (input, output) = (Memory::of_caller(input), Memory::of_caller(output));
                Conv::once(&layer, &shape, &sparq_context::get(context), [batch, height, width], input, output)
            },
        )
    }
}

/// Reports the convolution's weight format, the density of its weights, and the memory that it holds.
///
/// # Safety
/// The operator is null or live, and `out` is null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_conv_info(conv: *const sparq_conv, out: *mut sparq_operator_info) -> sparq_status {
    // SAFETY: the operator is null or live, and `out` has the size that it says.
    guard("sparq_conv_info", |_| Ok(()), || unsafe { sparq_operator_info::write(out, handle("conv", conv)?.0.info()) })
}

/// Frees a convolution. Passing null does nothing.
///
/// # Safety
/// The operator is null, or live and not in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_conv_destroy(conv: *mut sparq_conv) {
    // SAFETY: an operator comes from `create`.
    unsafe { destroy(conv) }
}

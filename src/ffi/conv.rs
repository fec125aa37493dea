//! Convolution, prepared and one-shot, which also serves ExecuTorch's adapters.

use super::check::{create, destroy, dimension, enumerator, guard, handle, not_null, read_sized, tensor};
use super::context::sparq_context;
use super::layer::{sparq_layer, sparq_operator_info};
use super::library::sparq_status;
use crate::error::{Result, require};
use crate::isa::Level;
use crate::matrix::Order;
use crate::ops::conv::{Conv, Dimension, Images, Shape};
use crate::ops::engines::{MANY_PIXELS, Strategy};
use crate::ops::layer::Layer;
use std::ffi::c_void;
use std::fmt;
use std::mem::MaybeUninit;

/// The order of a convolution's tensors, which have no gaps. m is in_channels / groups.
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

/// A convolution's geometry. Pairs are height, then width; a conv1d has a height of 1.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct sparq_conv_shape {
    /// sizeof(sparq_conv_shape).
    pub struct_size: usize,
    pub layout: MaybeUninit<sparq_layout>,
    pub in_channels: i64,
    pub out_channels: i64,
    /// At least 1, and a divisor of both numbers of channels.
    pub groups: i64,
    /// At least 1, like the stride and the dilation.
    pub kernel: [i64; 2],
    pub stride: [i64; 2],
    pub dilation: [i64; 2],
    /// Top, left, bottom, right. Padding reads as the input's zero point. A negative number crops.
    pub padding: [i64; 4],
}

/// A prepared convolution, for images of any size. It never changes, so any number of threads may run it at once.
pub struct sparq_conv(Conv, Checked);

/// A shape that has been checked.
#[derive(Clone, Copy)]
struct Checked {
    given: sparq_conv_shape,
    shape: Shape,
    depth: usize,
    weight_order: Order,
}

impl Checked {
    /// # Safety
    /// The pointer is null, or readable.
    unsafe fn new(shape: *const sparq_conv_shape) -> Result<Checked> {
        // SAFETY: the caller's promise.
        let given = unsafe { read_sized("shape", shape) }?;
        let layout = enumerator("layout", given.layout, 3)?;
        let (in_channels, out_channels) =
            (dimension("in_channels", given.in_channels)?, dimension("out_channels", given.out_channels)?);
        let groups = dimension("groups", given.groups)?;
        let divides = groups > 0 && in_channels % groups == 0 && out_channels % groups == 0;
        require!(
            divides,
            "groups = {groups} does not divide in_channels = {in_channels} and out_channels = {out_channels}"
        );
        let by_tap = layout == sparq_layout::SPARQ_NHWC_DEPTHWISE as u32;
        require!(
            !by_tap || groups == in_channels,
            "groups = {groups} is not in_channels = {in_channels}, as this layout demands"
        );
        let most = i64::from(i32::MAX);
        for (name, values, least) in [
            ("kernel", &given.kernel[..], 1),
            ("stride", &given.stride, 1),
            ("dilation", &given.dilation, 1),
            ("padding", &given.padding, -most),
        ] {
            for (index, &value) in values.iter().enumerate() {
                require!((least..=most).contains(&value), "{name}[{index}] = {value} is not from {least} to {most}");
            }
        }
        let [kernel, stride, dilation] =
            [given.kernel, given.stride, given.dilation].map(|pair| pair.map(|size| size as usize));
        let depth = tensor("kernel", [1, in_channels / groups, kernel[0], kernel[1]])?;
        let depth = dimension("in_channels / groups * kernel[0] * kernel[1]", depth as i64)?;
        tensor("weights", [out_channels, depth, 1, 1])?;
        let shape = Shape {
            channels_last: layout != sparq_layout::SPARQ_NCHW as u32,
            in_channels,
            groups,
            kernel,
            stride,
            dilation,
        };
        Ok(Checked { given, shape, depth, weight_order: if by_tap { Order::AcrossDepth } else { Order::AlongDepth } })
    }

    /// # Safety
    /// The pointer is null or readable, and so are the layer's arrays, for this shape.
    unsafe fn layer(&self, layer: *const sparq_layer) -> Result<(Layer, Strategy)> {
        // SAFETY: the caller's promise.
        unsafe { sparq_layer::check(layer, self.given.out_channels as usize, self.depth, self.weight_order) }
    }

    /// The height (axis 0) or the width (axis 1), for an input of this size.
    fn dimension(&self, axis: usize, size: i64) -> Result<Dimension> {
        let (name, sparq_conv_shape { kernel, stride, dilation, padding, .. }) =
            (["height", "width"][axis], &self.given);
        let input = dimension(name, size)?;
        let (padded, reach) = (size + padding[axis] + padding[axis + 2], dilation[axis] * (kernel[axis] - 1) + 1);
        require!(
            padded >= reach,
            "{name} = {size}, or {padded} with padding, is less than the {reach} that kernel[{axis}] spans"
        );
        let output =
            dimension(["the output's height", "the output's width"][axis], (padded - reach) / stride[axis] + 1)?;
        let [kernel, stride, dilation] = [kernel, stride, dilation].map(|pair| pair[axis] as usize);
        Ok(Dimension { input, output, kernel, stride, dilation, before: padding[axis] as isize })
    }

    fn images(&self, [batch, height, width]: [i64; 3], input: *const c_void, output: *mut c_void) -> Result<Images> {
        let (batch, height, width) =
            (dimension("batch", batch)?, self.dimension(0, height)?, self.dimension(1, width)?);
        let inputs = tensor("input", [batch, self.shape.in_channels, height.input, width.input])?;
        if tensor("output", [batch, self.given.out_channels as usize, height.output, width.output])? > 0 {
            not_null("output", output)?;
            if inputs > 0 {
                not_null("input", input)?;
            }
        }
        Ok(Images { batch, height, width, input: input.cast(), output: output.cast() })
    }
}

fn describe(f: &mut fmt::Formatter, shape: &sparq_conv_shape, [batch, height, width]: [i64; 3]) -> fmt::Result {
    let sparq_conv_shape { in_channels, out_channels, groups, kernel, stride, .. } = shape;
    write!(
        f,
        "input={batch}x{in_channels}x{height}x{width} out_channels={out_channels} groups={groups} kernel={kernel:?} stride={stride:?}"
    )
}

/// Gives the output's size for an input of `height` x `width`. Each is
/// (input + both paddings - dilation * (kernel - 1) - 1) / stride + 1. An input that the kernel does not fit is refused.
///
/// # Safety
/// The shape is null or readable, and the results null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_conv_output_size(
    shape: *const sparq_conv_shape,
    height: i64,
    width: i64,
    out_height: *mut i64,
    out_width: *mut i64,
) -> sparq_status {
    // SAFETY: the caller's promise.
    guard(
        "sparq_conv_output_size",
        |f| write!(f, "height={height} width={width}"),
        || unsafe {
            let checked = Checked::new(shape)?;
            let (height, width) = (checked.dimension(0, height)?, checked.dimension(1, width)?);
            not_null("out_height", out_height)?;
            not_null("out_width", out_width)?;
            out_height.write_unaligned(height.output as i64);
            out_width.write_unaligned(width.output as i64);
            Ok("query")
        },
    )
}

/// Prepares a convolution. Everything that the layer points to is copied.
///
/// # Safety
/// The layer's arrays have the shape's sizes, and `out` is null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_conv_create(
    layer: *const sparq_layer,
    shape: *const sparq_conv_shape,
    out: *mut *mut sparq_conv,
) -> sparq_status {
    // SAFETY: the caller's promise. Only a call that succeeded is described.
    unsafe {
        guard(
            "sparq_conv_create",
            |f| describe(f, &shape.read_unaligned(), [0; 3]),
            || {
                create(out, || {
                    let checked = Checked::new(shape)?;
                    let (layer, strategy) = checked.layer(layer)?;
                    Ok(sparq_conv(Conv::new(Level::current(), layer, checked.shape, strategy)?, checked))
                })
            },
        )
    }
}

/// Convolves `batch` images of `height` x `width`.
///
/// # Safety
/// The operator is null or live, and so is the context. The input and the output have their sizes, and do not overlap.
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
    // SAFETY: the caller's promise. Only a call that succeeded is described.
    unsafe {
        guard(
            "sparq_conv_run",
            |f| describe(f, &(*conv).1.given, [batch, height, width]),
            || {
                let sparq_conv(conv, checked) = handle("conv", conv)?;
                conv.run(&sparq_context::threads(context), &checked.images([batch, height, width], input, output)?)
            },
        )
    }
}

/// Convolves straight from the layer's own arrays, and keeps nothing. It runs on the dense engine, unless the strategy is
/// `SPARQ_STRATEGY_SPARSE`, which prepares and frees an operator.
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
    // SAFETY: the caller's promise. Only a call that succeeded is described.
    unsafe {
        guard(
            "sparq_conv_once",
            |f| describe(f, &shape.read_unaligned(), [batch, height, width]),
            || {
                let checked = Checked::new(shape)?;
                let (images, (layer, strategy)) =
                    (checked.images([batch, height, width], input, output)?, checked.layer(layer)?);
                Conv::once(Level::current(), &sparq_context::threads(context), layer, checked.shape, strategy, &images)
            },
        )
    }
}

/// Tells which engine the operator uses, how dense its weights are, and how much memory it holds.
///
/// # Safety
/// The operator is null or live, and `out` is null or writable.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_conv_info(conv: *const sparq_conv, out: *mut sparq_operator_info) -> sparq_status {
    // SAFETY: the caller's promise.
    guard(
        "sparq_conv_info",
        |_| Ok(()),
        || unsafe {
            let conv = &handle("conv", conv)?.0;
            sparq_operator_info::write(out, &conv.prepared, MANY_PIXELS, size_of::<sparq_conv>() + conv.bytes())
        },
    )
}

/// Frees an operator. Null is harmless.
///
/// # Safety
/// The operator is null, or live and not in use.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_conv_destroy(conv: *mut sparq_conv) {
    // SAFETY: the caller's promise.
    unsafe { destroy(conv) }
}

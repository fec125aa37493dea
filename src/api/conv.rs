//! Convolution, prepared and one-shot.

use super::check::{self, dimension, signed, tensor};
use super::{Context, Info, Layer, RunOptions, Scalar};
use crate::error::{Result, refuse, require};
use crate::formats::layer;
use crate::formats::source::RawWeights;
use crate::levels::Level;
use crate::ops::conv;
use crate::ops::quantized::InputQuantization;
use crate::pack::im2col::{Dimension, Segments, Shape, Strides};
use crate::tasks::Path;
use crate::view::{Layout, Memory};
use std::fmt;

/// The order of a convolution's tensors. m is `in_channels / groups`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum ConvLayout {
    /// Input `[n][c][h][w]`, weights `[oc][m][kh][kw]`, output `[n][oc][oh][ow]`.
    Nchw,
    /// Input `[n][h][w][c]`, weights `[oc][kh][kw][m]`, output `[n][oh][ow][oc]`.
    Nhwc,
    /// Like `Nhwc` with a group for each input channel, and weights `[kh][kw][oc]`.
    NhwcDepthwise,
}

/// A convolution's geometry. Pairs are height, then width; a conv1d has a height of 1.
#[derive(Clone, Copy, Debug)]
pub struct ConvShape {
    pub(crate) layout: ConvLayout,
    pub(crate) in_channels: i64,
    pub(crate) out_channels: i64,
    pub(crate) groups: i64,
    pub(crate) kernel: [i64; 2],
    pub(crate) stride: [i64; 2],
    pub(crate) dilation: [i64; 2],
    pub(crate) padding: [i64; 4],
}

impl ConvShape {
    /// Makes a shape with one group, strides and dilations of 1, and no padding.
    pub fn new(layout: ConvLayout, in_channels: usize, out_channels: usize, kernel: [usize; 2]) -> ConvShape {
        let (in_channels, out_channels, kernel) = (signed(in_channels), signed(out_channels), kernel.map(signed));
        ConvShape {
            layout,
            in_channels,
            out_channels,
            groups: 1,
            kernel,
            stride: [1; 2],
            dilation: [1; 2],
            padding: [0; 4],
        }
    }

    /// Sets the number of groups, which must divide both numbers of channels.
    pub fn groups(self, groups: usize) -> ConvShape {
        ConvShape { groups: signed(groups), ..self }
    }

    /// Sets the strides, which are at least 1.
    pub fn stride(self, stride: [usize; 2]) -> ConvShape {
        ConvShape { stride: stride.map(signed), ..self }
    }

    /// Sets the dilations, which are at least 1.
    pub fn dilation(self, dilation: [usize; 2]) -> ConvShape {
        ConvShape { dilation: dilation.map(signed), ..self }
    }

    /// Sets the padding at the top, left, bottom and right. It reads as the input's zero point. A negative number
    /// crops.
    pub fn padding(self, padding: [i32; 4]) -> ConvShape {
        ConvShape { padding: padding.map(i64::from), ..self }
    }

    /// The output's height and width. An input that the kernel does not fit is refused.
    pub fn output_size(&self, input: [usize; 2]) -> Result<[usize; 2]> {
        self.output_of(input.map(signed))
    }

    pub(crate) fn output_of(&self, [height, width]: [i64; 2]) -> Result<[usize; 2]> {
        self.check()?;
        Ok([self.dimension(0, height)?.output, self.dimension(1, width)?.output])
    }

    /// Checks the shape. It also returns the N and the K of the weights.
    fn check(&self) -> Result<(Shape, [usize; 2])> {
        let (in_channels, out_channels) =
            (dimension("in_channels", self.in_channels)?, dimension("out_channels", self.out_channels)?);
        let (groups, most) = (dimension("groups", self.groups)?, i64::from(i32::MAX));
        let divides = groups > 0 && in_channels % groups == 0 && out_channels % groups == 0;
        require!(
            divides,
            "groups = {groups} does not divide in_channels = {in_channels} and out_channels = {out_channels}"
        );
        let suits = self.layout != ConvLayout::NhwcDepthwise || groups == in_channels;
        require!(suits, "groups = {groups} is not in_channels = {in_channels}, as this layout demands");
        let pairs = [("kernel", &self.kernel[..], 1), ("stride", &self.stride, 1), ("dilation", &self.dilation, 1)];
        for (name, values, least) in pairs.into_iter().chain([("padding", &self.padding[..], -most)]) {
            for (index, &value) in values.iter().enumerate() {
                require!((least..=most).contains(&value), "{name}[{index}] = {value} is not from {least} to {most}");
            }
        }
        let [kernel, stride, dilation] =
            [self.kernel, self.stride, self.dilation].map(|pair| pair.map(|size| size as usize));
        let depth = tensor("kernel", [1, in_channels / groups, kernel[0], kernel[1]])?;
        let depth = dimension("in_channels / groups * kernel[0] * kernel[1]", depth as i64)?;
        tensor("weights", [out_channels, depth, 1, 1])?;
        let channels_last = self.layout != ConvLayout::Nchw;
        Ok((Shape { channels_last, in_channels, groups, kernel, stride, dilation }, [out_channels, depth]))
    }

    /// Checks the shape together with a layer and its weights.
    fn check_with<'a>(&self, layer: &Layer<'a>) -> Result<(Shape, layer::Layer<'a>, RawWeights<'a>)> {
        let ((shape, sizes), mode) = (self.check()?, layer.input_quantization);
        if mode != InputQuantization::Fixed {
            refuse!(Unsupported, "input_quantization {mode:?} is only for linear layers");
        }
        layer.check(sizes, self.layout != ConvLayout::NhwcDepthwise).map(|(checked, weights)| (shape, checked, weights))
    }

    /// The height (axis 0) or the width (axis 1) of a checked shape, for an input of this size.
    fn dimension(&self, axis: usize, size: i64) -> Result<Dimension> {
        let (name, ConvShape { kernel, stride, dilation, padding, .. }) = (["height", "width"][axis], self);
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

    /// Checks the arguments of a run, and copies any residual into the output.
    fn tensors<'a>(
        &self,
        layer: &layer::Layer,
        sizes: [i64; 3],
        input: Memory<'a>,
        output: Memory<'a, true>,
        options: &RunOptions,
    ) -> Result<conv::Tensors<'a>> {
        let (batch, height, width) =
            (dimension("batch", sizes[0])?, self.dimension(0, sizes[1])?, self.dimension(1, sizes[2])?);
        let (sizes, channels_last) =
            ([batch, layer.channels, height.output, width.output], self.layout != ConvLayout::Nchw);
        let of_input = [batch, self.in_channels as usize, height.input, width.input];
        let (from, inputs) = check_strides(["input", "input_strides"], channels_last, of_input, options.input_strides)?;
        let (to, outputs) = check_strides(["output", "output_strides"], channels_last, sizes, options.output_strides)?;
        // These views span the gaps too, so only their segments may become slices.
        let inputs = if outputs > 0 { inputs } else { 0 };
        let mut output = check::matrix("output", output, Layout::dense(layer.output, true, [1, outputs]))?;
        let input = check::matrix("input", input, Layout::dense(layer.input, true, [1, inputs]))?;
        options.check_input(None, 0)?;
        if let Some(residual) = options.check_residual(&output, false)?.filter(|_| outputs > 0) {
            let segments = Segments::of_tensor(channels_last, sizes, to);
            for segment in segments.pieces(0..segments.elements()) {
                output.reborrow().block(0..1, segment.clone()).copy_from(&residual.block(0..1, segment));
            }
        }
        Ok(conv::Tensors {
            batch,
            height,
            width,
            input: input.into_line(),
            output: output.into_line(),
            strides: [from, to],
            input_has_gaps: inputs > of_input.into_iter().fold(1, usize::saturating_mul),
            has_residual: options.residual.is_some(),
        })
    }

    pub(crate) fn describe(&self, f: &mut fmt::Formatter, [batch, height, width]: [i64; 3]) -> fmt::Result {
        let ConvShape { in_channels, out_channels, groups, kernel, stride, .. } = self;
        write!(f, "input={batch}x{in_channels}x{height}x{width} out_channels={out_channels} ")?;
        write!(f, "groups={groups} kernel={kernel:?} stride={stride:?}")
    }
}

/// Checks the strides of a tensor with these sizes. It also returns the number of elements that the tensor spans.
#[inline(always)]
fn check_strides(
    [name, strides_name]: [&'static str; 2],
    channels_last: bool,
    sizes: [usize; 4],
    strides: [i64; 3],
) -> Result<(Strides, usize)> {
    let (elements, plain) = (tensor(name, sizes)?, Strides::without_gaps(channels_last, sizes));
    if strides == [0; 3] || elements == 0 {
        return Ok((plain, elements));
    }
    let (counts, mut steps) = plain.axes(channels_last, sizes);
    let mut extent = counts[3];
    for axis in (0..3).rev() {
        let stride = if strides[axis] == 0 { signed(counts[axis + 1] * steps[axis + 1]) } else { strides[axis] };
        require!(
            stride >= extent as i64,
            "{strides_name}[{axis}] = {stride} is less than the {extent} that it steps over"
        );
        steps[axis] = check::span(strides_name, stride, counts[axis] + 1)?;
        extent += (counts[axis] - 1) * steps[axis];
    }
    Ok((Strides::new(channels_last, [steps[0], steps[1], steps[2]]), extent))
}

/// A prepared convolution, for images of any size. It never changes, so any number of threads may run it at once.
///
/// ```
/// use sparq::{Context, Conv, ConvLayout, ConvShape, Layer};
///
/// let shape = ConvShape::new(ConvLayout::Nchw, 1, 1, [1, 3]).padding([0, 1, 0, 1]);
/// let conv = Conv::new(&Layer::new::<u8, i8, i32>(&[1, 0, -1]), &shape)?;
/// assert_eq!(shape.output_size([1, 4])?, [1, 4]);
///
/// let mut output = [0i32; 4];
/// conv.run(&Context::default(), [1, 1, 4], &[1u8, 2, 4, 8], &mut output)?;
/// assert_eq!(output, [-2, -3, -6, 4]);
/// # Ok::<(), sparq::Error>(())
/// ```
pub struct Conv {
    operator: conv::Conv,
    pub(crate) shape: ConvShape,
    weights: usize,
}

impl Conv {
    /// Everything that the layer borrows is copied.
    pub fn new(layer: &Layer, shape: &ConvShape) -> Result<Conv> {
        let (checked_shape, checked, weights) = shape.check_with(layer)?;
        layer.check_scales(&checked)?;
        let operator = conv::Conv::new(Level::current(), &checked, &weights, checked_shape, layer.strategy)?;
        Ok(Conv { operator, shape: *shape, weights: checked.channels * checked.k })
    }

    /// `sizes` are the batch, and the input's height and width.
    pub fn run<I: Scalar, O: Scalar>(
        &self,
        context: &Context,
        sizes: [usize; 3],
        input: &[I],
        output: &mut [O],
    ) -> Result {
        self.run_with(context, sizes, input, output, &RunOptions::default())
    }

    /// Runs the convolution with a residual, or on strided tensors.
    pub fn run_with<I: Scalar, O: Scalar>(
        &self,
        context: &Context,
        sizes: [usize; 3],
        input: &[I],
        output: &mut [O],
        options: &RunOptions,
    ) -> Result {
        check::same_type("input", I::ELEMENT, self.operator.layer.input)?;
        check::same_type("output", O::ELEMENT, self.operator.layer.output)?;
        self.run_on(context, sizes.map(signed), input.into(), output.into(), options).map(drop)
    }

    /// Describes the operator.
    pub fn info(&self) -> Info {
        let (operator, bytes) = (&self.operator, size_of::<Self>() + self.operator.bytes());
        Info::new(operator.format(), [operator.nonzeros, self.weights], bytes, operator.multiply_bits())
    }

    pub(crate) fn run_on<'a>(
        &self,
        context: &Context,
        sizes: [i64; 3],
        input: Memory<'a>,
        output: Memory<'a, true>,
        options: &RunOptions,
    ) -> Result<Path> {
        self.operator.run(&context.0, self.shape.tensors(&self.operator.layer, sizes, input, output, options)?)
    }

    /// Convolves straight from the layer's own arrays. Like ExecuTorch's operator, it takes any scales.
    pub(crate) fn once<'a>(
        layer: &Layer,
        shape: &ConvShape,
        context: &Context,
        sizes: [i64; 3],
        input: Memory<'a>,
        output: Memory<'a, true>,
    ) -> Result<Path> {
        let (checked_shape, checked, weights) = shape.check_with(layer)?;
        let tensors = shape.tensors(&checked, sizes, input, output, &RunOptions::default())?;
        conv::Conv::once(Level::current(), &context.0, (&checked, &weights), checked_shape, layer.strategy, tensors)
    }
}

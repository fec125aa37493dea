//! The options of a single run, and the functions that quantize inputs and weights.

use super::check::{self, dimension, signed};
use crate::InputQuantization;
use crate::error::{Result, refuse, require};
use crate::levels::Level;
use crate::ops::quantized;
use crate::view::{Element, Layout, Matrix, Memory, Number, Unaligned};

#[derive(Clone, Copy)]
pub enum Residual<'a> {
    /// A residual in its own memory, with its stride.
    Apart(Memory<'a>, i64),
    InOutput,
}

/// The options of a single run.
#[derive(Clone, Copy, Default)]
pub struct RunOptions<'a> {
    /// Each array comes with its length.
    pub(crate) input_scales: Option<(Memory<'a>, usize)>,
    pub(crate) input_zero_points: Option<(Memory<'a>, usize)>,
    pub(crate) residual: Option<Residual<'a>>,
    pub(crate) input_strides: [i64; 3],
    pub(crate) output_strides: [i64; 3],
}

impl<'a> RunOptions<'a> {
    /// Sets the scales of an integer input whose quantization is not [`InputQuantization::Fixed`]. Pass one scale, or
    /// one for each row.
    pub fn input_scales(self, scales: &'a [f32]) -> Self {
        RunOptions { input_scales: Some((scales.into(), scales.len())), ..self }
    }

    /// Sets the zero points that go with the scales: one, or one for each row. Each must be within the range of the
    /// input's type. The default is 0.
    pub fn input_zero_points(self, zero_points: &'a [i32]) -> Self {
        RunOptions { input_zero_points: Some((zero_points.into(), zero_points.len())), ..self }
    }

    /// Sets a tensor that is added to an f32 output before the activation. A convolution's residual has the same layout
    /// as its output, so it ignores `stride`.
    pub fn residual(self, residual: &'a [f32], stride: usize) -> Self {
        RunOptions { residual: Some(Residual::Apart(residual.into(), signed(stride))), ..self }
    }

    /// Uses the current contents of the output as the residual.
    pub fn residual_in_output(self) -> Self {
        RunOptions { residual: Some(Residual::InOutput), ..self }
    }

    /// Sets the strides of the three outer axes of a convolution's input, starting with the batch. A stride of 0 means
    /// that the axis is contiguous.
    pub fn input_strides(self, strides: [usize; 3]) -> Self {
        RunOptions { input_strides: strides.map(signed), ..self }
    }

    /// Sets the same strides for a convolution's output. The gaps between its elements are not written.
    pub fn output_strides(self, strides: [usize; 3]) -> Self {
        RunOptions { output_strides: strides.map(signed), ..self }
    }

    pub(super) fn has_strides(&self) -> bool {
        [self.input_strides, self.output_strides] != [[0; 3]; 2]
    }

    /// Checks and returns the scales and zero points of `rows` rows. `input` is the input's type if the layer takes
    /// them with each run, and `None` otherwise.
    #[allow(clippy::type_complexity)]
    pub(super) fn check_input(
        &self,
        input: Option<Element>,
        rows: usize,
    ) -> Result<(&'a [Unaligned<f32>], &'a [Unaligned<i32>])> {
        fn per_row<'a, T: Number>(
            [name, count_name]: [&'static str; 2],
            array: Option<(Memory<'a>, usize)>,
            rows: usize,
        ) -> Result<&'a [Unaligned<T>]> {
            let Some((memory, count)) = array else { return Ok(&[]) };
            require!(count == 1 || count == rows, "{count_name} = {count} is neither 1 nor the {rows} rows");
            check::array(name, memory, Element::I32, count)
        }
        let Some(element) = input else {
            let name = if self.input_scales.is_some() { "input_scales" } else { "input_zero_points" };
            require!(
                self.input_scales.or(self.input_zero_points).is_none(),
                "{name} are only for an integer input whose input_quantization is not FIXED"
            );
            return Ok((&[], &[]));
        };
        require!(
            self.input_scales.is_some() || rows == 0,
            "input_scale_count = 0, and this layer needs input_scales with each run"
        );
        let zero_points = per_row(["input_zero_points", "input_zero_point_count"], self.input_zero_points, rows)?;
        if let Some((row, value)) =
            zero_points.iter().map(Unaligned::get).enumerate().find(|&(_, value)| !element.holds(value))
        {
            refuse!(InvalidArgument, "input_zero_points[{row}] = {value} is outside the range of {element:?}");
        }
        Ok((per_row(["input_scales", "input_scale_count"], self.input_scales, rows)?, zero_points))
    }

    /// Checks the residual, and returns it if it must be copied into the output. The caller copies it after all other
    /// checks, so that a refused call leaves the output unchanged.
    pub(super) fn check_residual(&self, output: &Layout, is_strided: bool) -> Result<Option<Matrix<'a>>> {
        let Layout { element, rows, columns, .. } = *output;
        if self.residual.is_some() && element != Element::F32 {
            refuse!(Unsupported, "a residual needs output_type F32, and not {element:?}");
        }
        let Some(Residual::Apart(memory, stride)) = self.residual else { return Ok(None) };
        let stride = if is_strided { check::stride("residual_stride", stride, rows, columns)? } else { columns };
        check::matrix("residual", memory, Layout::new(element, true, [rows, columns], stride)).map(Some)
    }
}

/// Quantizes rows of `columns` floats to u8, as ONNX's `DynamicQuantizeLinear` does and as a layer with a float input
/// would.
///
/// It writes one scale and one zero point, or one of each for every row.
///
/// A row's own scale is NaN if any of its values is infinite or NaN. A tensor's scale covers its finite values: NaN
/// becomes the zero point, and infinities saturate.
///
/// ```
/// use sparq::{Context, InputQuantization::PerRow, Layer, Linear, RunOptions, quantize};
///
/// let (mut bytes, mut scales, mut zero_points) = ([0; 2], [0.0], [0]);
/// quantize(PerRow, [1, 2], &[-110.0, 400.0], &mut bytes, &mut scales, &mut zero_points)?;
/// assert_eq!((bytes, scales, zero_points), ([0, 255], [2.0], [55]));
///
/// let linear = Linear::new(&Layer::new::<u8, i8, f32>(&[1, 1]).input_quantization(PerRow), 1, 2)?;
/// let (options, mut output) = (RunOptions::default().input_scales(&scales).input_zero_points(&zero_points), [0f32]);
/// linear.run_with(&Context::default(), 1, (&bytes, 2), (&mut output, 1), &options)?;
/// assert_eq!(output, [290.0]);
/// # Ok::<(), sparq::Error>(())
/// ```
pub fn quantize(
    mode: InputQuantization,
    [rows, columns]: [usize; 2],
    input: &[f32],
    output: &mut [u8],
    scales: &mut [f32],
    zero_points: &mut [i32],
) -> Result {
    let (rows, columns) = (signed(rows), signed(columns));
    quantize_memory(
        mode,
        [rows, columns],
        (input.into(), columns),
        (output.into(), columns),
        [scales.into(), zero_points.into()],
    )
}

/// The implementation of [`quantize`]. `parameters` receive the scales and the zero points.
pub fn quantize_memory(
    mode: InputQuantization,
    [rows, columns]: [i64; 2],
    input: (Memory, i64),
    output: (Memory<true>, i64),
    parameters: [Memory<true>; 2],
) -> Result {
    require!(mode != InputQuantization::Fixed, "mode FIXED quantizes nothing");
    let sizes @ [rows, columns] = [dimension("rows", rows)?, dimension("columns", columns)?];
    let level = Level::current();
    let input = check::matrix(
        "input",
        input.0,
        Layout::new(Element::F32, true, sizes, check::stride("input_stride", input.1, rows, columns)?),
    )?;
    let mut output = check::matrix(
        "output",
        output.0,
        Layout::new(Element::U8, true, sizes, check::stride("output_stride", output.1, rows, columns)?),
    )?;
    let [scales, zero_points] = parameters;
    let is_shared = mode == InputQuantization::PerTensor;
    let layout = Layout::dense(Element::I32, true, [if is_shared { 1 } else { rows }, 1]);
    let mut scales = check::matrix("scales", scales, layout)?;
    let mut zero_points = check::matrix("zero_points", zero_points, layout)?;
    let mut record = |row: usize, (scale, zero_point): (f32, i32)| {
        scales.fill_line(row, |line| line[0] = Unaligned::new(scale));
        zero_points.fill_line(row, |line| line[0] = Unaligned::new(zero_point));
    };
    let shared = is_shared
        .then(|| quantized::range_of(level, &input).scale_and_zero_point())
        .inspect(|&parameters| record(0, parameters));
    quantized::quantize(level, &input, shared, &mut output, |row, parameters| {
        if !is_shared {
            record(row, parameters)
        }
    });
    Ok(())
}

/// Quantizes rows of `columns` weights to i8 from -127 to 127, with one scale for each row. Zeros stay zeros.
///
/// The scale also keeps the sum of columns 2i and 2i + 1 at most 128 in magnitude, because x86 CPUs without VNNI
/// multiply such weights faster. A row's scale is NaN if any of its weights is infinite or NaN.
///
/// ```
/// let (mut bytes, mut scales) = ([0; 3], [0.0]);
/// sparq::quantize_weights([1, 3], &[-254.0, 0.0, 20.4], &mut bytes, &mut scales)?;
/// assert_eq!((bytes, scales), ([-127, 0, 10], [2.0]));
/// # Ok::<(), sparq::Error>(())
/// ```
pub fn quantize_weights(sizes: [usize; 2], weights: &[f32], output: &mut [i8], scales: &mut [f32]) -> Result {
    quantize_weight_memory(sizes.map(signed), weights.into(), output.into(), scales.into())
}

pub fn quantize_weight_memory(
    [rows, columns]: [i64; 2],
    weights: Memory,
    output: Memory<true>,
    scales: Memory<true>,
) -> Result {
    let sizes @ [rows, columns] = [dimension("rows", rows)?, dimension("columns", columns)?];
    check::tensor("weights", [rows, columns, 1, 1])?;
    quantized::quantize_weights(
        Level::current(),
        &check::matrix("weights", weights, Layout::dense(Element::F32, true, sizes))?,
        &mut check::matrix("output", output, Layout::dense(Element::I8, true, sizes))?,
        &mut check::matrix("scales", scales, Layout::dense(Element::F32, true, [rows, 1]))?,
    );
    Ok(())
}

//! The prepared linear operator.

use super::check::{self, SAFE_STRIDE, below, dimension, signed};
use super::{Context, Info, Layer, RunOptions, Scalar};
use crate::error::{Result, refuse, require};
use crate::formats::layer;
use crate::formats::source::{Csr, Indices, WeightSource};
use crate::levels::Level;
use crate::ops::linear::{self, Extras};
use crate::ops::quantized::InputQuantization;
use crate::tasks::Path;
use crate::view::{Element, Layout, Memory, Number};

/// The type of CSR positions and indices: `i32` or `i64`.
pub trait CsrIndex: Number {}
impl CsrIndex for i32 {}
impl CsrIndex for i64 {}

/// The structure of CSR weights, with indices of `index_bytes`.
pub struct CsrArrays<'a> {
    pub index_bytes: usize,
    pub row_starts: Memory<'a>,
    pub column_indices: Memory<'a>,
    pub entry_count: usize,
}

/// A prepared `output = input * transpose(weights) + bias`. It never changes, so any number of threads may run it at
/// once.
///
/// ```
/// use sparq::{Activation, Context, Layer, Linear};
///
/// let layer = Layer::new::<f32, f32, f32>(&[1.0, 2.0, -3.0, 0.0]).bias(&[0.5f32, 1.0]).activation(Activation::Relu);
/// let linear = Linear::new(&layer, 2, 2)?;
/// let mut output = [0f32; 4];
/// linear.run(&Context::new(2), 2, &[1f32, 1.0, 0.0, 2.0], &mut output)?;
/// assert_eq!(output, [3.5, 0.0, 4.5, 1.0]);
///
/// let error = linear.run(&Context::default(), 3, &[0f32; 6], &mut output).unwrap_err();
/// assert_eq!(error.to_string(), "output has 4 elements, and its sizes need 6");
/// # Ok::<(), sparq::Error>(())
/// ```
pub struct Linear {
    operator: linear::Linear,
    input: Element,
    /// Each run gives its input's scales.
    takes_scales: bool,
}

impl Linear {
    /// The weights are row-major, `out_features` by `in_features`. Everything that the layer borrows is copied.
    pub fn new(layer: &Layer, out_features: usize, in_features: usize) -> Result<Linear> {
        Linear::prepare(layer, signed(out_features), signed(in_features))
    }

    /// The same from CSR arrays, as scipy and PyTorch hold them. The layer's weights are the entries' values.
    ///
    /// A row's entries may be in any order, and repeated ones are added. An absent integer equals its zero point.
    ///
    /// ```
    /// use sparq::{Context, Layer, Linear};
    ///
    /// // The rows [0, 5, 0] and [2, 0, -1].
    /// let linear = Linear::from_csr(&Layer::new::<u8, i8, i32>(&[5, -1, 2]), 3, &[0, 1, 3], &[1, 2, 0])?;
    /// let mut output = [0; 2];
    /// linear.run(&Context::default(), 1, &[1u8, 2, 3], &mut output)?;
    /// assert_eq!(output, [10, -1]);
    /// # Ok::<(), sparq::Error>(())
    /// ```
    pub fn from_csr<I: CsrIndex>(
        layer: &Layer,
        in_features: usize,
        row_starts: &[I],
        column_indices: &[I],
    ) -> Result<Linear> {
        require!(!row_starts.is_empty(), "row_starts is empty, and needs an element more than there are outputs");
        let (out_features, entry_count) = (signed(row_starts.len() - 1), column_indices.len());
        let arrays = CsrArrays {
            index_bytes: size_of::<I>(),
            row_starts: row_starts.into(),
            column_indices: column_indices.into(),
            entry_count,
        };
        Linear::prepare_csr(layer, out_features, signed(in_features), arrays)
    }

    /// Runs `rows` rows that have no gaps between them.
    pub fn run<I: Scalar, O: Scalar>(&self, context: &Context, rows: usize, input: &[I], output: &mut [O]) -> Result {
        self.run_with(context, rows, (input, self.in_features()), (output, self.out_features()), &RunOptions::default())
    }

    /// Each slice comes with its stride, in elements from one row to the next.
    pub fn run_with<I: Scalar, O: Scalar>(
        &self,
        context: &Context,
        rows: usize,
        input: (&[I], usize),
        output: (&mut [O], usize),
        options: &RunOptions,
    ) -> Result {
        check::same_type("input", I::ELEMENT, self.input)?;
        check::same_type("output", O::ELEMENT, self.operator.layer().bare.output)?;
        self.run_on(
            context,
            signed(rows),
            (input.0.into(), signed(input.1)),
            (output.0.into(), signed(output.1)),
            Some(options),
        )
        .map(drop)
    }

    /// The length of a row of the input.
    pub fn in_features(&self) -> usize {
        self.operator.layer().bare.k
    }

    /// The length of a row of the output.
    pub fn out_features(&self) -> usize {
        self.operator.layer().bare.channels
    }

    /// Describes the operator, and a run of `rows` rows.
    pub fn info(&self, rows: usize) -> Info {
        let (operator, weights) = (&self.operator, self.in_features() * self.out_features());
        Info::new(
            operator.format_for(rows),
            [operator.nonzeros, weights],
            size_of::<Self>() + operator.bytes(),
            operator.multiply_bits(),
        )
    }

    /// Writes the bytes of the GGUF tensor that the layer was prepared from. `weights` has the tensor's length.
    pub fn get_weights(&self, weights: &mut [u8]) -> Result {
        let bytes = signed(weights.len());
        self.write_weights(weights.into(), bytes)
    }

    pub(crate) fn write_weights(&self, weights: Memory<true>, bytes: i64) -> Result {
        let Some(blocks) = self.operator.blocks().filter(|blocks| blocks.gguf_type.is_some()) else {
            refuse!(Unsupported, "linear was not prepared from a weight_type of GGUF's blocks");
        };
        let layout = Layout::dense(Element::U8, true, [self.out_features(), blocks.row_bytes()]);
        require!(bytes == signed(layout.extent()), "bytes = {bytes} is not the tensor's {}", layout.extent());
        blocks.restore(&mut check::matrix("weights", weights, layout)?);
        Ok(())
    }

    pub(crate) fn prepare(layer: &Layer, out_features: i64, in_features: i64) -> Result<Linear> {
        let (channels, depth) = (dimension("out_features", out_features)?, dimension("in_features", in_features)?);
        check::tensor("weights", [channels, depth, 1, 1])?;
        if let Some(blocks) = layer.blocks {
            let checked = layer.check_without_weights([channels, depth], depth)?;
            return Linear::wrap(
                layer,
                linear::Linear::of_blocks(Level::current(), &checked, blocks.build(layer, [channels, depth])?),
            );
        }
        let (checked, weights) = layer.check([channels, depth], true)?;
        layer.check_scales(&checked)?;
        Linear::of_weights(layer, &checked, (&weights, weights.bytes.len()))
    }

    pub(crate) fn prepare_csr(layer: &Layer, out_features: i64, in_features: i64, arrays: CsrArrays) -> Result<Linear> {
        let (channels, depth) = (dimension("out_features", out_features)?, dimension("in_features", in_features)?);
        let CsrArrays { index_bytes, row_starts, column_indices, entry_count } = arrays;
        require!(matches!(index_bytes, 4 | 8), "index_bytes = {index_bytes} is neither 4 nor 8");
        check::tensor("weights", [channels, depth, 1, 1])?;
        check::tensor("entry_count", [entry_count, index_bytes, 1, 1])?;
        if layer.blocks.is_some() {
            refuse!(Unsupported, "a weight_type of blocks has no CSR form");
        }
        let checked = layer.check_without_weights([channels, depth], 0)?;
        layer.check_scales(&checked)?;
        let indices = |name, memory, count: usize| match index_bytes {
            4 => check::array(name, memory, Element::I32, count).map(Indices::Narrow),
            _ => check::array(name, memory, Element::I32, 2 * count).map(Indices::Wide),
        };
        let arrays =
            [indices("row_starts", row_starts, channels + 1)?, indices("column_indices", column_indices, entry_count)?];
        let (layout, values) =
            (Layout::dense(layer.types[1], true, [channels, depth]), layer.weight_bytes(entry_count)?);
        let weights = Csr::new(layout, checked.weight_zero_points, arrays, values, entry_count)?;
        let checked = layer.check_without_weights([channels, depth], weights.longest_row())?;
        let given_bytes = layout.extent().min(values.len() + (entry_count + channels) * index_bytes);
        Linear::of_weights(layer, &checked, (&weights, given_bytes))
    }

    /// The weights come with the bytes in which they were given.
    fn of_weights(layer: &Layer, checked: &layer::Layer, weights: (&dyn WeightSource, usize)) -> Result<Linear> {
        let Layer { strategy, input_quantization, .. } = *layer;
        Linear::wrap(layer, linear::Linear::new(Level::current(), checked, weights, strategy, input_quantization))
    }

    fn wrap(layer: &Layer, operator: Result<linear::Linear>) -> Result<Linear> {
        let input = layer.types[0];
        Ok(Linear {
            operator: operator?,
            input,
            takes_scales: layer.input_quantization != InputQuantization::Fixed && !input.is_float(),
        })
    }

    #[inline(always)]
    pub(crate) fn run_on(
        &self,
        context: &Context,
        rows: i64,
        input: (Memory, i64),
        output: (Memory<true>, i64),
        options: Option<&RunOptions>,
    ) -> Result<Path> {
        let (layer, rows) = (&self.operator.layer().bare, dimension("rows", rows)?);
        let input_stride = check::stride("input_stride", input.1, rows, layer.k)?;
        let output_stride = check::stride("output_stride", output.1, rows, layer.channels)?;
        let mut output =
            check::matrix("output", output.0, Layout::new(layer.output, true, [rows, layer.channels], output_stride))?;
        if output.is_empty() {
            return Ok("empty");
        }
        let input = check::matrix("input", input.0, Layout::new(self.input, true, [rows, layer.k], input_stride))?;
        let mut extras = Extras::default();
        if let Some(options) = options.or(self.takes_scales.then_some(&RunOptions::default())) {
            require!(!options.has_strides(), "input_strides and output_strides are only for a convolution");
            extras.input = options.check_input(self.takes_scales.then_some(self.input), rows)?;
            if let Some(residual) = options.check_residual(&output, true)? {
                output.copy_from(&residual);
            }
            extras.has_residual = options.residual.is_some();
        }
        self.operator.run(&context.0, &input, output, &extras)
    }

    /// Runs a call that is plainly valid, and so small that `run_on`'s checks would take as long as the arithmetic.
    #[inline(always)]
    pub(crate) fn run_if_tiny(&self, rows: i64, input: (Memory, i64), output: (Memory<true>, i64)) -> Option<()> {
        let (depth, channels) = (self.in_features() as u16 as usize, self.out_features() as u16 as usize);
        (self.operator.is_tiny(rows as usize)
            && below(SAFE_STRIDE, [rows, input.1, output.1])
            && input.1 as usize >= depth)
            .then_some(())?;
        (output.1 as usize >= channels).then_some(())?;
        let input = input.0.matrix(Layout::new(Element::F32, true, [rows as usize, depth], input.1 as usize))?;
        self.operator.run_tiny(
            input,
            output.0.matrix(Layout::new(Element::F32, true, [rows as usize, channels], output.1 as usize))?,
        );
        Some(())
    }
}

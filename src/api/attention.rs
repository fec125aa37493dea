//! Scaled dot-product attention.

use super::check::{self, dimension, signed};
use super::{Context, Scalar};
use crate::attention::{Causal, MOST_CHANNELS, Problem, Storage, Tensor};
use crate::error::{Result, refuse, require};
use crate::levels::Level;
use crate::tasks::Path;
use crate::view::{Element, Memory};

/// The queries, keys, values or mask of an [`Attention`].
///
/// Strides count elements, along the item, the head, the token and the channel. A mask's last two axes are the query
/// and the key. A stride of 0 broadcasts, and a last stride of 1 is the fast one.
#[derive(Clone, Copy)]
pub struct AttentionInput<'a> {
    pub(crate) memory: Memory<'a>,
    /// None for a type that attention never takes.
    pub(crate) storage: Option<Storage>,
    pub(crate) strides: [i64; 4],
}

impl<'a> AttentionInput<'a> {
    /// Queries are `f32`. A mask may also be [`f16`](half::f16), and keys and values [`bf16`](half::bf16) too.
    pub fn new<T: Scalar>(data: &'a [T], strides: [usize; 4]) -> Self {
        AttentionInput { memory: data.into(), storage: Storage::of(T::ELEMENT), strides: strides.map(signed) }
    }

    /// Keys or values in GGUF's Q8_0 blocks. The head size and the first three strides are multiples of 32, and the
    /// last is 1.
    pub fn q8_0(blocks: &'a [u8], strides: [usize; 4]) -> Self {
        AttentionInput { storage: Some(Storage::Q8_0), ..Self::new(blocks, strides) }
    }

    /// `names` are those of the tensor, its type and its strides.
    #[inline(always)]
    fn check(self, names: [&'static str; 3], offered: &'static [Storage], sizes: [usize; 4]) -> Result<Tensor<'a>> {
        let Some(storage) = self.storage.filter(|storage| offered.contains(storage)) else {
            refuse!(Unsupported, "{} is none of {offered:?}", names[1])
        };
        tensor([names[0], names[2]], self.memory, storage, sizes, self.strides)
    }
}

/// `names` are those of the tensor and its strides. Nothing is checked if it has no elements.
fn tensor<'a, const WRITABLE: bool>(
    [name, strides_name]: [&'static str; 2],
    memory: Memory<'a, WRITABLE>,
    storage: Storage,
    sizes: [usize; 4],
    given: [i64; 4],
) -> Result<Tensor<'a, WRITABLE>> {
    let mut strides = [0; 4];
    if !sizes.contains(&0) {
        for axis in 0..4 {
            strides[axis] = check::span(strides_name, given[axis], sizes[axis])?;
        }
        let is_whole = |elements: usize| elements.is_multiple_of(Storage::Q8_0_ELEMENTS);
        if storage == Storage::Q8_0 {
            require!(is_whole(sizes[3]), "{name} are in blocks of 32, and their head size is {}", sizes[3]);
            require!(
                strides[3] == 1 && strides[..3].iter().copied().all(is_whole),
                "{strides_name} = {given:?} are not three multiples of 32 and a 1, as blocks need"
            );
        }
        require!(!WRITABLE || nest(sizes, strides), "{strides_name} = {given:?} make {name} overlap itself");
    }
    match (memory.bytes(), Tensor::new(memory, storage, sizes, strides)) {
        (_, Ok(tensor)) => Ok(tensor),
        (None, Err(_)) => refuse!(InvalidArgument, "{name} is null"),
        (Some(bytes), Err(needed)) => refuse!(InvalidArgument, "{name} has {bytes} bytes, and its sizes need {needed}"),
    }
}

/// Whether each axis steps over all that the axes of shorter strides cover.
fn nest(sizes: [usize; 4], strides: [usize; 4]) -> bool {
    (0..4).filter(|&axis| sizes[axis] > 1).all(|axis| {
        let inner = (0..4).filter(|&other| (strides[other], other) < (strides[axis], axis));
        strides[axis] > inner.map(|other| (sizes[other] - 1) * strides[other]).sum()
    })
}

/// For each item, head and query: `output = softmax(scale * query * keys^T + mask) * values`.
///
/// A key is *masked* if it is past its item's key length, outside the causal range or the window, or if its mask is
/// minus infinity. Nothing in a masked key or value reaches that query's output.
///
/// ```
/// use sparq::{Attention, AttentionInput, Causal, Context};
///
/// // One head, with two tokens of two channels.
/// let (queries, keys, values) = ([0f32; 4], [1f32, 2.0, 3.0, 4.0], [2f32, 4.0, 6.0, 0.0]);
/// let (strides, mut output) = ([0, 0, 2, 1], [0f32; 4]);
/// let inputs = [&queries, &keys, &values].map(|data| AttentionInput::new(data, strides));
/// Attention::new(1, 2, 2, 2).causal(Causal::FromEnd, 0).run(&Context::default(), inputs, &mut output, strides)?;
/// assert_eq!(output, [2.0, 4.0, 4.0, 2.0]);
/// # Ok::<(), sparq::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Attention<'a> {
    pub(crate) batch: i64,
    pub(crate) heads: i64,
    pub(crate) key_heads: i64,
    pub(crate) query_count: i64,
    pub(crate) key_count: i64,
    pub(crate) head_size: i64,
    pub(crate) value_head_size: i64,
    pub(crate) scale: Option<f32>,
    pub(crate) soft_cap: f32,
    pub(crate) mask: Option<AttentionInput<'a>>,
    pub(crate) key_lengths: Option<Memory<'a>>,
    pub(crate) causal: Causal,
    pub(crate) causal_offset: i64,
    pub(crate) window: i64,
    pub(crate) sinks: Option<Memory<'a>>,
    pub(crate) masked_row_value: f32,
}

impl<'a> Attention<'a> {
    /// One item, in which each head has its own keys, and values as long as those. A head has at most 576 channels.
    pub fn new(heads: usize, query_count: usize, key_count: usize, head_size: usize) -> Self {
        Attention {
            batch: 1,
            heads: signed(heads),
            key_heads: signed(heads),
            query_count: signed(query_count),
            key_count: signed(key_count),
            head_size: signed(head_size),
            value_head_size: signed(head_size),
            scale: None,
            soft_cap: 0.0,
            mask: None,
            key_lengths: None,
            causal: Causal::None,
            causal_offset: 0,
            window: 0,
            sinks: None,
            masked_row_value: 0.0,
        }
    }

    /// So many items.
    pub fn batch(self, items: usize) -> Self {
        Attention { batch: signed(items), ..self }
    }

    /// The heads of the keys and values. Query head `h` reads head `h / (heads / key_heads)`.
    pub fn key_heads(self, key_heads: usize) -> Self {
        Attention { key_heads: signed(key_heads), ..self }
    }

    /// The channels of a value and of an output.
    pub fn value_head_size(self, channels: usize) -> Self {
        Attention { value_head_size: signed(channels), ..self }
    }

    /// The default is `1 / sqrt(head_size)`.
    pub fn scale(self, scale: f32) -> Self {
        Attention { scale: Some(scale), ..self }
    }

    /// Turns each scaled logit x into `cap * tanh(x / cap)`, before the mask is added. 0 means none.
    pub fn soft_cap(self, cap: f32) -> Self {
        Attention { soft_cap: cap, ..self }
    }

    /// Adds this to the logits.
    pub fn mask(self, mask: AttentionInput<'a>) -> Self {
        Attention { mask: Some(mask), ..self }
    }

    /// One for each item. Later keys, values and mask entries are not read.
    pub fn key_lengths(self, lengths: &'a [i64]) -> Self {
        Attention { key_lengths: Some(lengths.into()), ..self }
    }

    /// Places the queries among the keys, and then moves them on by `offset`.
    pub fn causal(self, causal: Causal, offset: i64) -> Self {
        Attention { causal, causal_offset: offset, ..self }
    }

    /// A causal query sees only so many keys, which end with that at its own position. 0 means all.
    pub fn window(self, keys: usize) -> Self {
        Attention { window: signed(keys), ..self }
    }

    /// One more logit for each query head. It is neither scaled nor capped, and its value is zero.
    pub fn sinks(self, logits: &'a [f32]) -> Self {
        Attention { sinks: Some(logits.into()), ..self }
    }

    /// Fills the output of a query whose keys are all masked, unless it has a sink. The default is 0.
    pub fn masked_row_value(self, value: f32) -> Self {
        Attention { masked_row_value: value, ..self }
    }

    /// `inputs` are the queries, the keys and the values. The output's strides are ordered as theirs are.
    pub fn run(
        &self,
        context: &Context,
        inputs: [AttentionInput; 3],
        output: &mut [f32],
        strides: [usize; 4],
    ) -> Result {
        self.run_on(context, inputs, output.into(), strides.map(signed)).map(drop)
    }

    pub(crate) fn run_on(
        &self,
        context: &Context,
        [queries, keys, values]: [AttentionInput; 3],
        output: Memory<true>,
        output_strides: [i64; 4],
    ) -> Result<Path> {
        const ANY: &[Storage] = &[Storage::F32, Storage::F16, Storage::Bf16, Storage::Q8_0];
        let (batch, heads, key_heads) =
            (dimension("batch", self.batch)?, dimension("heads", self.heads)?, dimension("key_heads", self.key_heads)?);
        let (query_count, key_count) =
            (dimension("query_count", self.query_count)?, dimension("key_count", self.key_count)?);
        let (head_size, value_size) =
            (channels("head_size", self.head_size)?, channels("value_head_size", self.value_head_size)?);
        require!(heads.is_multiple_of(key_heads), "key_heads = {key_heads} does not divide heads = {heads}");
        self.check_options()?;
        if batch == 0 || heads == 0 || query_count == 0 {
            return Ok("empty");
        }

        let key_lengths = self.key_lengths.map_or(Ok(&[][..]), |lengths| {
            let count = lengths.bytes().map_or(batch, |bytes| bytes / size_of::<i64>());
            require!(count == batch, "key_lengths has {count} elements, and batch = {batch}");
            check::array::<i64>("key_lengths", lengths, Element::U8, batch * size_of::<i64>())
        })?;
        for (item, length) in key_lengths.iter().map(|length| length.get()).enumerate() {
            require!(
                (0..=key_count as i64).contains(&length),
                "key_lengths[{item}] = {length} is not from 0 to key_count = {key_count}"
            );
        }
        let of_queries = |channels| [batch, heads, query_count, channels];
        let of_keys = |channels| [batch, key_heads, key_count, channels];
        let check_mask = |mask: AttentionInput<'a>| {
            mask.check(["mask", "mask_type", "mask_strides"], &ANY[..2], of_queries(key_count))
        };
        let problem = Problem {
            queries: queries.check(
                ["queries", "the type of queries", "query_strides"],
                &ANY[..1],
                of_queries(head_size),
            )?,
            keys: keys.check(["keys", "key_type", "key_strides"], ANY, of_keys(head_size))?,
            values: values.check(["values", "value_type", "value_strides"], ANY, of_keys(value_size))?,
            output: tensor(["output", "output_strides"], output, Storage::F32, of_queries(value_size), output_strides)?,
            mask: self.mask.map(check_mask).transpose()?,
            key_lengths,
            sinks: self.sinks.map_or(Ok(&[][..]), |sinks| check::array("sinks", sinks, Element::F32, heads))?,
            scale: self.scale.unwrap_or_else(|| 1.0 / (head_size as f32).sqrt()),
            soft_cap: (self.soft_cap > 0.0).then_some(self.soft_cap),
            causal: self.causal,
            causal_offset: self.causal_offset,
            window: self.window as usize,
            masked_row_value: self.masked_row_value,
        };
        let level = Level::current();
        problem.run(&level.attention, &level.dense.floats, &context.0)
    }

    fn check_options(&self) -> Result {
        let Attention { soft_cap, causal_offset, window, .. } = *self;
        let scale = self.scale.unwrap_or(1.0);
        require!(scale.is_finite(), "scale = {scale} is not finite");
        require!((0.0..f32::INFINITY).contains(&soft_cap), "soft_cap = {soft_cap} is negative or not finite");
        require!(i32::try_from(causal_offset).is_ok(), "causal_offset = {causal_offset} does not fit in 32 bits");
        dimension("window", window)?;
        if self.causal == Causal::None {
            require!(causal_offset == 0, "causal_offset = {causal_offset} needs a causal mode");
            require!(window == 0, "window = {window} needs a causal mode");
        }
        Ok(())
    }
}

fn channels(name: &'static str, size: i64) -> Result<usize> {
    require!(size >= 1, "{name} = {size} is less than 1");
    if size > MOST_CHANNELS as i64 {
        refuse!(Unsupported, "{name} = {size} is more than {MOST_CHANNELS}");
    }
    Ok(size as usize)
}

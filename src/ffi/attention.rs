//! Scaled dot-product attention.

use super::check::{Versioned, enumerator, guard, raw_enumerator, read_sized};
use super::context::sparq_context;
use super::layer::sparq_dtype;
use super::library::sparq_status;
use crate::api::{Attention, AttentionInput};
use crate::attention::{Causal, Storage};
use crate::error::Result;
use crate::view::Memory;
use std::ffi::c_void;
use std::fmt;
use std::mem::MaybeUninit;

/// Where the queries lie among the keys. A query at position p sees no key after p.
#[repr(C)]
#[derive(Clone, Copy)]
pub enum sparq_causal {
    /// A query may see every key.
    SPARQ_CAUSAL_NONE = 0,
    /// Query i is at position i + `causal_offset`.
    SPARQ_CAUSAL_FROM_START,
    /// Query i is at position (its item's key length - `query_count`) + i + `causal_offset`, as when the queries' own keys
    /// have just been appended to a cache.
    SPARQ_CAUSAL_FROM_END,
}

/// The operands of `sparq_attention`. Start from all zeros.
///
/// Strides count elements along the item, the head, the token and the channel, and none is negative. An input's stride of 0
/// broadcasts. A last stride of 1 is the fast one. For `SPARQ_Q8_0` it must be 1, and the head size and the other strides are
/// multiples of 32.
#[repr(C)]
pub struct sparq_attention_args {
    /// sizeof(sparq_attention_args).
    pub struct_size: usize,
    pub batch: i64,
    /// Of the queries and the output.
    pub heads: i64,
    /// Of the keys and the values: a divisor of `heads`. Query head h reads head h / (`heads` / `key_heads`).
    pub key_heads: i64,
    pub query_count: i64,
    pub key_count: i64,
    /// The channels of a query and of a key, from 1 to 576.
    pub head_size: i64,
    /// The channels of a value and of an output, from 1 to 576.
    pub value_head_size: i64,
    pub queries: *const f32,
    pub query_strides: [i64; 4],
    pub keys: *const c_void,
    /// `SPARQ_F32`, `SPARQ_F16`, `SPARQ_BF16` or `SPARQ_Q8_0`.
    pub key_type: MaybeUninit<sparq_dtype>,
    pub key_strides: [i64; 4],
    pub values: *const c_void,
    /// One of the same four.
    pub value_type: MaybeUninit<sparq_dtype>,
    pub value_strides: [i64; 4],
    pub output: *mut f32,
    pub output_strides: [i64; 4],
    /// Multiplies each dot product. It is finite, and 0 means 1 / sqrt(`head_size`).
    pub scale: f32,
    /// 0 for none. Otherwise each scaled logit x becomes `soft_cap` * tanh(x / `soft_cap`), before the mask is added.
    pub soft_cap: f32,
    /// Null, or added to the logits.
    pub mask: *const c_void,
    /// `SPARQ_F32` or `SPARQ_F16`.
    pub mask_type: MaybeUninit<sparq_dtype>,
    /// Along the item, the query head, the query and the key.
    pub mask_strides: [i64; 4],
    /// Null, or one for each item, from 0 to `key_count`. Later keys, values and mask entries are not read.
    pub key_lengths: *const i64,
    pub causal: MaybeUninit<sparq_causal>,
    /// It may be negative. Under `SPARQ_CAUSAL_NONE` it is 0, like the window.
    pub causal_offset: i64,
    /// 0 for none. Otherwise a query at position p sees the keys from p - `window` + 1 to p.
    pub window: i64,
    /// Null, or one more logit for each query head. It is neither scaled nor capped, and its value is zero.
    pub sinks: *const f32,
    /// Fills the output of a query whose keys are all masked, unless it has a sink. ggml gives 0, and a plain softmax NaN.
    pub masked_row_value: f32,
}

// SAFETY: it holds only numbers and pointers, and enums that start at 0.
unsafe impl Versioned for sparq_attention_args {}

impl sparq_attention_args {
    /// # Safety
    /// The fields are initialised, and the terms of [`Memory::of_caller`] hold for the arrays.
    unsafe fn read<'a>(&self) -> Result<(Attention<'a>, [AttentionInput<'a>; 3])> {
        // SAFETY: these are this function's terms.
        unsafe {
            let input = |data: *const c_void, name, dtype, strides| -> Result<_> {
                let (element, blocks) = sparq_dtype::read(name, dtype)?;
                let is_q8_0 = raw_enumerator(dtype) == sparq_dtype::SPARQ_Q8_0 as u32;
                let storage = if blocks.is_some() { is_q8_0.then_some(Storage::Q8_0) } else { Storage::of(element) };
                Ok(AttentionInput { memory: Memory::of_caller(data), storage, strides })
            };
            let inputs = [
                input(self.queries.cast(), "", MaybeUninit::new(sparq_dtype::SPARQ_F32), self.query_strides)?,
                input(self.keys, "key_type", self.key_type, self.key_strides)?,
                input(self.values, "value_type", self.value_type, self.value_strides)?,
            ];
            let mask = (!self.mask.is_null()).then(|| input(self.mask, "mask_type", self.mask_type, self.mask_strides));
            let attention = Attention {
                batch: self.batch,
                heads: self.heads,
                key_heads: self.key_heads,
                query_count: self.query_count,
                key_count: self.key_count,
                head_size: self.head_size,
                value_head_size: self.value_head_size,
                scale: (self.scale != 0.0).then_some(self.scale),
                soft_cap: self.soft_cap,
                mask: mask.transpose()?,
                key_lengths: (!self.key_lengths.is_null()).then(|| Memory::of_caller(self.key_lengths)),
                causal: enumerator("causal", self.causal, &[Causal::None, Causal::FromStart, Causal::FromEnd])?,
                causal_offset: self.causal_offset,
                window: self.window,
                sinks: (!self.sinks.is_null()).then(|| Memory::of_caller(self.sinks)),
                masked_row_value: self.masked_row_value,
            };
            Ok((attention, inputs))
        }
    }
}

/// For each item, head and query: output = softmax(scale * query * transpose(keys) + mask) * values.
///
/// A key is masked if it is past its item's key length, outside the causal range or the window, or if its mask is minus
/// infinity. Nothing in a masked key or value, not even NaN, reaches that query's output. A finite mask is only added.
///
/// # Safety
/// The context is null or live, and `args` null or readable. The arrays have their sizes, and the output overlaps no other.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn sparq_attention(
    context: *mut sparq_context,
    args: *const sparq_attention_args,
) -> sparq_status {
    // SAFETY: `args` is null or readable.
    let read = || unsafe { read_sized("args", args) };
    let shape = |f: &mut fmt::Formatter| {
        let sparq_attention_args {
            batch, heads, key_heads, query_count, key_count, head_size, value_head_size, ..
        } = read().map_err(|_| fmt::Error)?;
        write!(
            f,
            "batch={batch} heads={heads} key_heads={key_heads} query_count={query_count} key_count={key_count} "
        )?;
        write!(f, "head_size={head_size} value_head_size={value_head_size}")
    };
    guard("sparq_attention", shape, || {
        let args = read()?;
        // SAFETY: the arrays have their sizes, the output overlaps no other, and the context is null or live.
        unsafe {
            let (attention, inputs) = args.read()?;
            attention.run_on(&sparq_context::get(context), inputs, Memory::of_caller(args.output), args.output_strides)
        }
    })
}

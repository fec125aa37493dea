//! Tests use every thread for any size, so this reaches cuts into tasks that only large problems have elsewhere. The C
//! client `attention.c` compares every option with f64.

use super::*;
use crate::levels::Level;
use crate::testing::{Random, Values, config};
use crate::view::Element;
use crate::{Attention, AttentionInput, Context, ErrorKind};
use proptest::prelude::*;

fn dense_strides([_, heads, tokens, channels]: [usize; 4]) -> [usize; 4] {
    [heads * tokens * channels, tokens * channels, channels, 1]
}

fn plain_row(query: &[f32], keys: &[f32], values: &[f32], seen: Range<usize>, scale: f64) -> Vec<f64> {
    let row = |key: usize| key * query.len()..(key + 1) * query.len();
    let dot = |key: usize| query.iter().zip(&keys[row(key)]).map(|(&a, &b)| f64::from(a * b)).sum::<f64>();
    let weights: Vec<_> = seen.map(|key| (key, (scale * dot(key)).exp())).collect();
    let total: f64 = weights.iter().map(|(_, weight)| weight).sum();
    let sum = |channel: usize| {
        weights.iter().map(|&(key, weight)| weight / total * f64::from(values[row(key)][channel])).sum()
    };
    (0..query.len()).map(sum).collect()
}

proptest! {
    #![proptest_config(config(48))]

    #[test]
    fn threads_change_no_bit(
        (batch, key_heads, group) in (1..3usize, 1..4usize, 1..5usize),
        query_count in prop_oneof![1..3usize, 1..70usize],
        key_count in prop_oneof![1..40usize, 1..900usize],
        (channels, window) in (1..41usize, 1..1200usize),
        seed: u64,
    ) {
        const SCALE: f32 = 1.0 / 64.0;
        let query_sizes = [batch, key_heads * group, query_count, channels];
        let key_sizes = [batch, key_heads, key_count, channels];
        let mut random = Random(seed);
        let queries = Values::random(&mut random, Element::F32, query_sizes.iter().product());
        let keys = Values::random(&mut random, Element::F16, key_sizes.iter().product());
        let values = Values::random(&mut random, Element::Bf16, key_sizes.iter().product());

        let plain_keys = keys.floats();
        let plain_values = values.floats();
        let mut expected = Vec::new();
        for (row, query) in queries.floats().chunks(channels).enumerate() {
            let head = row / query_count / group * key_count * channels;
            let end = (key_count + row % query_count + 1).saturating_sub(query_count);
            let seen = end.saturating_sub(window)..end;
            expected.extend(plain_row(query, &plain_keys[head..], &plain_values[head..], seen, SCALE.into()));
        }

        for level in Level::supported() {
            let run = |threads| {
                let mut output = vec![f32::NAN; expected.len()];
                let [queries, keys, values] = [(&queries, query_sizes), (&keys, key_sizes), (&values, key_sizes)]
                    .map(|(data, sizes)| Tensor::new(data[..].into(), Storage::of(data.element).unwrap(), sizes, dense_strides(sizes)).unwrap());
                let problem = Problem {
                    queries,
                    keys,
                    values,
                    output: Tensor::new((&mut output[..]).into(), Storage::F32, query_sizes, dense_strides(query_sizes)).unwrap(),
                    mask: None,
                    key_lengths: &[],
                    sinks: &[],
                    scale: SCALE,
                    soft_cap: None,
                    causal: Causal::FromEnd,
                    causal_offset: 0,
                    window,
                    masked_row_value: 0.0,
                };
                problem.run(&level.attention, &level.dense.floats, &Threads::for_test(threads)).unwrap();
                output
            };
            let alone = run(1);
            for (&actual, expected) in alone.iter().zip(&expected) {
                prop_assert!((f64::from(actual) - expected).abs() < 2e-5, "{actual} is not {expected} at {:?}", level.name);
            }
            for threads in [2, 7] {
                prop_assert!(alone.iter().zip(run(threads)).all(|(alone, shared)| alone.to_bits() == shared.to_bits()));
            }
        }
    }
}

#[test]
fn slices_of_the_wrong_length_or_type_are_refused_by_name() {
    let floats = [0f32; 64];
    let strides = [0, 0, 32, 1];
    let plain = Attention::new(1, 2, 2, 32);
    let whole = AttentionInput::new(&floats, strides);
    let short = AttentionInput::new(&floats[1..], strides);
    let halves = AttentionInput::new(&[half::f16::ZERO; 64], strides);
    let refuses = |attention: Attention, inputs, outputs: usize, kind, words: &str| {
        let error = attention.run(&Context::default(), inputs, &mut vec![0.0; outputs], strides).unwrap_err();
        assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    };
    let invalid = ErrorKind::InvalidArgument;
    refuses(plain, [short, whole, whole], 64, invalid, "queries has 252 bytes");
    refuses(plain, [whole, AttentionInput::q8_0(&[0; 67], strides), whole], 64, invalid, "keys has 67 bytes");
    refuses(plain, [whole, whole, short], 64, invalid, "values has 252 bytes");
    refuses(plain, [whole; 3], 63, invalid, "output has 252 bytes");
    refuses(plain.mask(AttentionInput::new(&floats[..33], strides)), [whole; 3], 64, invalid, "mask has 132 bytes");
    refuses(plain.key_lengths(&[1, 1]), [whole; 3], 64, invalid, "key_lengths has 2 elements");
    refuses(plain.sinks(&[]), [whole; 3], 64, invalid, "sinks has 0 elements");
    refuses(plain, [halves, whole, whole], 64, ErrorKind::Unsupported, "queries");
    refuses(plain, [whole, AttentionInput::new(&[0i8; 64], strides), whole], 64, ErrorKind::Unsupported, "key_type");
}

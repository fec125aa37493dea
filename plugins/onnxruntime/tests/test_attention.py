"""Every form of attention against the stock provider, at padded positions too."""

import numpy as np
import onnxruntime as ort
import pytest
from conftest import RUNTIME
from graphs import MICROSOFT, ROUNDED, Graph

each = pytest.mark.parametrize
BATCH, HEADS, QUERIES, KEYS, SIZE = 3, 4, 7, 9, 16
WIDTH = HEADS * SIZE
LOWEST = float(np.finfo(np.float32).min)
HEADS_FIRST, CHANNELS_FIRST = [0, 2, 1, 3], [0, 2, 3, 1]
recent = pytest.mark.skipif(RUNTIME < (1, 28), reason="an older runtime keeps this node")


def cases(names, table):
    return each(names, table.values(), ids=table)


def given(g, value, dtype=None):
    """An input with this feed, of which the model knows only the rank."""
    value = np.asarray(value, dtype)
    name = g.input(value.shape, value.dtype, [None] * value.ndim)
    g.feeds[name] = value
    return name


def tensor(g, *shape):
    return given(g, g.random(shape))


def padding(keys=KEYS):
    """The keys that are kept, of an item that is padded on the right, one on the left, and one that is all padding."""
    return np.array([np.arange(keys) < keys - 2, np.arange(keys) >= 2, np.zeros(keys, bool)])


def node(g, op, *operands, results=1, **attributes):
    """A node's outputs as a list. Absent operands at the end are dropped."""
    operands = list(operands)
    while operands[-1] is None:
        operands.pop()
    outputs = getattr(g, op)(*operands, results=results, **attributes)
    return outputs if results > 1 else [outputs]


# The loose pattern


def loose(g, logits=lambda g, x: x, weights=lambda g, x: x, size=SIZE, value_size=SIZE, axis=-1):
    q = g.Transpose(tensor(g, BATCH, QUERIES, HEADS, size), perm=HEADS_FIRST)
    k = g.Transpose(tensor(g, BATCH, KEYS, HEADS, size), perm=CHANNELS_FIRST)
    v = g.Transpose(tensor(g, BATCH, KEYS, HEADS, value_size), perm=HEADS_FIRST)
    probabilities = g.Softmax(logits(g, g.MatMul(q, k)), axis=axis)
    return g.Transpose(g.MatMul(weights(g, probabilities), v), perm=HEADS_FIRST)


def additive(g, value):
    return given(g, np.where(padding()[:, None, None], 0, value), np.float32)


LOGITS = {
    "plain": lambda g, x: x,
    "divided": lambda g, x: g.Div(x, 4.0),
    "multiplied": lambda g, x: g.Mul(-0.25, x),
    "times zero": lambda g, x: g.Mul(x, given(g, 0, np.float32)),
    "variable scale": lambda g, x: g.Div(x, given(g, [3], np.float32)),
    "scale of each key": lambda g, x: g.Mul(x, tensor(g, KEYS)),
    "lowest mask": lambda g, x: g.Add(g.Div(x, 4.0), additive(g, LOWEST)),
    "infinite mask": lambda g, x: g.Add(additive(g, -np.inf), x),
    "constant bias": lambda g, x: g.Add(x, g.random((HEADS, QUERIES, KEYS))),
    "bias of each query": lambda g, x: g.Add(x, tensor(g, QUERIES, 1)),
    "bias and mask": lambda g, x: g.Add(g.Add(x, tensor(g, 1, HEADS, QUERIES, KEYS)), additive(g, LOWEST)),
    "masked fill": lambda g, x: g.Where(given(g, ~padding()[:, None, None]), LOWEST, x),
    "causal and padded": lambda g, x: g.Add(g.Where(np.tri(QUERIES, KEYS, dtype=bool), x, LOWEST), additive(g, LOWEST)),
    "padded and causal": lambda g, x: g.Where(
        np.tri(QUERIES, KEYS, dtype=bool), g.Add(x, additive(g, LOWEST)), -np.inf
    ),
}


@cases("logits", LOGITS)
def test_loose(g, check, logits):
    [taken] = check(g, loose(g, logits), claim=None).expect(taken=1)
    assert (taken["format"], taken["fused"].count("Transpose")) == ("attention", 4)


def test_loose_as_pytorch_exports_sdpa(g, check):
    root = g.Sqrt(given(g, [0.25], np.float32))
    q = g.Mul(g.Transpose(tensor(g, BATCH, QUERIES, HEADS, SIZE), perm=HEADS_FIRST), root)
    k = g.Mul(g.Transpose(tensor(g, BATCH, HEADS, KEYS, SIZE), perm=[0, 1, 3, 2]), root)
    p = g.Softmax(g.Add(g.MatMul(q, k), additive(g, -np.inf)))
    y = g.MatMul(g.Where(g.IsNaN(p), 0.0, p), tensor(g, BATCH, HEADS, KEYS, SIZE))
    assert check(g, y).expect(taken=1).fused >= {"Mul", "IsNaN"}


@each("size, value_size", [(1, 1), (5, 33), (576, 8), (700, 1200)])
def test_loose_sizes_of_heads(g, check, size, value_size):
    y = loose(g, lambda g, x: g.Add(g.Div(x, size**0.5), additive(g, LOWEST)), size=size, value_size=value_size)
    check(g, y).expect(taken=1)


@each("seed", range(12))
def test_loose_broadcasts(g, check, seed):
    """Operands of 2 to 6 axes, with any Transpose before and after."""
    rng = np.random.default_rng(seed)
    leading = rng.integers(2, 4, seed % 5)

    def shape(*last):
        return (*np.where(rng.random(len(leading)) < 0.3, 1, leading)[rng.integers(2) :], *last)

    def through_transpose(sizes, channels):
        order = [*rng.permutation([axis for axis in range(len(sizes)) if axis != channels % len(sizes)]), channels]
        stored = tensor(g, *(sizes[axis] for axis in order))
        return g.Transpose(stored, perm=np.argsort(np.mod(order, len(sizes))).tolist())

    logits = g.MatMul(
        through_transpose(shape([QUERIES, 1][seed % 2], SIZE), -1), through_transpose(shape(SIZE, KEYS), -2)
    )
    logits = g.Add(logits, tensor(g, *leading, QUERIES, [KEYS, 1][seed % 3 == 0]))
    y = g.MatMul(g.Softmax(logits), through_transpose(shape(KEYS, 5), -1))
    check(g, g.Transpose(y, perm=rng.permutation(len(leading) + 2).tolist())).expect(taken=1)


def test_loose_with_changing_and_empty_shapes(g, check):
    y = loose(g)
    q, k, v = g.feeds
    sizes = [(1, 1, 1), (2, 70, 130), (0, 3, 3), (2, 0, 3), (1, 1, 300)]
    feeds = [{x: g.random((n, s if x == q else t, HEADS, SIZE)) for x in (q, k, v)} for n, s, t in sizes]
    check(g, y, feeds=feeds, pool=2).expect(taken=1)


@cases(
    "options",
    {
        "softmax over the queries": {"axis": 2},
        "mild fill": {"logits": lambda g, x: g.Where(given(g, padding()[:, None, None]), x, -3.0)},
        "scale after the mask": {"logits": lambda g, x: g.Mul(g.Add(x, tensor(g, KEYS)), 0.5)},
        "reciprocal": {"logits": lambda g, x: g.Div(0.5, x)},
        "added to itself": {"logits": lambda g, x: g.Add(x, x)},
        "tanh": {"logits": lambda g, x: g.Tanh(x)},
        "mask of the heads": {"weights": lambda g, x: g.Mul(x, tensor(g, HEADS, 1, 1))},
    },
)
def test_near_misses_of_loose(g, check, options):
    check(g, loose(g, **options)).expect(left=2)


@each(
    "value, taken",
    [("Transpose_0:0", 1), ("Transpose_1:0", 0), ("MatMul_3:0", 0), ("Softmax_4:0", 0), ("MatMul_5:0", 1)],
)
def test_value_inside_loose_is_used(g, check, value, taken):
    check(g, loose(g), value).expect(taken, left=2 - 2 * taken)


def test_softmax_of_an_old_opset_flattens(check):
    g = Graph(opset=11)
    check(g, loose(g, axis=None)).expect(left=2)


@cases(
    "shapes",
    {
        # The shapes of the queries, the scale, the mask and the values. The file declares those of one matrix.
        "more axes of queries": [(2, KEYS, SIZE), (), (KEYS,), (KEYS, 5)],
        "more axes of the mask": [(QUERIES, SIZE), (), (2, 3, 1, KEYS), (3, KEYS, 5)],
        "more axes of the scale": [(QUERIES, SIZE), (2, 1, 1), (KEYS,), (KEYS, 5)],
        "a scale for each logit": [(QUERIES, SIZE), (QUERIES, KEYS), (KEYS,), (KEYS, 5)],
        "one query": [(SIZE,), (), (2, KEYS), (KEYS, 5)],
        "one channel of values": [(QUERIES, SIZE), (), (KEYS,), (KEYS,)],
        "no queries": [(2, 0, SIZE), (), (KEYS,), (KEYS, 5)],
    },
)
@each("opset", [11, 21])
def test_loose_with_stale_shapes(check, shapes, opset):
    g = Graph(opset=opset)
    q, scale, mask, v = map(g.stale, shapes, [(None, SIZE), (), (KEYS,), (KEYS, None)])
    logits = g.Add(g.Mul(g.MatMul(q, g.Transpose(tensor(g, KEYS, SIZE), perm=[1, 0])), scale), mask)
    check(g, g.MatMul(g.Softmax(logits, axis=1), v)).expect(taken=1)


@each("size, divisor", [(0, 1), (SIZE, 0)])
def test_loose_without_channels_or_a_finite_scale(g, check, size, divisor):
    check(g, loose(g, lambda g, x: g.Div(x, given(g, divisor, np.float32)), size=size)).expect(taken=1)


@each("garbage", [np.nan, np.inf])
def test_where_hides_what_lies_in_a_masked_key(g, check, garbage):
    y = loose(g, LOGITS["masked fill"])
    _, keys, *_ = g.feeds.values()
    keys[~padding()] = garbage
    check(g, y).expect(taken=1)


def test_where_zeroes_the_weights_of_a_query_with_nan(g, check):
    y = loose(g, weights=lambda g, p: g.Where(g.IsNaN(p), 0.0, p))
    queries, *_ = g.feeds.values()
    queries[1, 2, 3, 4] = np.nan
    check(g, y).expect(taken=1)


def test_loose_updates_its_values_in_place(g, providers):
    x = tensor(g, 2, 40, SIZE)
    y = g.MatMul(g.Softmax(g.MatMul(x, g.Transpose(x, perm=[0, 2, 1]))), x)
    providers.compare_in_place(g.model(y), g.feeds)


# MultiHeadAttention, Attention and QAttention of com.microsoft

MASKS = {
    "none": lambda queries, keys: None,
    "ends": lambda queries, keys: [keys, 3, 0],
    "keys": lambda queries, keys: padding(keys),
    "queries and keys": lambda queries, keys: padding(keys)[:, None] & np.tri(queries, keys, 3, bool),
}


def key_mask(g, form, queries, keys):
    mask = form(queries, keys)
    return None if mask is None else given(g, mask, np.int32)


@cases("mask", MASKS)
@each("causal", [0, 1])
@each("queries, past", [(QUERIES, None), (QUERIES, 0), (QUERIES, 5), (1, 5)])
@each("biases", [False, True])
def test_multi_head(g, check, mask, causal, queries, past, biases):
    keys = queries + (past or 0)
    operands = [tensor(g, BATCH, queries, WIDTH) for _ in range(3)]
    operands += [g.random(3 * WIDTH) if biases else None, key_mask(g, mask, queries, keys)]
    operands += [tensor(g, 1, HEADS, queries, keys) if biases else None]
    operands += [] if past is None else [tensor(g, BATCH, HEADS, past, SIZE) for _ in range(2)]
    attributes = {"num_heads": HEADS, "unidirectional": causal, "mask_filter_value": LOWEST, "domain": MICROSOFT}
    check(g, *node(g, "MultiHeadAttention", *operands, results=1 if past is None else 3, **attributes)).expect(taken=1)


@each("heads_are_apart", [False, True])
@each("causal", [0, 1])
@each("bias", [False, True])
def test_multi_head_across_sequences(g, check, heads_are_apart, causal, bias):
    value_size = SIZE if heads_are_apart else 8
    shapes = [(BATCH, HEADS, KEYS, n) if heads_are_apart else (BATCH, KEYS, HEADS * n) for n in (SIZE, value_size)]
    operands = [tensor(g, BATCH, QUERIES, WIDTH), *(tensor(g, *shape) for shape in shapes)]
    operands += [g.random(2 * WIDTH + HEADS * value_size) if bias else None]
    attributes = {"num_heads": HEADS, "scale": 0.4, "unidirectional": causal, "domain": MICROSOFT}
    check(g, *node(g, "MultiHeadAttention", *operands, **attributes)).expect(taken=1)


@cases("mask", MASKS | {"ends and starts": lambda queries, keys: [keys, keys - 1, 4, 0, 2, 1]})
@each("causal", [0, 1])
@each("past", [None, 5])
@each("weights", [np.float32, np.int8, np.uint8])
def test_packed(g, check, mask, causal, past, weights):
    x, bias = tensor(g, BATCH, QUERIES, 48), g.random(3 * WIDTH)
    mask = key_mask(g, mask, QUERIES, QUERIES + (past or 0))
    cache = past and tensor(g, 2, BATCH, HEADS, past, SIZE)
    attributes = {"num_heads": HEADS, "unidirectional": causal, "mask_filter_value": LOWEST, "domain": MICROSOFT}
    stored = g.weights((48, 3 * WIDTH), weights)
    if weights == np.float32:
        op, operands = "Attention", [x, stored, bias, mask, cache]
    else:
        x, scale, zero = g.DynamicQuantizeLinear(x, results=3)
        shape = 3 * WIDTH if weights == np.int8 else ()
        zeros = g.zero_points(shape, weights, symmetric=weights == np.int8)
        op, operands = "QAttention", [x, stored, bias, scale, g.scales(shape, 0.004), mask, zero, zeros, cache]
    report = check(g, *node(g, op, *operands, results=2 if past else 1, **attributes), claim=None)
    if "AMX" not in report[0]["reason"]:
        assert report.expect(taken=1).fused == {op} | (set() if weights == np.float32 else {"DynamicQuantizeLinear"})


@each("quantize", [None, "int8"])
def test_packed_with_narrow_values_and_a_constant_bias(g, check, quantize):
    widths = [WIDTH, WIDTH, 8]
    operands = [tensor(g, BATCH, QUERIES, 48), g.weights((48, sum(widths))) / 2, g.random(sum(widths))]
    operands += [given(g, [QUERIES, 3, 1], np.int32), None, g.random((1, HEADS, QUERIES, QUERIES))]
    y = g.Attention(*operands, num_heads=HEADS, qkv_hidden_sizes=widths, scale=0.2, domain=MICROSOFT)
    [taken] = check(g, y, quantize=quantize, tolerance=ROUNDED if quantize else 1e-5).expect(taken=1)
    assert taken["weights"] == (quantize or "f32")


@each("causal", [0, 1])
def test_packed_with_the_default_mask_value(g, check, causal):
    """A row that is all padding has -10000 added to each logit, which leaves those only three decimals."""
    operands = [tensor(g, BATCH, KEYS, 48), g.weights((48, 3 * WIDTH)), g.random(3 * WIDTH), given(g, padding(), "i")]
    y = g.Attention(*operands, num_heads=HEADS, unidirectional=causal, domain=MICROSOFT)
    check(g, y, tolerance=1e-3).expect(taken=1)


def test_packed_with_a_constant_scale(g, check):
    x = given(g, g.random((BATCH, QUERIES, 48), np.uint8))
    operands = [x, g.weights((48, 3 * WIDTH), np.int8), g.random(3 * WIDTH), 0.01, 0.004, None, np.uint8(120)]
    check(g, g.QAttention(*operands, num_heads=HEADS, domain=MICROSOFT)).expect(taken=1)


# ONNX's Attention


@cases(
    "mask",
    {
        "none": lambda g, keys: None,
        "bias": lambda g, keys: tensor(g, QUERIES, keys),
        "bias of each head": lambda g, keys: tensor(g, 1, HEADS, QUERIES, keys),
        "bool": lambda g, keys: given(g, padding(keys)[:, None, None].repeat(QUERIES, 2)),
        "lowest": lambda g, keys: given(g, np.where(padding(keys), 0, LOWEST)[:, None, None].repeat(QUERIES, 2), "f"),
        "infinite": lambda g, keys: given(
            g, np.where(padding(keys), 0, -np.inf)[:, None, None].repeat(QUERIES, 2), "f"
        ),
    },
)
@each("causal", [0, 1])
@each("rank, key_heads, past, cap", [(4, HEADS, None, 0.0), (3, 2, None, 2.0), (4, 1, 5, 2.0), (3, HEADS, 5, 0.0)])
@recent
def test_onnx(check, mask, causal, rank, key_heads, past, cap):
    g = Graph(opset=23)
    shapes = [(HEADS, QUERIES, SIZE), (key_heads, KEYS, SIZE), (key_heads, KEYS, 8)]
    operands = [tensor(g, BATCH, *((n, t, size) if rank == 4 else (t, n * size))) for n, t, size in shapes]
    operands += [mask(g, KEYS + (past or 0))]
    operands += [tensor(g, BATCH, key_heads, past, size) for size in (SIZE, 8)] if past else []
    heads = {"q_num_heads": HEADS, "kv_num_heads": key_heads, "scale": 0.3} if rank == 3 else {}
    report = check(
        g, *node(g, "Attention", *operands, results=3 if past else 1, is_causal=causal, softcap=cap, **heads)
    )
    report.expect(taken=1)


@each("causal", [0, 1])
@each("mask", [False, True])
@recent
def test_onnx_with_key_lengths(check, causal, mask):
    g = Graph(opset=24)
    operands = [tensor(g, BATCH, HEADS, tokens, SIZE) for tokens in (QUERIES, KEYS, KEYS)]
    operands += [tensor(g, QUERIES, KEYS) if mask else None, None, None, given(g, [KEYS - 1, 3, 0], np.int64)]
    check(g, g.Attention(*operands, is_causal=causal)).expect(taken=1)


@each("cap", [0.0, 2.0])
@recent
def test_onnx_with_very_large_heads(check, cap):
    g = Graph(opset=23)
    operands = [tensor(g, BATCH, heads, KEYS, 600) for heads in (HEADS, 2, 2)]
    check(g, g.Attention(*operands, is_causal=1, softcap=cap)).expect(taken=1)


@each("past", [0, 5])
@recent
def test_onnx_with_one_query_and_several_new_keys(check, past):
    g = Graph(opset=23)
    q, k, v, *cache = (tensor(g, BATCH, HEADS, tokens, SIZE) for tokens in (1, KEYS, KEYS, past, past))
    check(g, *g.Attention(q, k, v, None, *cache, results=3, is_causal=1)).expect(taken=1)


@recent
def test_onnx_that_returns_its_logits_is_left(check):
    g = Graph(opset=23)
    operands = [tensor(g, BATCH, HEADS, KEYS, SIZE) for _ in range(3)]
    check(g, *g.Attention(*operands, results=4)).expect(left=1)


# GroupQueryAttention

KEY_HEADS = 2
STEPS = {
    # The new tokens, each item's length with them, and the capacity of the past.
    "prompt": (QUERIES, [QUERIES] * 2, 0),
    "padded prompt": (QUERIES, [QUERIES, 3], 0),
    "prompt in a large cache": (QUERIES, [4, QUERIES], 12),
    "next token": (1, [10, 6], 9),
    "next token in a large cache": (1, [6, 10], 12),
    "next prompt": (4, [11], 7),
}


def grouped(g, step, packed=False, rotary=0, positions=False, bias=False, sinks=False, **attributes):
    tokens, lengths, capacity = step
    batch, widths = len(lengths), [WIDTH, KEY_HEADS * SIZE, KEY_HEADS * SIZE]
    widths = [2 * width for width in widths]
    operands = (
        [tensor(g, batch, tokens, sum(widths)), None, None] if packed else [tensor(g, batch, tokens, w) for w in widths]
    )
    operands += [tensor(g, batch, KEY_HEADS, capacity, 2 * SIZE) for _ in range(2)]
    operands += [given(g, np.array(lengths) - 1, np.int32), given(g, max(lengths), np.int32)]
    angles = g.random((32, rotary // 2))
    operands += [np.cos(angles), np.sin(angles)] if rotary else [None, None]
    operands += [given(g, g.rng.integers(0, 20, (batch, tokens))) if positions else None]
    operands += [tensor(g, batch, 1, tokens, max(lengths)) if bias else None, g.random(HEADS) if sinks else None]
    attributes |= {"num_heads": HEADS, "kv_num_heads": KEY_HEADS, "do_rotary": int(rotary > 0), "domain": MICROSOFT}
    return node(g, "GroupQueryAttention", *operands, results=3, **attributes)


@cases("step", STEPS)
@cases(
    "options",
    {
        "plain": {},
        "genai": {"packed": True, "rotary": 32, "scale": 0.125, "local_window_size": -1, "softcap": 0.0},
        "partly interleaved": {"rotary": 16, "rotary_interleaved": 1},
        "positions": {"rotary": 32, "positions": True},
        "window": {"local_window_size": 3},
        "soft cap and bias": {"softcap": 1.5, "bias": True},
        "smooth": {"smooth_softmax": 1},
        "sinks": {"sinks": True},
        "window and sinks": {"local_window_size": 2, "sinks": True, "rotary": 32},
        "window, soft cap and bias": {"local_window_size": 5, "softcap": 1.5, "bias": True},
    },
)
@recent
def test_grouped(g, check, step, options):
    check(g, *grouped(g, step, **options), pool=2).expect(taken=1)


@recent
def test_grouped_generates_in_a_shared_cache(g, providers):
    outputs = grouped(g, (QUERIES, [QUERIES] * 2, 12), packed=True, rotary=32)
    x, past_key, past_value, last, total = g.feeds
    steps = [(QUERIES, [QUERIES, 4]), (1, [8, 5]), (1, [9, 6])]
    steps = [{x: g.random((2, n, 256)), last: np.int32(ends) - 1, total: np.array(max(ends), "i")} for n, ends in steps]

    def generate(session):
        caches, results = (
            [ort.OrtValue.ortvalue_from_numpy(g.feeds[name].copy()) for name in (past_key, past_value)],
            [],
        )
        for step in steps:
            binding = session.io_binding()
            for name, value in step.items():
                binding.bind_cpu_input(name, value)
            binding.bind_output(outputs[0])
            for past, present, cache in zip((past_key, past_value), outputs[1:], caches):
                binding.bind_ortvalue_input(past, cache)
                binding.bind_ortvalue_output(present, cache)
            session.run_with_iobinding(binding)
            results += binding.copy_outputs_to_cpu()
        return results

    providers.agree(generate(providers.sparq(g.model(*outputs))), generate(providers.stock(g.model(*outputs))))


@recent
@each("step", ["prompt in a large cache", "next token in a large cache"])
@each("rotary", [0, 32])
def test_grouped_with_the_cache_of_another_layer(g, check, step, rotary):
    outputs = grouped(g, STEPS[step], rotary=rotary)
    _, key, value, *_ = g.feeds
    check(g, outputs[0], feeds=[{name: g.feeds[name][:, :0] for name in (key, value)}]).expect(taken=1)


@recent
def test_grouped_whose_cache_nothing_reads(g, check):
    check(g, grouped(g, STEPS["next token"])[0]).expect(taken=1)


@each(
    "lengths, total", [([-5, 6], 10), ([11, 6], 10), ([12, 6], 12), ([2**31, 6], 10), ([6], 10), ([40, 6], 40)], ids=str
)
@recent
def test_grouped_refuses_lengths_beyond_its_cache(g, providers, lengths, total):
    outputs = grouped(g, (1, [10, 6], 39 if total == 40 else 9), rotary=32)
    *_, last, total_name = g.feeds
    feeds = g.feeds | {last: (np.array(lengths) - 1).astype(np.int32), total_name: np.array(total, np.int32)}
    with pytest.raises(Exception, match="sparq: in the node GroupQueryAttention.*(seqlens_k|cos_cache)"):
        providers.sparq(g.model(*outputs)).run(None, feeds)


# Any form


def microsoft(g, op, *operands):
    mask = given(g, padding(QUERIES + 2), np.int32)
    if op == "Attention":
        rest = [mask, tensor(g, 2, BATCH, HEADS, 2, SIZE)]
    else:
        rest = [mask, tensor(g, 1, HEADS, QUERIES, KEYS), *(tensor(g, BATCH, HEADS, 2, SIZE) for _ in range(2))]
    return node(
        g,
        op,
        *operands,
        *rest,
        results=2 if op == "Attention" else 3,
        num_heads=HEADS,
        unidirectional=1,
        domain=MICROSOFT,
    )


FORMS = {
    "loose": lambda g: [loose(g, LOGITS["bias and mask"], value_size=2)],
    "packed": lambda g: microsoft(
        g, "Attention", tensor(g, BATCH, QUERIES, 48), g.weights((48, 3 * WIDTH)), g.random(3 * WIDTH)
    ),
    "multi-head": lambda g: microsoft(
        g, "MultiHeadAttention", *(tensor(g, BATCH, QUERIES, WIDTH) for _ in range(3)), tensor(g, 3 * WIDTH)
    ),
    "onnx": lambda g: g.Attention(
        *(tensor(g, BATCH, HEADS, QUERIES, SIZE) for _ in range(3)),
        tensor(g, QUERIES, KEYS),
        *(tensor(g, BATCH, HEADS, 2, SIZE) for _ in range(2)),
        results=3,
    ),
    "grouped": lambda g: grouped(g, STEPS["next token"], rotary=32, positions=True, bias=True),
}


@recent
@cases("build", FORMS)
def test_input_that_is_too_short_is_refused(providers, build):
    """Each axis of each input loses an element in turn."""
    g = Graph(opset=23)
    model = g.model(*build(g))
    session = providers.sparq(model)
    for name, value in g.feeds.items():
        for axis in (axis for axis, size in enumerate(value.shape) if size > 2):
            with pytest.raises(Exception, match="sparq: in the node"):
                session.run(None, g.feeds | {name: np.delete(value, 0, axis)})
    providers.agree(session.run(None, g.feeds), providers.stock(model).run(None, g.feeds), 1e-3)

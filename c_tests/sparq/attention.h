/* One call of sparq_attention: its description, its tensors at guard pages, and a reference in f64. */
#ifndef SPARQ_TEST_ATTENTION_H
#define SPARQ_TEST_ATTENTION_H

#include "runs.h"

enum { ITEM, HEAD, TOKEN, CHANNEL, AXES };

/* The order of a tensor's axes in memory, from the outermost. */
typedef enum { HEADS_OUTSIDE, TOKENS_OUTSIDE, CHANNELS_OUTSIDE } axis_order;

typedef enum {
  NO_MASK,
  BIASES,    /* Finite numbers alone. */
  SCATTERED, /* Minus infinity at random, and in some whole rows. */
  RUNS,      /* Long runs of zeros and of minus infinity, which move with the query. */
  LOWEST,    /* The same, with the lowest finite number of an f32 mask. */
  MASK_KINDS
} mask_kind;

typedef struct {
  int64_t batch, key_heads, group, queries, keys, head_size, value_size;
  sparq_dtype key_type, value_type, mask_type;
  axis_order order;
  int gap; /* Elements, or blocks, after each step of the outer axes. */
  mask_kind mask;
  int mask_broadcast; /* A bit for each axis. */
  bool shares_keys;   /* Among the items. */
  bool has_lengths, has_sinks;
  sparq_causal causal;
  int64_t offset, window;
  float scale, soft_cap, masked_row_value;
} attention_case;

/* `numbers` mirrors the stored data, with an element for each. */
typedef struct {
  sparq_dtype type;
  int64_t sizes[AXES], strides[AXES], extent;
  char* data;
  float* numbers;
} tensor;

typedef struct {
  attention_case is;
  tensor queries, keys, values, mask, output;
  int64_t* lengths;
  float* sinks;
  sparq_attention_args args;
} attention_call;

static inline int64_t place(const tensor* t, int64_t item, int64_t head, int64_t token, int64_t channel) {
  return item * t->strides[ITEM] + head * t->strides[HEAD] + token * t->strides[TOKEN] + channel * t->strides[CHANNEL];
}

/* Runs the statement with `item`, `head` and `token` at each row of the tensor. */
#define FOR_ROWS(t)                                        \
  for (int64_t item = 0; item < (t).sizes[ITEM]; item++)   \
    for (int64_t head = 0; head < (t).sizes[HEAD]; head++) \
      for (int64_t token = 0; token < (t).sizes[TOKEN]; token++)

static inline tensor make_tensor(sparq_dtype type, const int64_t sizes[AXES], axis_order order, int gap,
                                 int broadcast) {
  static const int axes[][AXES] = {
      {ITEM, HEAD, TOKEN, CHANNEL}, {ITEM, TOKEN, HEAD, CHANNEL}, {ITEM, HEAD, CHANNEL, TOKEN}};
  const bool has_blocks = type == SPARQ_Q8_0;
  tensor t = {.type = type, .extent = 1};
  int64_t stride = 1;
  for (int i = AXES - 1; i >= 0; i--) {
    const int axis = axes[has_blocks && order == CHANNELS_OUTSIDE ? HEADS_OUTSIDE : order][i];
    t.sizes[axis] = sizes[axis];
    if (broadcast >> axis & 1) continue;
    t.strides[axis] = stride;
    t.extent += (sizes[axis] - 1) * stride;
    stride = stride * sizes[axis] + gap * (has_blocks ? 32 : 1);
  }
  if (sizes[TOKEN] == 0 || sizes[CHANNEL] == 0) t.extent = 0;
  t.data = placed(NULL, has_blocks ? t.extent / 32 * 34 : t.extent * (type == SPARQ_F32 ? 4 : 2));
  t.numbers = hold(t.extent * sizeof(float));
  return t;
}

/* In blocks, a number that is not finite becomes the scale, and so spoils its neighbours. Others are within 1 of zero.
 */
static inline void set_element(tensor* t, int64_t at, float number) {
  if (t->type == SPARQ_F32) {
    memcpy(t->data + 4 * at, &number, 4);
  } else if (t->type == SPARQ_Q8_0) {
    char* block = t->data + at / 32 * 34;
    const uint16_t scale = f16_from_float(isfinite(number) ? (float)(at / 32 % 7 + 8) / 1777 : number);
    const int8_t byte = isfinite(number) ? (int8_t)(number * 127.9f - 0.5f) : 1;
    memcpy(block, &scale, 2);
    memcpy(block + 2 + at % 32, &byte, 1);
    number = float_from_f16(scale) * byte;
  } else {
    const uint16_t half = t->type == SPARQ_F16 ? f16_from_float(number) : bf16_from_float(number);
    const uint32_t bits = (uint32_t)half << 16;
    memcpy(t->data + 2 * at, &half, 2);
    memcpy(&number, &bits, 4);
    if (t->type == SPARQ_F16) number = float_from_f16(half);
  }
  t->numbers[at] = number;
}

static inline tensor random_tensor(uint64_t* state, sparq_dtype type, const int64_t sizes[AXES],
                                   const attention_case* c, int broadcast) {
  tensor t = make_tensor(type, sizes, c->order, c->gap, broadcast);
  for (int64_t at = 0; at < t.extent; at++) set_element(&t, at, fraction(state));
  return t;
}

static inline tensor make_mask(uint64_t* state, const attention_case* c) {
  const int64_t sizes[AXES] = {c->batch, c->key_heads * c->group, c->queries, c->keys};
  tensor mask = random_tensor(state, c->mask_type, sizes, c, c->mask_broadcast);
  const int64_t run = uniform(state, 1, c->keys + 1), phase = uniform(state, 0, 2 * run);
  const float hidden = c->mask == LOWEST && c->mask_type == SPARQ_F32 ? -FLT_MAX : -INFINITY;
  FOR_ROWS(mask) {
    const bool hides_row = uniform(state, 0, 7) == 0;
    for (int64_t key = 0; key < c->keys; key++) {
      const int64_t at = place(&mask, item, head, token, key);
      if (c->mask == SCATTERED && (hides_row || uniform(state, 0, 3) == 0)) set_element(&mask, at, hidden);
      if (c->mask >= RUNS) set_element(&mask, at, (key + phase + token + 5 * item) / run % 2 ? hidden : 0);
    }
  }
  return mask;
}

/* Its memory lasts until `end_case`. */
static inline attention_call make_call(uint64_t* state, attention_case c) {
  const int64_t heads = c.key_heads * c.group;
  attention_call call = {.is = c};
  call.queries = random_tensor(state, SPARQ_F32, (int64_t[]){c.batch, heads, c.queries, c.head_size}, &c, 0);
  call.keys =
      random_tensor(state, c.key_type, (int64_t[]){c.batch, c.key_heads, c.keys, c.head_size}, &c, c.shares_keys);
  call.values =
      random_tensor(state, c.value_type, (int64_t[]){c.batch, c.key_heads, c.keys, c.value_size}, &c, c.shares_keys);
  call.output = make_tensor(SPARQ_F32, (int64_t[]){c.batch, heads, c.queries, c.value_size}, c.order, c.gap, 0);
  if (c.mask != NO_MASK) call.mask = make_mask(state, &c);
  call.lengths = hold(c.batch * sizeof *call.lengths);
  for (int64_t item = 0; item < c.batch; item++)
    call.lengths[item] = c.has_lengths ? uniform(state, 0, c.keys) : c.keys;
  call.sinks = hold(heads * sizeof *call.sinks);
  for (int64_t head = 0; head < heads; head++)
    call.sinks[head] = c.has_sinks && head != 2 ? 5 * fraction(state) : -INFINITY;

  call.args = (sparq_attention_args){
      .struct_size = sizeof call.args,
      .batch = c.batch,
      .heads = heads,
      .key_heads = c.key_heads,
      .query_count = c.queries,
      .key_count = c.keys,
      .head_size = c.head_size,
      .value_head_size = c.value_size,
      .queries = (const float*)call.queries.data,
      .keys = call.keys.data,
      .key_type = c.key_type,
      .values = call.values.data,
      .value_type = c.value_type,
      .output = (float*)call.output.data,
      .scale = c.scale,
      .soft_cap = c.soft_cap,
      .mask = call.mask.data,
      .mask_type = c.mask_type,
      .key_lengths = c.has_lengths ? placed(call.lengths, c.batch * sizeof *call.lengths) : NULL,
      .causal = c.causal,
      .causal_offset = c.offset,
      .window = c.window,
      .sinks = c.has_sinks ? placed(call.sinks, heads * sizeof *call.sinks) : NULL,
      .masked_row_value = c.masked_row_value,
  };
  memcpy(call.args.query_strides, call.queries.strides, sizeof call.queries.strides);
  memcpy(call.args.key_strides, call.keys.strides, sizeof call.keys.strides);
  memcpy(call.args.value_strides, call.values.strides, sizeof call.values.strides);
  memcpy(call.args.output_strides, call.output.strides, sizeof call.output.strides);
  memcpy(call.args.mask_strides, call.mask.strides, sizeof call.mask.strides);
  return call;
}

/* What is added to a logit: minus infinity if the key is masked in any way. */
static inline float bias_of(const attention_call* call, int64_t item, int64_t head, int64_t query, int64_t key) {
  const attention_case* c = &call->is;
  const int64_t length = call->lengths[item];
  const int64_t position = query + c->offset + (c->causal == SPARQ_CAUSAL_FROM_END ? length - c->queries : 0);
  if (key >= length || (c->causal && key > position) || (c->window && key <= position - c->window)) return -INFINITY;
  return c->mask == NO_MASK ? 0 : call->mask.numbers[place(&call->mask, item, head, query, key)];
}

/* Writes one row's output, and returns how far f32 arithmetic may be from it. `logits` has room for the keys. */
static inline double reference_row(const attention_call* call, int64_t item, int64_t head, int64_t query,
                                   double* logits, double* output) {
  const attention_case* c = &call->is;
  const double scale = c->scale ? c->scale : 1 / sqrt((double)c->head_size);
  const float* q = call->queries.numbers + place(&call->queries, item, head, query, 0);
  double most = call->sinks[head], largest_terms = 0;
  for (int64_t key = 0; key < c->keys; key++) {
    const float bias = bias_of(call, item, head, query, key);
    const float* k = call->keys.numbers + place(&call->keys, item, head / c->group, key, 0);
    logits[key] = -INFINITY;
    if (bias == -INFINITY) continue;
    double logit = 0, terms = 0;
    for (int64_t i = 0; i < c->head_size; i++) {
      const double term = scale * q[i * call->queries.strides[CHANNEL]] * k[i * call->keys.strides[CHANNEL]];
      logit += term;
      terms += term * term;
    }
    logits[key] = (c->soft_cap ? c->soft_cap * tanh(logit / c->soft_cap) : logit) + bias;
    most = fmax(most, logits[key]);
    largest_terms = fmax(largest_terms, terms);
  }
  for (int64_t i = 0; i < c->value_size; i++) output[i] = most == -INFINITY ? c->masked_row_value : 0;
  if (most == -INFINITY) return 0;

  double total = exp(call->sinks[head] - most), heaviest = 0;
  for (int64_t key = 0; key < c->keys; key++) total += exp(logits[key] - most);
  for (int64_t key = 0; key < c->keys; key++) {
    const double weight = exp(logits[key] - most) / total;
    const float* v = call->values.numbers + place(&call->values, item, head / c->group, key, 0);
    heaviest = fmax(heaviest, weight);
    for (int64_t i = 0; i < c->value_size && logits[key] != -INFINITY; i++)
      output[i] += weight * v[i * call->values.strides[CHANNEL]];
  }
  /* The rounding of a logit moves its weight, unless one key has all of it. */
  return 2e-6 + (heaviest == 1 ? 0 : 1e-6 * sqrt(largest_terms));
}

#endif

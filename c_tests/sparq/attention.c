/* sparq_attention against f64, on every kind of context. Usage: attention [ROUNDS [SEED]] */
#include "support.h"

#if RELEASED_HEADERS
int main(void) { return 0; }
#else
#include "attention.h"

static bool are_same(float a, float b) { return isnan(a) ? isnan(b) : !memcmp(&a, &b, sizeof a); }

/* Runs the call, and returns a copy of its output. The gaps must be unwritten. */
static float* run(const attention_call* call, sparq_context* context, bool is_warm) {
  const tensor* output = &call->output;
  const size_t bytes = output->extent * sizeof(float);
  float* result = hold(bytes);
  memset(output->data, UNWRITTEN, bytes);
  requests_of_this_thread = 0;
  CHECK_RUNS(sparq_attention(context, &call->args));
  CHECK_MSG(!is_warm || !requests_of_this_thread, "%s: a warm call allocated", case_name);
  memcpy(result, output->data, bytes);
  FOR_ROWS(*output) {
    for (int64_t i = 0; i < output->sizes[CHANNEL]; i++)
      memset(output->data + 4 * place(output, item, head, token, i), UNWRITTEN, 4);
  }
  CHECK_MSG(is_unwritten(output->data, bytes), "%s: a gap was written", case_name);
  return result;
}

static void check_against_reference(const attention_call* call, const float* result) {
  double *logits = hold(call->is.keys * sizeof(double)), *expected = hold(call->is.value_size * sizeof(double));
  FOR_ROWS(call->output) {
    const double slack = reference_row(call, item, head, token, logits, expected);
    for (int64_t i = 0; i < call->is.value_size; i++) {
      const float got = result[place(&call->output, item, head, token, i)];
      CHECK_MSG(isfinite(expected[i]) ? fabs(got - expected[i]) <= slack : !isfinite(got),
                "%s: output [%d][%d][%d][%d] is %.9g, not %.9g", case_name, (int)item, (int)head, (int)token, (int)i,
                got, expected[i]);
    }
  }
}

static const float* run_on_every_context(const attention_call* call) {
  const float* first = run(call, NULL, false);
  sparq_context* contexts[] = {make_context(64, on_this_thread, NULL), make_context(3, on_new_threads, NULL),
                               make_context(2, NULL, NULL)};
  for (size_t way = 0; way < COUNT(contexts); way++) {
    const float* result = run(call, contexts[way], way == 0);
    for (int64_t i = 0; i < call->output.extent; i++)
      CHECK_MSG(are_same(first[i], result[i]), "%s: context %d changes output %d", case_name, (int)way, (int)i);
    sparq_context_destroy(contexts[way]);
  }
  return first;
}

/* Fills the keys and values of some tokens with NaN and infinity. No bit may change in a row that sees none of them. */
static void check_spoiled_tokens(uint64_t* state, attention_call* call, const float* clean) {
  const attention_case* c = &call->is;
  bool* is_spoiled_key = hold(c->keys);
  const int64_t heads = c->key_heads * c->group, query = uniform(state, 0, c->queries - 1);
  const bool spoils_keys = uniform(state, 0, 2), spoils_values = !spoils_keys || uniform(state, 0, 1);
  /* They are those that one row does not see, so that other rows may see them. */
  for (int64_t key = 0; key < c->keys; key++)
    is_spoiled_key[key] = bias_of(call, 0, heads - 1, query, key) == -INFINITY;
  FOR_ROWS(call->keys) {
    const float spoiler = token % 3 ? NAN : token % 2 ? INFINITY : -INFINITY;
    if (!is_spoiled_key[token]) continue;
    for (int64_t i = 0; spoils_keys && i < c->head_size; i++)
      set_element(&call->keys, place(&call->keys, item, head, token, i),
                  c->soft_cap || c->head_size < 64 ? NAN : spoiler);
    for (int64_t i = 0; spoils_values && i < c->value_size; i++)
      set_element(&call->values, place(&call->values, item, head, token, i), spoiler);
  }
  const float* result = run_on_every_context(call);
  FOR_ROWS(call->output) {
    float most = -INFINITY;
    for (int64_t key = 0; key < c->keys; key++)
      if (is_spoiled_key[key]) most = fmaxf(most, bias_of(call, item, head, token, key));
    for (int64_t i = 0; i < c->value_size; i++) {
      const int64_t at = place(&call->output, item, head, token, i);
      CHECK_MSG(most > -INFINITY || are_same(clean[at], result[at]), "%s: a masked key changed output %d", case_name,
                (int)at);
      /* Under a huge scale or the lowest mask, a visible key may have no weight. */
      CHECK_MSG(most <= -FLT_MAX || c->scale > 1 || !isfinite(result[at]), "%s: output %d hides a NaN", case_name,
                (int)at);
    }
  }
}

static void check_case(uint64_t* state, attention_case c) {
  if (too_large(10.0 * c.batch * c.key_heads * c.group * c.queries * c.keys * (c.head_size + c.value_size))) return;
  attention_call call = make_call(state, c);
  const float* result = run_on_every_context(&call);
  check_against_reference(&call, result);
  if (c.mask >= SCATTERED || c.causal || c.has_lengths) check_spoiled_tokens(state, &call, result);
  end_case();
}

static int64_t random_size(uint64_t* state, int most_bits) {
  return uniform(state, 1, INT64_C(1) << uniform(state, 0, most_bits));
}

static int64_t random_head_size(uint64_t* state, sparq_dtype type) {
  return type == SPARQ_Q8_0     ? 32 * random_size(state, 2)
         : uniform(state, 0, 1) ? 8 * random_size(state, 4)
                                : random_size(state, 7);
}

static attention_case random_case(uint64_t* state) {
  static const sparq_dtype types[] = {SPARQ_F32, SPARQ_F16, SPARQ_BF16, SPARQ_Q8_0};
  attention_case c = {0};
  do {
    c.batch = random_size(state, 2);
    c.key_heads = random_size(state, 2);
    c.group = random_size(state, uniform(state, 0, 5) ? 3 : 6);
    c.queries = random_size(state, uniform(state, 0, 1) ? 1 : 8);
    c.keys = random_size(state, 11) - !uniform(state, 0, 9);
  } while (c.batch * c.key_heads * c.group * c.queries * c.keys > 30000);
  c.key_type = types[uniform(state, 0, 3)];
  c.value_type = types[uniform(state, 0, 3)];
  c.head_size = random_head_size(state, c.key_type);
  c.value_size = random_head_size(state, c.value_type);
  c.order = (axis_order)(uniform(state, 0, 4) / 2);
  c.gap = (int)uniform(state, 0, 1);
  c.mask = uniform(state, 0, 2) ? (mask_kind)uniform(state, BIASES, MASK_KINDS - 1) : NO_MASK;
  c.mask_type = types[uniform(state, 0, 1)];
  c.mask_broadcast = (int)uniform(state, 0, 8);
  c.shares_keys = !uniform(state, 0, 5);
  c.has_lengths = !uniform(state, 0, 2);
  c.has_sinks = !uniform(state, 0, 3);
  c.causal = uniform(state, 0, 1) ? (sparq_causal)uniform(state, 1, 2) : SPARQ_CAUSAL_NONE;
  if (c.causal && uniform(state, 0, 1)) c.offset = uniform(state, -c.queries, c.keys);
  if (c.causal && !uniform(state, 0, 2)) c.window = random_size(state, 10);
  c.scale = (float[]){0, 0, -0.3f, 0.5f, 3, 40}[uniform(state, 0, 5)];
  c.soft_cap = (float[]){0, 0, 0, 0, 0.7f, 30, 1e6f}[uniform(state, 0, 6)];
  c.masked_row_value = (float[]){0, NAN, 7}[uniform(state, 0, 2)];
  return c;
}

#define SIZES(batch_, key_heads_, group_, queries_, keys_, head_size_, value_size_)              \
  .batch = batch_, .key_heads = key_heads_, .group = group_, .queries = queries_, .keys = keys_, \
  .head_size = head_size_, .value_size = value_size_

static const attention_case cases[] = {
    /* Long contexts, whose keys are split. */
    {SIZES(1, 1, 1, 1, 100000, 32, 32), .key_type = SPARQ_F16, .value_type = SPARQ_Q8_0},
    {SIZES(1, 1, 2, 13, 100000, 8, 5), .scale = 3, .causal = SPARQ_CAUSAL_FROM_END},
    {SIZES(2, 2, 4, 1, 3000, 64, 64), .order = TOKENS_OUTSIDE, .mask = RUNS, .mask_broadcast = 2, .has_sinks = true},
    /* Many panels, on several threads. */
    {SIZES(1, 2, 1, 500, 500, 16, 16), .causal = SPARQ_CAUSAL_FROM_START, .window = 200},
    {SIZES(2, 3, 1, 150, 300, 32, 32), .order = TOKENS_OUTSIDE, .mask = LOWEST, .mask_broadcast = 6},
    {SIZES(1, 1, 1, 2000, 130, 2, 3), .mask = RUNS, .mask_type = SPARQ_F16},
    {SIZES(1, 100, 1, 1, 40, 8, 8), .has_lengths = true},
    /* The longest heads. */
    {SIZES(1, 1, 30, 1, 600, 576, 512), .key_type = SPARQ_F16, .value_type = SPARQ_F16, .has_sinks = true},
    {SIZES(1, 1, 1, 130, 130, 575, 576), .value_type = SPARQ_Q8_0, .causal = SPARQ_CAUSAL_FROM_END},
    {SIZES(1, 2, 24, 1, 70, 576, 575), .key_type = SPARQ_Q8_0, .value_type = SPARQ_BF16},
    /* Logits far past the range of exp. */
    {SIZES(1, 2, 1, 40, 700, 16, 16), .scale = 1e30f},
    {SIZES(1, 2, 3, 1, 700, 16, 16), .scale = 1e37f, .mask = SCATTERED},
    {SIZES(1, 2, 1, 30, 300, 16, 16), .scale = 1e4f, .has_sinks = true},
    /* Offsets and windows at their limits. */
    {SIZES(1, 1, 1, 30, 50, 8, 8), .causal = SPARQ_CAUSAL_FROM_END, .offset = INT32_MAX, .window = INT32_MAX},
    {SIZES(1, 1, 1, 30, 50, 8, 8), .causal = SPARQ_CAUSAL_FROM_START, .offset = INT32_MIN, .masked_row_value = NAN},
};

/* Logits that rise with the key make every block rescale the sums. */
static void check_rising_logits(uint64_t* state, int64_t queries) {
  NAME_CASE("rising logits, %d queries", (int)queries);
  attention_call call = make_call(state, (attention_case){SIZES(1, 1, 1, queries, 1000, 1, 9), .scale = 1});
  for (int64_t query = 0; query < queries; query++) set_element(&call.queries, query, 1.0f / (1 << query % 6));
  for (int64_t key = 0; key < 1000; key++) set_element(&call.keys, key, key / 4.0f);
  check_against_reference(&call, run_on_every_context(&call));
  end_case();
}

/* The keys and values past the length lie in an inaccessible page. */
static void check_keys_past_the_length(uint64_t* state, int64_t queries) {
  NAME_CASE("unread keys, %d queries", (int)queries);
  while (cases_ended % 5 != 0) end_case();
  attention_call call =
      make_call(state, (attention_case){SIZES(1, 1, 1, queries, 37, 16, 16), .mask = BIASES, .mask_broadcast = 4});
  call.args.key_count = 1000;
  call.args.key_lengths = call.lengths;
  check_against_reference(&call, run_on_every_context(&call));
  end_case();
}

/* The keys are 4 GiB apart, in a mapping that costs only the pages that are written. */
static void check_long_strides(uint64_t* state, int64_t queries) {
  enum { KEYS = 3, SIZE = 16 };
  const int64_t stride = INT64_C(1) << 30;
  NAME_CASE("long strides, %d queries", (int)queries);
  if (is_emulated()) return;
  attention_call call = make_call(state, (attention_case){SIZES(1, 1, 1, queries, KEYS, SIZE, SIZE)});
  const size_t bytes = KEYS * stride * sizeof(float);
  float* keys = (float*)map_pages(bytes);
  for (int64_t key = 0; key < KEYS; key++) {
    open_pages((char*)(keys + key * stride), page_bytes());
    memcpy(keys + key * stride, call.keys.numbers + key * SIZE, SIZE * sizeof(float));
  }
  call.args.keys = keys;
  call.args.key_strides[TOKEN] = stride;
  check_against_reference(&call, run_on_every_context(&call));
  unmap_pages((char*)keys, bytes);
  end_case();
}

static void count_tasks(void* most, int64_t count, sparq_task task, void* data) {
  *(int64_t*)most = count;
  on_this_thread(NULL, count, task, data);
}

static void check_that_one_query_uses_all_threads(uint64_t* state) {
  NAME_CASE("one query on one head");
  const attention_call call = make_call(state, (attention_case){SIZES(1, 1, 1, 1, 16384, 64, 64)});
  int64_t tasks = 0;
  sparq_context* context = make_context(8, count_tasks, &tasks);
  run(&call, context, false);
  CHECK(tasks == 8);
  sparq_context_destroy(context);
  end_case();
}

int main(int count, char** words) {
  const int rounds = count > 1 ? atoi(words[1]) : is_emulated() ? 60 : 400;
  uint64_t state = count > 2 ? strtoull(words[2], NULL, 10) : 1;
  for (int round = 0; round < rounds; round++) {
    NAME_CASE("attention 1 %" PRIu64, state);
    check_case(&state, random_case(&state));
  }
  for (size_t i = 0; i < COUNT(cases); i++) {
    NAME_CASE("case %d", (int)i);
    check_case(&state, cases[i]);
  }
  for (int64_t queries = 1; queries < 40; queries += 12) {
    check_rising_logits(&state, queries);
    check_keys_past_the_length(&state, queries);
    check_long_strides(&state, queries);
  }
  check_that_one_query_uses_all_threads(&state);
  return 0;
}
#endif

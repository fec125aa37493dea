// sparq::attention refuses each bad argument by name, and leaves the output alone.
#include "refusal.h"

#include <cmath>
#include <sparq.hpp>

namespace {

enum { BATCH = 2, HEADS = 4, KEY_HEADS = 2, QUERIES = 3, KEYS = 5, SIZE = 32 };

float queries[BATCH][HEADS][QUERIES][SIZE], keys[BATCH][KEY_HEADS][KEYS][SIZE], mask[KEYS];
float output[BATCH][HEADS][QUERIES][SIZE];

void set_strides(int64_t* strides, int64_t heads, int64_t tokens) {
  strides[3] = 1;
  strides[2] = SIZE;
  strides[1] = tokens * SIZE;
  strides[0] = heads * tokens * SIZE;
}

sparq_attention_args valid_args() {
  auto args = sparq::sized<sparq_attention_args>();
  args.batch = BATCH;
  args.heads = HEADS;
  args.key_heads = KEY_HEADS;
  args.query_count = QUERIES;
  args.key_count = KEYS;
  args.head_size = args.value_head_size = SIZE;
  args.queries = &queries[0][0][0][0];
  args.keys = args.values = keys;
  args.output = &output[0][0][0][0];
  args.mask = mask;
  args.mask_strides[3] = 1;
  set_strides(args.query_strides, HEADS, QUERIES);
  set_strides(args.output_strides, HEADS, QUERIES);
  set_strides(args.key_strides, KEY_HEADS, KEYS);
  set_strides(args.value_strides, KEY_HEADS, KEYS);
  return args;
}

sparq_status status_of(const sparq_attention_args& args) {
  try {
    sparq::attention(args, sparq::Context(2));
    return SPARQ_OK;
  } catch (const sparq::Error& error) {
    return error.status();
  }
}

// C++ does not let an enum hold a value outside its range.
template <typename Enum>
void set_raw(Enum& field, int32_t value) {
  memcpy(&field, &value, sizeof value);
}

// Makes the change to valid arguments.
#define CHECK_STATUS(status, words, ...)                            \
  do {                                                              \
    sparq_attention_args args = valid_args();                       \
    __VA_ARGS__;                                                    \
    CHECK_REFUSED(words, output, CHECK(status_of(args) == status)); \
  } while (0)
#define INVALID(...) CHECK_STATUS(SPARQ_INVALID_ARGUMENT, __VA_ARGS__)
#define UNSUPPORTED(...) CHECK_STATUS(SPARQ_UNSUPPORTED, __VA_ARGS__)

void check_sizes() {
  INVALID("args->struct_size = 8", args.struct_size = 8);
  INVALID("batch = -1", args.batch = -1);
  INVALID("heads = 2147483648", args.heads = INT64_C(1) << 31);
  INVALID("key_heads = 0", args.key_heads = 0);
  INVALID("key_heads = 3", args.key_heads = 3);
  INVALID("query_count = -1", args.query_count = -1);
  INVALID("key_count = -1", args.key_count = -1);
  INVALID(" head_size = 0", args.head_size = 0);
  INVALID("value_head_size = 0", args.value_head_size = 0);
  UNSUPPORTED(" head_size = 577", args.head_size = 577);
  UNSUPPORTED("value_head_size = 577", args.value_head_size = 577);
}

void check_tensors() {
  INVALID("queries is null", args.queries = nullptr);
  INVALID("keys is null", args.keys = nullptr);
  INVALID("values is null", args.values = nullptr);
  INVALID("output is null", args.output = nullptr);
  INVALID("key_type = 99", set_raw(args.key_type, 99));
  INVALID("value_type = -1", set_raw(args.value_type, -1));
  INVALID("mask_type = 99", set_raw(args.mask_type, 99));
  UNSUPPORTED("key_type", args.key_type = SPARQ_Q4_0);
  UNSUPPORTED("value_type", args.value_type = SPARQ_I8);
  UNSUPPORTED("mask_type", args.mask_type = SPARQ_BF16);
  for (int axis = 0; axis < 4; axis++) {
    INVALID("query_strides = -1", args.query_strides[axis] = -1);
    INVALID("key_strides", args.key_strides[axis] = INT64_MAX);
    INVALID("value_strides", args.value_strides[axis] = INT64_C(1) << 59);
    INVALID("mask_strides = -1", args.mask_strides[axis] = -1);
    INVALID("output_strides", args.output_strides[axis]--);
    INVALID("key_strides", args.key_type = SPARQ_Q8_0, args.key_strides[axis]++);
  }
  INVALID("values are in blocks of 32", args.value_type = SPARQ_Q8_0, args.value_head_size = 16);
}

void check_options() {
  const int64_t negative[BATCH] = {-1, 0}, too_long[BATCH] = {KEYS, KEYS + 1};
  INVALID("key_lengths[0] = -1", args.key_lengths = negative);
  INVALID("key_lengths[1] = 6", args.key_lengths = too_long);
  INVALID("scale = NaN", args.scale = NAN);
  INVALID("scale = inf", args.scale = INFINITY);
  INVALID("soft_cap = -1", args.soft_cap = -1);
  INVALID("soft_cap = NaN", args.soft_cap = NAN);
  INVALID("soft_cap = inf", args.soft_cap = INFINITY);
  INVALID("causal = 3", set_raw(args.causal, 3));
  INVALID("causal_offset = 1", args.causal_offset = 1);
  INVALID("causal_offset", args.causal = SPARQ_CAUSAL_FROM_END, args.causal_offset = INT64_MIN);
  INVALID("window = 4", args.window = 4);
  INVALID("window = -1", args.causal = SPARQ_CAUSAL_FROM_END, args.window = -1);
}

// A tensor without elements may be null.
void check_empty_problems() {
  sparq_attention_args args = valid_args();
  args.key_count = 0;
  args.keys = args.values = nullptr;
  args.masked_row_value = 3;
  sparq::attention(args);
  CHECK(output[0][0][0][0] == 3 && output[BATCH - 1][HEADS - 1][QUERIES - 1][SIZE - 1] == 3);
  args.query_count = 0;
  args.queries = args.output = nullptr;
  sparq::attention(args);
}

}  // namespace

int main() {
  CHECK(status_of(valid_args()) == SPARQ_OK);
  CHECK_REFUSED("args is null", output, CHECK(sparq_attention(nullptr, nullptr) == SPARQ_INVALID_ARGUMENT));
  check_sizes();
  check_tensors();
  check_options();
  check_empty_problems();
}

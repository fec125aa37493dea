#include "attention.h"

#include <cmath>
#include <cstring>
#include <optional>

#include "log.h"
#include "node.h"
#include "threads.h"

namespace sparq_ggml {
namespace {

constexpr int64_t kMaxHeadSize = 576;

// The inputs are [item][head][token][channel], the mask is [item][head][query][key], and the output is
// [item][query][head][channel].
struct Operands {
  explicit Operands(const ggml_tensor& node)
      : queries(*node.src[0]),
        keys(*node.src[1]),
        values(*node.src[2]),
        mask(node.src[3]),
        sinks(node.src[4]),
        cache_rows(node.src[5]) {
    std::memcpy(&scale, &node.op_params[0], sizeof scale);
    std::memcpy(&alibi, &node.op_params[1], sizeof alibi);
    std::memcpy(&soft_cap, &node.op_params[2], sizeof soft_cap);
  }

  const ggml_tensor& queries;
  const ggml_tensor& keys;
  const ggml_tensor& values;
  const ggml_tensor* mask;
  const ggml_tensor* sinks;
  // Null, or [item][key]: where each key and value lies in a cache that the items share. Padding is negative, and
  // masked.
  const ggml_tensor* cache_rows;
  float scale, alibi, soft_cap;
};

std::optional<sparq_dtype> element_type(const ggml_tensor& tensor) {
  switch (tensor.type) {
    case GGML_TYPE_F32: return SPARQ_F32;
    case GGML_TYPE_F16: return SPARQ_F16;
    case GGML_TYPE_BF16: return SPARQ_BF16;
    case GGML_TYPE_Q8_0: return SPARQ_Q8_0;
    default: return std::nullopt;
  }
}

// Whether a row has no gaps, and the other strides are whole elements or blocks.
bool has_plain_rows(const ggml_tensor& tensor) {
  const size_t size = host.ggml_type_size(tensor.type);
  return tensor.nb[0] == size && tensor.nb[1] % size == 0 && tensor.nb[2] % size == 0;
}

void set_strides(int64_t (&strides)[4], const ggml_tensor& tensor, size_t head_bytes, size_t token_bytes) {
  const int64_t block = host.ggml_blck_size(tensor.type);
  strides[1] = head_bytes / tensor.nb[0] * block;
  strides[2] = token_bytes / tensor.nb[0] * block;
  strides[3] = 1;
}

// Some of the key heads of one item.
struct Part {
  int64_t item;
  int64_t first_head;
  int64_t heads;
  int64_t key_count;
  // The keys are the cache's rows from `first_row` on, unless they are listed. Then the part has one head.
  int64_t first_row;
  const int32_t* listed_rows;
};

class Attention final : public Jobs {
 public:
  bool plan(const ggml_tensor& node) override {
    log_attention();
    node_ = &node;
    parts_.clear();
    const Operands operands(node);
    for (int64_t item = 0; item < node.ne[3]; item++) {
      if (operands.cache_rows) {
        plan_listed_rows(operands, item);
      } else {
        parts_.push_back({item, 0, operands.keys.ne[2], operands.keys.ne[1], 0, nullptr});
      }
    }
    return true;
  }

  int64_t count() const override { return parts_.size(); }

  void run(int64_t job) const override {
    const Part& part = parts_[job];
    const Operands operands(*node_);
    const int64_t group = operands.queries.ne[2] / operands.keys.ne[2];
    const int64_t first_head = part.first_head * group;

    auto call = sparq::sized<sparq_attention_args>();
    call.batch = 1;
    call.heads = part.heads * group;
    call.key_heads = part.heads;
    call.query_count = operands.queries.ne[1];
    call.key_count = part.key_count;
    call.head_size = operands.keys.ne[0];
    call.value_head_size = operands.values.ne[0];
    call.scale = operands.scale;
    call.soft_cap = operands.soft_cap;

    call.queries = element_at<float>(operands.queries, 0, 0, first_head, part.item);
    set_strides(call.query_strides, operands.queries, operands.queries.nb[2], operands.queries.nb[1]);
    call.output = element_at<float>(*node_, 0, first_head, 0, part.item);
    set_strides(call.output_strides, *node_, node_->nb[1], node_->nb[2]);

    static thread_local std::vector<char> gathered_keys, gathered_values;
    call.key_type = *element_type(operands.keys);
    call.keys = locate(operands.keys, part, gathered_keys, call.key_strides);
    call.value_type = *element_type(operands.values);
    call.values = locate(operands.values, part, gathered_values, call.value_strides);

    if (const ggml_tensor* mask = operands.mask) {
      call.mask_type = SPARQ_F16;
      call.mask = element_at<char>(*mask, 0, 0, first_head % mask->ne[2], part.item % mask->ne[3]);
      set_strides(call.mask_strides, *mask, mask->ne[2] == 1 ? 0 : mask->nb[2], mask->nb[1]);
    }
    if (operands.sinks) call.sinks = element_at<float>(*operands.sinks, first_head, 0, 0, 0);
    sparq::attention(call, job_context());
  }

 private:
  // A sequence that has the cache to itself has consecutive rows, which are read in place.
  void plan_listed_rows(const Operands& operands, int64_t item) {
    const int32_t* rows = element_at<int32_t>(*operands.cache_rows, 0, item, 0, 0);
    int64_t count = operands.cache_rows->ne[0];
    while (count > 0 && rows[count - 1] < 0) count--;
    const int64_t first = count > 0 ? std::max(rows[0], 0) : 0;
    bool consecutive = true;
    for (int64_t i = 0; i < count; i++) consecutive &= rows[i] == first + i;

    const int64_t heads = operands.keys.ne[2];
    if (consecutive) return parts_.push_back({item, 0, heads, count, first, nullptr});
    for (int64_t head = 0; head < heads; head++) parts_.push_back({item, head, 1, count, 0, rows});
  }

  // Gives a part's keys or values, and their strides. Listed rows are first copied together.
  const char* locate(const ggml_tensor& cache, const Part& part, std::vector<char>& gathered,
                     int64_t (&strides)[4]) const {
    const int64_t item = part.item / (node_->ne[3] / cache.ne[3]);
    const char* start = element_at<char>(cache, 0, part.first_row, part.first_head, item);
    if (!part.listed_rows) {
      set_strides(strides, cache, cache.nb[2], cache.nb[1]);
      return start;
    }

    const size_t row_bytes = cache.ne[0] / host.ggml_blck_size(cache.type) * cache.nb[0];
    gathered.resize(std::max(gathered.size(), part.key_count * row_bytes));
    copy_rows(part.key_count, row_bytes, [&, rows = gathered.data()](size_t i) {
      const int32_t row = part.listed_rows[i];
      if (row >= 0) std::memcpy(rows + i * row_bytes, start + row * cache.nb[1], row_bytes);
    });
    set_strides(strides, cache, 0, row_bytes);
    return gathered.data();
  }

  const ggml_tensor* node_ = nullptr;
  std::vector<Part> parts_;
};

}  // namespace

bool takes_attention(const ggml_tensor& node) {
  // Parameter 3 asks for a precision, and parameter 4 bounds the keys that are not masked. Neither changes the result.
  if (node.op != GGML_OP_FLASH_ATTN_EXT || !has_only(node, 6, 5)) return false;
  const Operands operands(node);
  const ggml_tensor &queries = operands.queries, *mask = operands.mask, *rows = operands.cache_rows;

  const auto fits = [&](const ggml_tensor& cache) {
    return element_type(cache) && has_plain_rows(cache) && cache.ne[0] <= kMaxHeadSize &&
           cache.ne[2] == operands.keys.ne[2] && queries.ne[2] % cache.ne[2] == 0 && queries.ne[3] % cache.ne[3] == 0;
  };
  const bool known_mask = !mask || (mask->type == GGML_TYPE_F16 && has_plain_rows(*mask) &&
                                    (mask->ne[2] == 1 || mask->ne[2] == queries.ne[2]));
  const bool known_rows = !rows || (mask && rows->type == GGML_TYPE_I32 && rows->ne[0] == mask->ne[0] &&
                                    rows->ne[1] == queries.ne[3] && has_plain_rows(*rows));
  // sparq reads a scale of 0 as the usual one.
  const bool known_logits = std::isnormal(operands.scale) && operands.alibi == 0 &&
                            (operands.soft_cap == 0 || (operands.soft_cap > 0 && std::isnormal(operands.soft_cap)));
  return node.type == GGML_TYPE_F32 && queries.type == GGML_TYPE_F32 && has_plain_rows(queries) &&
         fits(operands.keys) && fits(operands.values) && known_mask && known_rows && known_logits;
}

bool run_attention(const ggml_compute_params& params, const ggml_tensor& node) {
  static thread_local Attention attention;
  return run_jobs(params, node, attention);
}

}  // namespace sparq_ggml

#include "products.h"

#include <stdexcept>

#include "buffer.h"
#include "node.h"
#include "threads.h"

namespace sparq_ggml {
namespace {

// Scattered rows are copied together this many at a time, which bounds a thread's buffers.
constexpr size_t kMaxGatheredRows = 256;

struct Row {
  const float* input;
  float* output;
};

// Rows that meet the same matrix.
struct Product {
  const sparq::Linear* layer;
  const Row* rows;
  size_t count;
  // In floats, or 0 if the rows are not evenly spaced.
  int64_t input_stride;
  int64_t output_stride;
};

// The distance from each row to the next, if it is the same for all and they do not overlap. Otherwise 0.
template <typename Pointer>
int64_t even_stride(const Row* rows, size_t count, Pointer Row::*member, int64_t length) {
  const int64_t stride = count == 1 ? length : rows[1].*member - rows[0].*member;
  for (size_t i = 2; i < count; i++) {
    if (rows[i].*member - rows[i - 1].*member != stride) return 0;
  }
  return stride >= length ? stride : 0;
}

// Both operators pair each row of the input with one matrix. So both are planned by sorting the rows by matrix.
class Products final : public Jobs {
 public:
  bool plan(const ggml_tensor& node) override {
    const ggml_tensor& weights = *node.src[0];
    Weight& weight = *find_weight(&weights);
    const sparq::Linear* layers = weight.layers();
    if (!layers) return false;
    in_features_ = weights.ne[0];
    out_features_ = weights.ne[1];

    const size_t matrices = weights.ne[2] * weights.ne[3];
    if (rows_.size() < matrices) rows_.resize(matrices);
    for (size_t i = 0; i < matrices; i++) rows_[i].clear();
    if (node.op == GGML_OP_MUL_MAT) {
      sort_by_batch(node);
    } else {
      sort_by_expert(node);
    }

    products_.clear();
    for (size_t i = 0; i < matrices; i++) {
      if (rows_[i].empty()) continue;
      const char* matrix = element_at<char>(weights, 0, 0, i % weights.ne[2], i / weights.ne[2]);
      add_products(layers[weight.index_of_matrix(matrix)], rows_[i]);
    }
    // Starting with the largest lets the threads end together.
    std::sort(products_.begin(), products_.end(), [](const Product& a, const Product& b) { return a.count > b.count; });
    return true;
  }

  int64_t count() const override { return products_.size(); }

  void run(int64_t job) const override {
    const Product& product = products_[job];
    const Row* rows = product.rows;
    if (product.input_stride && product.output_stride) {
      product.layer->run(product.count, rows->input, product.input_stride, rows->output, product.output_stride,
                         job_context());
      return;
    }

    static thread_local std::vector<float> gathered;
    gathered.resize(std::max<size_t>(gathered.size(), product.count * (in_features_ + out_features_)));
    float* input = gathered.data();
    float* output = input + product.count * in_features_;
    copy_rows(product.count, in_features_ * sizeof(float),
              [&](size_t i) { std::copy_n(rows[i].input, in_features_, input + i * in_features_); });
    product.layer->run(product.count, input, in_features_, output, out_features_, job_context());
    copy_rows(product.count, out_features_ * sizeof(float),
              [&](size_t i) { std::copy_n(output + i * out_features_, out_features_, rows[i].output); });
  }

 private:
  // Each matrix serves a block of neighbouring items on each of the two batch axes.
  void sort_by_batch(const ggml_tensor& node) {
    const ggml_tensor &weights = *node.src[0], &input = *node.src[1];
    for (int64_t i3 = 0; i3 < node.ne[3]; i3++) {
      for (int64_t i2 = 0; i2 < node.ne[2]; i2++) {
        const int64_t matrix = i3 / (node.ne[3] / weights.ne[3]) * weights.ne[2] + i2 / (node.ne[2] / weights.ne[2]);
        for (int64_t i1 = 0; i1 < node.ne[1]; i1++) {
          rows_[matrix].push_back({element_at<float>(input, 0, i1, i2, i3), element_at<float>(node, 0, i1, i2, i3)});
        }
      }
    }
  }

  // Each slot of each token names its expert, or -1 for an output of zeros.
  void sort_by_expert(const ggml_tensor& node) {
    const ggml_tensor &input = *node.src[1], &ids = *node.src[2];
    for (int64_t token = 0; token < ids.ne[1]; token++) {
      for (int64_t slot = 0; slot < ids.ne[0]; slot++) {
        const int32_t expert = *element_at<int32_t>(ids, slot, token, 0, 0);
        float* output = element_at<float>(node, 0, slot, token, 0);
        if (expert < -1 || expert >= node.src[0]->ne[2]) throw std::out_of_range("an expert's number is out of range");
        if (expert == -1) {
          std::fill_n(output, out_features_, 0.0f);
        } else {
          rows_[expert].push_back({element_at<float>(input, 0, slot % input.ne[1], token, 0), output});
        }
      }
    }
  }

  void add_products(const sparq::Linear& layer, const std::vector<Row>& rows) {
    const int64_t input_stride = even_stride(rows.data(), rows.size(), &Row::input, in_features_);
    const int64_t output_stride = even_stride(rows.data(), rows.size(), &Row::output, out_features_);
    const size_t step = input_stride && output_stride ? rows.size() : kMaxGatheredRows;
    for (size_t first = 0; first < rows.size(); first += step) {
      products_.push_back({&layer, &rows[first], std::min(step, rows.size() - first), input_stride, output_stride});
    }
  }

  int64_t in_features_ = 0;
  int64_t out_features_ = 0;
  // For each matrix of the node.
  std::vector<std::vector<Row>> rows_;
  std::vector<Product> products_;
};

bool has_float_rows(const ggml_tensor& tensor) {
  return tensor.type == GGML_TYPE_F32 && tensor.nb[0] == sizeof(float) &&
         (tensor.nb[1] | tensor.nb[2] | tensor.nb[3]) % sizeof(float) == 0;
}

}  // namespace

bool is_known_product(const ggml_tensor& node) {
  if (node.op != GGML_OP_MUL_MAT && node.op != GGML_OP_MUL_MAT_ID) return false;
  // Parameters 0 and 3 ask for a precision. Like ggml's CPU kernels, sparq always rounds the input to 8 bits and sums
  // in f32. Parameter 1 is a hint that replaces the product.
  return has_only(node, node.op == GGML_OP_MUL_MAT ? 2 : 3, 4) && !node.op_params[1] && !node.op_params[2] &&
         find_block_type(node.src[0]->type) && has_float_rows(*node.src[1]) && has_float_rows(node);
}

bool takes_product(const ggml_tensor& node) {
  const Weight* weight = find_weight(node.src[0]);
  return weight && is_known_product(node) && weight->has_matrices_of(*node.src[0]);
}

bool run_product(const ggml_compute_params& params, const ggml_tensor& node) {
  static thread_local Products products;
  return run_jobs(params, node, products);
}

}  // namespace sparq_ggml

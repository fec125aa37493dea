// MiniLM, a BERT encoder, with activations as [feature][token]. A linear layer is then a 1 x 1 convolution in NCHW,
// which the sparse engine runs with no transposes, and layer norm and softmax vectorise across tokens with no
// horizontal sums.
#pragma once

#include <cstring>

#include "layer.h"

// e^x for x <= 0, as 2^n * e^r with |r| <= ln(2) / 2. Unlike std::exp, it vectorises.
inline float exp_of_negative(float x) {
  x = std::max(x, -60.0f);
  const float n = std::rint(x * 1.44269504f), r = x - n * 0.693147181f;
  float series = 1.0f / 720;
  for (float term : {1.0f / 120, 1.0f / 24, 1.0f / 6, 0.5f, 1.0f, 1.0f}) series = series * r + term;
  const int32_t bits = (static_cast<int32_t>(n) + 127) << 23;
  float power;
  std::memcpy(&power, &bits, sizeof power);
  return series * power;
}

// With erfc(z) = 1 / p(z)^16, formula 7.1.28 of Abramowitz and Stegun.
inline float gelu(float x) {
  const float z = std::abs(x) * 0.707106781f;
  float p = 0.0000430638f;
  for (float term : {0.0002765672f, 0.0001520143f, 0.0092705272f, 0.0422820123f, 0.0705230784f, 1.0f}) p = p * z + term;
  for (int i = 0; i < 4; i++) p *= p;
  return std::max(x, 0.0f) - 0.707106781f * z / p;
}

class MiniLM {
 public:
  // The input of every int8 layer goes to `log`, if that is open.
  MiniLM(const std::string& folder, std::ofstream& log)
      : words_(folder + "/words"), positions_(folder + "/positions"), norm_(folder + "/norm"), log_(log) {
    for (int index = 0; index < kBlocks; index++) {
      const std::string name = folder + "/" + std::to_string(index);
      const auto layer = [&](const char* part) { return Layer(name + part, SPARQ_NCHW); };
      blocks_.push_back({layer(".qkv"), layer(".mix"), layer(".up"), layer(".down"), Norm(name + ".mix_norm"),
                         Norm(name + ".down_norm")});
    }
  }

  // Takes one text's i32 token ids, and gives its embedding, of length 1.
  const Buffer<float>& run(const Tensor& ids) {
    embed(ids);
    for (const Block& block : blocks_) {
      linear(block.qkv, state_, wide_);
      for (int64_t head = 0; head < kWidth / kHeadWidth; head++) attend(head);
      linear(block.mix, context_, branch_);
      add_and_normalise(block.mix_norm);
      linear(block.up, state_, wide_);
      std::transform(wide_.data(), wide_.data() + block.up.shape.out_channels * tokens_, wide_.data(),
                     [](float x) { return gelu(x); });
      linear(block.down, wide_, branch_);
      add_and_normalise(block.down_norm);
    }
    return pool();
  }

 private:
  static constexpr int64_t kBlocks = 6, kWidth = 384, kHeadWidth = 32, kMostTokens = 512;

  struct Norm {
    explicit Norm(const std::string& stem) : gain(stem + ".gain"), shift(stem + ".shift") {}
    Tensor gain, shift;
  };

  struct Block {
    Layer qkv, mix, up, down;
    Norm mix_norm, down_norm;
  };

  // Calls visit(row, token, the element's index) for a matrix of `rows` by the tokens.
  template <typename Visit>
  void for_each(int64_t rows, Visit visit) const {
    for (int64_t row = 0, tokens = tokens_; row < rows; row++)
      for (int64_t t = 0; t < tokens; t++) visit(row, t, row * tokens + t);
  }

  void embed(const Tensor& ids) {
    tokens_ = ids.shape.at(1);
    if (tokens_ < 1 || tokens_ > kMostTokens) throw std::runtime_error("a text must have 1 to 512 tokens");
    for (Buffer<float>* buffer : {&state_, &branch_, &context_}) buffer->resize(kWidth * tokens_);
    scores_.resize(tokens_ * tokens_);
    const int32_t* id = ids.data<int32_t>();
    if (std::any_of(id, id + tokens_, [&](int32_t word) { return word < 0 || word >= words_.shape[0]; }))
      throw std::runtime_error("a token is outside the vocabulary");
    for_each(kWidth, [&](int64_t f, int64_t t, int64_t at) {
      state_[at] = words_.data()[id[t] * kWidth + f];
      branch_[at] = positions_.data()[t * kWidth + f];
    });
    add_and_normalise(norm_);
  }

  void linear(const Layer& layer, const Buffer<float>& in, Buffer<float>& out) {
    const void* input = in.data();
    if (layer.is_int8) {
      const size_t count = layer.shape.in_channels * tokens_;
      bytes_.resize(std::max(bytes_.size(), count));
      quantize(in.data(), count, layer.input, bytes_.data());
      input = bytes_.data();
      if (log_.is_open()) log_.write(static_cast<const char*>(input), count);
    }
    layer.run(input, {1, tokens_}, out);
  }

  // c (rows x tokens) = alpha * a * b (depth x tokens). Every leading dimension is the number of tokens.
  void multiply(int64_t rows, int64_t depth, float alpha, const float* a, sparq_major a_major, const float* b,
                float* c) {
    attention_time_ += milliseconds([&] {
      sparq::check(sparq_gemm_f32(nullptr, 1, rows, tokens_, depth, alpha, a, a_major, tokens_, 0, b, SPARQ_ROW_MAJOR,
                                  tokens_, 0, 0, c, SPARQ_ROW_MAJOR, tokens_, 0));
    });
  }

  // From wide_ to context_. The scores are [key][query], and one head's stay in the cache.
  void attend(int64_t head) {
    const int64_t first = head * kHeadWidth * tokens_;
    const float *queries = &wide_[first], *keys = queries + kWidth * tokens_, *values = keys + kWidth * tokens_;
    float *scores = scores_.data(), *context = &context_[first], largest[kMostTokens], sum[kMostTokens] = {};
    multiply(tokens_, kHeadWidth, 1 / std::sqrt(float{kHeadWidth}), keys, SPARQ_COL_MAJOR, queries, scores);
    std::copy_n(scores, tokens_, largest);
    for_each(tokens_, [&](int64_t, int64_t t, int64_t at) { largest[t] = std::max(largest[t], scores[at]); });
    for_each(tokens_,
             [&](int64_t, int64_t t, int64_t at) { sum[t] += scores[at] = exp_of_negative(scores[at] - largest[t]); });
    multiply(kHeadWidth, tokens_, 1, values, SPARQ_ROW_MAJOR, scores, context);
    // Dividing the context is less work than dividing the scores.
    for_each(kHeadWidth, [&](int64_t, int64_t t, int64_t at) { context[at] /= sum[t]; });
  }

  // state_ = LayerNorm(state_ + branch_).
  void add_and_normalise(const Norm& norm) {
    float *state = state_.data(), mean[kMostTokens] = {}, spread[kMostTokens] = {};
    const float *branch = branch_.data(), *gain = norm.gain.data(), *shift = norm.shift.data();
    for_each(kWidth, [&](int64_t, int64_t t, int64_t at) {
      const float x = state[at] += branch[at];
      mean[t] += x;
      spread[t] += x * x;
    });
    for (int64_t t = 0; t < tokens_; t++) {
      mean[t] /= kWidth;
      spread[t] = 1 / std::sqrt(spread[t] / kWidth - mean[t] * mean[t] + 1e-12f);
    }
    for_each(kWidth, [&](int64_t f, int64_t t, int64_t at) {
      state[at] = (state[at] - mean[t]) * spread[t] * gain[f] + shift[f];
    });
  }

  const Buffer<float>& pool() {
    embedding_.assign(kWidth, 0);
    for_each(kWidth, [&](int64_t f, int64_t, int64_t at) { embedding_[f] += state_[at]; });
    float squares = 0;
    for (float x : embedding_) squares += x * x;
    for (float& x : embedding_) x /= std::sqrt(squares);
    return embedding_;
  }

  Tensor words_, positions_;
  Norm norm_;
  std::ofstream& log_;
  std::vector<Block> blocks_;
  int64_t tokens_ = 0;
  Buffer<float> state_, branch_, context_, wide_, scores_, embedding_;
  Buffer<uint8_t> bytes_;
  double& attention_time_ = time_in_sparq["attention products"];
};

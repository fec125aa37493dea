// ResNet-18 on bytes, as [height][width][channel]. Batch norm is folded into the weights. A ReLU is free: its output
// has the zero point 0, so the clamp to a byte applies it.
#pragma once

#include <optional>

#include "layer.h"

class ResNet {
 public:
  explicit ResNet(const std::string& folder)
      : stem_(folder + "/conv1", SPARQ_NHWC, 2), classifier_(folder + "/fc", SPARQ_NHWC) {
    for (int stage = 1; stage <= 4; stage++) {
      for (int index = 0; index < 2; index++) {
        const std::string name = folder + "/layer" + std::to_string(stage) + "." + std::to_string(index);
        const bool halves = stage > 1 && index == 0;
        blocks_.push_back({Layer(name + ".conv1", SPARQ_NHWC, halves ? 2 : 1), Layer(name + ".conv2", SPARQ_NHWC),
                           halves ? std::optional(Layer(name + ".downsample.0", SPARQ_NHWC, 2)) : std::nullopt,
                           Quantization::load(name + ".output")});
      }
    }
  }

  // Takes a normalised f32 image, and gives the logits.
  const Buffer<float>& run(const Tensor& image) {
    if (image.shape.size() != 4 || image.shape[3] != 3)
      throw std::runtime_error("an image must be [1][height][width][3]");
    sparq::Size size = {image.shape[1], image.shape[2]};
    image_.resize(3 * size.height * size.width);
    quantize(image.data(), image_.size(), stem_.input, image_.data());
    size = max_pool(stem_.run(image_.data(), size, inner_));
    for (const Block& block : blocks_) {
      if (block.shortcut) block.shortcut->run(state_.data(), size, shortcut_);
      size = block.first.run(state_.data(), size, inner_);
      block.second.run(inner_.data(), size, branch_);
      if (block.shortcut) state_.swap(shortcut_);
      add(state_.data(), block.shortcut ? block.shortcut->output : block.first.input, branch_.data(),
          block.second.output, block.second.shape.out_channels * size.height * size.width, block.output);
    }
    average_pool(size.height * size.width);
    classifier_.run(inner_.data(), {1, 1}, logits_);
    return logits_;
  }

 private:
  static constexpr int kStemChannels = 64, kFeatures = 512;

  struct Block {
    Layer first, second;
    std::optional<Layer> shortcut;
    Quantization output;
  };

  // a += b, and the result is quantized as `sum`.
  static void add(uint8_t* __restrict a, Quantization of_a, const uint8_t* b, Quantization of_b, int64_t count,
                  Quantization sum) {
    const float a_ratio = of_a.scale / sum.scale, b_ratio = of_b.scale / sum.scale;
    const float offset = sum.zero_point - a_ratio * of_a.zero_point - b_ratio * of_b.zero_point;
    for (int64_t i = 0; i < count; i++) a[i] = to_byte(a[i] * a_ratio + (b[i] * b_ratio + offset));
  }

  // From inner_ to state_: 3 x 3, with a stride of 2 and a padding of 1. A tap outside repeats the nearest pixel.
  sparq::Size max_pool(sparq::Size in) {
    const sparq::Size out = {(in.height + 1) / 2, (in.width + 1) / 2};
    state_.resize(std::max<size_t>(state_.size(), out.height * out.width * kStemChannels));
    for (int64_t y = 0; y < out.height; y++) {
      for (int64_t x = 0; x < out.width; x++) {
        const uint8_t* taps[9];
        for (int tap = 0; tap < 9; tap++) {
          const int64_t row = std::clamp<int64_t>(2 * y + tap / 3 - 1, 0, in.height - 1);
          const int64_t column = std::clamp<int64_t>(2 * x + tap % 3 - 1, 0, in.width - 1);
          taps[tap] = &inner_[(row * in.width + column) * kStemChannels];
        }
        uint8_t pixel[kStemChannels];
        for (int c = 0; c < kStemChannels; c++) {
          uint8_t largest = 0;
          for (const uint8_t* tap : taps) largest = std::max(largest, tap[c]);
          pixel[c] = largest;
        }
        std::copy_n(pixel, kStemChannels, &state_[(y * out.width + x) * kStemChannels]);
      }
    }
    return out;
  }

  // From state_ to inner_. Both have the zero point 0.
  void average_pool(int64_t area) {
    int32_t sums[kFeatures] = {};
    for (int64_t pixel = 0; pixel < area; pixel++)
      for (int c = 0; c < kFeatures; c++) sums[c] += state_[pixel * kFeatures + c];
    const float ratio = blocks_.back().output.scale / (classifier_.input.scale * area);
    for (int c = 0; c < kFeatures; c++) inner_[c] = to_byte(ratio * sums[c]);
  }

  Layer stem_, classifier_;
  std::vector<Block> blocks_;
  Buffer<uint8_t> image_, state_, inner_, branch_, shortcut_;
  Buffer<float> logits_;
};

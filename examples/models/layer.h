// The one operator of both models, a sparq convolution, and the clock on the calls into sparq.
#pragma once

#include <algorithm>
#include <chrono>
#include <cmath>
#include <map>
#include <sparq.hpp>

#include "tensors.h"

template <typename Work>
double milliseconds(Work work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start).count();
}

// Milliseconds inside sparq, by the kind of layer.
inline std::map<std::string, double> time_in_sparq;

// A byte q stands for scale * (q - zero_point).
struct Quantization {
  float scale = 1, zero_point = 0;

  static Quantization load(const std::string& stem) {
    const Tensor pair(stem);
    return {pair.data()[0], pair.data()[1]};
  }
};

inline uint8_t to_byte(float value) { return std::clamp(static_cast<int>(std::rint(value)), 0, 255); }

inline void quantize(const float* values, size_t count, Quantization to, uint8_t* __restrict bytes) {
  const float inverse = 1 / to.scale;
  for (size_t i = 0; i < count; i++) bytes[i] = to_byte(std::rint(values[i] * inverse) + to.zero_point);
}

// Reads STEM.weight and STEM.bias. An int8 layer also has STEM.weight_scale and STEM.input, and gives bytes if it has
// STEM.output. Weights are [output][height][width][input], or a matrix, which is a 1 x 1 kernel in either layout.
// Nothing here depends on the weights' zeros: sparq finds them.
class Layer {
 public:
  Layer(const std::string& stem, sparq_layout layout, int64_t stride = 1)
      : is_int8(Tensor::exists(stem + ".weight_scale")) {
    const Tensor weights(stem + ".weight"), bias(stem + ".bias");
    const int64_t kernel = weights.shape.size() == 4 ? weights.shape[1] : 1;
    shape = sparq::sized<sparq_conv_shape>();
    shape.layout = layout;
    shape.out_channels = weights.shape.at(0);
    shape.in_channels = weights.shape.back();
    shape.groups = 1;
    std::fill_n(shape.kernel, 2, kernel);
    std::fill_n(shape.stride, 2, stride);
    std::fill_n(shape.dilation, 2, 1);
    std::fill_n(shape.padding, 4, kernel / 2);

    auto layer = sparq::sized<sparq_layer>();
    layer.weights = weights.data<void>();
    layer.bias = bias.data<void>();
    std::vector<float> scales;
    if (is_int8) {
      input = Quantization::load(stem + ".input");
      const Tensor weight_scales(stem + ".weight_scale");
      for (int64_t c = 0; c < shape.out_channels; c++) scales.push_back(input.scale * weight_scales.data()[c]);
      layer.input_type = SPARQ_U8;
      layer.weight_type = SPARQ_I8;
      layer.input_zero_point = input.zero_point;
      layer.scales = scales.data();
      layer.scale_count = scales.size();
    }
    if (Tensor::exists(stem + ".output")) {
      output = Quantization::load(stem + ".output");
      layer.output_type = SPARQ_U8;
      layer.output_scale = output.scale;
      layer.output_zero_point = output.zero_point;
    }
    conv_ = sparq::Conv(layer, shape);

    std::ostringstream kind;
    kind << shape.in_channels << " to " << shape.out_channels << ", " << kernel << "x" << kernel << "/" << stride
         << (conv_.info().strategy == SPARQ_STRATEGY_SPARSE ? ", sparse" : ", dense");
    time_ = &time_in_sparq[kind.str()];
  }

  // Sizes `out` to fit, which allocates only in the first run, and returns its height and width.
  template <typename T>
  sparq::Size run(const void* in, sparq::Size size, Buffer<T>& out) const {
    const sparq::Size out_size = sparq::conv_output_size(shape, size.height, size.width);
    out.resize(std::max<size_t>(out.size(), shape.out_channels * out_size.height * out_size.width));
    *time_ += milliseconds([&] { conv_.run(1, size.height, size.width, in, out.data()); });
    return out_size;
  }

  bool is_int8;
  sparq_conv_shape shape;
  Quantization input, output;

 private:
  sparq::Conv conv_;
  double* time_;
};

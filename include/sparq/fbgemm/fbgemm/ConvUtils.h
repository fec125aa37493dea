// FBGEMM's description of a convolution.
#ifndef SPARQ_FBGEMM_CONV_UTILS_H_
#define SPARQ_FBGEMM_CONV_UTILS_H_

#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

namespace fbgemm {

// Arrays start with the outermost axis. `pad` lists the leading side of every axis, and then the trailing side of each.
template <int SPATIAL_DIM = 2>
struct conv_param_t {
  int MB, IC, OC;  // batch, input channels, output channels
  std::array<int, SPATIAL_DIM> IN_DIM;
  int G;  // groups
  std::array<int, SPATIAL_DIM> K, stride;
  std::array<int, 2 * SPATIAL_DIM> pad;
  std::array<int, SPATIAL_DIM> dilation, OUT_DIM, IN_DIMP, output_pad;  // IN_DIMP is the padded input
  bool transposed;

  // Throws std::runtime_error if the groups or a stride are unusable, or a derived size does not fit an int.
  conv_param_t(int mb, int ic, int oc, std::array<int, SPATIAL_DIM> in_dim, int g, std::array<int, SPATIAL_DIM> k,
               std::array<int, SPATIAL_DIM> strides, std::array<int, 2 * SPATIAL_DIM> pads,
               std::array<int, SPATIAL_DIM> dilations = filled(1), std::array<int, SPATIAL_DIM> output_pads = filled(0),
               bool is_transposed = false)
      : MB(mb), IC(ic), OC(oc), IN_DIM(in_dim), G(g), K(k), stride(strides), pad(pads), dilation(dilations),
        OUT_DIM(), IN_DIMP(), output_pad(output_pads), transposed(is_transposed) {
    require_positive("groups", G);
    require_whole_groups("input", IC);
    require_whole_groups("output", OC);
    for (std::size_t d = 0; d < IN_DIM.size(); ++d) {
      require_positive("stride", stride[d]);
      const std::int64_t input = IN_DIM[d], padding = std::int64_t{pad[d]} + pad[IN_DIM.size() + d];
      const std::int64_t reach = narrow("the dilated kernel", dilation[d] * (std::int64_t{K[d]} - 1));
      IN_DIMP[d] = narrow("IN_DIMP", transposed ? input + 2 * reach - padding : input + padding);
      OUT_DIM[d] = narrow("OUT_DIM", transposed ? (input - 1) * stride[d] - padding + reach + output_pad[d] + 1
                                                : (IN_DIMP[d] - reach - 1) / stride[d] + 1);
    }
  }

  std::string toString() const {
    return "MB:" + std::to_string(MB) + ", IC:" + std::to_string(IC) + ", OC:" + std::to_string(OC) +
           per_axis("I", IN_DIM) + ", G:" + std::to_string(G) + per_axis("K", K) + per_axis("stride_", stride) +
           per_axis("pad_", pad) + per_axis("dilation_", dilation) +
           (transposed ? per_axis("output_padding_", output_pad) : "");
  }

 private:
  static std::array<int, SPATIAL_DIM> filled(int value) {
    std::array<int, SPATIAL_DIM> values;
    values.fill(value);
    return values;
  }

  static void require_positive(const char* name, int value) {
    if (value < 1) throw std::runtime_error(name + (" = " + std::to_string(value)) + " must be at least 1");
  }

  void require_whole_groups(const char* side, int channels) const {
    if (channels % G == 0) return;
    throw std::runtime_error("groups = " + std::to_string(G) + " does not divide number of " + side +
                             " channels = " + std::to_string(channels));
  }

  static int narrow(const char* name, std::int64_t value) {
    if (value == static_cast<int>(value)) return static_cast<int>(value);
    throw std::runtime_error(name + (" = " + std::to_string(value)) + " does not fit an int");
  }

  // Up to three axes are called T, H and W; more are numbered.
  template <std::size_t N>
  static std::string per_axis(const char* prefix, const std::array<int, N>& values) {
    std::string text;
    for (std::size_t i = 0; i < N; ++i) {
      const std::size_t axis = i % SPATIAL_DIM;
      const std::string name = SPATIAL_DIM > 3 ? std::to_string(axis) : std::string(1, "THW"[axis + 3 - SPATIAL_DIM]);
      text += ", " + (prefix + name) + ":" + std::to_string(values[i]);
    }
    return text;
  }
};

}  // namespace fbgemm

#endif  // SPARQ_FBGEMM_CONV_UTILS_H_

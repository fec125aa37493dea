// Owning C++11 handles for sparq.h, which documents the arguments. A failed call throws sparq::Error.
#ifndef SPARQ_HPP_
#define SPARQ_HPP_

#include <cstdint>
#include <memory>
#include <stdexcept>

#include "sparq.h"

namespace sparq {

class Error : public std::runtime_error {
 public:
  explicit Error(sparq_status status) : std::runtime_error(sparq_last_error()), status_(status) {}
  sparq_status status() const noexcept { return status_; }

 private:
  sparq_status status_;
};

inline void check(sparq_status status) {
  if (status != SPARQ_OK) throw Error(status);
}

// A zeroed C struct with its struct_size set, such as sized<sparq_layer>().
template <typename Struct>
Struct sized() {
  Struct value = Struct();
  value.struct_size = sizeof value;
  return value;
}

// Movable, not copyable. A default or moved-from handle is null.
template <typename Object, void (*destroy)(Object*)>
class Handle {
 public:
  Object* get() const noexcept { return object_.get(); }

 protected:
  // Calls a C constructor, whose last parameter receives the object.
  template <typename Constructor, typename... Arguments>
  void create(Constructor constructor, Arguments... arguments) {
    Object* object = nullptr;
    check(constructor(arguments..., &object));
    object_.reset(object);
  }

 private:
  struct Destroy {
    void operator()(Object* object) const noexcept { destroy(object); }
  };
  std::unique_ptr<Object, Destroy> object_;
};

class Context : public Handle<sparq_context, sparq_context_destroy> {
 public:
  // The calling thread alone.
  Context() = default;
  // 0 means every usable CPU.
  explicit Context(std::int32_t threads) { create(sparq_context_create, threads); }
  // Runs on the host's own `pool`, which must outlive the context.
  Context(std::int32_t threads, sparq_parallel_for parallel_for, void* pool) {
    create(sparq_context_create_with_pool, threads, parallel_for, pool);
  }
};

// output[rows][out_features] = input[rows][in_features] x weights^T. Threads may share one.
class Linear : public Handle<sparq_linear, sparq_linear_destroy> {
 public:
  Linear() = default;
  Linear(const sparq_layer& layer, std::int64_t out_features, std::int64_t in_features) {
    create(sparq_linear_create, &layer, out_features, in_features);
  }
  // The layer's weights are the values of the CSR matrix's entries.
  Linear(const sparq_layer& layer, const sparq_csr& csr, std::int64_t out_features, std::int64_t in_features) {
    create(sparq_linear_create_csr, &layer, &csr, out_features, in_features);
  }
  // The layer's weights are MatMulNBits' input B.
  Linear(const sparq_layer& layer, const sparq_nbits& nbits, std::int64_t out_features, std::int64_t in_features) {
    create(sparq_linear_create_nbits, &layer, &nbits, out_features, in_features);
  }

  // Strides are in elements.
  void run(std::int64_t rows, const void* input, std::int64_t input_stride, void* output, std::int64_t output_stride,
           const Context& context = Context()) const {
    check(sparq_linear_run(get(), context.get(), rows, input, input_stride, output, output_stride));
  }
  void run_with(std::int64_t rows, const void* input, std::int64_t input_stride, void* output,
                std::int64_t output_stride, const sparq_run_options& options,
                const Context& context = Context()) const {
    check(sparq_linear_run_with(get(), context.get(), rows, input, input_stride, output, output_stride, &options));
  }

  sparq_operator_info info(std::int64_t rows) const {
    auto info = sized<sparq_operator_info>();
    check(sparq_linear_info(get(), rows, &info));
    return info;
  }

  // Writes the GGUF tensor that it was prepared from, which has so many bytes.
  void get_weights(void* weights, std::int64_t bytes) const { check(sparq_linear_get_weights(get(), weights, bytes)); }
};

// A prepared convolution. Threads may share one.
class Conv : public Handle<sparq_conv, sparq_conv_destroy> {
 public:
  Conv() = default;
  Conv(const sparq_layer& layer, const sparq_conv_shape& shape) { create(sparq_conv_create, &layer, &shape); }

  void run(std::int64_t batch, std::int64_t height, std::int64_t width, const void* input, void* output,
           const Context& context = Context()) const {
    check(sparq_conv_run(get(), context.get(), batch, height, width, input, output));
  }
  void run_with(std::int64_t batch, std::int64_t height, std::int64_t width, const void* input, void* output,
                const sparq_run_options& options, const Context& context = Context()) const {
    check(sparq_conv_run_with(get(), context.get(), batch, height, width, input, output, &options));
  }

  sparq_operator_info info() const {
    auto info = sized<sparq_operator_info>();
    check(sparq_conv_info(get(), &info));
    return info;
  }
};

struct Size {
  std::int64_t height, width;
};

inline Size conv_output_size(const sparq_conv_shape& shape, std::int64_t height, std::int64_t width) {
  Size size = {0, 0};
  check(sparq_conv_output_size(&shape, height, width, &size.height, &size.width));
  return size;
}

inline void attention(const sparq_attention_args& args, const Context& context = Context()) {
  check(sparq_attention(context.get(), &args));
}

// Writes one scale and one zero point, or one for each row.
inline void quantize(sparq_input_quantization mode, std::int64_t rows, std::int64_t columns, const float* input,
                     std::int64_t input_stride, std::uint8_t* output, std::int64_t output_stride, float* scales,
                     std::int32_t* zero_points) {
  check(sparq_quantize(mode, rows, columns, input, input_stride, output, output_stride, scales, zero_points));
}

// Writes a scale for each row.
inline void quantize_weights(std::int64_t rows, std::int64_t columns, const float* weights, std::int8_t* output,
                             float* scales) {
  check(sparq_quantize_weights(rows, columns, weights, output, scales));
}

}  // namespace sparq

#endif  // SPARQ_HPP_

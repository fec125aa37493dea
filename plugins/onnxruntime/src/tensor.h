// A view of a tensor, either a constant of the graph or an input of a run.
#pragma once

#include <cstdint>
#include <filesystem>
#include <memory>
#include <optional>

#include "runtime.h"

namespace sparq_ep {

// Memory that is not initialized. It starts a cache line, as the runtime's tensors do.
template <typename T>
std::shared_ptr<T[]> scratch(size_t count) {
  constexpr size_t kLine = 64;
  if (count > SIZE_MAX / sizeof(T) - kLine) throw std::bad_alloc();
  const std::shared_ptr<char[]> memory(new char[count * sizeof(T) + kLine]);
  const size_t offset = kLine - reinterpret_cast<uintptr_t>(memory.get()) % kLine;
  return {memory, reinterpret_cast<T*>(memory.get() + offset)};
}

struct Tensor {
  // The place of external data.
  struct File {
    std::filesystem::path path;
    int64_t offset;
    size_t bytes;
  };

  Tensor() = default;
  explicit Tensor(Ort::ConstValue value);

  const float* floats() const { return static_cast<const float*>(data); }
  // These two repeat a single element.
  float real(size_t index) const { return floats()[count == 1 ? 0 : index]; }
  int32_t integer(size_t index) const;

  // The runtime maps external data, and a page that has been touched stays resident until every layer is prepared. So
  // these two read such data from its file, and weights are touched only through them.
  Tensor loaded() const;
  std::vector<float> sample(size_t runs, size_t run_length) const;

  Type type = ONNX_TENSOR_ELEMENT_DATA_TYPE_UNDEFINED;
  Shape shape;
  size_t count = 0;
  const void* data = nullptr;
  std::optional<File> file;
  // It is null unless the tensor owns its data.
  std::shared_ptr<char[]> storage;
};

}  // namespace sparq_ep

#include "weight.h"

#include <cstring>
#include <utility>

#include "memory.h"

namespace sparq_ggml {

Weight::Weight(const ggml_tensor& tensor, const BlockType& type, std::function<void()> on_prepared)
    : data_(static_cast<char*>(tensor.data)),
      type_(type),
      in_features_(tensor.ne[0]),
      out_features_(tensor.ne[1]),
      matrix_count_(tensor.ne[2] * tensor.ne[3]),
      matrix_bytes_(tensor.ne[1] * tensor.nb[1]),
      on_prepared_(std::move(on_prepared)) {}

bool Weight::has_matrices_of(const ggml_tensor& view) const {
  const auto steps_by_matrices = [&](int axis) { return view.ne[axis] == 1 || view.nb[axis] % matrix_bytes_ == 0; };
  return view.type == type_.ggml && view.ne[0] == in_features_ && view.ne[1] == out_features_ &&
         view.ne[1] * view.nb[1] == matrix_bytes_ && view.view_offs % matrix_bytes_ == 0 && steps_by_matrices(2) &&
         steps_by_matrices(3);
}

void Weight::set(const void* source) {
  const std::lock_guard lock(mutex_);
  drop_layers();
  if (exposed_) {
    std::memcpy(data_, source, bytes());
    return;
  }
  try {
    prepare(static_cast<const char*>(source));
  } catch (...) {
    std::memcpy(data_, source, bytes());
    plain_ = true;
    throw;
  }
  release_mapped_file(source, bytes());
}

void Weight::get(void* destination) {
  const std::lock_guard lock(mutex_);
  if (plain_) {
    std::memcpy(destination, data_, bytes());
  } else {
    copy_out(static_cast<char*>(destination));
  }
}

void Weight::unprepare() {
  const std::lock_guard lock(mutex_);
  restore();
  drop_layers();
}

void Weight::expose() {
  if (exposed_) return;
  const std::lock_guard lock(mutex_);
  restore();
  // A tensor that no product has used need not be held twice.
  if (!layers_in_use_) drop_layers();
  exposed_ = true;
}

void Weight::give_up() {
  if (given_up_) return;
  const std::lock_guard lock(mutex_);
  restore();
  drop_layers();
  exposed_ = true;
  given_up_ = true;
}

const sparq::Linear* Weight::layers() {
  if (!layers_in_use_) {
    const std::lock_guard lock(mutex_);
    if (given_up_) return nullptr;
    if (layers_.empty()) {
      try {
        prepare(data_);
      } catch (...) {
        exposed_ = true;
        given_up_ = true;
        throw;
      }
    }
    layers_in_use_ = true;
  }
  return layers_.data();
}

void Weight::prepare(const char* source) {
  // ggml has no threads while a model loads, so sparq uses its own, which then sleep.
  static const auto* const all_cpus = new sparq::Context(0);
  auto layer = sparq::sized<sparq_layer>();
  layer.context = all_cpus->get();
  layer.weight_type = type_.sparq;

  std::vector<sparq::Linear> layers;
  layers.reserve(matrix_count_);
  for (size_t i = 0; i < matrix_count_; i++) {
    layer.weights = source + i * matrix_bytes_;
    layers.emplace_back(layer, out_features_, in_features_);
  }
  if (on_prepared_) std::exchange(on_prepared_, nullptr)();

  layers_ = std::move(layers);
  if (exposed_) return;
  plain_ = false;
  release_pages(data_, bytes());
}

void Weight::copy_out(char* destination) const {
  for (size_t i = 0; i < matrix_count_; i++) layers_[i].get_weights(destination + i * matrix_bytes_, matrix_bytes_);
}

void Weight::restore() {
  if (!plain_) copy_out(data_);
  plain_ = true;
}

void Weight::drop_layers() {
  layers_in_use_ = false;
  layers_.clear();
}

}  // namespace sparq_ggml

// A tensor of blocks in the plug-in's buffer.
//
// Its address range is reserved as in any buffer of ggml. While only sparq's products read it, its matrices are held by
// prepared layers, and the range's pages are not resident. GGUF's bytes are written back there when anything else needs
// them, so every use of a tensor that ggml allows still works.
#pragma once

#include <atomic>
#include <functional>
#include <mutex>
#include <sparq.hpp>
#include <vector>

#include "types.h"

namespace sparq_ggml {

class Weight {
 public:
  // The tensor is contiguous and has its address. `on_prepared` is called the first time that it has been prepared.
  Weight(const ggml_tensor& tensor, const BlockType& type, std::function<void()> on_prepared);

  const BlockType& type() const { return type_; }
  size_t bytes() const { return matrix_count_ * matrix_bytes_; }

  // Whether each matrix of a view of this tensor is one of its own.
  bool has_matrices_of(const ggml_tensor& view) const;
  size_t index_of_matrix(const void* address) const {
    return (static_cast<const char*>(address) - data_) / matrix_bytes_;
  }

  // Replaces all of the tensor, and prepares it. If that throws, the tensor has still been written.
  void set(const void* source);
  // Reads all of the tensor.
  void get(void* destination);

  // The following make GGUF's bytes valid at the tensor's address.
  // For changing them now. The next product prepares the tensor again.
  void unprepare();
  // For reading them, from now on.
  void expose();
  // For good: ggml computes all of this tensor's products.
  void give_up();

  // One layer for each matrix, or null after `give_up`. Any number of graphs may call it at once.
  const sparq::Linear* layers();

 private:
  // These need the lock.
  void prepare(const char* source);
  void copy_out(char* destination) const;
  void restore();
  void drop_layers();

  char* const data_;
  const BlockType& type_;
  const int64_t in_features_;
  const int64_t out_features_;
  const size_t matrix_count_;
  const size_t matrix_bytes_;
  std::function<void()> on_prepared_;

  std::mutex mutex_;
  std::vector<sparq::Linear> layers_;
  // Whether `data_` holds the tensor. If it does not, `layers_` do.
  bool plain_ = true;
  // These let a graph pass without the lock.
  std::atomic<bool> layers_in_use_{false};
  std::atomic<bool> exposed_{false};
  std::atomic<bool> given_up_{false};
};

}  // namespace sparq_ggml

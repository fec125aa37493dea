// Buffers, and the .npy files that prepare.py writes.
#pragma once

#include <cstdint>
#include <filesystem>
#include <fstream>
#include <new>
#include <sstream>
#include <stdexcept>
#include <string>
#include <vector>

// Starts on a cache line, so that vectors do not straddle two.
template <typename T>
struct LineAllocator {
  using value_type = T;
  T* allocate(size_t count) { return static_cast<T*>(operator new(count * sizeof(T), std::align_val_t(64))); }
  void deallocate(T* data, size_t) { operator delete(data, std::align_val_t(64)); }
  bool operator==(LineAllocator) const { return true; }
  bool operator!=(LineAllocator) const { return false; }
};

template <typename T>
using Buffer = std::vector<T, LineAllocator<T>>;

// A little-endian array in C order. The caller knows its type.
class Tensor {
 public:
  explicit Tensor(const std::string& stem) {
    const std::string path = stem + ".npy", shape_key = "'shape': (";
    const size_t file_size = std::filesystem::file_size(path);
    std::ifstream file(path, std::ios::binary);
    // Ten bytes of magic, version and length come before one line of text.
    std::string header;
    if (!std::getline(file.ignore(10), header) || header.find(shape_key) == std::string::npos)
      throw std::runtime_error(path + " is not a NumPy array");
    std::istringstream sizes(header.substr(header.find(shape_key) + shape_key.size()));
    for (int64_t size; sizes >> size; sizes.ignore()) shape.push_back(size);
    bytes_.resize(file_size - file.tellg());
    file.read(bytes_.data(), bytes_.size());
  }

  static bool exists(const std::string& stem) { return std::filesystem::exists(stem + ".npy"); }

  template <typename T = float>
  const T* data() const {
    return reinterpret_cast<const T*>(bytes_.data());
  }

  std::vector<int64_t> shape;

 private:
  Buffer<char> bytes_;
};

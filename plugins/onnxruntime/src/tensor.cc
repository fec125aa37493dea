#include "tensor.h"

#include <algorithm>
#include <fstream>

#include "broadcast.h"

namespace sparq_ep {
namespace {

class FileReader {
 public:
  explicit FileReader(const Tensor::File& file) : offset_(file.offset) {
    stream_.rdbuf()->pubsetbuf(nullptr, 0);
    stream_.open(file.path, std::ios::binary);
  }

  void read(size_t first_byte, size_t bytes, void* to) {
    stream_.seekg(offset_ + static_cast<int64_t>(first_byte));
    stream_.read(static_cast<char*>(to), static_cast<std::streamsize>(bytes));
    require(stream_.good(), "the file that holds the weights cannot be read");
  }

 private:
  std::ifstream stream_;
  int64_t offset_;
};

}  // namespace

Tensor::Tensor(Ort::ConstValue value) : data(value.GetTensorRawData()) {
  const int64_t* sizes = nullptr;
  size_t rank = 0;
  Ort::ThrowOnError(Ort::GetApi().GetTensorElementTypeAndShapeDataReference(value, &type, &sizes, &rank));
  shape.assign(sizes, sizes + rank);
  count = element_count(shape);
}

int32_t Tensor::integer(size_t index) const {
  if (count == 1) index = 0;
  const auto* bytes = static_cast<const uint8_t*>(data);
  if (type == kU8) return bytes[index];
  if (type == kI8) return static_cast<int8_t>(bytes[index]);
  if (type == kI32) return static_cast<const int32_t*>(data)[index];
  require(type == kU4 || type == kI4, "a constant has an unsupported type");
  const int32_t nibble = bytes[index / 2] >> index % 2 * 4 & 15;
  return type == kI4 ? (nibble ^ 8) - 8 : nibble;
}

Tensor Tensor::loaded() const {
  if (!file) return *this;
  Tensor copy = *this;
  copy.file.reset();
  copy.storage = scratch<char>(file->bytes);
  copy.data = copy.storage.get();
  FileReader(*file).read(0, file->bytes, copy.storage.get());
  return copy;
}

std::vector<float> Tensor::sample(size_t runs, size_t run_length) const {
  // A prime step spreads the runs over both rows and columns.
  constexpr size_t kStep = 1000003;
  run_length = std::min(run_length, count);
  std::optional<FileReader> reader;
  if (file) reader.emplace(*file);
  std::vector<float> values(runs * run_length);
  for (size_t run = 0; run < runs; run++) {
    const size_t first = run * kStep % (count - run_length + 1);
    float* to = &values[run * run_length];
    if (reader) reader->read(first * sizeof(float), run_length * sizeof(float), to);
    else std::copy_n(floats() + first, run_length, to);
  }
  return values;
}

}  // namespace sparq_ep

// The part of FBGEMM's Utils.h that CompressedSparseColumn needs.
#ifndef SPARQ_FBGEMM_UTILS_H_
#define SPARQ_FBGEMM_UTILS_H_

#include <string>

namespace fbgemm {

// A rectangle of the output matrix.
struct block_type_t {
  int row_start, row_size, col_start, col_size;

  std::string toString() const {
    return "row start:" + std::to_string(row_start) + ", row size:" + std::to_string(row_size) +
           ", col start:" + std::to_string(col_start) + ", col size:" + std::to_string(col_size);
  }
};

}  // namespace fbgemm

#endif  // SPARQ_FBGEMM_UTILS_H_

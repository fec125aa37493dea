// The members of fbgemm::CompressedSparseColumn, on sparq. Inside FBGEMM this file replaces src/FbgemmI8Spmdm.cc and
// builds on FBGEMM's headers (docs/fbgemm.md). Elsewhere sparq's own FbgemmI8Spmdm.h includes it.
#ifndef SPARQ_FBGEMM_I8_SPMDM_H_
#define FBGEMM_EXPORTS
#include "fbgemm/FbgemmI8Spmdm.h"
#endif

#include <sparq.h>

#include <algorithm>
#include <stdexcept>
#include <string>

namespace fbgemm {
namespace sparq_detail {

inline void check(sparq_status status) {
  if (status != SPARQ_OK) throw std::runtime_error(sparq_last_error());
}

inline void refuse(const std::string& message) { check(sparq_set_last_error(SPARQ_INVALID_ARGUMENT, message.c_str())); }

inline std::size_t dimension(const char* name, int value) {
  if (value < 0) refuse(name + (" = " + std::to_string(value)) + " is negative");
  return static_cast<std::size_t>(value);
}

// The fields that both products read.
inline sparq_csc columns(std::size_t rows, const std::vector<std::int32_t>& starts,
                         const std::vector<std::int8_t>& values) {
  sparq_csc matrix = sparq_csc();
  matrix.struct_size = sizeof matrix;
  matrix.rows = static_cast<std::int64_t>(rows);
  matrix.columns = static_cast<std::int64_t>(starts.size()) - 1;
  matrix.column_starts = starts.data();
  matrix.values = values.data();
  matrix.value_count = values.size();
  return matrix;
}

inline sparq_block widen(const block_type_t& block) {
  return {block.row_start, block.row_size, block.col_start, block.col_size};
}

// Older revisions of conv_param_t have no `transposed`. Passing 0 selects the first overload wherever that compiles.
template <typename Conv>
auto is_transposed(const Conv& conv, int) -> decltype(conv.transposed) {
  return conv.transposed;
}

template <typename Conv>
bool is_transposed(const Conv&, ...) {
  return false;
}

}  // namespace sparq_detail

CompressedSparseColumn::CompressedSparseColumn(int num_of_rows, int num_of_cols)
    : num_rows_(sparq_detail::dimension("num_of_rows", num_of_rows)),
      colptr_(sparq_detail::dimension("num_of_cols", num_of_cols) + 1) {}

double CompressedSparseColumn::Density() const {
  return NumOfNonZeros() / (static_cast<double>(NumOfRows()) * static_cast<double>(NumOfCols()));
}

// FBGEMM's threshold, kept for its callers. sparq chooses its path by other means.
bool CompressedSparseColumn::IsHyperSparse() const {
  return NumOfRows() != 0 && NumOfNonZeros() / static_cast<double>(NumOfRows()) < 0.3;
}

void CompressedSparseColumn::SpMDM(const block_type_t& block, const std::uint8_t* A, int lda, bool accumulation,
                                   std::int32_t* C, int ldc) const {
  sparq_csc matrix = sparq_detail::columns(num_rows_, colptr_, values_);
  matrix.row_indices = reinterpret_cast<const std::uint16_t*>(rowidx_.data());
  matrix.row_index_count = rowidx_.size();
  const sparq_block wide_block = sparq_detail::widen(block);
  sparq_detail::check(sparq_csc_spmdm(&matrix, &wide_block, A, lda, accumulation, C, ldc));
}

void CompressedSparseColumn::SparseConv(const conv_param_t<>& conv_p, const block_type_t& block, const std::uint8_t* A,
                                        std::int32_t A_zero_point, bool accumulation, std::int32_t* C, int ldc) const {
  if (sparq_detail::is_transposed(conv_p, 0)) {
    sparq_detail::refuse("conv_p.transposed = true: SparseConv has no transposed form");
  }
  sparq_csc matrix = sparq_detail::columns(num_rows_, colptr_, values_);
  matrix.tap_rows = kh_.data();
  matrix.tap_columns = kw_.data();
  matrix.tap_channels = ic_.data();
  matrix.tap_count = (std::min)({kh_.size(), kw_.size(), ic_.size()});  // windows.h has a macro min
  const sparq_csc_image image = {sizeof image,
                                 conv_p.MB,
                                 conv_p.IC,
                                 {conv_p.IN_DIM[0], conv_p.IN_DIM[1]},
                                 {conv_p.OUT_DIM[0], conv_p.OUT_DIM[1]},
                                 {conv_p.stride[0], conv_p.stride[1]},
                                 {conv_p.pad[0], conv_p.pad[1]},
                                 A_zero_point};
  const sparq_block wide_block = sparq_detail::widen(block);
  sparq_detail::check(sparq_csc_conv(&matrix, &image, &wide_block, A, accumulation, C, ldc));
}

}  // namespace fbgemm

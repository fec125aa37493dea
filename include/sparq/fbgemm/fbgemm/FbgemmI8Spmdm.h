// FBGEMM's CompressedSparseColumn, on sparq, for programs without FBGEMM. The contract is in docs/fbgemm.md.
#ifndef SPARQ_FBGEMM_I8_SPMDM_H_
#define SPARQ_FBGEMM_I8_SPMDM_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "ConvUtils.h"
#include "Utils.h"

namespace fbgemm {

// Sparse int8 weights, K x N. Column j has the entries from ColPtr()[j] up to, but not including, ColPtr()[j + 1].
//
// Nothing is cached, so each call reads the current contents of the vectors. Const calls may run concurrently. A bad
// size or index throws std::runtime_error and leaves C unchanged.
class CompressedSparseColumn {
 public:
  inline CompressedSparseColumn(int num_of_rows, int num_of_cols);

  std::vector<std::int32_t>& ColPtr() { return colptr_; }
  std::vector<std::int8_t>& Values() { return values_; }
  // For SpMDM: each entry's row, read as unsigned.
  std::vector<std::int16_t>& RowIdx() { return rowidx_; }
  // For SparseConv: each entry's offset in pixels (dilation included), and its input channel.
  std::vector<std::int16_t>& KHs() { return kh_; }
  std::vector<std::int16_t>& KWs() { return kw_; }
  std::vector<std::int16_t>& ICs() { return ic_; }

  std::size_t NumOfRows() const { return num_rows_; }
  std::size_t NumOfCols() const { return colptr_.size() - 1; }
  std::int32_t NumOfNonZeros() const { return colptr_.back(); }
  inline double Density() const;
  inline bool IsHyperSparse() const;

  // Computes one block of A times this matrix. A points to row 0 of the whole matrix, and C to the block's first
  // element.
  inline void SpMDM(const block_type_t& block, const std::uint8_t* A, int lda, bool accumulation, std::int32_t* C,
                    int ldc) const;

  // Like SpMDM, for a convolution over the NHWC images in A, with one row for each output pixel. A_zero_point is used
  // only as the padding value, and is not subtracted.
  inline void SparseConv(const conv_param_t<>& conv_p, const block_type_t& block, const std::uint8_t* A,
                         std::int32_t A_zero_point, bool accumulation, std::int32_t* C, int ldc) const;

 private:
  const std::size_t num_rows_;
  std::vector<std::int32_t> colptr_;
  std::vector<std::int8_t> values_;
  std::vector<std::int16_t> rowidx_, kh_, kw_, ic_;
};

}  // namespace fbgemm

// The members declared inline above share their definitions with builds of FBGEMM itself.
#include "../src/FbgemmI8Spmdm.cc"

#endif  // SPARQ_FBGEMM_I8_SPMDM_H_

// Several C++ surfaces in one translation unit, each computing 211 * 71 + 171 * 107.
#include <gemmlowp/meta/legacy_multi_thread_gemm.h>

#include <sparq.hpp>

#include "fbgemm/FbgemmI8Spmdm.h"

// The adapters need ExecuTorch's own headers, so the executorch step of CI compiles them.
#if __cplusplus < 201703L || !__has_include(<sparq_executorch.h>)
#error "sparq::executorch must give C++17 and its include root"
#endif

int main() {
  const std::uint8_t input[] = {211, 171}, weights[] = {71, 107};
  std::int32_t dense = 0, sparse = 0, prepared = 0;
  gemmlowp::meta::gemv_i32(nullptr, input, weights, 1, 2, 0, 0, &dense);

  fbgemm::CompressedSparseColumn column(2, 1);
  column.ColPtr() = {0, 2};
  column.RowIdx() = {0, 1};
  column.Values() = {71, 107};
  column.SpMDM({0, 1, 0, 1}, input, 2, false, &sparse, 1);

  auto layer = sparq::sized<sparq_layer>();
  layer.input_type = layer.weight_type = SPARQ_U8;
  layer.output_type = SPARQ_I32;
  layer.weights = weights;
  sparq::Linear(layer, 1, 2).run(1, input, 2, &prepared, 1);

  return dense == 33278 && sparse == 33278 && prepared == 33278 ? 0 : 1;
}

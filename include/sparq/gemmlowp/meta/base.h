// The parameters of gemmlowp's template API, on sparq. The contract is in docs/gemmlowp-templates.md.
#ifndef SPARQ_GEMMLOWP_META_BASE_H_
#define SPARQ_GEMMLOWP_META_BASE_H_

#include <sparq.h>

#include <atomic>
#include <cstdint>
#include <cstdio>
// gemmlowp's header brings these in, and its callers rely on that.
#include <algorithm>
#include <cassert>
#include <cmath>
#include <cstdlib>
#include <limits>

namespace gemmlowp {
namespace meta {

template <typename Kernel_, typename OutputStream_>
struct FusedKernelParams {
  typedef Kernel_ Kernel;
  typedef OutputStream_ OutputStream;

  Kernel kernel;
  OutputStream output_stream;
};

template <typename InType_, typename OutType_, typename LeftStream_, typename RightStream_, typename Kernel_,
          typename OutputStream_>
struct GemmParams {
  typedef InType_ InType;
  typedef OutType_ OutType;
  typedef LeftStream_ LeftStream;
  typedef RightStream_ RightStream;
  typedef Kernel_ Kernel;
  typedef OutputStream_ OutputStream;
  typedef FusedKernelParams<Kernel, OutputStream> FusedKernel;

  int m, n, k;
  const InType *lhs, *rhs;
  OutType* result;
  std::uint8_t* scratch;  // never read
  LeftStream left_stream;
  RightStream right_stream;
  FusedKernel fused_kernel;
};

template <typename InType_, typename OutType_, typename Kernel_>
struct Transform1DParams {
  typedef InType_ InType;
  typedef OutType_ OutType;
  typedef Kernel_ Kernel;

  const InType* input;
  OutType* output;
  std::uint8_t* scratch;  // never read
  Kernel kernel;
};

namespace sparq_detail {

// Sets the last error, and prints the message if it is the first. Always returns false.
inline bool refuse(const char* message) {
  sparq_set_last_error(SPARQ_INVALID_ARGUMENT, message);
  static std::atomic<bool> reported(false);
  if (!reported.exchange(true)) std::fprintf(stderr, "sparq: %s\n", message);
  return false;
}

}  // namespace sparq_detail

}  // namespace meta
}  // namespace gemmlowp

#endif  // SPARQ_GEMMLOWP_META_BASE_H_

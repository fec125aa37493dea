// Makes gemmlowp::WorkersPool a complete type. sparq runs on its own threads and never touches the pool.
#ifndef SPARQ_GEMMLOWP_META_LEGACY_MULTI_THREAD_COMMON_H_
#define SPARQ_GEMMLOWP_META_LEGACY_MULTI_THREAD_COMMON_H_

// A definition of our own would clash with a later include of gemmlowp's, so the real one wins wherever it is found.
#if !defined(SPARQ_GEMMLOWP_STANDALONE) && __has_include("../internal/multi_thread_gemm.h")
#include "../internal/multi_thread_gemm.h"
#elif !defined(SPARQ_GEMMLOWP_STANDALONE) && __has_include(<internal/multi_thread_gemm.h>)
#include <internal/multi_thread_gemm.h>
#elif !defined(SPARQ_GEMMLOWP_STANDALONE) && __has_include(<gemmlowp/internal/multi_thread_gemm.h>)
#include <gemmlowp/internal/multi_thread_gemm.h>
#else
namespace gemmlowp {

class WorkersPool {
 public:
  WorkersPool() {}
  WorkersPool(const WorkersPool&) = delete;
  WorkersPool& operator=(const WorkersPool&) = delete;
};

}  // namespace gemmlowp
#endif

#endif  // SPARQ_GEMMLOWP_META_LEGACY_MULTI_THREAD_COMMON_H_

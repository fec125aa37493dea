// Makes gemmlowp::WorkersPool and gemmlowp::Task complete types.
#ifndef SPARQ_GEMMLOWP_META_LEGACY_MULTI_THREAD_COMMON_H_
#define SPARQ_GEMMLOWP_META_LEGACY_MULTI_THREAD_COMMON_H_

// Use gemmlowp's own definitions wherever they can be found, because ours would clash with a later include of them.
#if !defined(SPARQ_GEMMLOWP_STANDALONE) && __has_include("../internal/multi_thread_gemm.h")
#include "../internal/multi_thread_gemm.h"
#elif !defined(SPARQ_GEMMLOWP_STANDALONE) && __has_include(<internal/multi_thread_gemm.h>)
#include <internal/multi_thread_gemm.h>
#elif !defined(SPARQ_GEMMLOWP_STANDALONE) && __has_include(<gemmlowp/internal/multi_thread_gemm.h>)
#include <gemmlowp/internal/multi_thread_gemm.h>
#else
#include <vector>

#define SPARQ_GEMMLOWP_HAS_OWN_POOL 1

namespace gemmlowp {

struct Task {
  virtual ~Task() {}
  virtual void Run() = 0;
};

// This pool has no threads. A call that is given one runs on sparq's own threads.
class WorkersPool {
 public:
  WorkersPool() {}
  WorkersPool(const WorkersPool&) = delete;
  WorkersPool& operator=(const WorkersPool&) = delete;

  // Runs the tasks one after another, and deletes them.
  void Execute(const std::vector<Task*>& tasks) {
    for (Task* task : tasks) {
      task->Run();
      delete task;
    }
  }
};

}  // namespace gemmlowp
#endif

#endif  // SPARQ_GEMMLOWP_META_LEGACY_MULTI_THREAD_COMMON_H_

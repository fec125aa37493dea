// The host's context and pool in gemmlowp's template API. The contract is in docs/gemmlowp-templates.md.
#ifndef SPARQ_GEMMLOWP_META_MULTI_THREAD_COMMON_H_
#define SPARQ_GEMMLOWP_META_MULTI_THREAD_COMMON_H_

#include <thread>
#include <type_traits>
#include <utility>
#include <vector>

#include "base.h"
#include "legacy_multi_thread_common.h"

namespace gemmlowp {
namespace meta {

inline namespace on_sparq {

inline int ResolveMaxThreads(int max_threads) {
  if (max_threads != 0) return max_threads;
  static const int cpus = static_cast<int>(std::thread::hardware_concurrency());
  return cpus > 0 ? cpus : 1;
}

}  // namespace on_sparq

template <typename Pool>
class SimpleContext {
 public:
  SimpleContext(int max_num_threads, Pool* pool) : max_num_threads_(max_num_threads), pool_(pool) {}

  Pool* workers_pool() { return pool_; }
  int max_num_threads() { return max_num_threads_; }

 private:
  int max_num_threads_;
  Pool* pool_;
};

namespace sparq_detail {

class Share : public gemmlowp::Task {
 public:
  Share(sparq_task task, void* data, std::int64_t index) : task_(task), data_(data), index_(index) {}
  void Run() override { task_(data_, index_); }

 private:
  sparq_task task_;
  void* data_;
  std::int64_t index_;
};

// A sparq_parallel_for, which must not throw. The pool deletes the tasks.
template <typename Pool>
void execute(void* pool, std::int64_t count, sparq_task task, void* data) noexcept {
  std::vector<gemmlowp::Task*> tasks;
  for (std::int64_t index = 0; index < count; ++index) tasks.push_back(new Share(task, data, index));
  (*static_cast<Pool**>(pool))->Execute(tasks);
}

// Wraps the host's context as a sparq_context for one call. If there is no pool or no memory, the context stays null,
// which means the calling thread.
template <typename Context>
class Threads {
 public:
  explicit Threads(Context& host) : pool_(nullptr), context_(nullptr) {
    const int limit = host.max_num_threads();
    if (limit < 0 || limit == 1) return;
    pool_ = host.workers_pool();
    if (!pool_) return;
#ifdef SPARQ_GEMMLOWP_HAS_OWN_POOL
    if (std::is_same<Pool, WorkersPool>::value) {
      sparq_context_create(limit, &context_);
      return;
    }
#endif
    sparq_context_create_with_pool(limit, execute<Pool>, &pool_, &context_);
  }
  Threads(const Threads&) = delete;
  Threads& operator=(const Threads&) = delete;
  ~Threads() { sparq_context_destroy(context_); }

  const sparq_context* get() const { return context_; }

 private:
  typedef typename std::remove_reference<decltype(*std::declval<Context&>().workers_pool())>::type Pool;

  Pool* pool_;
  sparq_context* context_;
};

}  // namespace sparq_detail

}  // namespace meta
}  // namespace gemmlowp

#endif  // SPARQ_GEMMLOWP_META_MULTI_THREAD_COMMON_H_

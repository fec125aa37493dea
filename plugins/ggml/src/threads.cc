#include "threads.h"

#include <algorithm>
#include <atomic>
#include <cstring>
#include <thread>

#if defined(__x86_64__) || defined(_M_X64)
#include <immintrin.h>
#endif

namespace sparq_ggml {
namespace {

// Two cache lines, which some CPUs fetch together.
constexpr size_t kApart = 128;

// A thread that yields on a busy machine holds up ggml's next barrier for a time slice, so it first spins for some
// hundreds of microseconds. With more threads than CPUs, the awaited one may need this CPU, and it yields much sooner.
class Backoff {
 public:
  explicit Backoff(int threads) {
    static const int cpus = std::thread::hardware_concurrency();
    spins_ = threads <= cpus ? 20000 : 100;
  }

  void wait() {
    if (spins_ == 0) return std::this_thread::yield();
    spins_--;
#if defined(__x86_64__) || defined(_M_X64)
    _mm_pause();
#elif defined(__GNUC__) && defined(__aarch64__)
    __asm__ volatile("yield");
#endif
  }

 private:
  int spins_;
};

// The tasks of one thread's current parallel loop.
class alignas(kApart) TaskQueue {
 public:
  void run(int64_t count, sparq_task task, void* data, int threads) {
    task_ = task;
    data_ = data;
    count_ = count;
    unfinished_.store(count, std::memory_order_relaxed);
    unclaimed_.store(count, std::memory_order_release);
    serve();
    Backoff backoff(threads);
    while (unfinished_.load(std::memory_order_acquire) > 0) backoff.wait();
  }

  // Runs tasks until none is left, and tells whether there was any. The loop's fields are read only with a task in
  // hand, when it cannot end. So a thread that comes late takes nothing, or a task of the next loop.
  bool serve() {
    int64_t served = 0;
    while (unclaimed_.load(std::memory_order_relaxed) > 0) {
      const int64_t left = unclaimed_.fetch_sub(1, std::memory_order_acquire);
      if (left <= 0) break;
      task_(data_, count_ - left);
      served++;
    }
    if (served) unfinished_.fetch_sub(served, std::memory_order_release);
    return served;
  }

 private:
  sparq_task task_ = nullptr;
  void* data_ = nullptr;
  int64_t count_ = 0;
  std::atomic<int64_t> unclaimed_{0};
  alignas(kApart) std::atomic<int64_t> unfinished_{0};
};

// What the threads share during a node. It belongs to the first, and ggml's barrier after each node guards its reuse.
struct Team {
  const Jobs* jobs = nullptr;
  int64_t job_count = 0;
  std::vector<TaskQueue> queues;
  std::atomic<bool> declined{false};
  alignas(kApart) std::atomic<int64_t> next_job{0};
  alignas(kApart) std::atomic<int64_t> unfinished_jobs{0};
};

struct Pool {
  TaskQueue* queue = nullptr;
  int threads = 1;
  sparq::Context context;
};

thread_local Pool pool;

void use_queue(TaskQueue& queue, int threads) {
  pool.queue = &queue;
  if (pool.threads == threads) return;
  const auto loop = [](void*, int64_t count, sparq_task task, void* data) { parallel_for(count, task, data); };
  pool.context = threads == 1 ? sparq::Context() : sparq::Context(threads, loop, nullptr);
  pool.threads = threads;
}

void decline(Team& team, const ggml_tensor& node, const std::exception& error) {
  team.declined = true;
  static std::atomic<bool> logged{false};
  if (logged.exchange(true)) return;
  host.ggml_log_internal(GGML_LOG_LEVEL_WARN, "sparq leaves %s to ggml: %s\n", node.name, error.what());
}

void plan(Team& team, const ggml_tensor& node, Jobs& jobs, int threads) {
  team.jobs = &jobs;
  team.job_count = 0;
  try {
    if (team.queues.size() < static_cast<size_t>(threads)) team.queues = std::vector<TaskQueue>(threads);
    const bool taken = jobs.plan(node);
    team.declined.store(!taken, std::memory_order_relaxed);
    if (taken) team.job_count = jobs.count();
  } catch (const std::exception& error) {
    decline(team, node, error);
  }
  // Each thread starts with the job of its own number.
  team.next_job.store(threads, std::memory_order_relaxed);
  team.unfinished_jobs.store(team.job_count, std::memory_order_relaxed);
}

void work(Team& team, const ggml_tensor& node, int thread, int threads) {
  for (int64_t job = thread; job < team.job_count; job = team.next_job++) {
    try {
      use_queue(team.queues[thread], threads);
      team.jobs->run(job);
    } catch (const std::exception& error) {
      decline(team, node, error);
    }
    team.unfinished_jobs--;
  }

  const int64_t queues = std::min<int64_t>(team.job_count, threads);
  Backoff backoff(threads);
  for (int64_t turn = thread; team.unfinished_jobs > 0; turn++) {
    if (team.queues[turn % queues].serve()) {
      backoff = Backoff(threads);
    } else {
      backoff.wait();
    }
  }
}

}  // namespace

const sparq::Context& job_context() { return pool.context; }

void parallel_for(int64_t count, sparq_task task, void* data) { pool.queue->run(count, task, data, pool.threads); }

bool run_jobs(const ggml_compute_params& params, const ggml_tensor& node, Jobs& jobs) {
  // The work buffer is the only memory that the threads of one graph share, so the team's address passes through it.
  Team* team = nullptr;
  if (params.wsize < sizeof team) return false;
  if (params.ith == 0) {
    static thread_local Team own;
    team = &own;
    plan(own, node, jobs, params.nth);
    std::memcpy(params.wdata, &team, sizeof team);
  }
  host.ggml_barrier(params.threadpool);
  std::memcpy(&team, params.wdata, sizeof team);

  work(*team, node, params.ith, params.nth);
  if (!team->declined) return true;
  // ggml is about to overwrite the address, which a late thread may not have read yet.
  host.ggml_barrier(params.threadpool);
  return false;
}

}  // namespace sparq_ggml

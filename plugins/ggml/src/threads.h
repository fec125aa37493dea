// Runs calls of sparq on ggml's threads, all of which enter a node together.
//
// A node is a list of jobs, such as one product for each expert. A thread takes the next job and calls sparq, with a
// pool that offers the call's tasks to the others. A thread that finds no job left serves those tasks. So one large
// product and many small ones both keep all threads busy, and a slow core only ever holds up its own task.
#pragma once

#include <algorithm>
#include <cstdint>
#include <sparq.hpp>

#include "host.h"

namespace sparq_ggml {

// The pool of the thread that runs a job.
const sparq::Context& job_context();
void parallel_for(int64_t count, sparq_task task, void* data);

// Calls `copy(row)` for each row on that pool, in tasks that are large enough to repay their cost.
template <typename Copy>
void copy_rows(size_t count, size_t row_bytes, Copy copy) {
  constexpr size_t kTaskBytes = 64 << 10;
  const size_t step = kTaskBytes / row_bytes + 1;
  auto body = [&](size_t task) {
    for (size_t row = task * step; row < std::min(count, (task + 1) * step); row++) copy(row);
  };
  const sparq_task task = [](void* data, int64_t i) { (*static_cast<decltype(body)*>(data))(i); };
  parallel_for((count + step - 1) / step, task, &body);
}

class Jobs {
 public:
  // Called on the first thread. It returns false to leave the node to ggml.
  virtual bool plan(const ggml_tensor& node) = 0;
  virtual int64_t count() const = 0;
  // Called on any thread, in rising order.
  virtual void run(int64_t job) const = 0;

 protected:
  ~Jobs() = default;
};

// Every thread calls this, and only the first one's `jobs` are used. It returns false on all of them if ggml must
// compute the node, which includes a job that has thrown.
bool run_jobs(const ggml_compute_params& params, const ggml_tensor& node, Jobs& jobs);

}  // namespace sparq_ggml

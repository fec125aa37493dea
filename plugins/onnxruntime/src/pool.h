// The thread pool of the session that is calling.
#pragma once

#include <sparq.hpp>

#include "runtime.h"

namespace sparq_ep {

// The handle of the pool changes with every call, and sparq asks for the pool on the thread that called it.
inline thread_local const OrtKernelContext* current_call = nullptr;

// Calls `work(index)` for each index below `count`. The work must not throw.
template <typename Work>
void parallel_for(int64_t count, Work work) noexcept {
  const auto call = [](void* data, size_t index) { (*static_cast<Work*>(data))(static_cast<int64_t>(index)); };
  if (count == 1) return work(0);
  // It fails only for null arguments.
  Ort::Status(Ort::GetApi().KernelContext_ParallelFor(current_call, call, count, 0, &work));
}

// A context whose tasks run on that pool.
inline sparq::Context session_pool(int32_t threads) {
  const auto run = [](void*, int64_t count, sparq_task task, void* data) noexcept {
    parallel_for(count, [=](int64_t index) { task(data, index); });
  };
  return {threads, run, nullptr};
}

}  // namespace sparq_ep

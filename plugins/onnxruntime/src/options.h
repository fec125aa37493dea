// The provider's options.
#pragma once

#include <cstdint>
#include <string>

#include "runtime.h"

namespace sparq_ep {

struct Options {
  // Throws if an option is unknown, or has a value that is.
  explicit Options(const OrtSessionOptions* session_options);

  bool quantize = false;
  bool claims_all = false;
  // The size of the session's pool, which the runtime does not tell. 0 means the usable CPUs.
  int32_t threads = 0;
  std::string report_path;
  // The runtime itself would round the input of a blocked DequantizeLinear and MatMul to int8.
  bool rounds_for_blocks = true;
  // The session saves an EPContext model, which sparq's layers cannot be part of.
  bool saves_context = false;
};

}  // namespace sparq_ep

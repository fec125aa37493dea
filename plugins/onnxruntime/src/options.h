// The provider's options, and the session's own settings that bear on it.
#pragma once

#include <cstdint>
#include <string>
#include <unordered_map>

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
  // No setting keeps the runtime from turning a blocked DequantizeLinear into a MatMulNBits that rounds its input.
  bool stock_fuses_blocks = true;
  // The session saves an EPContext model, which sparq's layers cannot be part of.
  bool saves_context = false;
};

// Tells which initializers the user has replaced with AddInitializer. A provider is shown only the file's values.
class Replacements {
 public:
  explicit Replacements(const OrtSessionOptions* session_options);

  bool has(const std::string& name);

 private:
  float number_ = 0;
  Ort::Value probe_{nullptr};
  Ort::SessionOptions copy_;
  std::unordered_map<std::string, bool> answers_;
};

}  // namespace sparq_ep

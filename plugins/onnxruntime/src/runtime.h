// ONNX Runtime's C++ API, which is reached through a table and never linked.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <array>
#include <exception>
#include <stdexcept>
#include <string>
#include <vector>

namespace sparq_ep {

// This is the API of ONNX Runtime 1.24. Newer headers do not raise it.
constexpr uint32_t kApiVersion = 24;
constexpr char kName[] = "SparqExecutionProvider";

// The major, minor and patch numbers of the runtime that has loaded the library.
using Version = std::array<int, 3>;
inline Version runtime_version{};

using Shape = std::vector<int64_t>;
using Type = ONNXTensorElementDataType;
constexpr Type kF32 = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT;
constexpr Type kBool = ONNX_TENSOR_ELEMENT_DATA_TYPE_BOOL;
constexpr Type kI64 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT64;
constexpr Type kI32 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32;
constexpr Type kU8 = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8;
constexpr Type kI8 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8;
constexpr Type kU4 = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4;
constexpr Type kI4 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4;

inline bool is_byte(Type type) { return type == kU8 || type == kI8; }
// The size of an element, among the types that a run reads or writes.
inline size_t element_bytes(Type type) { return is_byte(type) || type == kBool ? 1 : type == kI64 ? 8 : 4; }

// While a session loads, a failure leaves the node to the runtime, and the reason goes into the report.
inline void require(bool condition, const char* reason) {
  if (!condition) throw std::runtime_error(reason);
}

// No exception may cross into the runtime. The code is not ORT_EP_FAIL, which Python takes for a broken provider and
// answers by rebuilding the session without it.
template <typename Work>
OrtStatus* guard(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

}  // namespace sparq_ep

// ONNX Runtime's C++ API, which is reached through a table and never linked.
#pragma once

#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <exception>
#include <string>
#include <vector>

namespace sparq_ep {

// That of ONNX Runtime 1.24. Newer headers do not raise it.
constexpr uint32_t kApiVersion = 24;
constexpr char kName[] = "SparqExecutionProvider";

using Shape = std::vector<int64_t>;
using Type = ONNXTensorElementDataType;
constexpr Type kF32 = ONNX_TENSOR_ELEMENT_DATA_TYPE_FLOAT, kI32 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT32,
               kU8 = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT8, kI8 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT8,
               kU4 = ONNX_TENSOR_ELEMENT_DATA_TYPE_UINT4, kI4 = ONNX_TENSOR_ELEMENT_DATA_TYPE_INT4;

// No exception may cross into the runtime.
template <typename Work>
OrtStatus* guard(const Work& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_EP_FAIL, error.what());
  }
}

}  // namespace sparq_ep

// MatMul and Softmax on whole tensors, for the rare run in which a loose pattern turns out not to be attention.
#pragma once

#include "attention.h"

namespace sparq_ep {

// As in ONNX, the leading axes broadcast, and an operand may be a vector.
View matmul(const Call& call, const View& left, const View& right);
// If it `flattens`, as it does before opset 13, it runs over all axes from `axis` on.
View softmax(const View& logits, int64_t axis, bool flattens);

}  // namespace sparq_ep

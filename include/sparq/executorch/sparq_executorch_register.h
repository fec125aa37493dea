// Registers every operator of sparq_executorch.h before main runs. Include it in one source file of a program that
// has no other kernel under these names: ExecuTorch aborts on a name that is registered twice.
#ifndef SPARQ_EXECUTORCH_REGISTER_H_
#define SPARQ_EXECUTORCH_REGISTER_H_

#include <executorch/extension/kernel_util/make_boxed_from_unboxed_functor.h>

#include "sparq_executorch.h"

// EXECUTORCH_LIBRARY names its variables after the line number. The whole table expands on one line, so each operator
// needs its own namespace.
#define SPARQ_REGISTER(signature, name, overload, channel_last)                         \
  namespace sparq::registered_##name##_##overload {                                     \
  EXECUTORCH_LIBRARY(cadence, #name "." #overload, ::sparq::native::name##_##overload); \
  }

SPARQ_EXECUTORCH_OPERATORS(SPARQ_REGISTER)
SPARQ_REGISTER(, quantized_conv, out, )
SPARQ_REGISTER(, quantized_conv, per_tensor_out, )

#undef SPARQ_REGISTER

#endif  // SPARQ_EXECUTORCH_REGISTER_H_

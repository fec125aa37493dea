// The short spelling of the include, as Android's RenderScript has it.
#include "eight_bit_int_gemm/eight_bit_int_gemm.h"

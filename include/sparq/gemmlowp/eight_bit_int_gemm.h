// The short include path, which Android's RenderScript uses.
#include "eight_bit_int_gemm/eight_bit_int_gemm.h"

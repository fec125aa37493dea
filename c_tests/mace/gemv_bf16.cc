#define MACE_ENABLE_BFLOAT16
#include "gemv_client.h"

int main() { check_gemv(); }

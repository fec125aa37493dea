#include "gemm_client.h"

int main() { check_gemm("mace-gemm-f32.tsv"); }

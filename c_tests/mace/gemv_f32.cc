#include "gemv_client.h"

int main() { check_gemv(); }

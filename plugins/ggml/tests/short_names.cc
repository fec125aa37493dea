// Prints what the plug-in's check of the ABI says when it is compiled with a smaller GGML_MAX_NAME than ggml was.

#include <cstdio>
#include <stdexcept>

#include "../src/host.h"

int main() {
  sparq_ggml::Host ggml;
#define LINK(name) ggml.name = name;
  SPARQ_GGML_FUNCTIONS(LINK)
  try {
    ggml.check_abi();
  } catch (const std::runtime_error& error) {
    std::puts(error.what());
  }
}

/* Calls into two Rust static libraries. sparq's refusal uses its runtime's formatting, allocator and thread storage. */
#include "support.h"

#include <libxsmm_spmdm.h>
#include <sparq.h>

bool other_library_catches_a_panic(void);

int main(void) {
  libxsmm_spmdm_handle handle;
  libxsmm_CSR_sparseslice* slices;
  libxsmm_spmdm_init(-7, 1, 1, 1, &handle, &slices);
  CHECK(strstr(sparq_last_error(), "-7"));
  CHECK(other_library_catches_a_panic());
  return 0;
}

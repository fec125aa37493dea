/* Prints the ISA level that the library chose. */
#include <sparq.h>
#include <stdio.h>

int main(void) {
  puts(sparq_isa());
  return 0;
}

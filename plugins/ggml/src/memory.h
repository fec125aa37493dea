// What the plug-in asks of the system to keep one copy of the weights resident. It is all advice, and does nothing
// outside Linux.
#pragma once

#include <cstddef>

namespace sparq_ggml {

// Gives back the whole pages of a range of the heap, whose contents are lost.
void release_pages(const void* start, size_t bytes);

// If the range is part of a mapped file, takes its pages out of the process. They stay in the system's cache, and come
// back when they are read.
void release_mapped_file(const void* start, size_t bytes);

// An upper bound on the memory that the process can still fill before the system or its control group kills it, or
// SIZE_MAX.
size_t memory_left();

}  // namespace sparq_ggml

/* Precedes a header to hold it to MSVC's rules, after windows.h and the standard headers of MinGW. */

/* What Microsoft's windows.h defines and MinGW's does not, or its C++ library takes back. */
#undef min
#undef max
#define min(a, b) (((a) < (b)) ? (a) : (b))
#define max(a, b) (((a) > (b)) ? (a) : (b))
#define small char

#undef __GNUC__
#undef __GNUG__
#undef __clang__
#undef __MINGW32__
#undef __MINGW64__
#undef __x86_64__
#undef __SIZEOF_INT128__
#define _MSC_VER 1930

#pragma GCC poison __attribute__ __attribute __asm__ __extension__ __inline__ __restrict__ __typeof__ __thread __int128
#pragma GCC poison __builtin_expect __builtin_prefetch __builtin_trap __builtin_unreachable __PRETTY_FUNCTION__ ssize_t

//! Sparse and quantized CPU inference kernels behind a C ABI.

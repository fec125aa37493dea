// Process-wide set-up of the peer libraries. libxsmm and MKL exist only on x86-64.
#pragma once

#include <string>

#include "library.h"

// Puts every peer on one thread and under the cap of SPARQ_ISA. Call it before any of them runs.
void configure_peers();

std::string peer_versions();

// Loaded apart, because its symbols clash with MKL's.
const SharedLibrary& openblas();

// ggml/peer.h's library. The first call fetches and builds it, if need be.
const SharedLibrary& ggml();
std::string ggml_version();

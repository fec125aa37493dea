#include "peers.h"

#include <cpuinfo.h>
#include <omp.h>
#include <oneapi/dnnl/dnnl.h>
#include <xnnpack.h>

#include <cstdlib>
#include <map>

#include "ggml/peer.h"

#ifdef __x86_64__
#include <libxsmm.h>
#include <mkl_version.h>

static void cap_instruction_set(const std::string& level) {
    struct Names {
        const char *onednn, *mkl, *openblas, *libxsmm;
    };
    static const std::map<std::string, Names> caps{
        {"avx2", {"AVX2", "AVX2", "Haswell", "hsw"}},
        {"avxvnni", {"AVX2_VNNI", "AVX2_E1", "Haswell", "hsw"}},
        {"avx512", {"AVX512_CORE", "AVX512", "SkylakeX", "skx"}},
        {"avx512vnni", {"AVX512_CORE_VNNI", "AVX512_E1", "SkylakeX", "clx"}},
    };
    if (!caps.contains(level)) return;
    const Names& names = caps.at(level);
    setenv("ONEDNN_MAX_CPU_ISA", names.onednn, true);
    setenv("MKL_ENABLE_INSTRUCTIONS", names.mkl, true);
    setenv("OPENBLAS_CORETYPE", names.openblas, true);
    libxsmm_set_target_arch(names.libxsmm);
    // XNNPACK has no setting, but chooses its kernels from these flags.
    if (!level.starts_with("avx512")) cpuinfo_isa.avx512f = false;
}
#endif

void configure_peers() {
    omp_set_num_threads(1);
    setenv("OPENBLAS_NUM_THREADS", "1", true);
    unsetenv("OPENBLAS_CORETYPE");
    unsetenv("OPENBLAS_L2_SIZE");
    cpuinfo_initialize();
#ifdef __x86_64__
    libxsmm_init();
    if (const char* level = std::getenv("SPARQ_ISA")) cap_instruction_set(level);
#endif
    if (xnn_initialize(nullptr) != xnn_status_success) throw std::runtime_error("XNNPACK does not run on this CPU");
}

std::string peer_versions() {
    const std::string config = openblas().find<char*()>("openblas_get_config")();
    std::string versions = "oneDNN " + std::to_string(dnnl_version()->major) + "." +
                           std::to_string(dnnl_version()->minor) + ", " +
                           config.substr(0, config.find(' ', config.find(' ') + 1));
#ifdef __x86_64__
    versions += ", libxsmm " LIBXSMM_VERSION ", MKL " + std::to_string(__INTEL_MKL__) + "." +
                std::to_string(__INTEL_MKL_UPDATE__);
#endif
    return versions + ", and Debian's Eigen, gemmlowp and XNNPACK";
}

const SharedLibrary& openblas() {
    static const SharedLibrary library("libopenblas.so.0");
    return library;
}

const SharedLibrary& ggml() {
    static const SharedLibrary library = [] {
        if (std::system("'" HERE "/ggml/build' '" BUILD "' '" ARCH "'")) throw std::runtime_error("cannot build ggml");
        return SharedLibrary(BUILD "/ggml/libggml-peer.so");
    }();
    return library;
}

std::string ggml_version() { return ggml().find<decltype(ggml_peer_version)>("ggml_peer_version")(); }

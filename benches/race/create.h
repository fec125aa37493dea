// The create mode of a linear layer.
#pragma once

#include <malloc.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <unistd.h>

#include <cstring>
#include <iomanip>

#include "ours.h"

// The create mode computes nothing. The packed mode checks the operators that it makes.
struct NoOutput {
    void reset() const {}
    int64_t errors(bool) const { return 0; }
};

inline int64_t page_faults() {
    rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_minflt;
}

inline void copy_to_fresh_pages(const void* data, size_t bytes) {
    void* copy = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (copy == MAP_FAILED) throw std::bad_alloc();
    std::memcpy(copy, data, bytes);
    munmap(copy, bytes);
}

// `bytes` is the size of the weights that `layer_for` points to.
inline void enter_create(Race& race, int64_t n, int64_t k, size_t bytes,
                         const std::function<sparq_layer(const Variant&)>& layer_for) {
    if (!race.names_mode("create")) return;
    const void* weights = nullptr;
    race.ours("create", NoOutput(), [&](const Variant& variant) {
        const sparq_layer layer = layer_for(variant);
        weights = layer.weights;
        const auto create_and_destroy = [=, create = SPARQ(sparq_linear_create),
                                         destroy = SPARQ(sparq_linear_destroy)] {
            sparq_linear* linear;
            succeed(create(&layer, n, k, &linear));
            destroy(linear);
            malloc_trim(0);  // or the next call would get these pages again, already faulted in
        };
        const size_t held = linear_info(create_linear(layer, n, k).get(), 1).bytes;
        create_and_destroy();
        const int64_t faults = page_faults();
        create_and_destroy();
        const double fresh = double(page_faults() - faults) * getpagesize();
        race.notes.try_emplace(
            "create", (std::ostringstream() << std::fixed << std::setprecision(2) << "holds " << double(held) / bytes
                                            << "x, faults in " << fresh / bytes << "x")
                          .str());
        return create_and_destroy;
    });
    race.peer("plain-copy", {"create"}, NoOutput(), [&] { return [=] { copy_to_fresh_pages(weights, bytes); }; });
}

# Called by ./run, which sets BUILD and PEERS.

# Eigen, gemmlowp, ggml, the plain loops and the peak probes take their instruction set from the compiler, so SPARQ_ISA
# caps them here. peers.cpp caps the libraries that dispatch at run time.
arch_avx2 = -march=x86-64-v3 -mtune=native
arch_avxvnni = $(arch_avx2) -mavxvnni
arch_avx512 = -march=x86-64-v4 -mtune=native
arch_neon = -march=armv8-a
arch_dotprod = -march=armv8.2-a+dotprod
ARCH = $(or $(arch_$(SPARQ_ISA)),-march=native)

# The two exceptions are GCC 12's false alarms about its own AVX-512 intrinsics and std::string.
WARNINGS = -Wall -Wextra -Werror -Wno-maybe-uninitialized -Wno-restrict
override CXXFLAGS += -std=c++20 -O3 -fno-trapping-math -DNDEBUG $(ARCH) -fopenmp $(WARNINGS) -MMD
override CPPFLAGS += -I../../include -I../../c_tests/sparq -I../../c_tests/support -isystem /usr/include/eigen3 -idirafter $(PEERS)/include
override CPPFLAGS += -DHERE='"$(CURDIR)"' -DBUILD='"$(BUILD)"' -DARCH='"$(ARCH)"'
LDLIBS = -L$(PEERS)/lib -Wl,--disable-new-dtags,-rpath,$(PEERS)/lib -ldnnl -lXNNPACK -lcpuinfo
ifeq ($(shell uname -m),x86_64)
LDLIBS += -lxsmm -lmkl_intel_lp64 -Wl,--no-as-needed -lmkl_sequential -lmkl_core
endif

$(BUILD)/race: $(patsubst %.cpp,$(BUILD)/%.o,$(wildcard *.cpp))
	$(CXX) -fopenmp $^ $(LDLIBS) -o $@

# Each operation of a gemmlowp transform rounds by itself.
$(BUILD)/templates.o: override CXXFLAGS += -ffp-contract=off

$(BUILD)/%.o: %.cpp Makefile
	mkdir -p $(BUILD)
	$(CXX) $(CPPFLAGS) $(CXXFLAGS) -c $< -o $@

-include $(wildcard $(BUILD)/*.d)

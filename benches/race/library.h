// The library under test. It is loaded with dlopen and never linked: any build can race without recompiling, and its
// libxsmm_spmdm_* symbols, reached only through SPARQ(), stay apart from those of the statically linked libxsmm.
// Two builds share a SONAME and every symbol. They stay apart because each is opened by its path and binds to itself.
#pragma once

#include <dlfcn.h>
#include <sparq.h>

#include <stdexcept>
#include <string>

class SharedLibrary {
public:
    explicit SharedLibrary(const std::string& path)
        : handle_(dlopen(path.c_str(), RTLD_NOW | RTLD_LOCAL | RTLD_DEEPBIND)) {
        if (!handle_) throw std::runtime_error(dlerror());
    }

    template <class Function>
    Function* find(const char* name) const {
        void* symbol = dlsym(handle_, name);
        if (!symbol) throw std::runtime_error(dlerror());
        return reinterpret_cast<Function*>(symbol);
    }

    bool operator==(const SharedLibrary&) const = default;

private:
    void* handle_;
};

// The build that SPARQ() looks in. A race points it to each variant's in turn.
inline const SharedLibrary* sparq_library;

// A pointer to our function `name`. Look it up ahead of the timed call.
#define SPARQ(name) sparq_library->find<decltype(name)>(#name)

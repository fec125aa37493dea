#pragma once

#include <xnnpack.h>

#include <memory>
#include <stdexcept>

// An XNNPACK operator as a call. `create(&op)` and `setup(op)` return XNNPACK's status.
template <class Create, class Setup>
auto xnnpack_call(Create create, Setup setup) {
    xnn_operator_t op;
    if (create(&op) != xnn_status_success || setup(op) != xnn_status_success)
        throw std::runtime_error("operator refused");
    return [owner = std::shared_ptr<xnn_operator>(op, xnn_delete_operator)] { xnn_run_operator(owner.get(), nullptr); };
}

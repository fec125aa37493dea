// What runs in place of a group of nodes, once the runtime has fused them into one.
#pragma once

#include <sparq.hpp>

#include <memory>
#include <vector>

#include "graph.h"

namespace sparq_ep {

// One of the fused node's inputs or outputs. It has no name if it is absent.
struct Port {
  Port(const Value* value = nullptr) : name(value ? value->name : "") {}

  explicit operator bool() const { return !name.empty(); }

  std::string name;
  size_t index = 0;
};

// Finds ports among those of the fused node.
class Connector {
 public:
  explicit Connector(Ort::ConstNode fused) : inputs_(fused.GetInputs()), outputs_(fused.GetOutputs()) {}

  void input(Port& port) const;
  // The runtime drops an output that nothing reads, and the port then becomes absent.
  void output(Port& port) const;

 private:
  std::vector<Ort::ConstValueInfo> inputs_, outputs_;
};

// One run of a fused node.
struct Call {
  Tensor input(const Port& port) const { return Tensor(handle.GetInput(port.index)); }

  template <typename T = float>
  T* output(const Port& port, const Shape& shape) const {
    return static_cast<T*>(handle.GetOutput(port.index, shape).GetTensorMutableRawData());
  }

  Ort::KernelContext handle;
  const sparq::Context& context;
};

bool overlap(const void* a, size_t a_bytes, const void* b, size_t b_bytes);
// Moves the input to memory of its own if it overlaps these bytes. A caller may bind an output to an input's memory,
// since the nodes that were fused kept a value between the two.
void keep_apart(Tensor& input, const void* output, size_t bytes);

class Kernel : public OrtNodeComputeInfo {
 public:
  // Errors bear the name.
  explicit Kernel(std::string name);
  virtual ~Kernel() = default;

  void attach(Ort::ConstNode fused, std::shared_ptr<const sparq::Context> context);

 private:
  virtual void connect(const Connector& connector) = 0;
  virtual void run(const Call& call) const = 0;

  std::string name_;
  std::shared_ptr<const sparq::Context> context_;
};

struct Group {
  std::vector<Node*> nodes;
  std::unique_ptr<Kernel> kernel;
  // The kernel has its own copy of every constant that it needs, so the runtime may free them.
  bool drops_constants;
};

}  // namespace sparq_ep

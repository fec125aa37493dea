// A convolution's geometry. One of a single dimension gets a height of 1.
#include <algorithm>

#include "match.h"

namespace sparq_ep {

void match_conv_shape(const Node& node, Match& match) {
  const Shape& weights = match.weights.shape;
  require(weights.size() == 3 || weights.size() == 4, "the convolution has neither one dimension nor two");
  const size_t axes = weights.size() - 2;
  const Shape kernel(weights.begin() + 2, weights.end()), strides = node.attribute("strides", Shape(axes, 1)),
                                                          dilations = node.attribute("dilations", Shape(axes, 1));
  Shape pads = node.attribute("pads", Shape(2 * axes, 0));
  require(strides.size() == axes && dilations.size() == axes && pads.size() == 2 * axes &&
              node.attribute("kernel_shape", kernel) == kernel,
          "the attributes do not fit the weights");
  const auto mode = node.attribute<std::string>("auto_pad", "NOTSET");
  if (mode == "VALID") pads.assign(2 * axes, 0);

  auto shape = sparq::sized<sparq_conv_shape>();
  shape.layout = SPARQ_NCHW;
  shape.groups = node.attribute<int64_t>("group", 1);
  require(shape.groups > 0 && shape.groups <= weights[0], "the attributes do not fit the weights");
  shape.in_channels = weights[1] * shape.groups;
  shape.out_channels = weights[0];
  shape.kernel[0] = shape.stride[0] = shape.dilation[0] = 1;
  for (size_t axis = 0; axis < axes; axis++) {
    require(strides[axis] > 0 && dilations[axis] > 0, "the attributes do not fit the weights");
    if (mode == "SAME_UPPER" || mode == "SAME_LOWER") {
      const auto& input = match.input->shape;
      const int64_t size = strides[axis] == 1 ? 1 : input && input->size() == weights.size() ? (*input)[axis + 2] : -1;
      require(size > 0 && dilations[axis] == 1, "auto_pad depends on the input's size, or meets a dilation");
      const int64_t needed = kernel[axis] - 1 - (size - 1) % strides[axis], total = std::max<int64_t>(needed, 0);
      // The runtime then crops the image, where the standard does not.
      require(needed >= -1, "auto_pad meets a stride that is longer than the filter");
      pads[axis] = (total + (mode == "SAME_LOWER")) / 2;
      pads[axis + axes] = total - pads[axis];
    }
    const size_t to = axis + 2 - axes;
    shape.kernel[to] = kernel[axis];
    shape.stride[to] = strides[axis];
    shape.dilation[to] = dilations[axis];
    shape.padding[to] = pads[axis];
    shape.padding[to + 2] = pads[axis + axes];
  }
  match.conv = shape;
  match.rank = weights.size();
  match.outputs = weights[0];
  match.depth = static_cast<int64_t>(match.weights.count) / weights[0];
}

}  // namespace sparq_ep

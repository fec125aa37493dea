// A convolution's geometry. A convolution of one dimension gets a height of 1.
#include <algorithm>

#include "match.h"

namespace sparq_ep {

std::array<int64_t, 2> same_padding(AutoPad mode, int64_t size, int64_t kernel, int64_t stride) {
  const int64_t total = std::max<int64_t>(kernel - 1 - (size - 1) % stride, 0);
  const int64_t before = (total + (mode == AutoPad::kLower)) / 2;
  return {before, total - before};
}

void match_conv_shape(const Node& node, Match& match) {
  constexpr char kMisfit[] = "the attributes do not fit the weights";
  const Shape& weights = match.weights.shape;
  require(weights.size() == 3 || weights.size() == 4, "the convolution has neither one dimension nor two");
  const size_t axes = weights.size() - 2;
  const Shape kernel(weights.begin() + 2, weights.end());
  const Shape strides = node.attribute("strides", Shape(axes, 1));
  const Shape dilations = node.attribute("dilations", Shape(axes, 1));
  const Shape pads = node.attribute("pads", Shape(2 * axes, 0));
  require(strides.size() == axes && dilations.size() == axes && pads.size() == 2 * axes, kMisfit);
  require(node.attribute("kernel_shape", kernel) == kernel, kMisfit);

  const auto mode = node.attribute<std::string>("auto_pad", "NOTSET");
  if (mode == "SAME_UPPER") match.auto_pad = AutoPad::kUpper;
  else if (mode == "SAME_LOWER") match.auto_pad = AutoPad::kLower;
  else require(mode == "NOTSET" || mode == "VALID", "auto_pad has an unknown value");
  require(mode == "NOTSET" || pads == Shape(2 * axes, 0), "both auto_pad and pads are set");

  auto shape = sparq::sized<sparq_conv_shape>();
  shape.layout = node.is_channels_last ? SPARQ_NHWC : SPARQ_NCHW;
  shape.groups = node.attribute<int64_t>("group", 1);
  require(shape.groups > 0 && shape.groups <= weights[0], kMisfit);
  shape.in_channels = weights[1] * shape.groups;
  shape.out_channels = weights[0];
  shape.kernel[0] = shape.stride[0] = shape.dilation[0] = 1;
  for (size_t axis = 0; axis < axes; axis++) {
    std::array<int64_t, 2> padding{pads[axis], pads[axis + axes]};
    require(strides[axis] > 0 && dilations[axis] > 0 && padding[0] >= 0 && padding[1] >= 0, kMisfit);
    if (match.auto_pad != AutoPad::kNone) {
      require(dilations[axis] == 1, "auto_pad meets a dilation");
      // The runtime then crops some images, where the standard does not.
      require(strides[axis] <= kernel[axis] + 1, "auto_pad meets a stride that is longer than the filter");
      // A multiple of the stride needs the least padding. A run on another size adds the rest.
      padding = same_padding(match.auto_pad, strides[axis], kernel[axis], strides[axis]);
    }
    const size_t to = axis + 2 - axes;
    shape.kernel[to] = kernel[axis];
    shape.stride[to] = strides[axis];
    shape.dilation[to] = dilations[axis];
    shape.padding[to] = padding[0];
    shape.padding[to + 2] = padding[1];
  }
  match.conv = shape;
  match.rank = weights.size();
  match.outputs = weights[0];
  match.depth = static_cast<int64_t>(match.weights.count) / weights[0];
}

}  // namespace sparq_ep

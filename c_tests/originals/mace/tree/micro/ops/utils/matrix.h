#pragma once

namespace micro {
namespace ops {
enum MatrixMajor { RowMajor, ColMajor };
}
}  // namespace micro

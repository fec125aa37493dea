// The conformance vectors through CompressedSparseColumn. The head of the file of vectors describes each step.
#include "guarded.hpp"

#include <algorithm>
#include <memory>
#include <thread>
#include <vector>

#include "fbgemm/FbgemmI8Spmdm.h"

using fbgemm::block_type_t;
using fbgemm::CompressedSparseColumn;

namespace {

class Case {
 public:
  explicit Case(const tsv& row)
      : row_(row),
        state_(tsv_int(&row, "seed")),
        conv_(tsv_is(&row, "entry", "SparseConv")),
        k_(get("k")),
        n_(get("n")),
        block_{get("row_start"), get("row_size"), get("col_start"), get("col_size")},
        b_(k_, n_),
        starts_(b_.ColPtr()),
        values_(b_.Values()),
        rows_(b_.RowIdx()),
        khs_(b_.KHs()),
        kws_(b_.KWs()),
        ics_(b_.ICs()) {
    draw_weights();
    const int inputs = conv_ ? get("mb") * get("ih") * get("iw") * get("ic") : get("m") * get("lda");
    a_.reset(new Guarded<uint8_t>(inputs, &state_, get("a_lo"), get("a_hi")));
    c_.reset(new Guarded<int32_t>(block_.row_size * get("ldc"), &state_, get("c_lo"), get("c_hi")));
  }

  uint64_t digest() {
    pass(b_);
    if (edit_is("none")) return digest_;
    if (edit_is("append")) {
      set_row(starts_[n_]++, n_ - 1, draw(0, k_ - 1));
      values_.push_back(draw(get("w_lo"), get("w_hi")));
    } else {
      const int entry = draw(0, get("nnz") - 1);
      if (edit_is("value")) b_.Values()[entry] ^= 1;
      if (edit_is("held_value")) values_[entry] ^= 1;
      if (edit_is("held_index")) set_row(entry, column_of(entry), draw(0, k_ - 1));
      if (edit_is("copy")) {
        CompressedSparseColumn copy = b_;
        copy.Values()[entry] ^= 1;
        pass(copy);
      }
    }
    pass(b_);
    return digest_;
  }

 private:
  int get(const char* column) const { return tsv_int(&row_, column); }
  int draw(int lo, int hi) { return uniform(&state_, lo, hi); }
  bool edit_is(const char* edit) const { return tsv_is(&row_, "edit", edit); }
  int column_of(int entry) const {
    return std::upper_bound(starts_.begin(), starts_.end(), entry) - starts_.begin() - 1;
  }

  static void put(std::vector<int16_t>& indices, size_t entry, int index) {
    indices.resize(std::max(indices.size(), entry + 1));
    indices[entry] = static_cast<int16_t>(index);
  }

  void set_row(int entry, int column, int row) {
    if (!conv_) return put(rows_, entry, row);
    const int channels = get("ic") / get("groups");
    put(khs_, entry, row / channels / get("kw") * get("dil_h"));
    put(kws_, entry, row / channels % get("kw") * get("dil_w"));
    put(ics_, entry, column / (n_ / get("groups")) * channels + row % channels);
  }

  void draw_weights() {
    const auto pattern_is = [this](const char* pattern) { return tsv_is(&row_, "pattern", pattern); };
    const int run = pattern_is("blocks") ? 4 : 1;
    std::vector<int> rows, draws(k_);
    for (int j = 0; j < n_; ++j) {
      const int threshold = get("ppm") * (pattern_is("ragged") ? j % 4 : 1);
      for (int r = 0; r < k_; ++r) {
        draws[r] = draw(0, 999999);
        if (draws[r - r % run] < threshold) rows.push_back(r);
      }
      if (pattern_is("reversed")) std::reverse(rows.begin() + starts_[j], rows.end());
      starts_[j + 1] = rows.size();
    }
    const int count = b_.NumOfNonZeros(), lo = get("w_lo"), hi = get("w_hi");
    CHECK(count == get("nnz"));
    for (int e = 0; e < count; ++e) set_row(e, column_of(e), pattern_is("random") ? draw(0, k_ - 1) : rows[e]);
    for (int e = 0; e < count; ++e) values_.push_back(draw(lo, hi));
  }

  void multiply(const CompressedSparseColumn& b, const block_type_t& tile, int32_t* c) const {
    const int ldc = get("ldc");
    c += (tile.row_start - block_.row_start) * ldc + tile.col_start - block_.col_start;
    if (!conv_) return b.SpMDM(tile, a_->begin() + get("a_offset"), get("lda"), get("accumulate"), c, ldc);
    const fbgemm::conv_param_t<> conv(get("mb"), get("ic"), n_, {get("ih"), get("iw")}, get("groups"),
                                      {get("kh"), get("kw")}, {get("stride_h"), get("stride_w")},
                                      {get("pad_t"), get("pad_l"), get("pad_b"), get("pad_r")},
                                      {get("dil_h"), get("dil_w")});
    CHECK(conv.MB * conv.OUT_DIM[0] * conv.OUT_DIM[1] == get("m"));
    b.SparseConv(conv, tile, a_->begin(), get("zero_point"), get("accumulate"), c, ldc);
  }

  std::vector<block_type_t> tiles() const {
    const int rows = get("tile_rows"), columns = get("tile_cols");
    if (rows == 0) return {block_};
    std::vector<block_type_t> tiles;
    for (int i = 0; i < block_.row_size; i += rows) {
      for (int j = 0; j < block_.col_size; j += columns) {
        tiles.push_back({block_.row_start + i, std::min(rows, block_.row_size - i), block_.col_start + j,
                         std::min(columns, block_.col_size - j)});
      }
    }
    return tiles;
  }

  void pass(const CompressedSparseColumn& b) {
    const int ldc = get("ldc"), count = get("threads");
    const Guarded<int32_t> c(block_.row_size * ldc);
    std::copy(c_->begin(), c_->end(), c.begin());
    const std::vector<block_type_t> work = tiles();
    std::vector<std::thread> threads;
    for (int first = 0; first < count; ++first) {
      threads.emplace_back([&, first] {
        for (size_t t = first; t < work.size(); t += count) multiply(b, work[t], c.begin());
      });
    }
    for (std::thread& thread : threads) thread.join();
    for (int i = 0; i < block_.row_size; ++i) {
      digest_ = digest_bytes(digest_, &c[i * ldc], block_.col_size * sizeof(int32_t));
      for (int at = i * ldc + block_.col_size; at < (i + 1) * ldc; ++at) CHECK(c[at] == (*c_)[at]);
    }
  }

  const tsv& row_;
  uint64_t state_, digest_ = DIGEST_START;
  const bool conv_;
  const int k_, n_;
  const block_type_t block_;
  CompressedSparseColumn b_;
  // Taken once, so that the edits write behind the object's back.
  std::vector<int32_t>& starts_;
  std::vector<int8_t>& values_;
  std::vector<int16_t> &rows_, &khs_, &kws_, &ics_;
  std::unique_ptr<Guarded<uint8_t>> a_;
  std::unique_ptr<Guarded<int32_t>> c_;
};

}  // namespace

int main() {
  tsv row;
  for (tsv_open(&row, "fbgemm-sparse.tsv"); tsv_next(&row);) {
    if (!too_large(tsv_double(&row, "m") * tsv_double(&row, "nnz"))) tsv_check_digest(&row, Case(row).digest());
  }
}

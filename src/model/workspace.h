#pragma once

#include <memory>
#include <span>
#include <vector>

#include "backend/backend.h"
#include "model/shape.h"

namespace brinco {

// A tap is a hidden state that a pass copies out for each of its rows. A layer's number, from 0, names the residual
// after that decoder layer. This value names the state after the final norm, which the output head reads.
inline constexpr int kFinalStateTap = -1;

// The same state, but only for the rows that get logits, in their order. Other rows can then stop at the last store.
inline constexpr int kOutputStateTap = -2;

// The buffers of one pass. They are kept between passes, so that a step allocates nothing.
class Workspace {
 public:
  Workspace(Backend& backend, const ModelShape& shape, int max_rows);

  // The memory that a workspace uses, its head's included, if no source is longer than `context`.
  static std::size_t bytes(const ModelShape& shape, int max_rows, int context);

  // The size of one token's row in the encoder's residual; 0 without an encoder.
  static std::size_t encoder_bytes_per_token(const ModelShape& shape);

  // The scratch width to ask for, so as to have `rows` rows of `width` for each row of a pass.
  static int width_of_rows(int rows, int width);

  int max_rows() const { return max_rows_; }

  Rows residual(int rows) const { return residual_.top(rows); }
  Rows normalised(int rows) const { return normalised_.top(rows); }
  Rows branch(int rows) const { return branch_.top(rows); }
  Rows logits(int rows) const { return logits_.top(rows); }

  // A row for each row of the residual, which lasts for the whole pass. Empty without per-layer embeddings.
  Rows layer_inputs(int rows) const { return layer_inputs_.top(rows); }

  // A copy of `batch` with only the rows that need logits. It stays valid until the next call.
  const Batch& outputs_of(const Batch& batch);

  // A copy to change. It takes the place of what outputs_of() returned.
  Batch& copy_of(const Batch& batch) { return output_batch_ = batch; }

  // Room for a number for each row.
  std::span<int> numbers(int rows) { return std::span(numbers_).first(rows); }

  // The buffers of the attached head. There must be one.
  Workspace& head() const { return *head_; }

  // The residual of a source that is encoded in one part, with a row for each token of the model's context. Empty
  // without an encoder.
  Rows encoder_residual() const { return encoder_residual_; }

  // A view of a scratch buffer. `width`, or its width_of_rows(), must be within WorkspaceSizes::scratch[buffer]. The
  // contents last until another part uses the buffer.
  Rows scratch(int buffer, int rows, int width) const;

  // Rope's cosines and sines. They are computed in rope_on_host(), which has the same stride, and then copied.
  Rows rope(int rows) const { return rope_.top(rows); }
  std::span<float> rope_on_host(int rows);

  // Chooses the taps of later passes. Allocates only if there are more than ever before.
  void set_taps(std::span<const int> taps);
  std::span<const int> taps() const { return taps_; }

  // All taps side by side, in the order of taps(), or only the one at `index` there.
  Rows tapped(int rows) const;
  Rows tapped(int rows, int index) const { return tapped(rows).columns(index * residual_.width, residual_.width); }

 private:
  Rows allocate(int rows, int width);

  Backend& backend_;
  int max_rows_;
  std::vector<std::unique_ptr<Buffer>> buffers_;
  Rows residual_;
  Rows normalised_;
  Rows branch_;
  Rows logits_;
  Rows layer_inputs_;
  Batch output_batch_;
  Rows encoder_residual_;
  std::vector<Rows> scratch_;
  Rows rope_;
  std::vector<float> rope_on_host_;
  std::vector<int> taps_;
  std::unique_ptr<Buffer> tap_buffer_;
  int tap_stride_ = 0;
  std::vector<int> numbers_;
  std::unique_ptr<Workspace> head_;
};

}  // namespace brinco

#include "model/workspace.h"

namespace brinco {
namespace {

// Rows lie an odd number of cache lines apart, so that the values of one column do not all fall into one cache set.
int padded_stride(int width) {
  constexpr int kFloatsPerLine = 16;
  return (ceil_div(width, kFloatsPerLine) | 1) * kFloatsPerLine;
}

}  // namespace

Workspace::Workspace(Backend& backend, const ModelShape& shape, int max_rows) : backend_(backend), max_rows_(max_rows) {
  residual_ = allocate(max_rows, shape.width);
  normalised_ = allocate(max_rows, shape.width);
  branch_ = allocate(max_rows, shape.workspace.branch);
  logits_ = allocate(max_rows, shape.vocab);
  layer_inputs_ = allocate(max_rows, shape.workspace.layer_inputs);
  output_batch_.reserve(max_rows);
  if (shape.has_encoder()) encoder_residual_ = allocate(shape.context, shape.width);
  for (const int width : shape.workspace.scratch) scratch_.push_back(allocate(max_rows, width));
  rope_ = allocate(max_rows, shape.workspace.rope);
  rope_on_host_.resize(static_cast<std::size_t>(max_rows) * rope_.stride);
  backend.expect_rows(max_rows * shape.workspace.product_rows);
  set_taps(shape.taps);
  numbers_.resize(max_rows);
  if (shape.head) head_ = std::make_unique<Workspace>(backend, *shape.head, max_rows);
}

std::size_t Workspace::bytes(const ModelShape& shape, int max_rows, int context) {
  const WorkspaceSizes& sizes = shape.workspace;
  std::size_t floats = 0;  // in one row of every buffer
  for (const int width : {shape.width, shape.width, sizes.branch, shape.vocab, sizes.rope, sizes.rope}) {
    floats += padded_stride(width);
  }
  if (sizes.layer_inputs > 0) floats += padded_stride(sizes.layer_inputs);
  for (const int width : sizes.scratch) floats += padded_stride(width);
  if (!shape.taps.empty()) floats += padded_stride(static_cast<int>(shape.taps.size()) * shape.width);
  const std::size_t head_bytes = shape.head ? bytes(*shape.head, max_rows, context) : 0;
  return floats * sizeof(float) * max_rows + head_bytes + encoder_bytes_per_token(shape) * context;
}

std::size_t Workspace::encoder_bytes_per_token(const ModelShape& shape) {
  return shape.has_encoder() ? padded_stride(shape.width) * sizeof(float) : 0;
}

int Workspace::width_of_rows(int rows, int width) { return rows * padded_stride(width); }

Rows Workspace::allocate(int rows, int width) {
  if (width == 0) return {};
  const int stride = padded_stride(width);
  buffers_.push_back(backend_.allocate(static_cast<std::size_t>(rows) * stride));
  return {buffers_.back().get(), rows, width, stride};
}

const Batch& Workspace::outputs_of(const Batch& batch) {
  output_batch_ = batch;
  output_batch_.keep_outputs();
  return output_batch_;
}

Rows Workspace::scratch(int buffer, int rows, int width) const {
  return {scratch_[buffer].buffer, rows, width, padded_stride(width)};
}

std::span<float> Workspace::rope_on_host(int rows) {
  return std::span(rope_on_host_).first(static_cast<std::size_t>(rows) * rope_.stride);
}

void Workspace::set_taps(std::span<const int> taps) {
  const int width = static_cast<int>(taps.size()) * residual_.width;
  if (width > tap_stride_) {
    tap_buffer_ = backend_.allocate(static_cast<std::size_t>(max_rows_) * padded_stride(width));
    tap_stride_ = padded_stride(width);
  }
  taps_.assign(taps.begin(), taps.end());
}

Rows Workspace::tapped(int rows) const {
  return {tap_buffer_.get(), rows, static_cast<int>(taps_.size()) * residual_.width, tap_stride_};
}

}  // namespace brinco

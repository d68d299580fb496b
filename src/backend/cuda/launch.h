// The kernel and the grid of each operation. A GPU and its stand-in on the host differ only in `Starter`, whose
// start<Kernel>(grid, threads, operation) makes the launch.
#pragma once

#include <variant>

#include "backend/cuda/attention_kernels.h"
#include "backend/cuda/product_kernel.h"
#include "backend/cuda/row_kernels.h"

namespace brinco::cuda {

template <typename Starter>
class Launcher {
 public:
  explicit Launcher(Starter& starter) : starter_(starter) {}

  void operator()(const Embed& op) { by_column<EmbedKernel>(op, op.rows, op.width); }
  void operator()(const MoveRows& op) { by_column<MoveRowsKernel>(op, 1, op.width); }
  void operator()(const SoftCap& op) { by_column<SoftCapKernel>(op, op.rows, op.width); }
  void operator()(const Scale& op) { by_column<ScaleKernel>(op, op.rows, op.width); }
  void operator()(const Activate& op) { by_column<ActivateKernel>(op, op.rows, op.width); }
  void operator()(const Rotate& op) { by_column<RotateKernel>(op, op.rows, op.heads * op.half); }

  void operator()(const MoveSlots& op) {
    const KvShape& shape = op.cache.shape;
    by_column<MoveSlotsKernel>(op, shape.layers, shape.heads * op.cache.head_bytes() / kWordBytes);
  }

  void operator()(const StoreKv& op) {
    by_column<StoreKvKernel>(op, op.rows, op.cache.shape.heads * op.cache.padded_dim());
  }

  void operator()(const Normalise& op) {
    starter_.template start<NormaliseKernel>({op.runs, op.rows}, NormaliseKernel::threads_for(op.width), op);
  }

  void operator()(const Multiply& op) {
    switch (op.weights.type) {
      case DType::kF32: return multiply<DType::kF32>(op);
      case DType::kF16: return multiply<DType::kF16>(op);
      case DType::kBF16: return multiply<DType::kBF16>(op);
      case DType::kQ8_0: return multiply<DType::kQ8_0>(op);
      default: return multiply<DType::kQ4_0>(op);
    }
  }

  void operator()(const Attend& op) {
    op.cache.shape.type == DType::kF16 ? attend<DType::kF16>(op) : attend<DType::kF32>(op);
  }

  void operator()(const MergeAttention& op) {
    by_column<MergeAttentionKernel>(op, op.attend.rows, op.attend.heads * (op.attend.partial_quads() - 1));
  }

 private:
  template <typename Kernel>
  static int threads_for(int wanted) {
    return lesser(ceil_div(wanted, kWarp) * kWarp, Kernel::kMostThreads);
  }

  template <typename Kernel, typename Op>
  void by_column(const Op& op, int rows, int columns) {
    const int threads = threads_for<Kernel>(columns);
    starter_.template start<Kernel>({ceil_div(columns, threads), rows}, threads, op);
  }

  template <DType kType>
  void multiply(const Multiply& op) {
    if (op.rows == 1) return multiply_rows<kType, 1>(op);
    if (op.rows <= 4) return multiply_rows<kType, 4>(op);
    if (op.rows <= 8) return multiply_rows<kType, 8>(op);
    multiply_rows<kType, kGroupRows>(op);
  }

  template <DType kType, int kRows>
  void multiply_rows(const Multiply& op) {
    using Kernel = ProductKernel<kType, kRows>;
    starter_.template start<Kernel>({ceil_div(op.rows, kRows), op.splits, op.weights.panels()},
                                    threads_for<Kernel>(op.weights.blocks() * kWarp), op);
  }

  template <DType kType>
  void attend(const Attend& op) {
    if (op.cache.shape.head_dim <= kSliceColumns) return attend_with<AttendKernel<kType, 1>>(op);
    if (op.cache.shape.head_dim <= 2 * kSliceColumns) return attend_with<AttendKernel<kType, 2>>(op);
    attend_with<AttendKernel<kType, kMostHeadDim / kSliceColumns>>(op);
  }

  template <typename Kernel>
  void attend_with(const Attend& op) {
    const int lanes = op.rows * tasks_of_row(op) * kWarp;
    const int threads = threads_for<Kernel>(lanes);
    starter_.template start<Kernel>({ceil_div(lanes, threads), op.cache.shape.heads, op.parts}, threads, op);
  }

  Starter& starter_;
};

}  // namespace brinco::cuda

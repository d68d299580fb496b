#pragma once

#include <bit>
#include <functional>
#include <vector>

#include "backend/backend.h"

namespace brinco::testing {

struct Fault {
  // Whether the lowest bit of one logit flips in each row of this pass, which has `outputs` rows of logits. Called once
  // for each pass that has any.
  std::function<bool(const Batch& batch, int outputs)> flips;
  Token token = 0;
  std::size_t drops_copies_of = 0;  // KV copies of up to this many slots do nothing
};

// Wraps a backend and injects a fault.
class FaultyBackend final : public Backend {
 public:
  FaultyBackend(std::unique_ptr<Backend> inner, Fault fault) : inner_(std::move(inner)), fault_(std::move(fault)) {}

  void store_kv(Rows keys, Rows values, const Batch& batch, int layer, KvStore& store) override {
    const auto outputs = static_cast<int>(batch.outputs.size());
    if (layer == 0) flipping_ = outputs > 0 && fault_.flips && fault_.flips(batch, outputs);
    inner_->store_kv(keys, values, batch, layer, store);
  }

  std::span<const float> read(Rows x, int row) override {
    const std::span<const float> right = inner_->read(x, row);
    if (!flipping_) return right;
    wrong_.assign(right.begin(), right.end());
    wrong_[fault_.token] = std::bit_cast<float>(std::bit_cast<std::uint32_t>(right[fault_.token]) ^ 1U);
    return wrong_;
  }

  void copy_kv(std::span<const SlotCopy> copies, KvStore& store) override {
    if (copies.size() > fault_.drops_copies_of) inner_->copy_kv(copies, store);
  }

  std::string name() const override { return inner_->name(); }
  std::unique_ptr<Buffer> allocate(std::size_t floats) override { return inner_->allocate(floats); }
  std::unique_ptr<KvStore> allocate_kv(const KvShape& shape, int pages) override {
    return inner_->allocate_kv(shape, pages);
  }
  std::unique_ptr<Matrix> load(const Tensor& tensor, DType type) override { return inner_->load(tensor, type); }
  void write(std::span<const float> values, Buffer& to) override { inner_->write(values, to); }
  std::span<Candidate> top_k(Rows x, int row, std::span<Candidate> best) override {
    return inner_->top_k(x, row, best);
  }
  void embed(const Matrix& table, std::span<const int> ids, Rows out, Write how) override {
    inner_->embed(table, ids, out, how);
  }
  void keep_rows(Rows x, std::span<const int> rows) override { inner_->keep_rows(x, rows); }
  void scale(Rows x, float factor, Rows out, Write how) override { inner_->scale(x, factor, out, how); }
  void soft_cap(Rows x, float cap) override { inner_->soft_cap(x, cap); }
  void normalise(const Norm& norm, Rows x, Rows out) override { inner_->normalise(norm, x, out); }
  void multiply(const Matrix& weights, const Buffer* bias, Rows x, Rows out, Write how) override {
    inner_->multiply(weights, bias, x, out, how);
  }
  void scale_routes(const Buffer& factors, const Routes& routes) override { inner_->scale_routes(factors, routes); }
  void route(Rows scores, RouterSoftmax softmax, const Routes& routes) override {
    inner_->route(scores, softmax, routes);
  }
  void multiply_experts(ExpertMatrices weights, const Buffer* biases, const Routes& routes, Rows x, Rows out) override {
    inner_->multiply_experts(weights, biases, routes, x, out);
  }
  void sum_experts(const Routes& routes, Rows x, Rows out, Write how) override {
    inner_->sum_experts(routes, x, out, how);
  }
  void activate(Activation activation, Rows x, const Rows* factor) override { inner_->activate(activation, x, factor); }
  void gate_clamped(ClampedGating gating, Rows gates, Rows up) override { inner_->gate_clamped(gating, gates, up); }
  void multiply_part(const Matrix& weights, std::span<const int> runs, Rows x, Rows out, Write write) override {
    inner_->multiply_part(weights, runs, x, out, write);
  }
  void load_kv(const KvStore& store, int layer, std::span<const int> slots, Rows keys, Rows values) override {
    inner_->load_kv(store, layer, slots, keys, values);
  }
  void convolve(const Convolution& convolution, Rows x, const Batch& batch, const StateView& state, Rows out) override {
    inner_->convolve(convolution, x, batch, state, out);
  }
  void run_delta_rule(const DeltaRule& rule, const DeltaInputs& inputs, const Batch& batch, const StateView& state,
                      Rows out) override {
    inner_->run_delta_rule(rule, inputs, batch, state, out);
  }
  void route_by_sigmoid(Rows scores, const SigmoidRouter& router, const Routes& routes) override {
    inner_->route_by_sigmoid(scores, router, routes);
  }
  void rotate(Rows x, Rows turns) override { inner_->rotate(x, turns); }
  void attend(Rows queries, const Batch& batch, const Attention& attention, const KvStore& store, Rows out) override {
    inner_->attend(queries, batch, attention, store, out);
  }

 private:
  std::unique_ptr<Backend> inner_;
  Fault fault_;
  bool flipping_ = false;
  std::vector<float> wrong_;
};

}  // namespace brinco::testing

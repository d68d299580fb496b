#include "backend/host_backend.h"

#include <algorithm>
#include <new>

#include "backend/routing.h"
#include "base/system.h"

namespace brinco {
namespace {

// Small buffers come from the heap, where AddressSanitizer can see their ends; large ones cost only what is touched.
class HostBuffer final : public Buffer {
 public:
  explicit HostBuffer(std::size_t floats) {
    if (floats < std::size_t{1} << 18) {
      small_.reset(new (kAlignment) float[floats]());
    } else {
      large_ = Memory(floats * sizeof(float), Memory::Pages::kHuge);
    }
  }

  float* data() const { return small_ ? small_.get() : large_.as<float>(); }

 private:
  static constexpr std::align_val_t kAlignment{64};
  struct Delete {
    void operator()(float* floats) const { ::operator delete[](floats, kAlignment); }
  };
  std::unique_ptr<float, Delete> small_;
  Memory large_;
};

}  // namespace

float* HostBackend::data(const Buffer* buffer) {
  return buffer == nullptr ? nullptr : static_cast<const HostBuffer*>(buffer)->data();
}

std::unique_ptr<Buffer> HostBackend::allocate(std::size_t floats) { return std::make_unique<HostBuffer>(floats); }

void HostBackend::write(std::span<const float> values, Buffer& to) {
  std::copy(values.begin(), values.end(), data(&to));
}

std::span<const float> HostBackend::read(Rows x, int row) { return {data(x, row), static_cast<std::size_t>(x.width)}; }

std::span<Candidate> HostBackend::top_k(Rows x, int row, std::span<Candidate> best) {
  return brinco::top_k(read(x, row), best);
}

void HostBackend::scale_routes(const Buffer& factors, const Routes& routes) {
  for (int choice = 0; choice < routes.choices(); ++choice) {
    float* weights = data(routes.weights, choice / routes.per_row());
    weights[choice % routes.per_row()] *= data(&factors)[expert_of(routes, choice)];
  }
}

void HostBackend::keep_rows(Rows x, std::span<const int> rows) {
  for (int to = 0; to < std::ssize(rows); ++to) {
    if (rows[to] != to) std::copy_n(data(x, rows[to]), x.width, data(x, to));
  }
}

void HostBackend::scale(Rows x, float factor, Rows out, Write write) {
  for (int row = 0; row < x.count; ++row) {
    const float* from = data(x, row);
    float* to = data(out, row);
    for (int i = 0; i < x.width; ++i) to[i] = write == Write::kAdd ? to[i] + from[i] * factor : from[i] * factor;
  }
}

void HostBackend::route_by_sigmoid(Rows scores, const SigmoidRouter& router, const Routes& routes) {
  for (int row = 0; row < scores.count; ++row) {
    route_row_by_sigmoid(read(scores, row), router, data(router.bias.get()),
                         std::span(data(routes.experts, row), routes.per_row()), data(routes.weights, row));
  }
}

}  // namespace brinco

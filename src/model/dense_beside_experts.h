#pragma once

#include <memory>

#include "model/expert_feed_forward.h"

namespace brinco {

// The sum of a dense feed-forward and a mixture of experts. Both have norms of their own on each side, and the router
// has a third. So the sublayer must have no input norm, which leaves Workspace::normalised free, and makes every write
// a Write::kReplace.
class DenseBesideExperts final : public FeedForward {
 public:
  struct Spec {
    Norm dense_input_norm;
    std::unique_ptr<FeedForward> dense;
    Norm dense_output_norm;
    Norm router_norm;
    Norm experts_input_norm;
    std::unique_ptr<ExpertFeedForward> experts;
    std::unique_ptr<Buffer> expert_scales;  // a factor for each expert's result
    Norm experts_output_norm;
  };

  explicit DenseBesideExperts(Spec spec) : spec_(std::move(spec)) {}

  void declare(PartNeeds& needs) override {
    spec_.dense->declare(needs);
    spec_.experts->declare(needs);
  }

  PartWork work() const override { return spec_.dense->work() += spec_.experts->work(); }

  void apply(const ForwardPass& pass, Rows in, Rows out, Write /*write*/) const override {
    Backend& backend = pass.backend;
    const Rows rows = pass.workspace.normalised(in.count);
    backend.normalise(spec_.dense_input_norm, in, rows);
    spec_.dense->apply(pass, rows, out, Write::kReplace);
    backend.normalise(spec_.dense_output_norm, out, out);

    backend.normalise(spec_.router_norm, in, rows);
    const Routes routes = spec_.experts->route(pass, rows);
    backend.scale_routes(*spec_.expert_scales, routes);
    backend.normalise(spec_.experts_input_norm, in, rows);
    spec_.experts->apply_routes(pass, routes, rows, rows, Write::kReplace);
    backend.normalise(spec_.experts_output_norm, rows, rows);
    backend.scale(rows, 1, out, Write::kAdd);
  }

 private:
  Spec spec_;
};

}  // namespace brinco

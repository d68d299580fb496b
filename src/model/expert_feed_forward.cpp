#include "model/expert_feed_forward.h"

namespace brinco {
namespace {

// The first two have a row for each choice.
constexpr int kExpertHiddenBuffer = 0;
constexpr int kExpertOutputBuffer = 1;
constexpr int kRoutingBuffer = 2;

}  // namespace

void ExpertFeedForward::declare(PartNeeds& needs) {
  const int per_token = spec_.experts_per_token;
  needs.scratch({Workspace::width_of_rows(per_token, spec_.up.outputs),
                 Workspace::width_of_rows(per_token, spec_.down.outputs), routing_width()});
  needs.product_rows(per_token);
  needs.report({.feed_forward = spec_.down.inputs, .experts = spec_.router.outputs, .experts_per_token = per_token});
}

PartWork ExpertFeedForward::work() const {
  const double one_expert = spec_.up.parameters_per_expert() + spec_.down.parameters_per_expert();
  const double chosen = one_expert * spec_.experts_per_token;
  return {.row_parameters = spec_.router.parameters() + chosen,
          .expert_parameters = chosen,
          .unchosen_parameters = one_expert * spec_.router.outputs - chosen};
}

Routes ExpertFeedForward::route(const ForwardPass& pass, Rows in) const {
  const int experts = spec_.router.outputs;
  const int per_token = spec_.experts_per_token;
  const Rows all = pass.workspace.scratch(kRoutingBuffer, in.count, routing_width());
  const Rows scores = all.columns(0, experts);
  const Routes routes{.experts = all.columns(experts, per_token),
                      .weights = all.columns(experts + per_token, per_token)};
  spec_.router.apply(pass.backend, in, scores, Write::kReplace);
  if (spec_.sigmoid) {
    pass.backend.route_by_sigmoid(scores, *spec_.sigmoid, routes);
  } else {
    pass.backend.route(scores, spec_.softmax, routes);
  }
  return routes;
}

void ExpertFeedForward::apply(const ForwardPass& pass, Rows in, Rows out, Write write) const {
  apply_routes(pass, route(pass, in), in, out, write);
}

void ExpertFeedForward::apply_routes(const ForwardPass& pass, const Routes& routes, Rows in, Rows out,
                                     Write write) const {
  const int width = spec_.down.inputs;
  const Rows projected = pass.workspace.scratch(kExpertHiddenBuffer, routes.choices(), spec_.up.outputs);
  const Rows hidden = projected.columns(0, width);
  const Rows factor = projected.columns(width, width);
  const Rows results = pass.workspace.scratch(kExpertOutputBuffer, routes.choices(), spec_.down.outputs);
  spec_.up.apply(pass.backend, routes, in, projected);
  if (spec_.clamped_gating) {
    pass.backend.gate_clamped(*spec_.clamped_gating, hidden, factor);
  } else {
    pass.backend.activate(spec_.activation, hidden, &factor);
  }
  spec_.down.apply(pass.backend, routes, hidden, results);
  pass.backend.sum_experts(routes, results, out, write);
}

}  // namespace brinco

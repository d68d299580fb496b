// What a model's passes truly take, for a simulation to charge. The controller's own belief is coarser (CostModel).
#pragma once

#include <array>

#include "api/describe.h"
#include "batch/batch.h"
#include "draft/cost_model.h"
#include "plan/plan.h"

namespace brinco::plan {

inline constexpr std::array kCurveRows = {1, 2, 4, 6, 8, 12, 16, 24, 32, 64, 128};

struct PassCosts {
  PassCurve curve;          // with no context; it starts at one row
  double output_share = 0;  // of that, the work that only rows with logits need
  double per_cached = 0;    // as in PassLoad
  double per_attended = 0;
  double per_choice = 0;  // on the host, to pick a token from a row of logits or to vote
  double encoder_start = 0;
  double encoder_per_token = 0;
  double noise = 0;  // the relative standard error of a point of the curve

  double seconds(const PassLoad& load, int outputs) const;

  // One sequence's rows, all with logits.
  double step_seconds(int rows, int depth) const;

  double encoding_seconds(int tokens) const { return encoder_start + encoder_per_token * tokens; }
  double reading_seconds(const ModelShape& shape, int tokens) const;

  PassCurve curve_at(int depth) const;
  CostModel belief(const ModelShape& shape) const;

  // Multiplies the time of everything that the backend does.
  void scale(double factor);
};

PassLoad load_of(const Batch& batch);

struct Hardware {
  double bandwidth = 0;  // bytes a second
  double compute = 0;    // operations a second; a multiply and an add are two
};

// The parameters that each row of a pass multiplies. An encoder and a table that is only looked up do not count.
double pass_parameters(const Description& model);

// Each pass takes about the longer of reading the weights and doing the arithmetic.
PassCosts ideal_costs(const Description& model, Hardware hardware);

// The rates that passes of one row and of the most rows reach.
Hardware reached(const Description& model, const PassCosts& costs);

// `costs` were measured on `from`. Each changes as the ideal one would.
PassCosts move_costs(const Description& model, PassCosts costs, Hardware from, Hardware to);

}  // namespace brinco::plan

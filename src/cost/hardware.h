// The costs that follow from a model's work and a machine's rates, with no pass timed.
#pragma once

#include "backend/backend.h"
#include "base/clock.h"
#include "cost/cost_model.h"
#include "model/shape.h"

namespace brinco {

struct Hardware {
  double bandwidth = 0;  // bytes a second
  double compute = 0;    // operations a second; a multiply and an add are two
};

struct ModelSize {
  ModelWork work;
  std::size_t parameters = 0;
  std::size_t weight_bytes = 0;  // in memory
  std::size_t expert_bytes = 0;  // of those, in experts; 0 if they are in the same format as the rest

  // The bytes of weights that a pass of `rows` consecutive tokens is expected to read. Only experts make it grow.
  double pass_bytes(int rows = 1) const;

  // The arithmetic of one row, apart from attention, counted in operations of a matrix product.
  double row_operations() const;
};

// The roofline model: a pass takes about the longer of reading the weights and doing the arithmetic.
CostModel ideal_costs(const ModelSize& model, Hardware hardware);

// The bandwidth that a pass of one row reaches, and the compute rate that a pass of the most rows reaches.
Hardware reached_rates(const ModelSize& model, const CostModel::Curve& curve);

// Converts costs that were measured on `from`. Each one changes by the same factor as the ideal cost does.
CostModel convert_costs(const ModelSize& model, CostModel costs, Hardware from, Hardware to);

// Times one large matrix product, for when no model is loaded.
Hardware measure_hardware(Backend& backend, DType format, const Clock& clock);

}  // namespace brinco

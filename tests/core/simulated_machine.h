// Pairs of models on machines, as true costs for the simulator.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <ostream>

#include "cost/cost_model.h"
#include "model/shape.h"

namespace brinco::testing {

// The simulator needs no more of a shape than this.
inline ModelShape stand_in_shape() { return {.context = 1 << 16, .cache = CacheLayout({1, 1, 32})}; }

// The time of a pass over that of one row.
using CurveShape = double (*)(int rows);

// SmolLM2-1.7B at Q8_0 with VNNI: memory sets the time of the first rows, and arithmetic that of the later ones.
inline double flat(int rows) { return std::max(1 + 0.03 * (rows - 1), 0.14 * rows); }

// The same with AVX2.
inline double steep(int rows) { return std::max(1 + 0.09 * (rows - 1), 0.37 * rows); }

// No guess can pay.
inline double linear(int rows) { return rows; }

// The bytes that granite-3.1-1b-a400m reads, with 8 of its 32 experts for each token, until arithmetic is the limit.
inline double concave(int rows) { return std::max(3 - 2 * std::pow(0.82, rows - 1), 0.1 * rows); }

inline CostModel costs_of(CurveShape shape, double pass) {
  // As in SmolLM2-1.7B, whose keys and values at 10,000 tokens are as large as its weights.
  CostModel costs{.output_share = 0.1, .per_cached = pass * 1e-4, .per_attended = pass * 2e-5};
  for (int i = 0; i < CostModel::kPoints; ++i) costs.curve[i] = pass * shape(CostModel::kRows[i]);
  return costs;
}

struct Machine {
  const char* name;
  CurveShape shape;
  double pass;         // seconds for one row of the target
  double draft_share;  // the draft's, over that
  CurveShape draft_shape;
  int prompt = 30;

  CostModel target() const { return costs_of(shape, pass); }
  CostModel draft() const { return costs_of(draft_shape, pass * draft_share); }
};

inline void PrintTo(const Machine& machine, std::ostream* out) { *out << machine.name; }

inline constexpr Machine kFlat{"flat", flat, 0.08, 0.09, flat};
inline constexpr std::array kMachines = {
    kFlat,
    Machine{"steep", steep, 0.12, 0.09, steep},
    Machine{"linear", linear, 0.1, 0.09, steep},
    Machine{"concave", concave, 0.03, 0.09, flat},
    Machine{"dear_draft", flat, 0.02, 0.35, flat},
    Machine{"tiny", steep, 2e-4, 0.3, steep},
    Machine{"huge", flat, 6, 0.015, flat},
    Machine{"long_context", flat, 0.08, 0.09, flat, 32768},
};

}  // namespace brinco::testing

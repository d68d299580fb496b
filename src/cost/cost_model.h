// What a model's passes take on one machine. The controller, the scheduler, the simulator and `plan` all use this.
#pragma once

#include <array>
#include <optional>
#include <string>

#include "batch/batch.h"

namespace brinco {

// The work in one pass.
struct PassLoad {
  int rows = 0;
  int outputs = 0;      // rows that need logits
  double cached = 0;    // context summed over sequences: keys to fetch
  double attended = 0;  // context summed over rows: keys to multiply

  // Adds one sequence's rows, which follow `context` tokens.
  void add(int new_rows, int context, int new_outputs) {
    rows += new_rows;
    outputs += new_outputs;
    cached += context;
    attended += static_cast<double>(new_rows) * context;
  }
  void add(int new_rows, int context) { add(new_rows, context, new_rows); }
};

PassLoad load_of(const Batch& batch);

// A plain value, in seconds. The curve may have any shape: flat while the weights' bytes are the limit, linear once
// arithmetic is, or concave when more rows touch more experts.
struct CostModel {
  static constexpr std::array kRows = {1, 2, 4, 6, 8, 12, 16, 24, 32, 64, 128};
  static constexpr int kPoints = kRows.size();
  using Curve = std::array<double, kPoints>;

  Curve curve{};            // a pass of kRows[i] rows, all with logits, after no context
  double output_share = 0;  // the share of the curve that rows without logits skip
  double per_cached = 0;    // for each unit of PassLoad::cached
  double per_attended = 0;  // for each unit of PassLoad::attended
  double per_choice = 0;    // outside the pass, to pick a token from one row of logits or to vote
  double encoder_start = 0;
  double encoder_per_token = 0;

  // A pass takes `first_row` seconds, each further row adds `per_row`, and context is free.
  static CostModel linear(double first_row, double per_row);

  // The index in kRows that is nearest to `rows`; of two, the higher.
  static int nearest_point(int rows);

  // The curve between its points. Past the last one, time is proportional to rows.
  double curve_at(int rows) const;

  double seconds(const PassLoad& load) const;

  // One sequence's rows, all with logits.
  double step_seconds(int rows, int context) const;

  double encoding_seconds(int tokens) const { return encoder_start + encoder_per_token * tokens; }

  // Reading `tokens` without logits after `context` tokens. With an encoder, what follows no context goes through that.
  double prefill_seconds(int tokens, int context) const;

  // Multiplies the time of everything that the backend does.
  void scale(double factor);

  // One line of numbers. parse() returns nothing unless they are all there and in range.
  std::string serialise() const;
  static std::optional<CostModel> parse(const std::string& text);
};

}  // namespace brinco

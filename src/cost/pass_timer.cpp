#include "cost/pass_timer.h"

#include <algorithm>
#include <limits>

#include "base/fail.h"
#include "base/hash.h"

namespace brinco {

namespace {

Token some_token(const Runner& runner, int number) { return static_cast<Token>(mix(0, number) % runner.shape().vocab); }

double median(std::vector<double>& values) {
  std::sort(values.begin(), values.end());
  return (values[values.size() / 2] + values[(values.size() - 1) / 2]) / 2;
}

// A prompt of `depth` tokens, read into the cache. An encoder gets at least one.
class Context {
 public:
  Context(Runner& runner, int depth)
      : runner_(runner), tokens_(std::max(depth, runner.shape().has_encoder() ? 1 : 0)), sequence_(depth) {
    for (int i = 0; i < std::ssize(tokens_); ++i) tokens_[i] = some_token(runner, i);
    const auto [source, opening] = split_prompt(runner.shape(), tokens_);
    if (!runner.kv().open(sequence_, {}, source)) fail("the KV cache has no room for ", depth, " tokens");
    runner.encode(sequence_);
    runner.read(sequence_, opening);
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() { runner_.kv().close(sequence_); }

  KvSequence& sequence() { return sequence_; }

 private:
  Runner& runner_;
  std::vector<Token> tokens_;
  KvSequence sequence_;
};

// One pass over a chain of `rows` tokens after `context`, which is left as it was. The last `outputs` get logits.
double time_pass(Runner& runner, KvSequence& context, int rows, int outputs, const Clock& clock) {
  KvCache& kv = runner.kv();
  if (!kv.reserve(context, rows)) fail("the KV cache has no room for ", rows, " more tokens");
  for (int row = 0; row < rows; ++row) {
    kv.add_guess(context, some_token(runner, row), row - 1, rows - row <= outputs, runner.batch());
  }
  const double start = clock.now();
  runner.run();
  const double seconds = clock.now() - start;
  kv.commit(context);
  return seconds;
}

}  // namespace

Curves time_curves(Runner& runner, int depth, int limit, int rounds, const Clock& clock) {
  Context context(runner, depth);
  Context empty(runner, 0);
  std::map<int, std::array<std::vector<double>, 2>> samples;
  for (int round = -1; round < rounds; ++round) {  // the first only warms up
    for (const int rows : {1, 2, 4, 6, 8, 16, 128}) {
      if (depth + rows > limit) break;
      for (int side = 0; side < (depth > 0 ? 2 : 1); ++side) {
        const double seconds =
            time_pass(runner, (side == 0 ? context : empty).sequence(), rows, rows <= 16 ? rows : 1, clock);
        if (round >= 0) samples[rows][side].push_back(seconds);
      }
    }
  }
  Curves curves;
  for (auto& [rows, sides] : samples) {
    curves.deep[rows] = median(sides[0]);
    if (depth > 0) curves.empty[rows] = median(sides[1]);
  }
  return curves;
}

CostModel measure_costs(Runner& runner, const WeightTotals& weights, double budget, const Clock& clock) {
  constexpr int kRounds = 3;
  // The first few outline the whole curve, since a large model gets no further.
  constexpr std::array kTimingOrder = {1, 8, 4, 16, 6, 2, 12, 32, 24};
  const auto& knots = CostModel::kRows;
  const ModelShape& shape = runner.shape();
  const double deadline = clock.now() + budget;
  Context empty(runner, 0);
  CostModel::Curve curve{};
  for (int round = 0; round < kRounds; ++round) {
    for (const int rows : kTimingOrder) {
      if (rows > std::min(shape.context, runner.max_rows()) || (curve[0] > 0 && clock.now() > deadline)) continue;
      double& least = curve[std::ranges::find(knots, rows) - knots.begin()];
      const double seconds = std::max(1e-9, time_pass(runner, empty.sequence(), rows, rows, clock));
      least = least > 0 ? std::min(least, seconds) : seconds;
    }
  }
  // What was not timed is taken at its worst, which keeps the controller careful until it has seen better. CostModel
  // then lowers such a knot to the line between its timed neighbours.
  for (std::size_t i = 1; i < knots.size(); ++i) {
    if (curve[i] == 0) curve[i] = curve[i - 1] * knots[i] / knots[i - 1];
  }
  // Keys come in at the speed of weights. Their float arithmetic is about a third as fast as integer weights'.
  const double in_pass = static_cast<double>(shape.layers) / (shape.layers + shape.encoder_layers);
  const double key_share = shape.work.cache_bytes_per_token / (in_pass * weights.bytes);
  const double work_share = shape.work.attention_operations / 2 / (in_pass * weights.parameters);
  const double slowdown = weights.bytes < 3 * weights.parameters / 2 ? 3 : 1;
  CostModel costs{.curve = curve,
                  .output_share = shape.work.skipped_parameters / shape.work.row_parameters,
                  .per_cached = curve[0] * key_share,
                  .per_attended = curve.back() / knots.back() * work_share * slowdown / 2};
  if (shape.has_encoder()) {
    // An encoder's rows are not the decoder's, so their cost does not follow from the curve.
    constexpr int kTokens = 64;
    double least = std::numeric_limits<double>::infinity();
    for (int round = 0; round < kRounds && (round == 0 || clock.now() < deadline); ++round) {
      runner.kv().forget();
      const double start = clock.now();
      const Context source(runner, kTokens);
      least = std::min(least, clock.now() - start);
    }
    costs.encoder_per_token = least / kTokens;
  }
  return costs;
}

}  // namespace brinco

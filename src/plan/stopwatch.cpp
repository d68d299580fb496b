#include "plan/stopwatch.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <deque>

#include "base/fail.h"
#include "base/hash.h"

namespace brinco::plan {
namespace {

// Context is timed where it is a large part of the pass, so that noise is a small part of it.
constexpr int kCrowd = 8;
constexpr double kCrowdBytes = 0.4;  // the crowd's keys and values, over the weights
constexpr int kDeepRows = 16;
constexpr int kDeepContext = 1024;

// A timed cost of context is believed within this factor of what the shape implies.
constexpr double kContextDoubt = 4;

constexpr int kShortSource = 16;
constexpr int kLongSource = 384;

// No request has this one, so none can take over the keys that were never computed.
constexpr std::uint64_t kTimingTenant = 0x9e3779b97f4a7c15;

std::vector<Token> some_tokens(int count, int vocab, int seed) {
  std::vector<Token> tokens(count);
  for (int i = 0; i < count; ++i) tokens[i] = static_cast<Token>(mix(mix(0, seed), i) % vocab);
  return tokens;
}

double median_difference(const std::vector<double>& a, const std::vector<double>& b) {
  std::vector<double> differences(a.size());
  for (std::size_t i = 0; i < a.size(); ++i) differences[i] = a[i] - b[i];
  return median(differences);
}

// Pools neighbours until more rows never cost less.
void make_rising(PassCurve& curve) {
  std::vector<std::pair<double, int>> pools;  // mean and count
  for (const auto& [rows, seconds] : curve) {
    pools.emplace_back(seconds, 1);
    while (pools.size() > 1 && pools[pools.size() - 2].first > pools.back().first) {
      const auto [mean, count] = pools.back();
      pools.pop_back();
      auto& [before, counted] = pools.back();
      before = (before * counted + mean * count) / (counted + count);
      counted += count;
    }
  }
  auto point = curve.begin();
  for (const auto& [mean, count] : pools) {
    for (int i = 0; i < count; ++i) (point++)->second = mean;
  }
}

// Between the timed points on a straight line, and past the last in proportion to the rows.
CostModel::Curve fill_curve(const PassCurve& timed) {
  CostModel::Curve curve;
  for (int i = 0; i < CostModel::kPoints; ++i) {
    const int rows = CostModel::kRows[i];
    const auto above = timed.upper_bound(rows);
    const auto [low_rows, low] = *std::prev(above);
    curve[i] = above == timed.end() ? low * rows / low_rows
                                    : low + (above->second - low) * (rows - low_rows) / (above->first - low_rows);
  }
  return curve;
}

// Every byte is one that reads as an ordinary number in each type, and as a scale.
class FilledTensor final : public Tensor {
 public:
  void read(std::size_t /*first*/, std::size_t count, void* out) const override {
    std::memset(out, 0x2c, stored_bytes(type, count));
  }
};

}  // namespace

double median(std::vector<double> values) {
  if (values.empty()) return 0;
  std::sort(values.begin(), values.end());
  return values.size() == 2 ? values[0] : (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

// A sequence of `depth` tokens that were never run: a pass takes as long whatever the keys hold. Its pages are written
// to, since untouched ones would all read as one cached page of zeros.
class Stopwatch::Context {
 public:
  Context(Stopwatch& owner, int depth, int number)
      : kv_(owner.runner_.kv()), sequence_(depth + owner.runner_.max_rows(), kTimingTenant) {
    const ModelShape& shape = owner.runner_.shape();
    tokens_ = some_tokens(std::max(depth, 1), shape.vocab, number);
    const auto [source, opening] = split_prompt(shape, tokens_);
    if (!kv_.open(sequence_, {}, source) || !kv_.reserve(sequence_, static_cast<int>(opening.size()))) {
      kv_.close(sequence_);
      fail("the KV cache has no room for ", depth, " tokens");
    }
    if (!source.empty()) kv_.commit_source(sequence_);
    Batch unrun;
    kv_.add_trunk(sequence_, opening, 0, unrun);
    std::vector<SlotCopy> copies;
    for (const std::span<const int> pages : {unrun.segments[0].pages, sequence_.source().pages}) {
      for (const int page : pages) {
        copies.push_back({page * kPageTokens + 1, page * kPageTokens});
        copies.push_back({(page + 1) * kPageTokens - 2, (page + 1) * kPageTokens - 1});
      }
    }
    owner.backend_.copy_kv(copies, kv_.store());
    owner.backend_.finish();
    kv_.commit(sequence_);
  }
  Context(const Context&) = delete;
  Context& operator=(const Context&) = delete;
  ~Context() {
    kv_.close(sequence_);
    kv_.forget();
  }

  KvSequence& sequence() { return sequence_; }

 private:
  KvCache& kv_;
  std::vector<Token> tokens_;
  KvSequence sequence_;
};

Stopwatch::Stopwatch(Backend& backend, Runner& runner, const Description& model, int depth, const Clock& clock)
    : backend_(backend), runner_(runner), model_(model), depth_(depth), clock_(clock) {}

// As much of `depth` as the model and its cache allow each of `sequences`.
int Stopwatch::fitting(int depth, int sequences) const {
  const int pages = (runner_.kv().pool().capacity() - ceil_div(runner_.max_rows(), kPageTokens)) / sequences;
  return std::max(1, std::min({depth, runner_.shape().context / 2, (pages - 2) * kPageTokens}));
}

// As guesses, so that the next commit drops them. A prompt's rows are one chain, if the model's context has room for
// it. Rows with logits are a chain with a sibling beside each node, since attention costs more off the first chain.
void Stopwatch::add_rows(Context& context, int rows, int outputs) {
  KvSequence& sequence = context.sequence();
  runner_.kv().commit(sequence);
  if (!runner_.kv().reserve(sequence, rows)) fail("the KV cache has no room for ", rows, " more tokens");
  const int room = runner_.shape().context - sequence.size();
  const int wanted = outputs == rows ? rows / 2 + 1 : rows;
  const int chain = room >= wanted ? wanted : std::clamp(room, 1, kDeepRows);
  const std::vector<Token> tokens = some_tokens(rows, runner_.shape().vocab, rows);
  for (int row = 0; row < rows; ++row) {
    const int parent = row % chain == 0 ? KvCache::kAfterTrunk : row % chain - 1;
    runner_.kv().add_guess(sequence, tokens[row], parent, rows - row <= outputs, runner_.batch());
  }
}

double Stopwatch::run(Probe& probe) {
  probe.load = load_of(runner_.batch());
  const double start = clock_.now();
  runner_.run();
  return probe.seconds.emplace_back(std::max(1e-9, clock_.now() - start));
}

double Stopwatch::time_steps(std::span<const int> rows) {
  Context context(*this, fitting(depth_, 1), 0);
  std::vector<double> seconds;
  for (const int count : rows) {
    add_rows(context, count, count);
    seconds.push_back(run(steps_[count]));
  }
  return seconds.front();
}

void Stopwatch::time_encoder(int tokens, Probe& probe) {
  const std::vector<Token> source = some_tokens(tokens, runner_.shape().vocab, 0);
  KvSequence sequence(tokens, kTimingTenant);
  if (!runner_.kv().open(sequence, {}, source)) fail("the KV cache has no room for ", tokens, " tokens");
  const double start = clock_.now();
  probe.load.rows = runner_.encode(sequence);
  probe.seconds.push_back(clock_.now() - start);
  runner_.kv().close(sequence);
  runner_.kv().forget();
}

void Stopwatch::time_reading() {
  if (runner_.shape().has_encoder()) {
    time_encoder(fitting(kShortSource, 1), short_source_);
    time_encoder(fitting(std::clamp(depth_, 4 * kShortSource, kLongSource), 1), long_source_);
    return;
  }
  Context context(*this, fitting(depth_ / 2, 1), 0);
  add_rows(context, runner_.max_rows(), 1);
  run(reading_);
}

void Stopwatch::time_context() {
  const auto time_one = [&](int depth, int rows, Probe& probe) {
    Context context(*this, depth, 0);
    add_rows(context, rows, rows);
    run(probe);
  };
  time_one(1, kDeepRows, deep_empty_);
  time_one(fitting(kDeepContext, 1), kDeepRows, deep_);
  if (fitting(kDeepContext, kCrowd) < kPageTokens) return;
  time_one(1, kCrowd, crowd_empty_);
  const double tokens = kCrowdBytes * model_.weight_bytes / model_.kv_bytes_per_token / kCrowd;
  const int depth = fitting(static_cast<int>(std::clamp<double>(tokens, 4 * kPageTokens, kDeepContext / 2.0)), kCrowd);
  std::deque<Context> crowd;
  for (int i = 0; i < kCrowd; ++i) crowd.emplace_back(*this, depth, i);
  for (Context& context : crowd) add_rows(context, 1, 1);
  run(crowd_);
}

void Stopwatch::time_choice(const SamplerSettings& sampling) {
  const Sampler sampler(sampling, {}, runner_.shape().vocab);
  Sampler::Scratch scratch(runner_.shape().vocab);
  const double start = clock_.now();
  sampler.pick(runner_.logits(0), scratch);
  choices_.push_back(clock_.now() - start);
}

// In the crowd each key is fetched and multiplied once. In the deep pass it is fetched once and multiplied by each row.
void Stopwatch::fit_context(CostModel& costs) const {
  const auto believed = [](double timed, double ideal) {
    return std::clamp(timed, ideal / kContextDoubt, ideal * kContextDoubt);
  };
  double per_key = costs.per_cached + costs.per_attended;
  if (!crowd_.seconds.empty()) {
    per_key = believed(median_difference(crowd_.seconds, crowd_empty_.seconds) / crowd_.load.cached, per_key);
  }
  if (!deep_.seconds.empty()) {
    const double per_deep_key = median_difference(deep_.seconds, deep_empty_.seconds) / deep_.load.cached;
    costs.per_attended = believed((per_deep_key - per_key) / (kDeepRows - 1), costs.per_attended);
  }
  costs.per_cached = std::max(per_key - costs.per_attended, costs.per_cached / kContextDoubt);
}

void Stopwatch::fit_curve(CostModel& costs) const {
  const auto without_context = [&](const Probe& probe) {
    const double seconds = median(probe.seconds);
    return std::max(seconds / kContextDoubt,
                    seconds - costs.per_cached * probe.load.cached - costs.per_attended * probe.load.attended);
  };
  PassCurve timed;
  for (const auto& [rows, probe] : steps_) timed[rows] = without_context(probe);
  if (!reading_.seconds.empty()) {
    const double body = without_context(reading_) - costs.output_share * timed.at(1);
    timed[reading_.load.rows] = std::max(timed.at(1), body / (1 - costs.output_share));
  }
  make_rising(timed);
  costs.curve = fill_curve(timed);
}

CostModel Stopwatch::costs() const {
  PassCurve raw;
  std::vector<double> deviations;
  for (const auto& [rows, probe] : steps_) {
    const double middle = raw[rows] = median(probe.seconds);
    for (const double seconds : probe.seconds) {
      if (seconds != middle) deviations.push_back(std::abs(seconds / middle - 1) / std::sqrt(probe.seconds.size()));
    }
  }
  CostModel costs = ideal_costs(model_, reached(model_, {.curve = fill_curve(raw)}));
  fit_context(costs);
  fit_curve(costs);
  if (long_source_.load.rows > short_source_.load.rows) {
    const double seconds = median(long_source_.seconds);
    const double slope = (seconds - median(short_source_.seconds)) / (long_source_.load.rows - short_source_.load.rows);
    costs.encoder_per_token = std::clamp(slope, 0.0, seconds / long_source_.load.rows);
    costs.encoder_start = seconds - costs.encoder_per_token * long_source_.load.rows;
  }
  costs.per_choice = median(choices_);
  constexpr double kDeviationToError = 1.48 * 1.25;  // to a standard deviation, and from a mean's error to a median's
  costs.noise = kDeviationToError * median(deviations);
  return costs;
}

Hardware probe_hardware(Backend& backend, DType format, const Clock& clock) {
  constexpr std::size_t kBytes = std::size_t{256} << 20;  // more than a processor's caches hold
  constexpr int kInputs = 4096;
  constexpr int kRows = 64;
  constexpr int kRounds = 5;
  const auto outputs = static_cast<int>(kBytes / stored_bytes(format, kInputs));
  FilledTensor tensor;
  tensor.type = format;
  tensor.shape = {outputs, kInputs};
  const auto matrix = backend.load(tensor, format);
  const auto in = backend.allocate(std::size_t{kRows} * kInputs);
  const auto out = backend.allocate(std::size_t{kRows} * outputs);
  backend.expect_rows(kRows);
  backend.write(std::vector<float>(std::size_t{kRows} * kInputs, 1), *in);
  const auto time = [&](int rows) {
    const double start = clock.now();
    backend.multiply(*matrix, nullptr, {in.get(), rows, kInputs, kInputs}, {out.get(), rows, outputs, outputs},
                     Write::kReplace);
    backend.finish();
    return clock.now() - start;
  };
  std::vector<double> one;
  std::vector<double> many;
  for (int round = 0; round < kRounds; ++round) {
    one.push_back(time(1));
    many.push_back(time(kRows));
  }
  return {kBytes / median(one), 2.0 * outputs * kInputs * kRows / median(many)};
}

}  // namespace brinco::plan

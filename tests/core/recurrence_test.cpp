// The recurrent operations on every host backend. Their formulas are compared with transformers' in Python.
#include "backend/recurrence.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "backend/cpu/cpu_backend.h"
#include "model/families.h"
#include "support/random.h"

namespace brinco::testing {
namespace {

using Floats = std::vector<float>;
using Bits = std::vector<std::uint32_t>;

constexpr int kSlots = 2;
constexpr int kLogRows = 600;

Floats draw(int count, double least, double most, Random& random) {
  Floats values(count);
  for (float& value : values) value = static_cast<float>(least + (most - least) * random.uniform());
  return values;
}

// A convolution that feeds the delta rule, with memory that starts as NaN.
class Layer {
 public:
  Layer(Backend& backend, const DeltaSizes& sizes, int taps) : backend_(backend) {
    Random random(taps);
    const int channels = 2 * sizes.key_width() + sizes.value_width();
    convolution_ = {.channels = channels, .taps = taps, .activation = Activation::kSilu};
    convolution_.weights = buffer(draw(taps * channels, -0.3, 0.3, random));
    if (taps % 2 == 1) convolution_.bias = buffer(draw(channels, -0.1, 0.1, random));
    rule_ = {.sizes = sizes, .scale = 0.3F};
    rule_.step_biases = buffer(draw(sizes.value_heads, -1, 1, random));
    rule_.decay_rates = buffer(draw(sizes.value_heads, -0.1, -0.01, random));
    const float nan = std::numeric_limits<float>::quiet_NaN();
    for (auto& slot : slots_) slot = buffer(Floats(convolution_.state_floats() + sizes.state_floats(), nan));
    log_ = buffer(Floats(kLogRows * log_stride(), nan));
  }

  int width() const { return convolution_.channels + 2 * rule_.sizes.value_heads; }

  // `inputs` has a row of width() for each row of the segments. Returns the bits of each row's result.
  std::vector<Bits> run(const std::vector<Batch::Segment>& segments, const Floats& inputs) {
    const DeltaSizes& sizes = rule_.sizes;
    const int rows = static_cast<int>(inputs.size()) / width();
    const int channels = convolution_.channels;
    const auto in = buffer(inputs);
    const auto out = buffer(Floats(static_cast<std::size_t>(rows) * (channels + sizes.value_width())));
    const Rows x{in.get(), rows, width(), width()};
    const Rows convolved{out.get(), rows, channels, channels + sizes.value_width()};
    const Rows results = convolved.columns(channels, sizes.value_width());
    const Batch batch{.segments = segments};
    StateView view{.slots = slots_, .log = log_.get(), .log_stride = log_stride()};
    backend_.convolve(convolution_, x.columns(0, channels), batch, view, convolved);
    view.state_offset = convolution_.state_floats();
    view.log_offset = convolution_.log_floats();
    const DeltaInputs split{.queries = convolved.columns(0, sizes.key_width()),
                            .keys = convolved.columns(sizes.key_width(), sizes.key_width()),
                            .values = convolved.columns(2 * sizes.key_width(), sizes.value_width()),
                            .strengths = x.columns(channels, sizes.value_heads),
                            .steps = x.columns(channels + sizes.value_heads, sizes.value_heads)};
    backend_.run_delta_rule(rule_, split, batch, view, results);
    std::vector<Bits> bits(rows);
    for (int row = 0; row < rows; ++row) {
      for (const float value : backend_.read(results, row)) {
        EXPECT_EQ(value, value) << "memory was read before it was written";
        bits[row].push_back(std::bit_cast<std::uint32_t>(value));
      }
    }
    return bits;
  }

  // One known token in slot 0.
  Bits step(const Floats& input, bool empty) {
    return run({{.first_row = 0, .rows = 1, .state = {.slot = 0, .empty = empty, .known_rows = 1}}}, input)[0];
  }

  Floats state() { return as_floats(backend_.read({slots_[0].get(), 1, state_floats(), state_floats()}, 0)); }
  void set_state(const Floats& state) { backend_.write(state, *slots_[0]); }

 private:
  static Floats as_floats(std::span<const float> values) { return {values.begin(), values.end()}; }
  int state_floats() const { return convolution_.state_floats() + rule_.sizes.state_floats(); }
  std::size_t log_stride() const { return convolution_.log_floats() + rule_.sizes.log_floats(); }

  std::unique_ptr<Buffer> buffer(const Floats& values) const {
    auto made = backend_.allocate(values.size());
    backend_.write(values, *made);
    return made;
  }

  Backend& backend_;
  Convolution convolution_;
  DeltaRule rule_;
  std::unique_ptr<Buffer> slots_[kSlots];
  std::unique_ptr<Buffer> log_;
};

// One sequence's rounds. The oracle takes each row as a single known token, from a copy of its parent's state.
class Sequence {
 public:
  Sequence(Layer& oracle, int slot) : oracle_(oracle), slot_(slot) {}

  // Accepts the path to a random guess of the last round.
  void begin_round(Random& random) {
    accepted_.clear();
    const int last = random.between(-1, static_cast<int>(guesses_.size()) - 1);
    for (int at = last; at >= 0; at = guesses_[at].parent) accepted_.insert(accepted_.begin(), guesses_[at].log_row);
    if (last >= 0) state_ = guess_states_[last];
    guesses_.clear();
    guess_states_.clear();
    ++round_;
  }

  Batch::Segment add_rows(int known, int guesses, Random& random, Floats& inputs, std::vector<Bits>& expected) {
    const bool first_pass = guesses_.empty();
    Batch::Segment segment{.first_row = static_cast<int>(expected.size()), .rows = known + guesses};
    segment.state = {.slot = slot_,
                     .empty = first_pass && round_ == 1,
                     .accepted = first_pass ? std::span<const int>(accepted_) : std::span<const int>(),
                     .known_rows = known,
                     .first_guess = static_cast<int>(guesses_.size())};
    const auto add_row = [&](const Floats& from) {
      const Floats input = draw(oracle_.width(), -1, 1, random);
      inputs.insert(inputs.end(), input.begin(), input.end());
      oracle_.set_state(from);
      expected.push_back(oracle_.step(input, from.empty()));
      return oracle_.state();
    };
    for (int i = 0; i < known; ++i) state_ = add_row(state_);
    for (int i = 0; i < guesses; ++i) {
      const auto number = static_cast<int>(guesses_.size());
      const int parent = random.chance(0.6) ? number - 1 : random.between(-1, number - 1);
      guesses_.push_back({parent, (2 * number + round_ % 2) * kSlots + slot_});
      guess_states_.push_back(add_row(parent < 0 ? state_ : guess_states_[parent]));
    }
    segment.state.guesses = guesses_;
    return segment;
  }

 private:
  Layer& oracle_;
  int slot_;
  int round_ = 0;
  Floats state_;  // empty at first
  std::vector<int> accepted_;
  std::vector<StateStep::Guess> guesses_;
  std::vector<Floats> guess_states_;
};

void expect_trees_to_equal_single_tokens(Backend& backend, const DeltaSizes& sizes, int taps, Random& random) {
  const auto reference = make_reference_backend();
  Layer oracle(*reference, sizes, taps);
  Layer subject(backend, sizes, taps);
  Sequence sequences[kSlots] = {{oracle, 0}, {oracle, 1}};
  for (int round = 0; round < 4; ++round) {
    for (int pass = 0; pass < 2; ++pass) {
      std::vector<Batch::Segment> segments;
      Floats inputs;
      std::vector<Bits> expected;
      for (Sequence& sequence : sequences) {
        if (pass == 0) sequence.begin_round(random);
        const int known = pass == 0 ? random.one_of({0, 1, 1, 2, 67}) : 0;
        segments.push_back(sequence.add_rows(known, random.one_of({1, 3, 8, 8, 70}), random, inputs, expected));
      }
      ASSERT_TRUE(subject.run(segments, inputs) == expected) << "round " << round << ", pass " << pass;
    }
  }
}

TEST(Recurrence, TreesOverSeveralPassesEqualSingleTokensOnTheReference) {
  std::vector<std::unique_ptr<Backend>> backends;
  backends.push_back(make_reference_backend());
  for (const std::string& set : supported_instruction_sets()) backends.push_back(make_cpu_backend(3, set));
  Random random(1);
  for (const auto& backend : backends) {
    SCOPED_TRACE(backend->name());
    expect_trees_to_equal_single_tokens(*backend, {2, 4, 7, 41}, 4, random);
    expect_trees_to_equal_single_tokens(*backend, {2, 6, 3, 96, /*cycles_keys=*/true}, 3, random);
    expect_trees_to_equal_single_tokens(*backend, {1, 1, kMaxStateKeyDim, 5}, 2, random);
  }
}

TEST(Recurrence, EightGuessesAddAtMostAQuarterToTheStateOfQwen9B) {
  const ConfigValues config{"config.json",
                            {{"model_type", "qwen3_5_text"},
                             {"num_hidden_layers", 32.0},
                             {"hidden_size", 4096.0},
                             {"num_attention_heads", 16.0},
                             {"vocab_size", 248320.0}}};
  Weights weights = Weights::assumed(DType::kBF16, {});
  const ModelShape shape = shape_from_config(config, weights);
  double state_floats = 0;
  double log_floats = 0;
  for (const CacheGroup& group : shape.cache.groups()) {
    state_floats += static_cast<double>(group.layers) * group.state_floats;
    log_floats += static_cast<double>(group.layers) * group.log_floats;
  }
  EXPECT_EQ(state_floats, 24 * (32 * 128 * 128 + 3 * 8192));
  EXPECT_GT(log_floats, 0);
  EXPECT_LE(8 * log_floats, state_floats / 4);
}

}  // namespace
}  // namespace brinco::testing

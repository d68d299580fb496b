// The operations on experts, on every host backend, and what experts do to the cost of a pass.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <limits>

#include "core/scenes.h"
#include "cost/hardware.h"
#include "cost/pass_timer.h"
#include "model/families.h"

namespace brinco::testing {
namespace {

using ::testing::ElementsAre;
using ::testing::FloatEq;
using Floats = std::vector<float>;

// Rows on a backend, in a buffer of just their size.
struct Table {
  Table(Backend& owner, const Floats& values, int width)
      : backend(owner),
        buffer(owner.allocate(values.size())),
        rows{buffer.get(), static_cast<int>(values.size()) / width, width, width} {
    owner.write(values, *buffer);
  }

  Floats values() const {
    Floats all;
    for (int row = 0; row < rows.count; ++row) std::ranges::copy(backend.read(rows, row), std::back_inserter(all));
    return all;
  }

  Backend& backend;
  std::unique_ptr<Buffer> buffer;
  Rows rows;
};

struct Routed {
  Routed(Backend& backend, const Floats& scores, int count, int per_row, RouterSoftmax softmax)
      : experts(backend, Floats(scores.size() / count * per_row), per_row),
        weights(backend, experts.values(), per_row) {
    backend.route(Table(backend, scores, count).rows, softmax, routes());
  }

  Routes routes() const { return {experts.rows, weights.rows}; }

  Table experts;
  Table weights;
};

void on_every_backend(const std::function<void(Backend&)>& check) {
  check(*make_reference_backend());
  for (const std::string& set : supported_instruction_sets()) {
    SCOPED_TRACE(set);
    check(*make_cpu_backend(2, set));
  }
}

Floats draw_floats(int count, Random& random) {
  Floats values(count);
  for (float& value : values) value = static_cast<float>(2 * random.uniform() - 1);
  return values;
}

TEST(Experts, ARowGetsItsBestInAscendingIdAndTiesGoToTheLowest) {
  on_every_backend([](Backend& backend) {
    const Routed routed(backend, {0, 1, 1, 1, 5, /**/ 2, 2, 2, 2, 2}, 5, 3, RouterSoftmax::kOverChosen);
    EXPECT_THAT(routed.experts.values(), ElementsAre(1, 2, 4, 0, 1, 2));
  });
}

TEST(Experts, TheSoftmaxRunsOverTheChosenOrOverAll) {
  const Floats scores = {std::log(2.0F), 0, std::log(5.0F)};
  on_every_backend([&](Backend& backend) {
    EXPECT_THAT(Routed(backend, scores, 3, 2, RouterSoftmax::kOverChosen).weights.values(),
                ElementsAre(FloatEq(2.0F / 7), FloatEq(5.0F / 7)));
    EXPECT_THAT(Routed(backend, scores, 3, 2, RouterSoftmax::kOverAll).weights.values(),
                ElementsAre(FloatEq(2.0F / 8), FloatEq(5.0F / 8)));
  });
}

TEST(Experts, ScoresThatAreNotNumbersStillGiveValidIds) {
  on_every_backend([](Backend& backend) {
    const Routed routed(backend, Floats(4, std::numeric_limits<float>::quiet_NaN()), 4, 2, RouterSoftmax::kOverChosen);
    EXPECT_THAT(routed.experts.values(), ElementsAre(0, 1));
    EXPECT_TRUE(std::isnan(routed.weights.values()[0]));
  });
}

// Only in ascending order is the 1 lost, since 2^24 + 1 rounds to 2^24.
TEST(Experts, ARowAddsItsExpertsInAscendingIdAndThenTheResidual) {
  on_every_backend([](Backend& backend) {
    const Routed routed(backend, Floats(4), 4, 4, RouterSoftmax::kOverChosen);
    const Table terms(backend, {0x1p26F, 4, -0x1p26F, 8}, 1);
    const Table out(backend, {0.5F}, 1);
    backend.sum_experts(routed.routes(), terms.rows, out.rows, Write::kAdd);
    EXPECT_THAT(out.values(), ElementsAre(2.5F));
    backend.sum_experts(routed.routes(), terms.rows, out.rows, Write::kReplace);
    EXPECT_THAT(out.values(), ElementsAre(2.0F));
  });
}

// A last column of the output must stay as it was.
void expect_products_of_single_rows(Backend& backend, DType type) {
  constexpr int kExperts = 5;
  constexpr int kPerRow = 2;
  constexpr int kOutputs = 35;
  const int inputs = stored_block(type) > 1 ? 256 : 45;
  Random random(1);
  std::vector<std::unique_ptr<Matrix>> matrices(kExperts);
  for (auto& matrix : matrices) {
    const auto draw = [&] { return random.bits(); };
    matrix = backend.load(stored_block(type) > 1
                              ? MemoryTensor::random_blocks(type, {kOutputs, inputs}, 1, draw)
                              : MemoryTensor(type, {kOutputs, inputs}, draw_floats(kOutputs * inputs, random)),
                          type);
  }
  for (const int rows : {1, 3, 40}) {
    for (const int inputs_per_row : {1, kPerRow}) {
      const Routed routed(backend, draw_floats(rows * kExperts, random), kExperts, kPerRow, RouterSoftmax::kOverAll);
      const Table x(backend, draw_floats(rows * inputs_per_row * inputs, random), inputs);
      const Table grouped(backend, draw_floats(rows * kPerRow * (kOutputs + 1), random), kOutputs + 1);
      const Table single(backend, grouped.values(), kOutputs + 1);
      backend.multiply_experts(matrices, nullptr, routed.routes(), x.rows, grouped.rows.columns(0, kOutputs));
      const Floats ids = routed.experts.values();
      for (int choice = 0; choice < rows * kPerRow; ++choice) {
        backend.multiply(*matrices[static_cast<int>(ids[choice])], nullptr,
                         x.rows.from(choice * inputs_per_row / kPerRow).top(1),
                         single.rows.from(choice).top(1).columns(0, kOutputs), Write::kReplace);
      }
      EXPECT_TRUE(grouped.values() == single.values()) << dtype_name(type) << ", " << rows << " rows";
    }
  }
}

TEST(Experts, GroupedProductsEqualThoseOfSingleRowsInEveryType) {
  on_every_backend([](Backend& backend) {
    for (int type = 0; type < kDTypes; ++type) expect_products_of_single_rows(backend, DType{type});
  });
}

// The size of granite-3.1-1b-a400m.
ModelSize small_granite(std::optional<DType> format) {
  const ConfigValues config{"config.json",
                            {{"model_type", "granitemoe"},
                             {"vocab_size", 49155.0},
                             {"hidden_size", 1024.0},
                             {"intermediate_size", 512.0},
                             {"num_hidden_layers", 24.0},
                             {"num_attention_heads", 16.0},
                             {"num_key_value_heads", 8.0},
                             {"num_local_experts", 32.0},
                             {"num_experts_per_tok", 8.0},
                             {"tie_word_embeddings", true}}};
  Weights weights = Weights::assumed(DType::kBF16, format);
  const ModelWork work = shape_from_config(config, weights).work;
  return {work, weights.totals().parameters, weights.totals().bytes};
}

TEST(Experts, TheRouterIsNotQuantised) {
  const ModelSize model = small_granite(DType::kQ8_0);
  constexpr std::size_t kRouters = 24 * 32 * 1024;
  constexpr std::size_t kNorms = 49 * 1024;
  constexpr std::size_t kPadding = 29 * 1024;  // that fills the last panel of the 49,155 embeddings
  const std::size_t quantised = model.parameters - kRouters - kNorms + kPadding;
  EXPECT_EQ(model.weight_bytes, stored_bytes(DType::kQ8_0, quantised) + 2 * kRouters + 4 * kNorms);
}

// The ratios were measured on that model's own replies, by counting the experts that consecutive tokens chose.
TEST(Experts, TheRooflineFollowsTheBytesThatRealPassesRead) {
  const ModelSize model = small_granite({});
  const CostModel costs = ideal_costs(model, {.bandwidth = 1, .compute = 1e9});
  EXPECT_NEAR(costs.curve_at(1), 2 * 429e6, 2e6);
  for (const auto& [rows, ratio] : {std::pair{2, 1.37}, {4, 1.84}, {6, 2.14}, {8, 2.32}, {16, 2.69}, {32, 2.89}}) {
    EXPECT_NEAR(costs.curve_at(rows) / costs.curve_at(1), ratio, 0.05 * ratio) << rows;
  }
  EXPECT_LT(model.pass_bytes(128), model.weight_bytes);
}

struct RecordingModel final : Model {
  explicit RecordingModel(std::unique_ptr<Model> model) : inner(std::move(model)) {}

  const ModelShape& shape() const override { return inner->shape(); }
  Rows forward(const ForwardPass& pass) const override {
    passes.push_back(pass.batch.tokens);
    return inner->forward(pass);
  }

  std::unique_ptr<Model> inner;
  mutable std::vector<std::vector<Token>> passes;
};

TEST(Experts, TheTimerTakesConsecutiveTokensOfItsText) {
  const auto backend = make_cpu_backend(1);
  WeightTotals totals;
  const RecordingModel model(TinyModel{.family = "granitemoe"}.load(*backend, &totals));
  Runner runner(*backend, model, {.pages = 64});
  const FakeClock clock;
  const std::vector<Token> text = {11, 12, 13, 14, 15};
  PassTimer timer(*backend, runner, {model.shape().work, totals.parameters, totals.bytes}, 0, clock, text);
  timer.time_steps(std::array{2, 4});
  EXPECT_THAT(model.passes, ElementsAre(ElementsAre(11, 12), ElementsAre(13, 14, 15, 11)));

  // The cost of context is a difference between two passes, so both must touch the same experts.
  model.passes.clear();
  timer.time_context();
  ASSERT_EQ(model.passes.size(), 4);
  EXPECT_EQ(model.passes[0], model.passes[1]);
  EXPECT_EQ(model.passes[2], model.passes[3]);
}

}  // namespace
}  // namespace brinco::testing

// Models whose layers differ from each other, and the hidden states that a pass can copy out.
#include <gmock/gmock.h>

#include <cmath>
#include <numeric>

#include "backend/cpu/cpu_backend.h"
#include "base/fail.h"
#include "base/hash.h"
#include "core/scenes.h"
#include "model/families.h"
#include "model/loading.h"
#include "model/runner.h"

namespace brinco::testing {
namespace {

using Floats = std::vector<float>;
using States = std::vector<Floats>;  // one for each token

struct MixedLayer {
  AttentionSizes attention;
  int window;
  int feed_forward;
  bool gated;
  bool output_norms;
};

// The first and third have the same KV heads, but a window has a store of its own.
constexpr MixedLayer kMixedLayers[] = {{{4, 2, 6}, 0, 20, true, false},
                                       {{1, 1, 40}, 0, 100, false, true},
                                       {{6, 2, 6}, 5, 33, true, true},
                                       {{3, 3, 64}, 37, 7, false, false}};
constexpr int kMixedWidth = 24;
constexpr int kMixedVocab = 50;
constexpr int kMixedContext = 128;
constexpr float kMixedEpsilon = 1e-5F;

// The same name always gives the same values.
Floats named_values(const std::string& name, int outputs, int inputs) {
  Random random(std::accumulate(name.begin(), name.end(), std::uint64_t{0}, mix));
  Floats values(static_cast<std::size_t>(outputs) * inputs);
  for (float& value : values) value = static_cast<float>((random.uniform() - 0.5) * std::sqrt(12.0 / inputs));
  return values;
}

std::unique_ptr<Model> load_mixed_model(Backend& backend) {
  const auto matrix = [&](const std::string& name, int outputs, int inputs) {
    return backend.load(MemoryTensor(DType::kF32, {outputs, inputs}, named_values(name, outputs, inputs)), DType::kF32);
  };
  const auto linear = [&](const std::string& name, int outputs, int inputs) {
    Linear result{.inputs = inputs, .outputs = outputs};
    result.pieces.push_back({matrix(name, outputs, inputs)});
    return result;
  };
  const auto norm = [&](const std::string& name) {
    Norm result{.weight = backend.allocate(kMixedWidth), .width = kMixedWidth, .epsilon = kMixedEpsilon};
    backend.write(named_values(name, kMixedWidth, 1), *result.weight);
    return result;
  };
  TransformerSpec model{
      .width = kMixedWidth, .vocab = kMixedVocab, .context = kMixedContext, .cache_format = DType::kF32};
  model.embedding = matrix("embedding", kMixedVocab, kMixedWidth);
  for (const MixedLayer& layer : kMixedLayers) {
    const std::size_t i = model.decoder.layers.size();
    const AttentionSizes& sizes = layer.attention;
    SelfAttention::Spec attention{.sizes = sizes, .scale = sizes.usual_scale(), .window = layer.window};
    attention.rope = model.ropes.add(Rope({}, sizes.head_dim, kMixedContext));
    attention.qkv = linear(cat("qkv", i), sizes.qkv_width(), kMixedWidth);
    attention.output = linear(cat("output", i), kMixedWidth, sizes.query_width());
    DenseFeedForward::Spec dense{.activation = Activation::kRelu, .gated = layer.gated};
    dense.up = linear(cat("up", i), (layer.gated ? 2 : 1) * layer.feed_forward, kMixedWidth);
    dense.down = linear(cat("down", i), kMixedWidth, layer.feed_forward);
    Sublayer<Mixer> mixer{norm(cat("mixer in", i)), std::make_unique<SelfAttention>(std::move(attention))};
    Sublayer<FeedForward> mlp{norm(cat("mlp in", i)), std::make_unique<DenseFeedForward>(std::move(dense))};
    if (layer.output_norms) {
      mixer.output_norm = norm(cat("mixer out", i));
      mlp.output_norm = norm(cat("mlp out", i));
    }
    model.decoder.layers.emplace_back(std::move(mixer), std::move(mlp));
  }
  model.decoder.final_norm = norm("final");
  return make_transformer(std::move(model));
}

// The mixed model by its formulas, with no backend, cache or workspace.
namespace formula {

Floats multiply(const std::string& name, int outputs, const Floats& x) {
  const Floats weights = named_values(name, outputs, static_cast<int>(x.size()));
  Floats out(outputs);
  for (int i = 0; i < outputs; ++i) {
    out[i] = static_cast<float>(std::inner_product(x.begin(), x.end(), &weights[i * x.size()], 0.0));
  }
  return out;
}

Floats normalise(const std::string& name, Floats x) {
  const Floats weights = named_values(name, kMixedWidth, 1);
  const double rms = std::sqrt(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / kMixedWidth + kMixedEpsilon);
  for (int i = 0; i < kMixedWidth; ++i) x[i] = static_cast<float>(x[i] / rms * weights[i]);
  return x;
}

void rotate(Floats& qkv, const AttentionSizes& sizes, int position) {
  const int half = sizes.head_dim / 2;
  for (int first = 0; first < sizes.query_width() + sizes.key_width(); first += sizes.head_dim) {
    for (int i = 0; i < half; ++i) {
      const double angle = position * std::pow(10000.0, -1.0 * i / half);
      const double a = qkv[first + i];
      const double b = qkv[first + half + i];
      qkv[first + i] = static_cast<float>(a * std::cos(angle) - b * std::sin(angle));
      qkv[first + half + i] = static_cast<float>(b * std::cos(angle) + a * std::sin(angle));
    }
  }
}

// The query is that of the last token in `qkv`.
Floats attend(const States& qkv, const MixedLayer& layer) {
  const AttentionSizes& sizes = layer.attention;
  const auto seen =
      std::span(qkv).last(layer.window > 0 ? std::min<std::size_t>(layer.window, qkv.size()) : qkv.size());
  Floats out(sizes.query_width());
  for (int head = 0; head < sizes.heads; ++head) {
    const float* query = &qkv.back()[head * sizes.head_dim];
    const int key = sizes.query_width() + head / (sizes.heads / sizes.kv_heads) * sizes.head_dim;
    std::vector<double> sums(sizes.head_dim);
    double total = 0;
    for (const Floats& other : seen) {
      const double score = std::inner_product(query, query + sizes.head_dim, &other[key], 0.0);
      const double weight = std::exp(score / std::sqrt(sizes.head_dim));
      for (int i = 0; i < sizes.head_dim; ++i) sums[i] += weight * other[key + sizes.key_width() + i];
      total += weight;
    }
    for (int i = 0; i < sizes.head_dim; ++i) out[head * sizes.head_dim + i] = static_cast<float>(sums[i] / total);
  }
  return out;
}

void run_layer(int number, States& states) {
  const MixedLayer& layer = kMixedLayers[number];
  States qkv;
  for (Floats& x : states) {
    const auto add = [&](const char* norm, Floats update) {
      if (layer.output_norms) update = normalise(cat(norm, number), update);
      for (int i = 0; i < kMixedWidth; ++i) x[i] += update[i];
    };
    qkv.push_back(multiply(cat("qkv", number), layer.attention.qkv_width(), normalise(cat("mixer in", number), x)));
    rotate(qkv.back(), layer.attention, static_cast<int>(qkv.size()) - 1);
    add("mixer out", multiply(cat("output", number), kMixedWidth, attend(qkv, layer)));
    const int hidden = layer.feed_forward;
    Floats up = multiply(cat("up", number), (layer.gated ? 2 : 1) * hidden, normalise(cat("mlp in", number), x));
    for (int i = 0; i < hidden; ++i) up[i] = std::max(up[i], 0.0F) * (layer.gated ? up[hidden + i] : 1);
    up.resize(hidden);
    add("mlp out", multiply(cat("down", number), kMixedWidth, up));
  }
}

}  // namespace formula

struct Outputs {
  States logits;
  std::vector<States> taps;
  bool operator==(const Outputs&) const = default;
};

// Runs the tokens in passes of `chunk` rows. The last `outputs` rows of each pass get logits.
Outputs run_in_chunks(Backend& backend, const Model& model, const std::vector<Token>& tokens, int chunk, int outputs,
                      const std::vector<int>& taps) {
  Runner runner(backend, model, {.pages = 8});
  runner.set_taps(taps);
  KvSequence sequence(kMixedContext);
  runner.kv().open(sequence, {}, split_prompt(model.shape(), tokens).source);
  runner.encode(sequence);
  Outputs result{.taps = std::vector<States>(taps.size())};
  const auto keep = [](States& states, std::span<const float> row) { states.emplace_back(row.begin(), row.end()); };
  while (sequence.size() < std::ssize(tokens)) {
    const int rows = std::min(chunk, static_cast<int>(tokens.size()) - sequence.size());
    runner.kv().reserve(sequence, rows);
    runner.kv().add_trunk(sequence, std::span(tokens).subspan(sequence.size(), rows), outputs, runner.batch());
    runner.run();
    runner.kv().commit(sequence);
    for (int row = 0; row < std::min(rows, outputs); ++row) keep(result.logits, runner.logits(row));
    for (int tap = 0; tap < std::ssize(taps); ++tap) {
      for (int row = 0; row < rows; ++row) keep(result.taps[tap], runner.tap(tap, row));
    }
  }
  runner.kv().close(sequence);
  return result;
}

void expect_near(const States& actual, const States& expected, const std::string& what) {
  ASSERT_EQ(actual.size(), expected.size()) << what;
  for (std::size_t row = 0; row < actual.size(); ++row) {
    ASSERT_THAT(actual[row], ::testing::Pointwise(::testing::FloatNear(1e-3F), expected[row]))
        << what << ", row " << row;
  }
}

TEST(MixedLayers, LogitsAndTapsFollowTheFormulas) {
  const std::vector<Token> tokens = random_tokens(70, kMixedVocab, 1);
  const auto backend = make_reference_backend();
  const Outputs outputs =
      run_in_chunks(*backend, *load_mixed_model(*backend), tokens, 9, 9, {0, 1, 2, 3, kFinalStateTap});

  const Floats embedding = named_values("embedding", kMixedVocab, kMixedWidth);
  States states;
  for (const Token token : tokens) {
    states.emplace_back(embedding.begin() + token * kMixedWidth, embedding.begin() + (token + 1) * kMixedWidth);
  }
  for (int layer = 0; layer < std::ssize(kMixedLayers); ++layer) {
    formula::run_layer(layer, states);
    expect_near(outputs.taps[layer], states, cat("layer ", layer));
  }
  for (Floats& x : states) x = formula::normalise("final", x);
  expect_near(outputs.taps.back(), states, "the final state");
  for (Floats& x : states) x = formula::multiply("embedding", kMixedVocab, x);
  expect_near(outputs.logits, states, "logits");
}

TEST(MixedLayers, EveryInstructionSetEqualsTheReference) {
  const std::vector<Token> tokens = random_tokens(70, kMixedVocab, 2);
  const std::vector<int> taps = {2, kFinalStateTap, 0};
  const auto reference = make_reference_backend();
  const Outputs expected = run_in_chunks(*reference, *load_mixed_model(*reference), tokens, 1, 1, taps);
  for (const std::string& instruction_set : supported_instruction_sets()) {
    const auto cpu = make_cpu_backend(2, instruction_set);
    const auto model = load_mixed_model(*cpu);
    for (const int chunk : {1, 13, 70}) {
      EXPECT_TRUE(run_in_chunks(*cpu, *model, tokens, chunk, chunk, taps) == expected) << instruction_set << chunk;
    }
  }
}

// Accepting a guess off the first branch, and reusing part of a page, both move slots in every store.
TEST(MixedLayers, AcceptedGuessesAndCachedPrefixesReachEveryCacheGroup) {
  const std::vector<Token> tokens = random_tokens(42, kMixedVocab, 3);
  const auto backend = make_cpu_backend(1);
  const auto model = load_mixed_model(*backend);
  const Floats expected = run_in_chunks(*backend, *model, tokens, 42, 1, {}).logits.back();

  Runner runner(*backend, *model, {.pages = 8, .idle_pages = 8});
  KvCache& cache = runner.kv();
  KvSequence first(kMixedContext);
  runner.read(first, std::span(tokens).first(40));
  cache.add_guess(first, (tokens[40] + 1) % kMixedVocab, KvCache::kAfterTrunk, false, runner.batch());
  const int accepted = cache.add_guess(first, tokens[40], KvCache::kAfterTrunk, false, runner.batch());
  runner.run();
  cache.commit(first, accepted);
  cache.close(first);

  KvSequence second(kMixedContext);
  cache.open(second, tokens);
  ASSERT_EQ(second.size(), 41);
  cache.add_trunk(second, std::span(tokens).last(1), 1, runner.batch());
  runner.run();
  EXPECT_THAT(runner.logits(0), ::testing::ElementsAreArray(expected));
  cache.close(second);
}

TEST(MixedLayers, WorkAndCacheAreSummedOverTheParts) {
  const auto backend = make_reference_backend();
  const ModelShape shape = load_mixed_model(*backend)->shape();
  constexpr int kAttentionColumns = (48 + 24) + (120 + 40) + (60 + 36) + (576 + 192);
  constexpr int kFeedForwardColumns = 3 * 20 + 2 * 100 + 3 * 33 + 2 * 7;
  EXPECT_EQ(shape.work.head_parameters, kMixedWidth * kMixedVocab);
  EXPECT_EQ(shape.work.row_parameters, kMixedWidth * (kAttentionColumns + kFeedForwardColumns + kMixedVocab));
  EXPECT_EQ(shape.work.skipped_parameters, kMixedWidth * (192 + 2 * 7 + kMixedVocab));
  EXPECT_EQ(shape.work.encoder_parameters, 0);
  EXPECT_EQ(shape.work.attention_operations, 4 * (24 + 40 + 36 + 192));
  // Keys and values in F32, with each head padded to a multiple of 32.
  EXPECT_EQ(shape.work.cache_bytes_per_token, 2U * 4 * (2 * 32 + 64 + 2 * 32 + 3 * 64));
  EXPECT_EQ(shape.cache.groups().size(), 4U);
  EXPECT_EQ(shape.cache.placement().stores.size(), 4U);
}

TEST(Taps, CoverRowsWithoutLogitsAndChangeNoLogitInAnyFamily) {
  const auto reference = make_reference_backend();
  const auto cpu = make_cpu_backend(2);
  Random random(4);
  for (const Family& family : families()) {
    TinyModel tiny = TinyModel::random(family.model_type, random);
    tiny.shape.layers = 3;
    SCOPED_TRACE(tiny.describe());
    const std::vector<Token> tokens = random_tokens(40, tiny.shape.vocab, 5);
    const auto model = tiny.load(*cpu);
    const States untapped = run_in_chunks(*cpu, *model, tokens, 7, 2, {}).logits;
    // Only the first choice lets the last layer drop rows.
    for (const std::vector<int>& taps : std::vector<std::vector<int>>{{1, 0}, {2}, {kFinalStateTap}}) {
      const Outputs expected = run_in_chunks(*reference, *tiny.load(*reference), tokens, 1, 1, taps);
      const Outputs tapped = run_in_chunks(*cpu, *model, tokens, 7, 2, taps);
      EXPECT_TRUE(tapped.taps == expected.taps);
      EXPECT_TRUE(tapped.logits == untapped);
      EXPECT_TRUE(run_in_chunks(*cpu, *model, tokens, 33, 0, taps).taps == expected.taps);
    }
  }
}

TEST(Taps, MustNameALayerOfTheModel) {
  const auto backend = make_reference_backend();
  const auto model = load_mixed_model(*backend);
  Runner runner(*backend, *model, {.pages = 1});
  EXPECT_THROW(runner.set_taps(std::vector{4}), Error);
  EXPECT_THROW(runner.set_taps(std::vector{0, -2}), Error);
}

}  // namespace
}  // namespace brinco::testing

// What models say of themselves: their cache groups, their work, and their sizes from a config alone.
#include <gmock/gmock.h>

#include "base/fail.h"
#include "model/families.h"
#include "support/tiny_model.h"

namespace brinco::testing {
namespace {

using ::testing::AllOf;
using ::testing::ElementsAre;
using ::testing::Field;

auto group_is(CacheKind kind, int layers, int window = 0) {
  return AllOf(Field(&CacheGroup::kind, kind), Field(&CacheGroup::layers, layers), Field(&CacheGroup::window, window));
}

ModelShape shape_without_tensors(const ConfigValues& config) {
  Weights weights = Weights::assumed(DType::kF32, {});
  return shape_from_config(config, weights);
}

TEST(CacheGroups, GemmaDeclaresItsWindowLayersApart) {
  TinyModel gemma{.family = "gemma3_text", .window = 8};
  gemma.shape.layers = 5;
  const CacheLayout cache = shape_without_tensors(gemma.config()).cache;
  EXPECT_THAT(cache.groups(), ElementsAre(group_is(CacheKind::kWindow, 3, 8), group_is(CacheKind::kAllPositions, 2)));
  EXPECT_EQ(cache.bytes_per_token(), cache.groups()[1].bytes_per_token());
  EXPECT_EQ(cache.bytes_per_sequence(), cache.groups()[0].bytes_per_token() * 4 * kPageTokens);
  EXPECT_EQ(cache.pages_for_context(2 * kPageTokens), 2);
}

TEST(CacheGroups, T5sSourceAndEncoderTakeNoMemoryBeyondTheDecodersPages) {
  ModelShape shape = shape_without_tensors(TinyModel{.family = "t5", .seed = 2}.config());
  ASSERT_EQ(shape.encoder_layers, 3);
  EXPECT_THAT(shape.cache.groups(),
              ElementsAre(group_is(CacheKind::kAllPositions, 2), group_is(CacheKind::kSource, 2)));
  EXPECT_EQ(shape.cache.pages_for_context(2 * kPageTokens), 3);
  constexpr std::size_t kValuesPerToken = std::size_t{2} * 2 * 4 * 32;  // keys and values, layers, heads, padded size
  EXPECT_EQ(shape.work.cache_bytes_per_token, kValuesPerToken * 4);
  shape.set_cache_format(DType::kF16);
  EXPECT_EQ(shape.work.cache_bytes_per_token, kValuesPerToken * 2);
}

TEST(CacheGroups, ShareAStoreOnlyIfTheirHeadsFormatsAndPagesMatch) {
  CacheLayout cache;
  const CacheGroup full{.kv_heads = 2, .head_dim = 32};
  cache.add_layer(full);
  cache.add_layer({.kind = CacheKind::kWindow, .kv_heads = 2, .head_dim = 32, .window = 4});
  EXPECT_EQ(cache.add_layer(full).layer, 1);
  cache.add_layer({.kv_heads = 2, .head_dim = 32, .format = DType::kF32});
  cache.add_layer({.kind = CacheKind::kSource, .kv_heads = 1, .head_dim = 32});
  std::vector<std::pair<int, int>> places;
  for (const auto [store, first_layer] : cache.placement().groups) places.emplace_back(store, first_layer);
  EXPECT_EQ(places, (decltype(places){{0, 0}, {1, 0}, {2, 0}, {3, 0}}));
  EXPECT_EQ(cache.bytes_per_token(), 2U * 256 + 512 + 128);
}

TEST(ModelWork, CountsT5sCrossAttentionKeysWithTheEncoder) {
  const ModelWork work = shape_without_tensors(TinyModel{.family = "t5", .seed = 2}.config()).work;
  constexpr int kProjection = 40 * 48;
  constexpr int kFeedForward = 2 * 40 * 50;
  EXPECT_EQ(work.row_parameters, 2 * (6 * kProjection + kFeedForward) + 40 * 67);
  EXPECT_EQ(work.encoder_parameters, 3 * (4 * kProjection + kFeedForward) + 2 * 2 * kProjection);
  EXPECT_EQ(work.attention_operations, 2 * 4 * 48);
}

TEST(ConfigOnly, CountsWhatLoadingCountsInEveryFamily) {
  Random random(1);
  for (const Family& family : families()) {
    TinyModel tiny = TinyModel::random(family.model_type, random);
    tiny.stored = DType::kBF16;
    tiny.format = DType::kQ8_0;
    SCOPED_TRACE(tiny.describe());
    WeightTotals loaded;
    const auto backend = make_reference_backend();
    const ModelWork work = tiny.load(*backend, &loaded)->shape().work;
    // The tiny Gemma stores a head of its own, which only its tensors reveal.
    ConfigValues config = tiny.config();
    if (tiny.family.starts_with("gemma3")) config.values["tie_word_embeddings"] = false;
    Weights assumed = Weights::assumed(tiny.stored, tiny.format);
    const ModelShape shape = shape_from_config(config, assumed);
    EXPECT_EQ(assumed.totals().parameters, loaded.parameters);
    EXPECT_EQ(assumed.totals().bytes, loaded.bytes);
    EXPECT_EQ(shape.work.row_parameters, work.row_parameters);
    EXPECT_EQ(shape.work.cache_bytes_per_token, work.cache_bytes_per_token);
  }
}

TEST(ConfigOnly, IgnoresUnsupportedOptionsThatChangeNoSize) {
  ConfigValues config = TinyModel().config();
  const double parameters = shape_without_tensors(config).work.row_parameters;
  config.values.insert(
      {{"quantization_config.quant_method", "awq"}, {"rope_scaling.type", "dynamic"}, {"hidden_act", "gelu"}});
  EXPECT_EQ(shape_without_tensors(config).work.row_parameters, parameters);
}

TEST(ConfigOnly, ReadsAnUnknownDenseTypeAsALlamaAndRefusesExperts) {
  ConfigValues config{
      "config.json",
      {{"model_type", "other"}, {"n_layer", 3.0}, {"n_embd", 64.0}, {"n_head", 2.0}, {"vocab_size", 100.0}}};
  const ModelShape shape = shape_without_tensors(config);
  EXPECT_EQ(shape.context, 4096);
  EXPECT_EQ(shape.work.row_parameters, 3 * (4 * 64 * 64 + 3 * 64 * 256) + 64 * 100);

  const auto expect_refusal = [&](const std::string& key, double value) {
    ConfigValues changed = config;
    changed.values[key] = value;
    EXPECT_THAT([&] { shape_without_tensors(changed); },
                ::testing::ThrowsMessage<Error>(::testing::HasSubstr("config.json: " + key)));
  };
  expect_refusal("num_experts", 8);
  expect_refusal("n_layer", 5000);
}

}  // namespace
}  // namespace brinco::testing

// The cost of a pass by token count on random weights of a real model's shape, so that it needs no download.
//
// Usage: shape_curve [--cuda] tiny|135m|0.5b|1.7b|8b TYPE [DEPTH [ROUNDS]]. TYPE is bf16 or a quantised type, such as
// q8_0 or iq2_xs. BRINCO_ISA forces an instruction set.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <exception>
#include <map>
#include <vector>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/device.h"
#include "backend/stored_block.h"
#include "base/fail.h"
#include "base/hash.h"
#include "base/system.h"
#include "cost/pass_timer.h"
#include "model/families.h"

namespace brinco {
namespace {

struct LlamaShape {
  int layers;
  int width;
  int feed_forward;
  int heads;
  int kv_heads;
  int head_dim;
  int vocab;
  int context;
};

class RandomTensor final : public Tensor {
 public:
  void read(std::size_t first, std::size_t count, void* out) const override {
    if (is_quantised(type)) return fill_blocks(first, stored_bytes(type, count), static_cast<std::uint8_t*>(out));
    fill_floats(first, count, static_cast<std::uint16_t*>(out));
  }

 private:
  // Random bytes, with scales so small that no weight exceeds 1/32.
  void fill_blocks(std::size_t first, std::size_t bytes, std::uint8_t* out) const {
    for (std::size_t at = 0; at < bytes; at += 8) {
      const std::uint64_t bits = mix(shape[0], first + at);
      std::memcpy(out + at, &bits, std::min<std::size_t>(8, bytes - at));
    }
    constexpr std::uint16_t kScales[] = {118, 118};  // as F16 values, or as MXFP4's exponent
    for (std::size_t at = scale_place(type); at < bytes; at += stored_bytes(type, stored_block(type))) {
      std::memcpy(out + at, kScales, format_of(type).scale_bytes());
    }
  }

  // BF16 values of either sign between 1/128 and 1/32.
  void fill_floats(std::size_t first, std::size_t count, std::uint16_t* values) const {
    std::uint64_t bits = 0;
    for (std::size_t i = 0; i < count; ++i, bits >>= 16) {
      if (i % 4 == 0) bits = mix(shape[0], first + i);
      values[i] = (bits & 0x80ff) | 0x3c00;
    }
  }
};

class RandomLlama final : public TensorStore {
 public:
  RandomLlama(const LlamaShape& shape, DType stored) {
    const int queries = shape.heads * shape.head_dim;
    const int keys = shape.kv_heads * shape.head_dim;
    const std::map<std::string, std::vector<std::int64_t>> shapes = {
        {"embed_tokens.weight", {shape.vocab, shape.width}},
        {"layernorm.weight", {shape.width}},
        {"model.norm.weight", {shape.width}},
        {"q_proj.weight", {queries, shape.width}},
        {"k_proj.weight", {keys, shape.width}},
        {"v_proj.weight", {keys, shape.width}},
        {"o_proj.weight", {shape.width, queries}},
        {"gate_proj.weight", {shape.feed_forward, shape.width}},
        {"up_proj.weight", {shape.feed_forward, shape.width}},
        {"down_proj.weight", {shape.width, shape.feed_forward}}};
    for (const auto& [ending, sizes] : shapes) {
      const DType type = sizes.size() == 1 ? DType::kBF16 : stored;
      if (sizes.back() % stored_block(type) != 0) {
        fail("this shape has rows of ", sizes.back(), " values, which are not whole blocks of ", dtype_name(type));
      }
      tensors_[ending].type = type;
      tensors_[ending].shape = sizes;
    }
  }

  const Tensor* find(const std::string& name) const override {
    const auto found = std::ranges::find_if(tensors_, [&](const auto& entry) { return name.ends_with(entry.first); });
    return found == tensors_.end() ? nullptr : &found->second;
  }
  std::string origin() const override { return "the random model"; }

 private:
  std::map<std::string, RandomTensor> tensors_;
};

ConfigValues config_of(const LlamaShape& shape) {
  return {"the random model",
          {{"model_type", std::string("llama")},
           {"tie_word_embeddings", true},
           {"num_hidden_layers", 1.0 * shape.layers},
           {"hidden_size", 1.0 * shape.width},
           {"intermediate_size", 1.0 * shape.feed_forward},
           {"num_attention_heads", 1.0 * shape.heads},
           {"num_key_value_heads", 1.0 * shape.kv_heads},
           {"vocab_size", 1.0 * shape.vocab},
           {"max_position_embeddings", 1.0 * shape.context}}};
}

std::unique_ptr<Backend> open_backend(bool on_gpu) {
  if (!on_gpu) return make_cpu_backend(usable_cores(), environment("BRINCO_ISA"));
  auto gpu = cuda::open_gpu();
  std::printf("peak bandwidth %.0f GB/s\n", gpu->peak_bandwidth() / 1e9);
  return make_cuda_backend(std::move(gpu), usable_cores());
}

void measure(bool on_gpu, const LlamaShape& shape, DType format, int depth, int rounds) {
  const auto backend = open_backend(on_gpu);
  const RandomLlama store(shape, format == DType::kQ8_0 || format == DType::kQ4_0 ? DType::kBF16 : format);
  Weights weights(store, backend.get(), format);
  const auto model = load_model(config_of(shape), weights);
  Runner runner(*backend, *model, {.pages = ceil_div(depth, kPageTokens) + 8});
  const SteadyClock clock;
  const ModelSize size{runner.shape().work, weights.totals().parameters, weights.totals().bytes};
  const PassTimer::Curves curves = PassTimer(*backend, runner, size, depth, clock).time_chains(shape.context, rounds);
  std::printf("%s, %.0f MB of weights, %.0f MB of keys and values\n", backend->name().c_str(),
              static_cast<double>(weights.totals().bytes) / 1e6,
              static_cast<double>(runner.shape().cache.bytes_per_token()) * depth / 1e6);
  const auto print = [&](int context, const std::map<int, double>& curve) {
    std::printf("%s at depth %d, tokens:ms", dtype_name(format), context);
    for (const auto& [tokens, seconds] : curve) std::printf(" %d:%.3f", tokens, 1e3 * seconds);
    std::puts("");
  };
  print(depth, curves.deep);
  if (depth > 0) print(0, curves.empty);
}

}  // namespace
}  // namespace brinco

int main(int argc, char** argv) try {
  using brinco::DType;
  const bool on_gpu = argc > 1 && std::string(argv[1]) == "--cuda";
  if (on_gpu) --argc, ++argv;
  const std::map<std::string, brinco::LlamaShape> shapes = {{"tiny", {2, 256, 512, 4, 2, 64, 1024, 8192}},
                                                            {"135m", {30, 576, 1536, 9, 3, 64, 49152, 8192}},
                                                            {"0.5b", {24, 1024, 2816, 16, 16, 64, 151936, 8192}},
                                                            {"1.7b", {24, 2048, 8192, 32, 32, 64, 49152, 8192}},
                                                            {"8b", {32, 4096, 14336, 32, 8, 128, 128256, 8192}}};
  std::map<std::string, DType> formats = {{"bf16", DType::kBF16}};
  for (int number = 0; number < brinco::kDTypes; ++number) {
    if (is_quantised(DType{number})) formats[dtype_name(DType{number})] = DType{number};
  }
  const int depth = argc > 3 ? std::stoi(argv[3]) : 0;
  const int rounds = argc > 4 ? std::stoi(argv[4]) : 7;
  if (argc < 3 || !shapes.contains(argv[1]) || !formats.contains(argv[2]) || depth < 0 || depth > 8000 || rounds < 1) {
    std::fputs("usage: shape_curve [--cuda] tiny|135m|0.5b|1.7b|8b TYPE [DEPTH up to 8000 [ROUNDS]]\ntypes:", stderr);
    for (const auto& format : formats) std::fprintf(stderr, " %s", format.first.c_str());
    std::fputs("\n", stderr);
    return 2;
  }
  brinco::measure(on_gpu, shapes.at(argv[1]), formats.at(argv[2]), depth, rounds);
  return 0;
} catch (const std::exception& error) {
  std::fprintf(stderr, "shape_curve: %s\n", error.what());
  return 1;
}

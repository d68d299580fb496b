// The fixture for tests of the public API: a folder with a tiny model, and options that load it.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "base/fail.h"
#include "brinco/engine.h"
#include "formats/folder.h"
#include "support/random.h"
#include "support/refused_field.h"

namespace brinco {

// So long that a reply without a limit is always still running when a test ends it.
inline constexpr int kContext = 100000;

// A Llama of one layer, width 16 and 27 tokens.
inline std::string safetensors(std::uint64_t seed) {
  testing::Random random(seed);
  std::string header;
  std::vector<float> values;
  const auto add = [&](const std::string& name, int rows) {
    const std::size_t first = values.size();
    for (int i = 0; i < std::max(rows, 1) * 16; ++i) {
      values.push_back(static_cast<float>(random.uniform()) + (rows == 0 ? 0.5F : -0.5F));
    }
    header += cat(header.empty() ? "{\"" : ",\"", name, R"(.weight":{"dtype":"F32","shape":[)",
                  rows == 0 ? "" : cat(rows, ","), R"(16],"data_offsets":[)", 4 * first, ",", 4 * values.size(), "]}");
  };
  add("model.embed_tokens", 27);
  add("lm_head", 27);
  for (const char* norm : {"norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"}) {
    add(cat("model.", norm), 0);
  }
  for (const char* linear :
       {"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"}) {
    add(cat("model.layers.0.", linear, "_proj"), 16);
  }
  header += "}";
  const std::uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), 8) + header +
         std::string(reinterpret_cast<const char*>(values.data()), 4 * values.size());
}

class Api : public Folder {
 protected:
  void SetUp() override {
    Folder::SetUp();
    ::setenv("BRINCO_CACHE", (folder / "cache").c_str(), 1);
    write_model("target", 26);
    options.model = (folder / "target").string();
    options.threads = 2;
  }

  // Its tokens are the letters and "</s>".
  void write_model(const std::string& name, Token eos) const {
    write(name + "/config.json", cat(R"({"model_type": "llama", "vocab_size": 27, "num_hidden_layers": 1,
        "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "max_position_embeddings": )",
                                     kContext, R"(, "eos_token_id": )", eos, "}"));
    std::string letters;
    for (int id = 0; id < 26; ++id) letters += cat(id == 0 ? "\"" : ",\"", static_cast<char>('a' + id), "\":", id);
    write(name + "/tokenizer.json", R"({"model": {"type": "BPE", "merges": [], "vocab": {)" + letters + R"(}},
        "added_tokens": [{"id": 26, "content": "</s>", "special": true}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"}})");
    write(name + "/model.safetensors", safetensors(1));
  }

  static Request sampled(std::optional<std::uint64_t> seed, std::optional<int> max_tokens = 40) {
    return {.prompt = std::string("abcabc"),
            .sampling = {.temperature = 1.5F, .seed = seed},
            .max_tokens = max_tokens,
            .ignore_eos = true};
  }
  static Request endless() { return sampled(1, std::nullopt); }

  EngineOptions options;
};

}  // namespace brinco

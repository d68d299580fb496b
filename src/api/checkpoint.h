// A model's files: its configuration, tensors, tokenizer and chat template.
#pragma once

#include <filesystem>
#include <memory>
#include <string>
#include <vector>

#include "base/config_values.h"
#include "base/tensor.h"
#include "base/vocabulary.h"
#include "brinco/engine.h"

namespace brinco {

// Immutable once open, so thread-safe.
class Checkpoint {
 public:
  // kText does not open the weights, and downloads them only as part of a GGUF file.
  enum class Need { kText, kWeights };

  // `name` is a folder, a GGUF file or a hub name, which is downloaded unless it is cached.
  Checkpoint(const std::string& name, Need need, const DownloadProgress& on_download);
  ~Checkpoint();

  const std::filesystem::path& folder() const;  // or the GGUF file
  const ConfigValues& config() const;           // of a GGUF file with Need::kText, only the type and the main sizes
  const TensorStore& tensors() const;           // only with Need::kWeights
  const Vocabulary& vocabulary() const;

  // Every id that ends a reply: those of config.json and generation_config.json, and the tokenizer's eos_token; or
  // those of a GGUF file.
  const std::vector<Token>& eos() const;

  // What generation_config.json asks for if it sets do_sample; otherwise nothing is set.
  const Sampling& default_sampling() const;

  bool has_chat_template() const;

  // The text that the chat template makes of `chat`, ready for the assistant's turn.
  std::string render(const Chat& chat) const;

  // As Prompt describes. Rendered messages get no special tokens but the template's own, and the BOS that a GGUF file
  // asks for if the template has none.
  std::vector<Token> encode(const Prompt& prompt) const;

  // Text with no special tokens added.
  std::vector<Token> encode_fragment(const std::string& text) const;

 private:
  std::vector<Token> encode_rendered(const std::string& text) const;

  struct Parts;
  std::unique_ptr<Parts> parts_;
};

}  // namespace brinco

#include "api/checkpoint.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <optional>

#include "base/fail.h"
#include "formats/config.h"
#include "formats/gguf/model.h"
#include "formats/hub.h"
#include "formats/safetensors.h"
#include "options/option.h"
#include "text/template/chat_template.h"
#include "text/tokenizer/read_gguf.h"
#include "text/tokenizer/tokenizer.h"

namespace brinco {
namespace {

namespace fs = std::filesystem;

ConfigValues read_optional_config(const fs::path& file) {
  std::error_code absent;
  return fs::exists(fs::symlink_status(file, absent)) ? read_config(file) : ConfigValues{};
}

int whole_number(const ConfigValues& config, const std::string& key) {
  const double value = config.number(key);
  if (std::abs(value) > std::numeric_limits<int>::max() || value != std::floor(value)) {
    config.refuse(key, cat("must be a whole number, not ", value));
  }
  return static_cast<int>(value);
}

std::vector<Token> read_eos(const fs::path& folder, const ConfigValues& model, const ConfigValues& generation,
                            const Tokenizer& tokenizer) {
  std::vector<Token> ids;
  const auto add = [&](Token id) {
    // Some configurations write -1 for none.
    if (id >= 0 && std::find(ids.begin(), ids.end(), id) == ids.end()) ids.push_back(id);
  };
  for (const ConfigValues* config : {&model, &generation}) {
    if (config->has("eos_token_id")) add(whole_number(*config, "eos_token_id"));
    for (int i = 0; config->values.contains(cat("eos_token_id.", i)); ++i) {
      add(whole_number(*config, cat("eos_token_id.", i)));
    }
  }
  for (const char* file : {"tokenizer_config.json", "special_tokens_map.json"}) {
    const ConfigValues config = read_optional_config(folder / file);
    const std::string piece = config.text("eos_token", config.text("eos_token.content", ""));
    if (piece.empty()) continue;
    if (const std::optional<Token> id = tokenizer.find(piece)) add(*id);
    break;
  }
  return ids;
}

// A model may set the sampling options whose members are optional numbers. It has no say in the seed.
Sampling read_sampling(const ConfigValues& config) {
  if (!config.flag("do_sample", false)) return {};
  Request defaults;
  defaults.sampling.temperature = 1;  // Left unset, it would mean greedy decoding, which do_sample rules out.
  for (const options::Option& option : options::table()) {
    if (option.group != options::Group::kSampling || !config.has(option.name)) continue;
    const options::Member member = option.member(defaults);
    if (auto* const* count = std::get_if<std::optional<int>*>(&member)) {
      **count = std::max(0, whole_number(config, option.name));  // -1 turns a limit off, as 0 does
    } else if (auto* const* number = std::get_if<std::optional<float>*>(&member)) {
      const double value = config.number(option.name);
      if (std::abs(value) > std::numeric_limits<float>::max() || !option.range.contains(static_cast<float>(value))) {
        config.refuse(option.name, cat("must be ", option.range.text(), ", not ", value));
      }
      **number = static_cast<float>(value);
    }
  }
  return defaults.sampling;
}

std::optional<ChatTemplate> read_chat_template(const gguf::Metadata& metadata, ChatTemplate::SpecialTokens tokens) {
  const std::string key = "tokenizer.chat_template";
  std::string source = metadata.text(key, "");
  if (source.empty()) return {};
  // llama.cpp also accepts the name of one of its built-in formats here. As Jinja, that would render as plain text.
  if (source.find('{') == std::string::npos) source = "{{ raise_exception('this is not a Jinja template') }}";
  ChatTemplate result(source, cat(metadata.origin, ": ", key), std::move(tokens));
  if (const std::string tools = key + ".tool_use"; metadata.has(tools)) {
    result.add("tool_use", metadata.text(tools), cat(metadata.origin, ": ", tools));
  }
  return result;
}

}  // namespace

struct Checkpoint::Parts {
  void open_folder(Need need);
  void open_gguf(Need need);

  fs::path folder;
  ConfigValues config;
  std::unique_ptr<TensorStore> tensors;
  std::unique_ptr<Tokenizer> tokenizer;
  std::optional<ChatTemplate> chat_template;
  std::vector<Token> eos;
  Sampling sampling;
  std::optional<Token> chat_bos;  // prepended to a conversation unless its template starts with it
};

void Checkpoint::Parts::open_folder(Need need) {
  // Open the weights first: for a folder in another format, their error is more helpful than "no config.json".
  if (need == Need::kWeights) tensors = open_safetensors(folder);
  config = read_config(folder / "config.json");
  tokenizer = Tokenizer::load(folder);
  const ConfigValues generation = read_optional_config(folder / "generation_config.json");
  eos = read_eos(folder, config, generation, *tokenizer);
  sampling = read_sampling(generation);
  chat_template = ChatTemplate::load(folder);
}

void Checkpoint::Parts::open_gguf(Need need) {
  gguf::Model model = gguf::open_model(folder, need == Need::kWeights);
  text::GgufTokenizer inside = text::read_gguf(model.metadata);
  config = std::move(model.config);
  tensors = std::move(model.tensors);
  tokenizer = std::move(inside.tokenizer);
  eos = std::move(inside.eos);
  sampling = read_sampling(model.generation);
  chat_template = read_chat_template(model.metadata, std::move(inside.by_role));
  chat_bos = inside.bos;  // llama.cpp adds it, so some publishers take it out of the template.
}

Checkpoint::Checkpoint(const std::string& name, Need need, const DownloadProgress& on_download)
    : parts_(std::make_unique<Parts>()) {
  parts_->folder = locate_model(name, need == Need::kWeights ? ModelFiles::kAll : ModelFiles::kText, on_download);
  if (std::error_code unknown; fs::is_directory(parts_->folder, unknown)) {
    parts_->open_folder(need);
  } else {
    parts_->open_gguf(need);
  }
}

Checkpoint::~Checkpoint() = default;

const fs::path& Checkpoint::folder() const { return parts_->folder; }

const ConfigValues& Checkpoint::config() const { return parts_->config; }

const TensorStore& Checkpoint::tensors() const {
  if (!parts_->tensors) fail(folder().string(), ": opened without its weights");
  return *parts_->tensors;
}

const Vocabulary& Checkpoint::vocabulary() const { return *parts_->tokenizer; }

const std::vector<Token>& Checkpoint::eos() const { return parts_->eos; }

const Sampling& Checkpoint::default_sampling() const { return parts_->sampling; }

bool Checkpoint::has_chat_template() const { return parts_->chat_template.has_value(); }

std::string Checkpoint::render(const Chat& chat) const {
  if (!parts_->chat_template) throw InvalidArgument("prompt", cat(folder().string(), " has no chat template"));
  return parts_->chat_template->render(chat);
}

std::vector<Token> Checkpoint::encode(const Prompt& prompt) const {
  if (const auto* text = std::get_if<std::string>(&prompt)) return parts_->tokenizer->encode(*text, true);
  if (const auto* messages = std::get_if<std::vector<Message>>(&prompt)) return encode_rendered(render({*messages}));
  if (const auto* chat = std::get_if<Chat>(&prompt)) return encode_rendered(render(*chat));
  return std::get<std::vector<Token>>(prompt);
}

std::vector<Token> Checkpoint::encode_rendered(const std::string& text) const {
  std::vector<Token> ids = encode_fragment(text);
  if (const std::optional<Token> bos = parts_->chat_bos; bos && (ids.empty() || ids[0] != *bos)) {
    ids.insert(ids.begin(), *bos);
  }
  return ids;
}

std::vector<Token> Checkpoint::encode_fragment(const std::string& text) const {
  return parts_->tokenizer->encode(text, false);
}

}  // namespace brinco

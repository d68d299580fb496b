#include <algorithm>
#include <array>
#include <charconv>
#include <map>
#include <set>
#include <utility>

#include "base/file.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/readers.h"

namespace brinco::text {
namespace {

namespace fs = std::filesystem;

constexpr std::size_t kMaxMergesBytes = std::size_t{128} << 20;
constexpr std::string_view kEndOfText = "<|endoftext|>";
constexpr std::string_view kQwen2Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// In the order in which transformers gives them ids.
constexpr std::array<std::string_view, 7> kRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                    "pad_token", "cls_token", "mask_token"};

// tokenizer_config.json, and the two older files that count only when it has no added_tokens_decoder.
class Settings {
 public:
  explicit Settings(const fs::path& folder)
      : config_(JsonField::read_if_present(folder / "tokenizer_config.json")),
        listed_(config_["added_tokens_decoder"]),
        older_roles_(listed_.is_null() ? JsonField::read_if_present(folder / "special_tokens_map.json") : config_),
        older_listed_(listed_.is_null() ? JsonField::read_if_present(folder / "added_tokens.json") : listed_) {
    if (config_["split_special_tokens"].flag(false)) config_["split_special_tokens"].refuse("not supported");
  }

  JsonField operator[](std::string_view key) const {
    return older_roles_[key].is_null() ? config_[key] : older_roles_[key];
  }

  // The token for a role such as eos_token, given as a string or an object.
  static AddedToken special_token(const JsonField& field) {
    AddedToken token = field.is_string() ? AddedToken{std::string(field.string())} : read_added_token(field, true);
    token.special = true;
    return token;
  }

  // With `plain_roles`, a token that has a role loses its options.
  void add_tokens(Tokenizer::Parts& parts, bool plain_roles) const {
    const std::vector<JsonField> named = named_tokens();
    std::set<std::string> names;
    for (const JsonField& field : named) names.insert(special_token(field).content);
    const auto add = [&](const JsonField& field, const AddedToken& token) {
      field.blame([&] { parts.added.add(token, parts.model->pieces()); });
    };

    for (const auto& [id, entry] : listed_tokens()) {
      const auto& [key, field] = entry;
      if (!listed_.is_null()) {
        AddedToken token = read_added_token(field, false);
        if (!parts.added.pieces().find(token.content)) token.special |= names.contains(token.content);
        add(field, token);
      } else if (!parts.added.pieces().find(key)) {
        const bool special = names.contains(key);
        add(field, {.content = key, .special = special, .normalized = !special});
      }
    }
    for (const JsonField& field : named) {
      const AddedToken token = special_token(field);
      if (plain_roles) {
        add(field, {.content = token.content, .special = true});
      } else if (!parts.added.pieces().find(token.content)) {
        add(field, token);
      }
    }
  }

 private:
  // By id, the keys and values of added_tokens_decoder or of added_tokens.json.
  std::multimap<Token, std::pair<std::string, JsonField>> listed_tokens() const {
    std::multimap<Token, std::pair<std::string, JsonField>> tokens;
    older_listed_.for_members([&](std::string_view key, const JsonField& field) {
      tokens.insert(
          {listed_.is_null() ? field.whole_number(kMaxTokenId) : parse_id(key, field), {std::string(key), field}});
    });
    return tokens;
  }

  static Token parse_id(std::string_view key, const JsonField& field) {
    Token id = -1;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, id).ptr != end || id < 0 || id > kMaxTokenId) {
      field.refuse(cat("expected an id from 0 to ", kMaxTokenId, " as the key"));
    }
    return id;
  }

  std::vector<JsonField> named_tokens() const {
    std::vector<JsonField> fields;
    const auto keep = [&](const JsonField& field) {
      if (!field.is_null()) fields.push_back(field);
    };
    for (const std::string_view role : kRoles) keep((*this)[role]);
    config_.for_members([&](std::string_view key, const JsonField& field) {
      if (key.ends_with("_token") && field.is_string()) keep((*this)[key]);  // Such as image_token.
    });
    const JsonField extra = (*this)["extra_special_tokens"];
    if (extra.is_object()) {
      extra.for_members([&](std::string_view, const JsonField& field) { keep(field); });
    } else {
      extra.for_items(keep);
    }
    if (extra.size() == 0) (*this)["additional_special_tokens"].for_items(keep);
    return fields;
  }

  JsonField config_, listed_, older_roles_, older_listed_;
};

void read_merges(const fs::path& file, Bpe& bpe) {
  const std::string content = read_file(file, kMaxMergesBytes);
  std::string_view rest = content;
  if (rest.starts_with("\xEF\xBB\xBF")) rest.remove_prefix(3);
  for (std::size_t number = 1; !rest.empty(); ++number) {
    std::string_view line = rest.substr(0, rest.find('\n'));
    rest.remove_prefix(std::min(line.size() + 1, rest.size()));
    line = line.substr(0, line.find_last_not_of(" \t\r") + 1);
    try {
      if (!line.empty()) bpe.add_merge(line);
    } catch (const Error& error) {
      fail(file.string(), ": line ", number, ": ", error.what());
    }
  }
}

// vocab.json and merges.txt do not say how to cut words. The tokenizer's class does, or else the model's type.
bool cuts_like_qwen2(const fs::path& folder, const Settings& settings) {
  JsonField field = settings["tokenizer_class"];
  if (field.is_null()) field = JsonField::read_if_present(folder / "config.json")["model_type"];
  if (field.is_null()) return false;
  const std::string_view name = field.string();
  if (name == "GPT2Tokenizer" || name == "GPT2TokenizerFast" || name == "gpt2") return false;
  if (name == "Qwen2Tokenizer" || name == "Qwen2TokenizerFast" || name == "qwen2" || name == "qwen3") return true;
  field.refuse(cat('"', printable(name), "\" is not supported without tokenizer.json"));
}

Tokenizer::Parts read_vocab_and_merges(const fs::path& folder, const Settings& settings) {
  const bool qwen2 = cuts_like_qwen2(folder, settings);
  auto bpe = std::make_unique<Bpe>(read_pieces(JsonField::read(folder / "vocab.json")), BpeOptions{});
  read_merges(folder / "merges.txt", *bpe);

  Tokenizer::Parts parts;
  parts.model = std::move(bpe);
  if (qwen2) {
    parts.normalizers.push_back(unicode_normalizer(NormalForm::kNfc));
    parts.pre_tokenizers.push_back(split_pre_tokenizer(Pattern::regex(kQwen2Pattern), SplitBehavior::kIsolated, false));
  }
  parts.pre_tokenizers.push_back(byte_level_pre_tokenizer(settings["add_prefix_space"].flag(false), !qwen2));
  parts.decoders.push_back(byte_level_decoder());
  settings.add_tokens(parts, qwen2);

  // Both classes give the end-of-text token to the roles that the settings leave open.
  const auto fill_role = [&](std::string_view role, bool around_text, std::vector<Token>& ids) {
    const JsonField field = settings[role];
    const AddedToken token =
        field.is_null() ? AddedToken{std::string(kEndOfText), true} : Settings::special_token(field);
    std::optional<Token> id = parts.added.pieces().find(token.content);
    if (!id) id = field.blame([&] { return parts.added.add(token, parts.model->pieces()); });
    if (id && around_text) ids.push_back(*id);
  };
  if (!qwen2 || !settings["bos_token"].is_null()) {
    fill_role("bos_token", settings["add_bos_token"].flag(false), parts.prefix);
  }
  fill_role("eos_token", settings["add_eos_token"].flag(false), parts.suffix);
  fill_role("unk_token", false, parts.suffix);
  return parts;
}

}  // namespace

Tokenizer::Parts read_folder(const fs::path& folder) {
  const Settings settings(folder);
  if (is_present(folder / "tokenizer.json")) {
    Tokenizer::Parts parts = read_tokenizer_json(folder / "tokenizer.json");
    settings.add_tokens(parts, false);
    return parts;
  }
  if (is_present(folder / "vocab.json")) return read_vocab_and_merges(folder, settings);
  for (const char* name : {"tokenizer.model", "spiece.model", "tekken.json"}) {
    if (is_present(folder / name)) {
      fail((folder / name).string(), ": this format is not supported; the folder needs a tokenizer.json");
    }
  }
  fail(folder.string(), ": found neither tokenizer.json nor vocab.json with merges.txt");
}

}  // namespace brinco::text

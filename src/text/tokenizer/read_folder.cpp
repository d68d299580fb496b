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

constexpr std::size_t kMaxFileBytes = std::size_t{128} << 20;
constexpr std::string_view kEndOfText = "<|endoftext|>";
constexpr std::string_view kQwen2Pattern =
    R"((?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+)";

// In the order in which transformers gives them ids.
constexpr std::array<std::string_view, 7> kRoles = {"bos_token", "eos_token", "unk_token", "sep_token",
                                                    "pad_token", "cls_token", "mask_token"};

// tokenizer_config.json, plus special_tokens_map.json and added_tokens.json. Those two older files are read only if the
// config has no added_tokens_decoder.
class Settings {
 public:
  explicit Settings(const fs::path& folder)
      : config_(JsonField::read_if_present(folder / "tokenizer_config.json")),
        added_tokens_decoder_(config_["added_tokens_decoder"]),
        special_tokens_map_(
            added_tokens_decoder_.is_null() ? JsonField::read_if_present(folder / "special_tokens_map.json") : config_),
        added_token_list_(added_tokens_decoder_.is_null() ? JsonField::read_if_present(folder / "added_tokens.json")
                                                          : added_tokens_decoder_) {
    if (config_["split_special_tokens"].flag(false)) config_["split_special_tokens"].refuse("not supported");
  }

  JsonField operator[](std::string_view key) const {
    return special_tokens_map_[key].is_null() ? config_[key] : special_tokens_map_[key];
  }

  // The token for a role such as eos_token, given as a string or an object.
  static AddedToken special_token(const JsonField& field) {
    AddedToken token = field.is_string() ? AddedToken{std::string(field.string())} : read_added_token(field, true);
    token.special = true;
    return token;
  }

  struct Rules {
    bool plain_roles = false;  // Tokens with a role, such as eos_token, lose their options.
    bool raw = false;          // All added tokens are matched before normalization.
  };

  void add_tokens(Tokenizer::Parts& parts, Rules rules) const {
    const std::vector<JsonField> named = named_tokens();
    std::set<std::string> names;
    for (const JsonField& field : named) names.insert(special_token(field).content);
    const auto add = [&](const JsonField& field, AddedToken token) {
      token.normalized &= !rules.raw;
      field.blame([&] { parts.added.add(token, parts.model->pieces()); });
    };

    for (const auto& [id, entry] : listed_tokens()) {
      const auto& [key, field] = entry;
      if (!added_tokens_decoder_.is_null()) {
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
      if (rules.plain_roles) {
        add(field, {.content = token.content, .special = true});
      } else if (!parts.added.pieces().find(token.content)) {
        add(field, token);
      }
    }
  }

  // Fine-tuned models rename reserved pieces. The new names are views that are valid as long as this object.
  void rename_pieces(std::vector<SentencePieceModel::Piece>& pieces) const {
    added_tokens_decoder_.for_members([&](std::string_view key, const JsonField& field) {
      const Token id = parse_id(key, field);
      if (id < std::ssize(pieces)) pieces[id].text = field["content"].string();
    });
  }

 private:
  // The entries of added_tokens_decoder, or else of added_tokens.json, ordered by id.
  std::multimap<Token, std::pair<std::string, JsonField>> listed_tokens() const {
    std::multimap<Token, std::pair<std::string, JsonField>> tokens;
    added_token_list_.for_members([&](std::string_view key, const JsonField& field) {
      tokens.insert({added_tokens_decoder_.is_null() ? field.whole_number(kMaxTokenId) : parse_id(key, field),
                     {std::string(key), field}});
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

  JsonField config_, added_tokens_decoder_, special_tokens_map_, added_token_list_;
};

void read_merges(const fs::path& file, Bpe& bpe) {
  const std::string content = read_file(file, kMaxFileBytes);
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

// Only tokenizer.json describes all the steps. With other files, they follow from tokenizer_class, or else from
// model_type. If neither is given, the first choice applies.
template <typename Family>
Family choose_family(const fs::path& folder, const Settings& settings,
                     std::initializer_list<std::pair<std::string_view, Family>> choices) {
  JsonField field = settings["tokenizer_class"];
  if (field.is_null()) field = JsonField::read_if_present(folder / "config.json")["model_type"];
  if (field.is_null()) return choices.begin()->second;
  std::string_view name = field.string();
  if (name.ends_with("Fast")) name.remove_suffix(4);
  for (const auto& [known, family] : choices) {
    if (name == known) return family;
  }
  field.refuse(cat('"', escaped(field.string()), "\" is not supported without tokenizer.json"));
}

// Returns the id of a role's token, adding it if necessary. `default_token` applies if the settings name none.
std::optional<Token> fill_role(const JsonField& role, std::string_view default_token, Tokenizer::Parts& parts) {
  const AddedToken token =
      role.is_null() ? AddedToken{std::string(default_token), true} : Settings::special_token(role);
  if (const std::optional<Token> id = parts.added.pieces().find(token.content)) return id;
  return role.blame([&] { return parts.added.add(token, parts.model->pieces()); });
}

Tokenizer::Parts read_vocab_and_merges(const fs::path& folder, const Settings& settings) {
  const bool qwen2 = choose_family<bool>(
      folder, settings,
      {{"GPT2Tokenizer", false}, {"gpt2", false}, {"Qwen2Tokenizer", true}, {"qwen2", true}, {"qwen3", true}});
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
  settings.add_tokens(parts, {.plain_roles = qwen2});

  // Both tokenizer classes use the end-of-text token for roles that the settings do not fill.
  const auto bos = fill_role(settings["bos_token"], qwen2 ? "" : kEndOfText, parts);
  const auto eos = fill_role(settings["eos_token"], kEndOfText, parts);
  fill_role(settings["unk_token"], kEndOfText, parts);
  if (bos && settings["add_bos_token"].flag(false)) parts.prefix.push_back(*bos);
  if (eos && settings["add_eos_token"].flag(false)) parts.suffix.push_back(*eos);
  return parts;
}

// T5's sentinels follow its pieces, from the highest number down.
std::vector<std::string> sentinels(const JsonField& extra_ids) {
  constexpr int kDefaultCount = 100, kMaxCount = 10'000;
  std::vector<std::string> names;
  for (int i = extra_ids.is_null() ? kDefaultCount : extra_ids.whole_number(kMaxCount); i-- > 0;) {
    names.push_back("<extra_id_" + std::to_string(i) + '>');
  }
  return names;
}

Tokenizer::Parts read_sentencepiece(const fs::path& file, const Settings& settings) {
  enum Family { kLlama, kGemma, kT5 };
  const auto family = choose_family<Family>(file.parent_path(), settings,
                                            {{"", file.filename() == "spiece.model" ? kT5 : kLlama},
                                             {"LlamaTokenizer", kLlama},
                                             {"PreTrainedTokenizer", kLlama},
                                             {"TokenizersBackend", kLlama},
                                             {"llama", kLlama},
                                             {"mistral", kLlama},
                                             {"phi3", kLlama},
                                             {"GemmaTokenizer", kGemma},
                                             {"gemma3", kGemma},
                                             {"gemma3_text", kGemma},
                                             {"T5Tokenizer", kT5},
                                             {"t5", kT5}});
  const auto in_file = [&](const auto& action) {
    try {
      return action();
    } catch (const Error& error) {
      fail(file.string(), ": ", error.what());
    }
  };
  const std::string bytes = read_file(file, kMaxFileBytes);
  SentencePieceModel model = in_file([&] { return read_model_file(bytes); });
  settings.rename_pieces(model.pieces);
  const auto extra = family == kT5 ? sentinels(settings["extra_ids"]) : std::vector<std::string>();
  for (const std::string& name : extra) model.pieces.push_back({name, 0, SentencePieceModel::Type::kControl});
  model.split_words = family == kT5;
  using enum SentencePieceModel::DummyPrefix;
  if (!settings["add_prefix_space"].flag(true)) model.dummy_prefix = kNone;
  if (model.dummy_prefix == kEverySection && !settings["legacy"].flag(true)) model.dummy_prefix = kFirstSection;

  Tokenizer::Parts parts = in_file([&] { return build_sentencepiece(model); });
  // Normalizing an added token would put the dummy prefix into its spelling, so match them in the raw text.
  settings.add_tokens(parts, {.raw = family != kT5});
  const auto add_boundary_token = [&](const char* role, const char* default_token, std::vector<Token>& side) {
    if (settings[role].is_null() && !parts.model->pieces().find(default_token)) {
      settings[role].refuse(cat("missing, and ", file.filename().string(), " has no ", default_token));
    }
    if (const auto id = fill_role(settings[role], default_token, parts)) side.push_back(*id);
  };
  if (family != kT5 && settings["add_bos_token"].flag(true)) {
    add_boundary_token("bos_token", family == kGemma ? "<bos>" : "<s>", parts.prefix);
  }
  if (family == kT5 || settings["add_eos_token"].flag(false)) {
    add_boundary_token("eos_token", family == kGemma ? "<eos>" : "</s>", parts.suffix);
  }
  return parts;
}

}  // namespace

Tokenizer::Parts read_folder(const fs::path& folder) {
  const Settings settings(folder);
  if (is_present(folder / "tokenizer.json")) {
    Tokenizer::Parts parts = read_tokenizer_json(folder / "tokenizer.json");
    settings.add_tokens(parts, {});
    return parts;
  }
  if (is_present(folder / "vocab.json")) return read_vocab_and_merges(folder, settings);
  for (const char* name : {"tokenizer.model", "spiece.model"}) {
    if (is_present(folder / name)) return read_sentencepiece(folder / name, settings);
  }
  if (is_present(folder / "tekken.json")) {
    fail((folder / "tekken.json").string(), ": this format is not supported; the folder needs a tokenizer.json");
  }
  fail(folder.string(),
       ": found neither tokenizer.json nor vocab.json with merges.txt, tokenizer.model or spiece.model");
}

}  // namespace brinco::text

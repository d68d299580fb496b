#include <array>
#include <climits>
#include <utility>

#include "text/tokenizer/bpe.h"
#include "text/tokenizer/charsmap.h"
#include "text/tokenizer/readers.h"
#include "text/tokenizer/unigram.h"

namespace brinco::text {
namespace {

constexpr std::size_t kMaxSteps = 64;

template <typename Value>
Value choose(const JsonField& field, std::initializer_list<std::pair<std::string_view, Value>> choices) {
  for (const auto& [name, value] : choices) {
    if (field.string() == name) return value;
  }
  field.refuse(cat('"', escaped(field.string()), "\" is not supported"));
}

[[noreturn]] void refuse_type(const JsonField& step) {
  step["type"].refuse(cat('"', escaped(step["type"].string()), "\" is not supported"));
}

// Appends a step to `out`, or for a Sequence, the steps listed under `list_key`.
void flatten(const JsonField& step, std::string_view list_key, std::vector<JsonField>& out) {
  if (step["type"].string() != "Sequence") {
    if (out.size() == kMaxSteps) step.refuse(cat("more than ", kMaxSteps, " steps"));
    out.push_back(step);
    return;
  }
  step.allow_only({"type", list_key});
  if (!step[list_key].is_list()) step[list_key].refuse("expected a list");
  step[list_key].for_items([&](const JsonField& item) { flatten(item, list_key, out); });
}

std::vector<JsonField> steps_of(const JsonField& stage, std::string_view list_key) {
  std::vector<JsonField> steps;
  if (!stage.is_null()) flatten(stage, list_key, steps);
  return steps;
}

Pattern read_pattern(const JsonField& pattern) {
  pattern.allow_only({"String", "Regex"});
  const bool is_regex = !pattern["Regex"].is_null();
  const std::string_view source = pattern[is_regex ? "Regex" : "String"].string();
  return pattern.blame([&] { return is_regex ? Pattern::regex(source) : Pattern::literal(source); });
}

std::string read_content(const JsonField& field) {
  if (field.string().size() > kMaxContentBytes) field.refuse(cat("longer than ", kMaxContentBytes, " bytes"));
  return std::string(field.string());
}

std::string read_base64(const JsonField& field) {
  constexpr std::string_view kDigits = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";
  const std::string_view text = field.string();
  std::string bytes;
  unsigned bits = 0, count = 0;
  for (const char digit : text.substr(0, text.find_last_not_of('=') + 1)) {
    const std::size_t value = kDigits.find(digit);
    if (value == std::string_view::npos) field.refuse("expected base64");
    bits = bits << 6 | value;
    count += 6;
    if (count < 8) continue;
    count -= 8;
    bytes += static_cast<char>(bits >> count);
  }
  return bytes;
}

Normalizer read_normalizer(const JsonField& step) {
  const std::string_view type = step["type"].string();
  if (type == "Prepend") {
    step.allow_only({"type", "prepend"});
    return prepend_normalizer(read_content(step["prepend"]));
  }
  if (type == "Replace") {
    step.allow_only({"type", "pattern", "content"});
    return replace_normalizer(read_pattern(step["pattern"]), read_content(step["content"]));
  }
  if (type == "Strip") {
    step.allow_only({"type", "strip_left", "strip_right"});
    return strip_normalizer(step["strip_left"].flag(), step["strip_right"].flag());
  }
  if (type == "Precompiled") {
    step.allow_only({"type", "precompiled_charsmap"});
    const std::string charsmap = read_base64(step["precompiled_charsmap"]);
    return step.blame([&] { return charsmap_normalizer(charsmap); });
  }
  using enum NormalForm;
  const auto form = choose<NormalForm>(step["type"], {{"NFC", kNfc}, {"NFD", kNfd}, {"NFKC", kNfkc}, {"NFKD", kNfkd}});
  step.allow_only({"type"});
  return unicode_normalizer(form);
}

// Checks a Metaspace step, and returns the character that stands for a space.
std::string read_space_mark(const JsonField& step) {
  step.allow_only({"type", "replacement", "prepend_scheme", "split", "add_prefix_space", "str_rep"});
  std::string mark(step["replacement"].string());
  if (mark.empty() || first_character(mark).size != mark.size()) step["replacement"].refuse("expected one character");
  return mark;
}

PrependScheme read_prepend_scheme(const JsonField& step) {
  using enum PrependScheme;
  if (!step["add_prefix_space"].flag(true)) return kNever;
  if (step["prepend_scheme"].is_null()) return kAlways;
  return choose<PrependScheme>(step["prepend_scheme"], {{"always", kAlways}, {"first", kFirst}, {"never", kNever}});
}

// Only add_prefix_space and use_regex matter, and only in a pre-tokenizer. Otherwise the options affect only offsets.
void check_byte_level(const JsonField& step) {
  step.allow_only({"type", "add_prefix_space", "use_regex", "trim_offsets"});
}

PreTokenizer read_pre_tokenizer(const JsonField& step) {
  const std::string_view type = step["type"].string();
  if (type == "ByteLevel") {
    check_byte_level(step);
    return byte_level_pre_tokenizer(step["add_prefix_space"].flag(), step["use_regex"].flag(true));
  }
  if (type == "Digits") {
    step.allow_only({"type", "individual_digits"});
    return digits_pre_tokenizer(step["individual_digits"].flag());
  }
  if (type == "Metaspace") {
    return metaspace_pre_tokenizer(read_space_mark(step), read_prepend_scheme(step), step["split"].flag(true));
  }
  if (type == "WhitespaceSplit") {
    step.allow_only({"type"});
    return whitespace_pre_tokenizer();
  }
  if (type != "Split") refuse_type(step);
  step.allow_only({"type", "pattern", "behavior", "invert"});
  using enum SplitBehavior;
  const auto behavior = choose<SplitBehavior>(step["behavior"], {{"Removed", kRemoved},
                                                                 {"Isolated", kIsolated},
                                                                 {"MergedWithPrevious", kMergedWithPrevious},
                                                                 {"MergedWithNext", kMergedWithNext},
                                                                 {"Contiguous", kContiguous}});
  return split_pre_tokenizer(read_pattern(step["pattern"]), behavior, step["invert"].flag(false));
}

std::unique_ptr<WordModel> read_unigram(const JsonField& model) {
  model.allow_only({"type", "vocab", "unk_id", "byte_fallback"});
  const JsonField vocabulary = model["vocab"];
  if (!vocabulary.is_list() || vocabulary.size() == 0) vocabulary.refuse("expected a list of pieces and their scores");
  PieceTable pieces;
  std::vector<double> scores;
  vocabulary.for_items([&](const JsonField& entry) {
    if (!entry.is_list() || entry.size() != 2) entry.refuse("expected a piece and its score");
    std::optional<std::string_view> piece;
    entry.for_items([&](const JsonField& item) {
      if (piece) return scores.push_back(item.score());
      piece = item.string();
    });
    entry.blame([&] { pieces.add(*piece, pieces.count()); });
  });
  std::optional<Token> unknown;
  if (!model["unk_id"].is_null()) unknown = model["unk_id"].whole_number(pieces.count() - 1);
  const bool byte_fallback = model["byte_fallback"].flag(false);
  return vocabulary.blame(
      [&] { return std::make_unique<Unigram>(std::move(pieces), std::move(scores), unknown, byte_fallback); });
}

std::unique_ptr<WordModel> read_bpe(const JsonField& model) {
  model.allow_only({"type", "vocab", "merges", "unk_token", "fuse_unk", "byte_fallback", "ignore_merges", "dropout",
                    "continuing_subword_prefix", "end_of_word_suffix"});
  if (!model["dropout"].is_null() && !model["dropout"].is_zero()) model["dropout"].refuse("not supported");
  for (const char* affix : {"continuing_subword_prefix", "end_of_word_suffix"}) {
    if (!model[affix].is_null() && !model[affix].string().empty()) model[affix].refuse("not supported");
  }
  BpeOptions options{.byte_fallback = model["byte_fallback"].flag(false),
                     .fuse_unknown = model["fuse_unk"].flag(false),
                     .ignore_merges = model["ignore_merges"].flag(false)};
  if (!model["unk_token"].is_null()) options.unknown_piece = std::string(model["unk_token"].string());

  auto bpe = std::make_unique<Bpe>(read_pieces(model["vocab"]), std::move(options));
  if (!model["merges"].is_list()) model["merges"].refuse("expected a list");
  model["merges"].for_items([&](const JsonField& merge) {
    if (merge.is_string()) return merge.blame([&] { bpe->add_merge(merge.string()); });
    if (!merge.is_list() || merge.size() != 2) merge.refuse("expected a string or a pair of strings");
    std::array<std::string_view, 2> pair;
    auto part = pair.begin();
    merge.for_items([&](const JsonField& item) { *part++ = item.string(); });
    merge.blame([&] { bpe->add_merge(pair[0], pair[1]); });
  });
  return bpe;
}

std::unique_ptr<WordModel> read_model(const JsonField& model) {
  if (!model["type"].is_null()) {
    return choose<decltype(&read_bpe)>(model["type"], {{"BPE", read_bpe}, {"Unigram", read_unigram}})(model);
  }
  // Early files give no type.
  if (model["vocab"].is_list()) return read_unigram(model);
  if (model["merges"].is_null()) model.refuse("expected a BPE model with merges, or a Unigram model");
  return read_bpe(model);
}

// Only the template for a single text matters: nothing encodes pairs.
void read_template(const JsonField& step, Tokenizer::Parts& parts) {
  step.allow_only({"type", "single", "pair", "special_tokens"});
  int texts = 0;
  step["single"].for_items([&](const JsonField& item) {
    if (!item["Sequence"].is_null()) {
      texts += choose<int>(item["Sequence"]["id"], {{"A", 1}});
      return;
    }
    const JsonField ids = step["special_tokens"][item["SpecialToken"]["id"].string()]["ids"];
    if (!ids.is_list()) ids.refuse("expected a list");
    ids.for_items([&](const JsonField& field) {
      const Token id = field.whole_number(kMaxTokenId);
      if (!parts.model->pieces().has(id) && !parts.added.pieces().has(id)) field.refuse(cat("no token has id ", id));
      (texts == 0 ? parts.prefix : parts.suffix).push_back(id);
    });
  });
  if (texts != 1) step["single"].refuse("expected the text exactly once");
}

void read_post_processor(const JsonField& stage, Tokenizer::Parts& parts) {
  bool has_template = false;
  for (const JsonField& step : steps_of(stage, "processors")) {
    if (step["type"].string() == "ByteLevel") {
      check_byte_level(step);
      continue;
    }
    if (step["type"].string() != "TemplateProcessing") refuse_type(step);
    if (std::exchange(has_template, true)) step.refuse("a second TemplateProcessing is not supported");
    read_template(step, parts);
  }
}

// Decoders normally strip a text's leading space. We keep it, because a reply continues its prompt.
std::vector<Decoder> read_decoders(const JsonField& stage) {
  if (stage.is_null()) return {[](const std::string& piece) { return ' ' + piece; }};
  std::vector<Decoder> decoders;
  bool fused = false;  // Later steps see the whole text, not one token.
  bool bytes = false;  // Later steps see characters that several tokens make up.
  for (const JsonField& step : steps_of(stage, "decoders")) {
    const std::string_view type = step["type"].string();
    if (type == "Fuse") {
      step.allow_only({"type"});
      fused = true;
    } else if (type == "Strip") {
      step.allow_only({"type", "content", "start", "stop"});
      if (!fused || step["content"].string() != " " || step["start"].whole_number(INT_MAX) > 1 ||
          !step["stop"].is_zero()) {
        step.refuse("Strip is supported only for one leading space, after Fuse");
      }
    } else if (fused || bytes) {
      step.refuse(cat('"', escaped(type), "\" is not supported after ByteLevel, ByteFallback or Fuse"));
    } else if (type == "ByteLevel") {
      check_byte_level(step);
      decoders.push_back(byte_level_decoder());
      fused = true;
    } else if (type == "ByteFallback") {
      step.allow_only({"type"});
      decoders.push_back(byte_fallback_decoder());
      bytes = true;
    } else if (type == "Metaspace") {
      decoders.push_back(replace_decoder(read_space_mark(step), " "));
    } else if (type == "Replace") {
      step.allow_only({"type", "pattern", "content"});
      step["pattern"].allow_only({"String"});
      const std::string pattern(step["pattern"]["String"].string());
      if (pattern.empty()) step["pattern"].refuse("an empty pattern is not supported");
      decoders.push_back(replace_decoder(pattern, read_content(step["content"])));
    } else {
      refuse_type(step);
    }
  }
  return decoders;
}

}  // namespace

PieceTable read_pieces(const JsonField& vocabulary) {
  if (!vocabulary.is_object() || vocabulary.size() == 0)
    vocabulary.refuse("expected an object of tokens and their ids");
  PieceTable pieces;
  vocabulary.for_members([&](std::string_view piece, const JsonField& field) {
    const Token id = field.whole_number(kMaxTokenId);
    field.blame([&] { pieces.add(piece, id); });
  });
  return pieces;
}

AddedToken read_added_token(const JsonField& token, bool special) {
  token.allow_only({"id", "__type", "content", "special", "normalized", "single_word", "lstrip", "rstrip"});
  special = token["special"].flag(special);
  return {.content = std::string(token["content"].string()),
          .special = special,
          .normalized = token["normalized"].flag(!special),
          .single_word = token["single_word"].flag(false),
          .lstrip = token["lstrip"].flag(false),
          .rstrip = token["rstrip"].flag(false)};
}

Tokenizer::Parts read_tokenizer_json(const std::filesystem::path& file) {
  const JsonField root = JsonField::read(file);
  // Truncation and padding are training settings, and are ignored. transformers also ignores them unless asked.
  root.allow_only({"version", "truncation", "padding", "added_tokens", "normalizer", "pre_tokenizer", "model",
                   "post_processor", "decoder"});
  if (!root["version"].is_null()) choose<bool>(root["version"], {{"1.0", true}});

  Tokenizer::Parts parts;
  parts.model = read_model(root["model"]);
  root["added_tokens"].for_items([&](const JsonField& field) {
    field["id"].whole_number(kMaxTokenId);  // Only validated, since AddedTokens assigns the ids.
    const AddedToken token = read_added_token(field, false);
    field.blame([&] { parts.added.add(token, parts.model->pieces()); });
  });
  for (const JsonField& step : steps_of(root["normalizer"], "normalizers")) {
    parts.normalizers.push_back(read_normalizer(step));
  }
  for (const JsonField& step : steps_of(root["pre_tokenizer"], "pretokenizers")) {
    parts.pre_tokenizers.push_back(read_pre_tokenizer(step));
  }
  read_post_processor(root["post_processor"], parts);
  parts.decoders = read_decoders(root["decoder"]);
  return parts;
}

}  // namespace brinco::text

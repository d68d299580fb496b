#include "text/tokenizer/read_gguf.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/strings.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/sentencepiece.h"

namespace brinco::text {
namespace {

using gguf::Metadata;
using Piece = SentencePieceModel::Piece;
using Type = SentencePieceModel::Type;

constexpr char kModel[] = "tokenizer.ggml.model";
constexpr char kPre[] = "tokenizer.ggml.pre";
constexpr char kTokens[] = "tokenizer.ggml.tokens";
constexpr char kTypes[] = "tokenizer.ggml.token_type";
constexpr char kScores[] = "tokenizer.ggml.scores";
constexpr char kMerges[] = "tokenizer.ggml.merges";
constexpr char kCharsmapKey[] = "tokenizer.ggml.precompiled_charsmap";

// The trie of added tokens takes about 100 times their size in memory. Speech models have the most, under 1 MiB.
constexpr std::size_t kMaxAddedBytes = std::size_t{2} << 20;

// GGUF stores one EOS id where transformers has a list. As in llama.cpp, the others are recognised by their spelling.
constexpr std::string_view kEndTokens[] = {"<|eot_id|>", "<|eom_id|>",    "<|end_of_text|>",
                                           "<|im_end|>", "<|endoftext|>", "<|end|>",
                                           "<|EOT|>",    "<end_of_turn>", "<｜end▁of▁sentence｜>"};
constexpr std::string_view kEndTokensIfControl[] = {"</s>", "<eos>"};  // these are ordinary text in Qwen and Gemma

// Some files mark these as normal tokens, including the first quantisation-aware Gemma 3 files.
constexpr std::string_view kTurnStartTokens[] = {"<start_of_turn>", "<|im_start|>"};

// GGUF gives only a name for a byte-level tokenizer's pre-processing. These steps follow each model's tokenizer.json.
struct Scheme {
  std::vector<std::string_view> names;
  std::vector<std::string> patterns;  // if empty, GPT-2's pattern is used
  bool digits = false;                // split into single digits, after `patterns` but before GPT-2's pattern
  bool nfc = false;
  bool ignore_merges = false;
  bool bos = false;  // the default for add_bos_token
};

std::vector<Scheme> schemes() {
  const std::string contractions = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
  const std::string lead = R"([^\r\n\p{L}\p{N}]?)";
  const std::string upper = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
  const std::string lower = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
  const std::string spaces = R"(|\s*[\r\n]+|\s+(?!\S)|\s+)";
  const auto by_letters = [&](const char* number) {
    return cat(contractions, "|", lead, R"(\p{L}+|)", number, R"(| ?[^\s\p{L}\p{N}]+[\r\n]*)", spaces);
  };
  const auto by_case = [&](const std::string& tail, const char* number) {
    return cat(lead, upper, "*", lower, "+", tail, "|", lead, upper, "+", lower, "*", tail, "|", number,
               R"(| ?[^\s\p{L}\p{N}]+[\r\n/]*)", spaces);
  };
  const char* one = R"(\p{N})";
  const char* three = R"(\p{N}{1,3})";
  return {
      {.names = {"llama-bpe", "llama3", "llama-v3"},
       .patterns = {by_letters(three)},
       .ignore_merges = true,
       .bos = true},
      {.names = {"dbrx", "smaug-bpe"}, .patterns = {by_letters(three)}},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .patterns = {by_letters(one)}, .nfc = true},
      {.names = {"tekken", "pixtral"}, .patterns = {by_case("", one)}, .ignore_merges = true, .bos = true},
      {.names = {"gpt-4o"}, .patterns = {by_case(contractions + "?", three)}},
      {.names = {"smollm", "starcoder", "refact"}, .digits = true},
      {.names = {"gpt-2", "phi-2"}},
      {.names = {"olmo", "mpt"}, .nfc = true},
      {.names = {"deepseek-coder"},
       .patterns = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", R"([\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+)"},
       .digits = true},
  };
}

class Reader {
 public:
  explicit Reader(const Metadata& metadata) : metadata_(metadata) {}

  GgufTokenizer read() {
    const std::string model = metadata_.text(kModel);
    if (model != "gpt2" && model != "llama" && model != "t5") {
      metadata_.refuse(kModel, cat('"', escaped(model), "\" is not supported; gpt2, llama and t5 are"));
    }
    if (const char* key = "tokenizer.ggml.suppress_tokens"; metadata_.has(key) && !metadata_.numbers(key).empty()) {
      metadata_.refuse(key, "is not supported");
    }
    read_pieces();
    // If the file gives no ids, use the defaults of SentencePiece and of T5.
    const std::optional<Token> bos = read_role("bos", model == "llama" ? 1 : -1);
    const std::optional<Token> eos = read_role("eos", model == "llama" ? 2 : (model == "t5" ? 1 : -1));
    read_end_tokens(eos);
    for (const auto& [stored, role] : {std::pair("unknown", "unk_token"), std::pair("padding", "pad_token")}) {
      // Only chat templates use these, so an invalid id is ignored. Some files have a padding id past the vocabulary.
      const double id = metadata_.number(cat("tokenizer.ggml.", stored, "_token_id"), -1);
      if (is_token(id)) result_.by_role[role] = pieces_[static_cast<Token>(id)].text;
    }

    const std::optional<Scheme> scheme = model == "gpt2" ? std::optional(read_scheme()) : std::nullopt;
    Tokenizer::Parts parts = scheme ? byte_level(*scheme) : sentencepiece(model == "t5");
    if (bos && metadata_.flag("tokenizer.ggml.add_bos_token", scheme ? scheme->bos : model == "llama")) {
      parts.prefix = {*bos};
      result_.bos = bos;
    }
    if (eos && metadata_.flag("tokenizer.ggml.add_eos_token", model == "t5")) parts.suffix = {*eos};
    blame(kTokens, [&] { result_.tokenizer = std::make_unique<Tokenizer>(std::move(parts)); });
    return std::move(result_);
  }

 private:
  template <typename Action>
  void blame(const char* key, const Action& action) const {
    try {
      action();
    } catch (const Error& error) {
      fail(metadata_.origin, ": ", key, ": ", error.what());
    }
  }

  std::vector<float> per_token_numbers(const char* key) const {
    std::vector<float> numbers = metadata_.numbers(key);
    if (numbers.size() != pieces_.size()) {
      metadata_.refuse(key, cat("has ", numbers.size(), " items for ", pieces_.size(), " tokens"));
    }
    return numbers;
  }

  void read_pieces() {
    const std::vector<std::string_view> texts = metadata_.texts(kTokens);
    pieces_.reserve(texts.size());
    for (const std::string_view text : texts) pieces_.push_back({text});
    if (!metadata_.has(kTypes)) return;
    const std::vector<float> types = per_token_numbers(kTypes);
    std::size_t added_bytes = 0;
    for (std::size_t id = 0; id < types.size(); ++id) {
      if (!(types[id] >= 1 && types[id] <= static_cast<int>(Type::kByte))) {
        metadata_.refuse(kTypes, cat("gives token ", id, " the unknown type ", types[id]));
      }
      Piece& piece = pieces_[id];
      piece.type = static_cast<Type>(static_cast<int>(types[id]));
      // The converter makes up names for the embedding's rows that have no token.
      if (piece.type == Type::kUnused && piece.text.starts_with("[PAD")) piece.text = {};
      if (piece.type >= Type::kUnknown && piece.type <= Type::kUserDefined) added_bytes += piece.text.size();
    }
    if (added_bytes > kMaxAddedBytes) {
      metadata_.refuse(kTokens, cat("has more than ", kMaxAddedBytes, " bytes of special and user-defined tokens"));
    }
  }

  bool has_piece(std::string_view text, std::optional<Type> type = {}) const {
    return std::any_of(pieces_.begin(), pieces_.end(), [&](const Piece& piece) {
      return piece.text == text && type.value_or(piece.type) == piece.type;
    });
  }

  bool is_token(double id) const {
    return id >= 0 && id < static_cast<double>(pieces_.size()) && id == std::floor(id) &&
           !pieces_[static_cast<Token>(id)].text.empty();
  }

  std::optional<Token> read_id(const char* role, Token fallback) const {
    const std::string key = cat("tokenizer.ggml.", role, "_token_id");
    const double id = metadata_.number(key, is_token(fallback) ? fallback : -1);
    if (id == -1 || id == UINT32_MAX) return {};  // Old converters wrote these for none.
    if (!is_token(id)) metadata_.refuse(key, cat("is ", id, ", and no token has that id"));
    return static_cast<Token>(id);
  }

  // Reads the token of a role and marks it as a control token, which old converters failed to do.
  std::optional<Token> read_role(const char* role, Token fallback) {
    const std::optional<Token> id = read_id(role, fallback);
    if (!id) return {};
    make_control(*id);
    result_.by_role[cat(role, "_token")] = pieces_[*id].text;
    return id;
  }

  void make_control(Token id) {
    if (pieces_[id].type != Type::kUnknown) pieces_[id].type = Type::kControl;
  }

  void read_end_tokens(std::optional<Token> eos) {
    std::vector<Token>& ends = result_.eos;
    const auto add = [&](std::optional<Token> id) {
      if (!id || std::find(ends.begin(), ends.end(), *id) != ends.end()) return;
      ends.push_back(*id);
      make_control(*id);
    };
    for (const std::optional<Token> id : {eos, read_id("eot", -1), read_id("eom", -1)}) add(id);
    // Duplicate pieces are refused later. Until then, this keeps them from taking quadratic time.
    std::set<std::string_view> seen;
    for (Token id = 0; id < std::ssize(pieces_); ++id) {
      const Piece& piece = pieces_[id];
      const auto among = [&](const auto& list) { return std::count(std::begin(list), std::end(list), piece.text) > 0; };
      if (!piece.text.starts_with('<')) continue;
      const bool ends_reply = among(kEndTokens) || (piece.type == Type::kControl && among(kEndTokensIfControl));
      if (among(kTurnStartTokens)) make_control(id);
      if (ends_reply && seen.insert(piece.text).second) add(id);
    }
  }

  // Files from before May 2024 lack the key, and llama.cpp's "default" matches no real model, so infer the scheme.
  Scheme read_scheme() const {
    std::string name = metadata_.text(kPre, "default");
    if (name == "default") {
      const std::string architecture = metadata_.text("general.architecture");
      if (architecture == "gpt2") name = "gpt-2";
      if (architecture.starts_with("qwen")) name = "qwen2";
      if (has_piece("<|begin_of_text|>")) name = "llama-bpe";
    }
    std::string known;
    for (Scheme& scheme : schemes()) {
      for (const std::string_view candidate : scheme.names) {
        if (candidate == name) return std::move(scheme);
        known += cat(known.empty() ? "" : ", ", candidate);
      }
    }
    if (name == "default") metadata_.refuse(kPre, "does not say how to cut text into words; convert the model again");
    metadata_.refuse(kPre, cat('"', escaped(name), "\" is not supported; these are: ", known));
  }

  std::unique_ptr<Bpe> read_bpe(bool ignore_merges) const {
    PieceTable table;
    blame(kTokens, [&] {
      for (Token id = 0; id < std::ssize(pieces_); ++id) {
        if (!is_utf8(pieces_[id].text)) fail("token ", id, " is not valid UTF-8");
        if (!pieces_[id].text.empty()) table.add(pieces_[id].text, id);
      }
      if (table.count() == 0) fail("there are none");
    });
    auto bpe = std::make_unique<Bpe>(std::move(table), BpeOptions{.ignore_merges = ignore_merges});
    const std::vector<std::string_view> merges = metadata_.texts(kMerges);
    blame(kMerges, [&] {
      for (const std::string_view merge : merges) {
        const std::size_t space = merge.find(' ', 1);
        if (space == std::string_view::npos) fail('"', escaped(merge), "\" is not two tokens with a space between");
        bpe->add_merge(merge.substr(0, space), merge.substr(space + 1));
      }
    });
    return bpe;
  }

  Tokenizer::Parts byte_level(const Scheme& scheme) const {
    Tokenizer::Parts parts;
    parts.model = read_bpe(scheme.ignore_merges);
    blame(kTokens, [&] {
      for (const Piece& piece : pieces_) {
        const bool special = piece.type == Type::kControl || piece.type == Type::kUnknown;
        if (!special && piece.type != Type::kUserDefined) continue;
        parts.added.add({.content = std::string(piece.text), .special = special}, parts.model->pieces());
      }
    });
    if (scheme.nfc) parts.normalizers.push_back(unicode_normalizer(NormalForm::kNfc));
    for (const std::string& pattern : scheme.patterns) {
      parts.pre_tokenizers.push_back(split_pre_tokenizer(Pattern::regex(pattern), SplitBehavior::kIsolated, false));
    }
    if (scheme.digits) parts.pre_tokenizers.push_back(digits_pre_tokenizer(true));
    // add_space_prefix is ignored: the converter may copy it from a setting that these tokenizers do not use.
    parts.pre_tokenizers.push_back(byte_level_pre_tokenizer(false, scheme.patterns.empty()));
    parts.decoders.push_back(byte_level_decoder());
    return parts;
  }

  // When it converts a tokenizer.json, the converter gives all pieces the same score. The ids then give the merge
  // order.
  void read_scores() {
    const std::vector<float> scores = per_token_numbers(kScores);
    const bool same = std::adjacent_find(scores.begin(), scores.end(), std::not_equal_to<>()) == scores.end();
    for (std::size_t id = 0; id < scores.size(); ++id) pieces_[id].score = same ? -static_cast<float>(id) : scores[id];
  }

  // The converter turns Gemma's runs of U+2581 into spaces. This turns them back.
  void restore_space_marks() {
    constexpr std::size_t kLongest = 64;
    for (std::size_t i = 0; i < kLongest; ++i) marks_ += kSpaceMark;
    std::map<std::size_t, Piece*> runs;  // keyed by their size in bytes after the change
    for (Piece& piece : pieces_) {
      if (piece.type != Type::kUserDefined || piece.text.empty() || piece.text.size() > kLongest ||
          piece.text.find_first_not_of(' ') != std::string_view::npos) {
        continue;
      }
      runs.emplace(piece.text.size() * std::string_view(kSpaceMark).size(), &piece);
    }
    for (const auto& [size, piece] : runs) {
      if (const std::string_view run(marks_.data(), size); !has_piece(run)) piece->text = run;
    }
  }

  // In Phi-3's tokenizer.json, added tokens absorb the whitespace after them. Early Phi-3 files have the architecture
  // "llama", and are recognised by a placeholder token.
  void strip_like_phi3(Tokenizer::Parts& parts) const {
    if (metadata_.text("general.architecture") != "phi3" && !has_piece("<|placeholder1|>")) return;
    for (auto [id, token] : std::map(parts.added.by_id())) {
      token.rstrip = token.content != "<unk>" && token.content != "<s>" && token.content != "<|endoftext|>";
      parts.added.add(std::move(token), parts.model->pieces());
    }
  }

  Tokenizer::Parts sentencepiece(bool unigram) {
    using enum SentencePieceModel::DummyPrefix;
    read_scores();
    restore_space_marks();
    SentencePieceModel model;
    const bool prefix = metadata_.flag("tokenizer.ggml.add_space_prefix", true);
    // The file does not say whether a space follows each special token too. Mistral's templates write that space
    // themselves, in the vocabularies that have [INST].
    model.dummy_prefix = !prefix ? kNone : (has_piece("[INST]", Type::kControl) ? kFirstSection : kEverySection);
    model.remove_extra_whitespaces = metadata_.flag("tokenizer.ggml.remove_extra_whitespaces", false);
    if (metadata_.has(kCharsmapKey)) model.charsmap = metadata_.bytes(kCharsmapKey);
    if (unigram) {
      model.algorithm = SentencePieceModel::Algorithm::kUnigram;
      model.byte_fallback = has_piece("<0x00>", Type::kByte);
      model.split_words = prefix;
    }
    model.pieces = pieces_;
    Tokenizer::Parts parts;
    blame("its tokenizer", [&] { parts = build_sentencepiece(model); });
    strip_like_phi3(parts);
    return parts;
  }

  const Metadata& metadata_;
  std::vector<Piece> pieces_;
  std::string marks_;  // storage for the text of the restored pieces
  GgufTokenizer result_;
};

}  // namespace

GgufTokenizer read_gguf(const Metadata& metadata) { return Reader(metadata).read(); }

}  // namespace brinco::text

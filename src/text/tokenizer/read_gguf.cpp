#include "text/tokenizer/read_gguf.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "base/strings.h"
#include "formats/gguf/ollama.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/end_tokens.h"
#include "text/tokenizer/gguf_schemes.h"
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

// Each end token is compared with every token of a reply.
constexpr std::size_t kMaxListedEnds = 256;

// Some files mark these as normal tokens, including the first quantisation-aware Gemma 3 files.
constexpr std::string_view kTurnStartTokens[] = {"<start_of_turn>", "<|im_start|>"};

// Special tokens that the converter marks as user-defined, so that llama.cpp's parser of replies sees them.
constexpr std::string_view kGemma4Markers[] = {"<|channel>",       "<channel|>",       "<|tool_call>", "<tool_call|>",
                                               "<|tool_response>", "<tool_response|>", "<|\"|>"};

class Reader {
 public:
  explicit Reader(const Metadata& metadata) : metadata_(metadata) {}

  GgufTokenizer read() {
    const std::string model = metadata_.text(kModel);
    const bool is_bpe = model == "gpt2" || model == "gemma4" || model == "whitespace";
    if (!is_bpe && model != "llama" && model != "t5") {
      metadata_.refuse(kModel,
                       cat('"', escaped(model), "\" is not supported; gpt2, gemma4, whitespace, llama and t5 are"));
    }
    read_pieces();
    if (model == "gemma4") make_gemma4_markers_control();
    // If the file gives no ids, use the defaults of SentencePiece and of T5.
    const std::optional<Token> bos = read_role("bos", model == "llama" ? 1 : -1);
    const std::optional<Token> eos = read_role("eos", model == "llama" ? 2 : (model == "t5" ? 1 : -1));
    read_end_tokens(eos);
    result_.suppressed = read_ids("tokenizer.ggml.suppress_tokens", pieces_.size());
    for (const auto& [stored, role] : {std::pair("unknown", "unk_token"), std::pair("padding", "pad_token")}) {
      // Only chat templates use these, so an invalid id is ignored. Some files have a padding id past the vocabulary.
      const double id = metadata_.number(cat("tokenizer.ggml.", stored, "_token_id"), -1);
      if (is_token(id)) result_.by_role[role] = pieces_[static_cast<Token>(id)].text;
    }

    const std::optional<GgufScheme> scheme = is_bpe ? std::optional(read_scheme(model)) : std::nullopt;
    Tokenizer::Parts parts = scheme ? with_merges(*scheme) : sentencepiece(model == "t5");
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
      if (piece.text.starts_with("[PAD") && (piece.type == Type::kUnused || is_ollama_padding(piece))) {
        piece = {.type = Type::kUnused};
      }
      if (piece.type >= Type::kUnknown && piece.type <= Type::kUserDefined) added_bytes += piece.text.size();
    }
    check_added_bytes(added_bytes);
  }

  void check_added_bytes(std::size_t bytes) const {
    if (bytes > kMaxAddedBytes) {
      metadata_.refuse(kTokens, cat("has more than ", kMaxAddedBytes, " bytes of special and user-defined tokens"));
    }
  }

  bool is_ollama_padding(const Piece& piece) const {
    return piece.type == Type::kUserDefined && metadata_.has(gguf::kUserDefinedAsNormal);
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

  std::vector<Token> read_ids(const char* key, std::size_t most) const {
    if (!metadata_.has(key)) return {};
    const std::vector<float> numbers = metadata_.numbers(key);
    if (numbers.size() > most) metadata_.refuse(key, cat("has more than ", most, " items"));
    std::vector<Token> ids;
    for (const float id : numbers) {
      if (!is_token(id)) metadata_.refuse(key, cat("holds ", id, ", and no token has that id"));
      ids.push_back(static_cast<Token>(id));
    }
    return ids;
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

  void make_gemma4_markers_control() {
    for (Piece& piece : pieces_) {
      if (piece.type == Type::kUserDefined && std::ranges::count(kGemma4Markers, piece.text) > 0) {
        piece.type = Type::kControl;
      }
    }
  }

  // GGUF stores one EOS id where transformers has a list. The others have roles of their own, or a known spelling.
  void read_end_tokens(std::optional<Token> eos) {
    std::vector<Token>& ends = result_.eos;
    const auto add = [&](std::optional<Token> id) {
      if (!id || std::find(ends.begin(), ends.end(), *id) != ends.end()) return;
      ends.push_back(*id);
      make_control(*id);
    };
    for (const std::optional<Token> id : {eos, read_id("eot", -1), read_id("eom", -1)}) add(id);
    for (const Token id : read_ids("tokenizer.ggml.eos_token_ids", kMaxListedEnds)) add(id);  // Ollama's
    for (const char* role : {"fim_pad", "fim_rep", "fim_sep"}) add(read_id(role, -1));

    // Where other tokens end the reply, as in gpt-oss, <|end|> closes only one message of it.
    const bool has_several_messages = has_piece("<|return|>") || has_piece("<|flush|>");
    // Duplicate pieces are refused later. Until then, this keeps them from taking quadratic time.
    std::set<std::string_view> seen;
    for (Token id = 0; id < std::ssize(pieces_); ++id) {
      const Piece& piece = pieces_[id];
      if (piece.type == Type::kNormal && !piece.text.starts_with('<')) continue;
      if (std::ranges::count(kTurnStartTokens, piece.text) > 0) make_control(id);
      if (has_several_messages && piece.text == "<|end|>") continue;
      if (is_end_spelling(piece.text, piece.type == Type::kControl) && seen.insert(piece.text).second) add(id);
    }
  }

  // Files from before May 2024 lack the key, and llama.cpp's "default" matches no real model, so infer the name.
  std::string read_scheme_name(const std::string& model) {
    if (model != "gpt2") return model;  // These have one scheme each, of the same name.
    if (std::string name = metadata_.text(kPre, "default"); name != "default") return name;
    const std::string architecture = metadata_.text("general.architecture");
    if (has_piece("<|begin_of_text|>")) return "llama-bpe";
    if (architecture.starts_with("qwen")) return "qwen2";
    if (architecture == "gpt2") return "gpt-2";
    result_.notices.push_back(cat(metadata_.origin, ": ", kPre,
                                  " does not say how to split text into words, so llama.cpp's default is used. The "
                                  "model may answer worse; convert it again"));
    return "default";
  }

  GgufScheme read_scheme(const std::string& model) {
    const std::string name = read_scheme_name(model);
    std::optional<GgufScheme> scheme = find_gguf_scheme(name);
    if (!scheme) metadata_.refuse(kPre, cat('"', escaped(name), "\" is not supported; those of llama.cpp 1.0 are"));
    scheme->nfc = metadata_.flag("tokenizer.ggml.normalizer.nfc", scheme->nfc);
    scheme->lowercase = metadata_.flag("tokenizer.ggml.normalizer.lowercase", scheme->lowercase);
    scheme->leading_space = metadata_.text("tokenizer.ggml.metaspace.prepend_scheme", "never") == "first";
    return *std::move(scheme);
  }

  std::unique_ptr<Bpe> read_bpe(const GgufScheme& scheme) const {
    PieceTable table;
    blame(kTokens, [&] {
      for (Token id = 0; id < std::ssize(pieces_); ++id) {
        if (!is_utf8(pieces_[id].text)) fail("token ", id, " is not valid UTF-8");
        if (!pieces_[id].text.empty()) table.add(pieces_[id].text, id);
      }
      if (table.count() == 0) fail("there are none");
    });
    BpeOptions options{.byte_fallback = scheme.spelling == GgufScheme::Spelling::kSpaceMarks,
                       .ignore_merges = scheme.ignore_merges};
    const auto unknown = result_.by_role.find("unk_token");
    if (scheme.spelling != GgufScheme::Spelling::kBytes && unknown != result_.by_role.end()) {
      options.unknown_piece = unknown->second;
    }
    auto bpe = std::make_unique<Bpe>(std::move(table), std::move(options));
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

  Tokenizer::Parts with_merges(const GgufScheme& scheme) const {
    Tokenizer::Parts parts;
    parts.model = read_bpe(scheme);
    blame(kTokens, [&] {
      for (const Piece& piece : pieces_) {
        const bool special = piece.type == Type::kControl || piece.type == Type::kUnknown;
        if (!special && piece.type != Type::kUserDefined) continue;
        parts.added.add({.content = std::string(piece.text), .special = special}, parts.model->pieces());
      }
    });
    add_steps(scheme, parts);
    return parts;
  }

  // When it converts a tokenizer.json, the converter gives all pieces the same score. The ids then give the merge
  // order.
  void read_scores() {
    const std::vector<float> scores = per_token_numbers(kScores);
    const bool same = std::adjacent_find(scores.begin(), scores.end(), std::not_equal_to<>()) == scores.end();
    for (std::size_t id = 0; id < scores.size(); ++id) pieces_[id].score = same ? -static_cast<float>(id) : scores[id];
  }

  // SentencePiece gives user-defined pieces the score +0, and merged pieces -0, -1, -2 and so on.
  void restore_user_defined_pieces() {
    std::size_t bytes = 0;
    for (Piece& piece : pieces_) {
      if (piece.type != Type::kNormal || piece.score != 0 || std::signbit(piece.score)) continue;
      piece.type = Type::kUserDefined;
      check_added_bytes(bytes += piece.text.size());
    }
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
    if (metadata_.has(gguf::kUserDefinedAsNormal)) restore_user_defined_pieces();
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

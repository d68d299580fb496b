#include "service/served_model.h"

#include <algorithm>
#include <map>

namespace brinco::service {
namespace {

struct FillForm {
  std::string_view prefix, suffix, middle;
};

constexpr FillForm kFillForms[] = {
    {"<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>"},  // Qwen-Coder, CodeGemma
    {"<fim_prefix>", "<fim_suffix>", "<fim_middle>"},        // StarCoder
    {"<fim-prefix>", "<fim-suffix>", "<fim-middle>"},        // SantaCoder
    {"▁<PRE>", "▁<SUF>", "▁<MID>"},                          // CodeLlama
    {"<｜fim▁begin｜>", "<｜fim▁hole｜>", "<｜fim▁end｜>"},  // DeepSeek
    {"[PREFIX]", "[SUFFIX]", ""},                            // Codestral
};

void append(std::vector<Token>& tokens, Token marker, const std::vector<Token>& text) {
  tokens.push_back(marker);
  tokens.insert(tokens.end(), text.begin(), text.end());
}

}  // namespace

ServedModel::ServedModel(const Engine& engine) : engine_(engine) {
  const std::vector<Token> bare = engine.tokenize_fragment("a");
  const std::vector<Token> whole = engine.tokenize(std::string("a"));
  opening_.assign(whole.begin(), std::search(whole.begin(), whole.end(), bare.begin(), bare.end()));
  adds_space_ = !bare.empty() && engine.token_bytes(bare[0]).starts_with(' ');
  find_fill_tokens();
}

void ServedModel::find_fill_tokens() {
  std::map<std::string_view, Token> marks;
  for (Token token = 0; token < engine_.info().tokenizer_size; ++token) {
    const std::string_view piece = engine_.token_piece(token);
    if (piece.ends_with('>') || piece.ends_with(']')) marks.emplace(piece, token);
  }
  for (const auto& [prefix, suffix, middle] : kFillForms) {
    if (!marks.contains(prefix) || !marks.contains(suffix) || (!middle.empty() && !marks.contains(middle))) continue;
    fill_ = {marks[prefix], marks[suffix], middle.empty() ? std::nullopt : std::optional(marks[middle])};
    fill_ends_ = {marks[prefix], marks[suffix]};
    if (!middle.empty()) fill_ends_.push_back(marks[middle]);
    return;
  }
}

std::string_view ServedModel::spelling(Token token) const {
  const std::string_view text = engine_.token_bytes(token);
  return text.empty() ? engine_.token_piece(token) : text;
}

std::string ServedModel::decode(std::span<const Token> tokens) const {
  std::string text;
  for (const Token token : tokens) text += spelling(token);
  if (adds_space_ && text.starts_with(' ')) text.erase(0, 1);
  return text;
}

// Tokenises text that continues another. To avoid the space that SentencePiece adds at the start, it tokenises the text
// after a line break, and drops the line break's tokens.
std::vector<Token> ServedModel::encode_continuation(const std::string& text) const {
  if (!adds_space_) return engine_.tokenize_fragment(text);
  const std::vector<Token> lead = engine_.tokenize_fragment("\n");
  const std::vector<Token> tokens = engine_.tokenize_fragment("\n" + text);
  const auto [unmatched, rest] = std::mismatch(lead.begin(), lead.end(), tokens.begin(), tokens.end());
  return unmatched == lead.end() ? std::vector<Token>(rest, tokens.end()) : engine_.tokenize_fragment(text);
}

std::vector<Token> ServedModel::fill_prompt(const Prompt& prefix, const std::string& suffix) const {
  if (!fill_) return {};
  const auto* text = std::get_if<std::string>(&prefix);
  const std::vector<Token> before = text ? engine_.tokenize_fragment(*text) : engine_.tokenize(prefix);
  const std::vector<Token> after = encode_continuation(suffix);
  std::vector<Token> tokens = opening_;
  if (fill_->middle) {
    append(tokens, fill_->prefix, before);
    append(tokens, fill_->suffix, after);
    tokens.push_back(*fill_->middle);
  } else {
    append(tokens, fill_->suffix, after);
    append(tokens, fill_->prefix, before);
  }
  return tokens;
}

}  // namespace brinco::service

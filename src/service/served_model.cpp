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

constexpr std::string_view kFillEnds[] = {
    "<|endoftext|>", "<|fim_pad|>", "<|file_sep|>", "<|repo_name|>", "<|file_separator|>",   "<file_sep>",
    "<fim_pad>",     "<fim-pad>",   "▁<EOT>",       "<|EOT|>",       "<｜end▁of▁sentence｜>"};

bool prints_tools(const Checkpoint& checkpoint) {
  const std::string tool = R"({"type": "function", "function": {"name": "brinco_probe", "description": "A probe.",
      "parameters": {"type": "object", "properties": {}, "required": []}}})";
  try {
    return checkpoint.render({{{"user", "Hello"}}, {tool}}).find("brinco_probe") != std::string::npos;
  } catch (const Error&) {
    return true;  // The template is left to speak for itself, to the call that it fails on.
  }
}

void append(std::vector<Token>& tokens, Token marker, const std::vector<Token>& text) {
  tokens.push_back(marker);
  tokens.insert(tokens.end(), text.begin(), text.end());
}

}  // namespace

ServedModel::ServedModel(const Checkpoint& checkpoint, int context, bool has_encoder)
    : checkpoint_(checkpoint), context_(context), has_encoder_(has_encoder), takes_tools_(prints_tools(checkpoint)) {
  const std::vector<Token> bare = checkpoint.encode_fragment("a");
  const std::vector<Token> whole = checkpoint.encode(std::string("a"));
  opening_.assign(whole.begin(), std::search(whole.begin(), whole.end(), bare.begin(), bare.end()));
  adds_space_ = !bare.empty() && bytes(bare[0]).starts_with(' ');
  find_fill_tokens();
}

void ServedModel::find_fill_tokens() {
  std::map<std::string_view, Token> marks;
  for (Token token = 0; token < vocabulary_size(); ++token) {
    const std::string_view piece = checkpoint_.vocabulary().piece(token);
    if (piece.ends_with('>') || piece.ends_with(']')) marks.emplace(piece, token);
  }
  for (const auto& [prefix, suffix, middle] : kFillForms) {
    if (!marks.contains(prefix) || !marks.contains(suffix) || (!middle.empty() && !marks.contains(middle))) continue;
    fill_ = {marks[prefix], marks[suffix], middle.empty() ? std::nullopt : std::optional(marks[middle])};
    fill_ends_ = {marks[prefix], marks[suffix]};
    if (!middle.empty()) fill_ends_.push_back(marks[middle]);
    for (const std::string_view end : kFillEnds) {
      if (marks.contains(end)) fill_ends_.push_back(marks[end]);
    }
    return;
  }
}

std::string_view ServedModel::bytes(Token token) const {
  return token >= 0 && token < vocabulary_size() ? checkpoint_.vocabulary().bytes(token) : "";
}

std::string_view ServedModel::spelling(Token token) const {
  const std::string_view text = bytes(token);
  return text.empty() && token >= 0 && token < vocabulary_size() ? checkpoint_.vocabulary().piece(token) : text;
}

std::string ServedModel::decode(std::span<const Token> tokens) const {
  std::string text;
  for (const Token token : tokens) text += spelling(token);
  if (adds_space_ && text.starts_with(' ')) text.erase(0, 1);
  return text;
}

// Without the space that the tokenizer would put in front: a line break takes it, and is then dropped.
std::vector<Token> ServedModel::encode_continuation(const std::string& text) const {
  if (!adds_space_) return checkpoint_.encode_fragment(text);
  const std::vector<Token> lead = checkpoint_.encode_fragment("\n");
  const std::vector<Token> tokens = checkpoint_.encode_fragment("\n" + text);
  const auto [unmatched, rest] = std::mismatch(lead.begin(), lead.end(), tokens.begin(), tokens.end());
  return unmatched == lead.end() ? std::vector<Token>(rest, tokens.end()) : checkpoint_.encode_fragment(text);
}

std::vector<Token> ServedModel::fill_prompt(const Prompt& prefix, const std::string& suffix) const {
  if (!fill_) return {};
  const auto* text = std::get_if<std::string>(&prefix);
  const std::vector<Token> before = text ? checkpoint_.encode_fragment(*text) : checkpoint_.encode(prefix);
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

#include "text/tokenizer/end_tokens.h"

#include <algorithm>

namespace brinco::text {
namespace {

// clang-format off
constexpr std::string_view kEndSpellings[] = {
    "<|eot_id|>", "<|eom_id|>", "<|end_of_text|>", "<|im_end|>", "<|endoftext|>", "<|end|>", "<|EOT|>", "<|eot|>",
    "<end_of_turn>", "<end_of_utterance>", "<turn|>", "<|tool_response>", "<｜end▁of▁sentence｜>", "<|return|>",
    "<|call|>", "<|calls|>", "<|flush|>", "<|ifm|im_end|>"};
constexpr std::string_view kEndSpellingsIfSpecial[] = {"</s>", "<eos>", "<EOT>", "_<EOT>", "[EOT]", "[EOS]", "[e~["};

// The marker that stands before the suffix, in each family's fill-in-the-middle prompt.
constexpr std::string_view kSuffixMarkers[] = {
    "<|fim_suffix|>", "<fim_suffix>", "<fim-suffix>", "▁<SUF>", "<SUF>", "<｜fim▁hole｜>", "[SUFFIX]",
    "<|code_suffix|>", "<|suffix|>", "<|plamo:fim_suffix|>"};

// The end of the text, padding, and the markers that open the next file or repository.
constexpr std::string_view kInfillEndSpellings[] = {
    "<|endoftext|>", "▁<EOT>", "<EOT>", "<|EOT|>", "<｜end▁of▁sentence｜>",
    "<|fim_pad|>", "<fim_pad>", "<fim-pad>",
    "<|file_sep|>", "<file_sep>", "<|file_separator|>", "<|plamo:file_separator|>",
    "<|repo_name|>", "<repo_name>", "<reponame>", "<|fim_repo|>", "<fim-repo>"};
// clang-format on

}  // namespace

bool is_end_spelling(std::string_view piece, bool special) {
  return std::ranges::count(kEndSpellings, piece) > 0 ||
         (special && std::ranges::count(kEndSpellingsIfSpecial, piece) > 0);
}

bool ends_only_a_message(const Tokenizer& tokenizer, Token token) {
  return tokenizer.find("<|end|>") == token && tokenizer.find("<|return|>");
}

std::vector<Token> call_end_tokens(const Tokenizer& tokenizer) {
  std::vector<Token> ids;
  for (const std::string_view piece : {"<|call|>", "<|return|>", "<|tool_response>"}) {
    if (const std::optional<Token> id = tokenizer.find(piece)) ids.push_back(*id);
  }
  return ids;
}

std::vector<Token> infill_end_tokens(const Tokenizer& tokenizer) {
  std::vector<Token> ids;
  const auto is_token = [&](std::string_view piece) { return tokenizer.find(piece).has_value(); };
  if (std::ranges::none_of(kSuffixMarkers, is_token)) return ids;
  for (const std::string_view piece : kInfillEndSpellings) {
    if (const std::optional<Token> id = tokenizer.find(piece)) ids.push_back(*id);
  }
  return ids;
}

}  // namespace brinco::text

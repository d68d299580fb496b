#include "text/tokenizer/added_tokens.h"

#include <algorithm>

namespace brinco::text {
namespace {

bool is_whole_word(std::string_view text, std::size_t begin, std::size_t end) {
  return (begin == 0 || !is_word_character(last_character(text.substr(0, begin)).code)) &&
         (end == text.size() || !is_word_character(first_character(text.substr(end)).code));
}

}  // namespace

std::optional<Token> AddedTokens::add(AddedToken token, const PieceTable& model_pieces) {
  if (token.content.empty()) return std::nullopt;
  if (token.content.size() > AddedToken::kMaxBytes) fail("longer than ", AddedToken::kMaxBytes, " bytes");
  std::optional<Token> id = pieces_.find(token.content);
  if (!id) {
    id = model_pieces.find(token.content);
    if (!id) {
      id = std::max(model_pieces.count(), pieces_.id_limit());
      if (model_pieces.has(*id)) fail("would get id ", *id, ", which is \"", escaped(model_pieces.piece(*id)), '"');
    }
    pieces_.add(token.content, *id);
  }
  AddedToken& entry = tokens_[*id];
  token.special |= entry.special;
  entry = std::move(token);
  return id;
}

void AddedTokenFinder::add(std::string_view spelling, Token id, const AddedToken& options) {
  if (spelling.empty()) return;
  first_bytes_[static_cast<unsigned char>(spelling[0])] = true;
  std::uint32_t node = 0;
  for (const char byte : spelling) {
    const auto [edge, is_new] = edges_.try_emplace({node, byte}, nodes_.size());
    if (is_new) nodes_.emplace_back();
    node = edge->second;
  }
  if (!nodes_[node]) nodes_[node] = {id, spelling.size(), options.single_word, options.lstrip, options.rstrip};
}

const AddedTokenFinder::Entry* AddedTokenFinder::longest_prefix(std::string_view text) const {
  if (!first_bytes_[static_cast<unsigned char>(text[0])]) return nullptr;
  const Entry* longest = nullptr;
  std::uint32_t node = 0;
  for (const char byte : text) {
    const auto edge = edges_.find({node, byte});
    if (edge == edges_.end()) break;
    node = edge->second;
    if (const std::optional<Entry>& entry = nodes_[node]) longest = &*entry;
  }
  return longest;
}

std::vector<AddedTokenFinder::Section> AddedTokenFinder::split(std::string_view text) const {
  std::vector<Section> sections;
  std::size_t done = 0;
  // The end of the last whitespace absorbed, so that tokens made of whitespace do not each scan the same run.
  std::size_t stripped = 0;
  for (std::size_t at = 0; at < text.size();) {
    const Entry* entry = longest_prefix(text.substr(at));
    if (entry == nullptr) {
      ++at;
      continue;
    }
    // As in `tokenizers`, the search resumes at the end of the token itself, not after the whitespace that it absorbs.
    std::size_t begin = at;
    std::size_t end = at += entry->size;
    if (entry->single_word && !is_whole_word(text, begin, end)) continue;
    if (entry->lstrip) begin = std::max(done, skip_whitespace_back(text, begin, done));
    if (entry->rstrip) end = stripped = skip_whitespace(text, std::max(end, stripped));
    if (begin >= end) continue;
    if (done < begin) sections.push_back({done, begin, std::nullopt});
    sections.push_back({begin, end, entry->id});
    done = end;
  }
  if (done < text.size()) sections.push_back({done, text.size(), std::nullopt});
  return sections;
}

}  // namespace brinco::text

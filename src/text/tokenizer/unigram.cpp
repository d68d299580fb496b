#include "text/tokenizer/unigram.h"

#include <algorithm>
#include <limits>
#include <utility>

namespace brinco::text {
namespace {

constexpr double kUnknownPenalty = 10;  // below the lowest score, as in SentencePiece

std::uint64_t edge(std::uint32_t node, char32_t code) { return std::uint64_t{node} << 21 | code; }

}  // namespace

Unigram::Unigram(PieceTable pieces, std::vector<double> scores, std::optional<Token> unknown, bool byte_fallback)
    : pieces_(std::move(pieces)), scores_(std::move(scores)), unknown_(unknown) {
  if (unknown && !pieces_.has(*unknown)) fail("no piece has the unknown token's id, ", *unknown);
  if (byte_fallback) byte_tokens_ = ByteTokens(pieces_);
  double lowest = std::numeric_limits<double>::infinity();
  for (Token id = 0; id < pieces_.id_limit(); ++id) {
    std::string_view rest = pieces_.piece(id);
    if (rest.size() > kMaxPieceBytes) fail("piece ", id, " is longer than ", kMaxPieceBytes, " bytes");
    if (pieces_.has(id)) lowest = std::min(lowest, scores_[id]);
    std::uint32_t node = 0;
    while (!rest.empty()) {
      const auto [code, size] = first_character(rest);
      rest.remove_prefix(size);
      if (const std::uint32_t* child = edges_.find(edge(node, code))) {
        node = *child;
      } else {
        edges_.insert(edge(node, code), node_tokens_.size());
        node = node_tokens_.size();
        node_tokens_.push_back(kNone);
      }
    }
    if (node != 0) node_tokens_[node] = id;
  }
  unknown_score_ = lowest - kUnknownPenalty;
}

std::vector<Unigram::Step> Unigram::best_paths(std::string_view word) const {
  std::vector<Step> best(word.size() + 1);
  for (std::size_t begin = 0; begin < word.size();) {
    // In a tie the first path wins, which is the one with the longest last piece.
    const auto relax = [&](std::size_t end, Token token, double score) {
      const double total = score + best[begin].total;
      if (best[end].size == 0 || total > best[end].total) {
        best[end] = {total, static_cast<std::uint32_t>(end - begin), token};
      }
    };
    const std::size_t next = begin + first_character(word.substr(begin)).size;
    bool has_single_character_piece = false;
    std::uint32_t node = 0;
    for (std::size_t end = begin; end < word.size();) {
      const auto [code, size] = first_character(word.substr(end));
      const std::uint32_t* child = edges_.find(edge(node, code));
      if (child == nullptr) break;
      node = *child;
      end += size;
      if (const Token token = node_tokens_[node]; token != kNone) {
        relax(end, token, scores_[token]);
        has_single_character_piece |= end == next;
      }
    }
    if (!has_single_character_piece) relax(next, unknown_.value_or(kNone), unknown_score_);
    begin = next;
  }
  return best;
}

void Unigram::encode(std::string_view word, std::vector<Token>& out) const {
  const std::vector<Step> best = best_paths(word);
  const Token unknown = unknown_.value_or(kNone);
  std::vector<std::size_t> ends;  // token ends in reverse order; a run of unknown tokens has only one
  for (std::size_t end = word.size(); end > 0; end -= best[end].size) {
    if (ends.empty() || best[end].token != unknown || best[ends.back()].token != unknown) ends.push_back(end);
  }
  std::size_t begin = 0;
  for (auto end = ends.rbegin(); end != ends.rend(); begin = *end++) {
    if (best[*end].token != unknown) {
      out.push_back(best[*end].token);
    } else {
      append_unknown(word.substr(begin, *end - begin), out);
    }
  }
}

void Unigram::append_unknown(std::string_view run, std::vector<Token>& out) const {
  if (const std::optional<Token> whole = pieces_.find(run)) return out.push_back(*whole);
  if (byte_tokens_.append(run, out)) return;
  if (!unknown_) fail("the tokenizer cannot spell \"", escaped(run), "\" and has no unknown token");
  out.push_back(*unknown_);
}

}  // namespace brinco::text

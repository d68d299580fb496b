#include "text/tokenizer/sentencepiece.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "base/strings.h"
#include "text/tokenizer/bpe.h"
#include "text/tokenizer/charsmap.h"
#include "text/tokenizer/unigram.h"

namespace brinco::text {
namespace {

using Piece = SentencePieceModel::Piece;
using Type = SentencePieceModel::Type;
using DummyPrefix = SentencePieceModel::DummyPrefix;

template <typename Visit>
void for_pieces(const SentencePieceModel& model, const Visit& visit) {
  for (Token id = 0; id < std::ssize(model.pieces); ++id) {
    try {
      if (!model.pieces[id].text.empty()) visit(id, model.pieces[id]);
    } catch (const Error& error) {
      fail("piece ", id, ": ", error.what());
    }
  }
}

PieceTable list_pieces(const SentencePieceModel& model) {
  PieceTable pieces;
  for_pieces(model, [&](Token id, const Piece& piece) {
    if (piece.text.size() > kMaxPieceBytes) fail("longer than ", kMaxPieceBytes, " bytes");
    if (!is_utf8(piece.text)) fail('"', escaped(piece.text), "\" is not valid UTF-8");
    if (piece.type < Type::kNormal || piece.type > Type::kByte) fail("unknown type ", static_cast<int>(piece.type));
    if (std::isnan(piece.score)) fail("its score is not a number");
    pieces.add(piece.text, id);
  });
  if (pieces.count() == 0) fail("the vocabulary has no pieces");
  return pieces;
}

// The merge rank of each id. The highest score has rank 0, and equal scores share a rank. Only normal pieces merge.
std::vector<std::uint32_t> rank_by_score(const SentencePieceModel& model) {
  std::vector<std::pair<float, Token>> order;
  for_pieces(model, [&](Token id, const Piece& piece) {
    if (piece.type == Type::kNormal) order.emplace_back(-piece.score, id);
  });
  std::sort(order.begin(), order.end());
  std::vector<std::uint32_t> ranks(model.pieces.size(), Bpe::kUnranked);
  std::uint32_t rank = 0;
  for (std::size_t i = 0; i < order.size(); ++i) {
    if (i > 0 && order[i].first != order[i - 1].first) ++rank;
    ranks[order[i].second] = rank;
  }
  return ranks;
}

std::unique_ptr<WordModel> make_word_model(const SentencePieceModel& model) {
  PieceTable pieces = list_pieces(model);
  std::optional<Token> unknown;
  for_pieces(model, [&](Token id, const Piece& piece) {
    if (piece.type == Type::kUnknown && !unknown) unknown = id;
  });
  if (model.algorithm == SentencePieceModel::Algorithm::kUnigram) {
    std::vector<double> scores(model.pieces.size());
    for_pieces(model, [&](Token id, const Piece& piece) { scores[id] = piece.score; });
    return std::make_unique<Unigram>(std::move(pieces), std::move(scores), unknown, model.byte_fallback);
  }
  BpeOptions options{.byte_fallback = model.byte_fallback, .fuse_unknown = true};
  if (unknown) options.unknown_piece = std::string(pieces.piece(*unknown));
  auto bpe = std::make_unique<Bpe>(std::move(pieces), std::move(options));
  bpe->merge_by_rank(rank_by_score(model));
  return bpe;
}

void add_steps(const SentencePieceModel& model, Tokenizer::Parts& parts) {
  std::vector<Normalizer>& normalizers = parts.normalizers;
  if (!model.charsmap.empty()) normalizers.push_back(charsmap_normalizer(model.charsmap));
  parts.decoders.push_back(replace_decoder(kSpaceMark, " "));
  if (model.byte_fallback) parts.decoders.push_back(byte_fallback_decoder());
  if (model.split_words) {
    parts.pre_tokenizers = {whitespace_pre_tokenizer(),
                            metaspace_pre_tokenizer(kSpaceMark, PrependScheme::kAlways, true)};
    return;
  }
  if (model.remove_extra_whitespaces) {
    normalizers.push_back(replace_normalizer(Pattern::regex(" {2,}"), " "));
    normalizers.push_back(replace_normalizer(Pattern::regex(R"(\A | \z)"), ""));
  }
  normalizers.push_back(replace_normalizer(Pattern::literal(" "), kSpaceMark));
  if (model.dummy_prefix == DummyPrefix::kEverySection) normalizers.push_back(prepend_normalizer(kSpaceMark));
  if (model.dummy_prefix == DummyPrefix::kFirstSection) {
    normalizers.emplace_back([](Fragment& fragment) {
      if (fragment.at_start() && !fragment.text.starts_with(kSpaceMark)) fragment.prepend(kSpaceMark);
    });
  }
}

}  // namespace

Tokenizer::Parts build_sentencepiece(const SentencePieceModel& model) {
  if (model.pieces.size() > kMaxTokenId + 1) fail("more than ", kMaxTokenId + 1, " pieces");
  Tokenizer::Parts parts;
  parts.model = make_word_model(model);
  const PieceTable& pieces = parts.model->pieces();
  for_pieces(model, [&](Token id, const Piece& piece) {
    if (piece.type == Type::kControl || piece.type == Type::kUnknown) {
      parts.added.add({.content = std::string(piece.text), .special = true}, pieces);
    } else if (piece.type != Type::kUserDefined) {
      return;
    } else if (!model.inline_user_defined && piece.text.find(kSpaceMark) == std::string_view::npos) {
      parts.added.add({.content = std::string(piece.text)}, pieces);
    } else if (!model.split_words) {
      parts.whole_pieces.push_back(id);
    }
  });
  add_steps(model, parts);
  const auto add_boundary_token = [&](const char* name, std::optional<Token> id, std::vector<Token>& side) {
    if (id && !pieces.has(*id)) fail("the ", name, " token's id is ", *id, ", and no piece has that id");
    if (id) side.push_back(*id);
  };
  add_boundary_token("BOS", model.bos, parts.prefix);
  add_boundary_token("EOS", model.eos, parts.suffix);
  return parts;
}

}  // namespace brinco::text

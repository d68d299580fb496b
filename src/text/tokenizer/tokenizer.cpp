#include "text/tokenizer/tokenizer.h"

#include <algorithm>
#include <string>
#include <utility>

#include "base/strings.h"
#include "text/tokenizer/parts.h"
#include "text/tokenizer/readers.h"

namespace brinco {

using text::Fragment;

namespace {

// Limits the total output of all steps for one text. Each step could double the text, and a file may list dozens.
class ExpansionLimit {
 public:
  explicit ExpansionLimit(std::string_view source) : left_(kFactor * (source.size() + kSlack)) {}

  void spend(std::string_view result) {
    if (result.size() > left_) fail("the tokenizer's steps make a text more than ", kFactor, " times as long");
    left_ -= result.size();
  }

 private:
  static constexpr std::size_t kFactor = 128, kSlack = 16;

  std::size_t left_;
};

std::string without(std::string_view text, std::string_view separator) {
  std::string result;
  for (std::size_t at = text.find(separator); at != std::string_view::npos; at = text.find(separator)) {
    result += text.substr(0, at);
    text.remove_prefix(at + separator.size());
  }
  return result += text;
}

}  // namespace

struct Tokenizer::State {
  explicit State(Parts from) : parts(std::move(from)) {
    for (const auto& [id, token] : parts.added.by_id()) {
      if (token.normalized) {
        normalized_finder.add(normal_form(token), id, token);
      } else {
        raw_finder.add(token.content, id, token);
      }
    }
    for (const Token id : parts.whole_pieces) normalized_finder.add(parts.model->pieces().piece(id), id, {});
    const Token size = std::max(parts.model->pieces().id_limit(), parts.added.pieces().id_limit());
    for (Token id = 0; id < size; ++id) {
      all_bytes += decode(id);
      byte_offsets.push_back(all_bytes.size());
    }
  }

  std::string decode(Token id) const {
    std::string bytes(parts.model->pieces().piece(id));
    if (parts.added.pieces().has(id)) {
      const text::AddedToken& token = parts.added.by_id().at(id);
      if (token.special) return {};
      bytes = token.normalized ? normal_form(token) : token.content;
    }
    if (bytes.empty()) return {};
    ExpansionLimit limit(bytes);
    for (const text::Decoder& decoder : parts.decoders) limit.spend(bytes = decoder(std::move(bytes)));
    return bytes;
  }

  Fragment normalize(Fragment fragment, ExpansionLimit& limit) const {
    for (const text::Normalizer& normalizer : parts.normalizers) {
      if (!fragment.text.empty()) normalizer(fragment);
      limit.spend(fragment.text);
    }
    return fragment;
  }

  std::string normal_form(const text::AddedToken& token) const {
    ExpansionLimit limit(token.content);
    return normalize({token.content}, limit).text;
  }

  // Appends the added tokens of a text, and calls `between` for each part between them.
  template <typename Between>
  static void encode_sections(const text::AddedTokenFinder& finder, const Fragment& whole, std::vector<Token>& out,
                              const Between& between) {
    for (const auto& section : finder.split(whole.text)) {
      if (section.token) {
        out.push_back(*section.token);
      } else {
        between(whole.part(section.begin, section.end));
      }
    }
  }

  // Runs the pre-tokenizers from `step` on, then the model.
  void encode_words(Fragment fragment, std::size_t step, ExpansionLimit& limit, std::vector<Token>& out) const {
    limit.spend(fragment.text);
    if (step == parts.pre_tokenizers.size()) return parts.model->encode(fragment.text, out);
    std::vector<Fragment> words;
    parts.pre_tokenizers[step](std::move(fragment), words);
    for (Fragment& word : words) encode_words(std::move(word), step + 1, limit, out);
  }

  Parts parts;
  text::AddedTokenFinder raw_finder, normalized_finder;
  std::string all_bytes;
  std::vector<std::size_t> byte_offsets{0};
};

std::unique_ptr<Tokenizer> Tokenizer::load(const std::filesystem::path& folder) {
  Parts parts = text::read_folder(folder);
  try {
    return std::make_unique<Tokenizer>(std::move(parts));
  } catch (const Error& error) {
    fail(folder.string(), ": ", error.what());
  }
}

Tokenizer::Tokenizer(Parts parts) : state_(std::make_unique<State>(std::move(parts))) {}
Tokenizer::~Tokenizer() = default;

std::vector<Token> Tokenizer::encode(std::string_view text, bool add_special_tokens, std::string_view separator) const {
  if (!is_utf8(text)) fail("the text is not valid UTF-8 at byte offset ", valid_utf8_size(text));
  const State& state = *state_;
  std::vector<Token> out;
  if (add_special_tokens) out = state.parts.prefix;
  ExpansionLimit limit(text);
  const Fragment whole{std::string(text), text.empty() ? 0 : text::first_character(text).size};
  State::encode_sections(state.raw_finder, whole, out, [&](Fragment raw) {
    const Fragment normal = state.normalize(std::move(raw), limit);
    State::encode_sections(state.normalized_finder, normal, out, [&](Fragment plain) {
      if (!separator.empty()) plain.text = without(plain.text, separator);
      if (!plain.text.empty()) state.encode_words(std::move(plain), 0, limit, out);
    });
  });
  if (add_special_tokens) out.insert(out.end(), state.parts.suffix.begin(), state.parts.suffix.end());
  return out;
}

std::optional<Token> Tokenizer::find(std::string_view piece) const {
  const std::optional<Token> added = state_->parts.added.pieces().find(piece);
  return added ? added : state_->parts.model->pieces().find(piece);
}

int Tokenizer::size() const { return static_cast<int>(state_->byte_offsets.size()) - 1; }

std::string_view Tokenizer::bytes(Token token) const {
  if (token < 0 || token >= size()) return {};
  const std::size_t begin = state_->byte_offsets[token];
  return std::string_view(state_->all_bytes).substr(begin, state_->byte_offsets[token + 1] - begin);
}

std::string_view Tokenizer::piece(Token token) const {
  const text::PieceTable& added = state_->parts.added.pieces();
  return added.has(token) ? added.piece(token) : state_->parts.model->pieces().piece(token);
}

}  // namespace brinco

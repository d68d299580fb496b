#include "schema/json_constraint.h"

#include <algorithm>
#include <array>
#include <optional>

#include "batch/token_tree.h"
#include "schema/grammar_cache.h"
#include "schema/layout.h"
#include "schema/matcher.h"
#include "schema/token_index.h"

namespace brinco::schema {

// What the constraints of one model share.
struct Lexicon {
  Lexicon(const Vocabulary& tokens, int model_width, Encode encode)
      : vocabulary(tokens),
        width(model_width),
        codec(tokens, width, std::move(encode)),
        index(tokens, width, codec.starting_with("")) {}

  const Vocabulary& vocabulary;
  int width;
  TextCodec codec;
  TokenIndex index;
  GrammarCache grammars;
};

namespace {

constexpr std::size_t kKeptMasks = 24;
constexpr std::size_t kMaxForcedBytes = 160;

class JsonConstraint final : public Constraint {
 public:
  JsonConstraint(std::shared_ptr<const Grammar> grammar, std::shared_ptr<Lexicon> lexicon, const std::string& after,
                 std::vector<Token> eos)
      : grammar_(std::move(grammar)), lexicon_(std::move(lexicon)), eos_(std::move(eos)), matcher_(*grammar_, after) {
    states_.reserve(kMaxGuesses + TokenIndex::kLongestToken + 2);
    states_.push_back(matcher_.start());
    layouts_.reserve(kMaxGuesses + 1);
    layouts_.emplace_back();
    path_.reserve(kMaxGuesses);
    masks_.assign(kKeptMasks, {.mask = TokenMask(lexicon_->width)});
    text_.reserve(4 * kMaxForcedBytes);
    forced_.reserve(4 * kMaxForcedBytes);
  }

  void advance(Token token) override {
    seek({&token, 1});
    states_.erase(states_.begin());
    layouts_.erase(layouts_.begin());
    path_.clear();
  }

  bool ended() override { return states_[0] == kDead || matcher_.ended(states_[0]); }

  // Drafters ask about paths that differ only at their ends.
  bool seek(std::span<const Token> path) override {
    const std::size_t shared = std::ranges::mismatch(path, path_).in1 - path.begin();
    path_.resize(shared);
    states_.resize(shared + 1);
    layouts_.resize(shared + 1);
    for (const Token token : path.subspan(shared)) {
      tidy();
      Layout layout = layouts_.back();
      State state = states_.back();
      const State next = after(state, token);
      if (next != kDead && !is_eos(token)) observe(state, layout, bytes_of(token));
      path_.push_back(token);
      states_.push_back(next);
      layouts_.push_back(layout);
    }
    return states_.back() != kDead;
  }

  bool allows(Token token) override {
    tidy();
    return after(states_.back(), token) != kDead;
  }

  const TokenMask& mask() override {
    auto kept = std::ranges::find(masks_, std::optional(states_.back()), &KeptMask::state);
    if (kept == masks_.end()) {
      kept = std::ranges::min_element(masks_, {}, &KeptMask::used);
      fill(kept->mask);
      kept->state = states_.back();
    }
    kept->used = ++uses_;
    return kept->mask;
  }

  std::span<const Token> forced() override {
    tidy();
    text_.clear();
    State state = states_.back();
    Layout layout = layouts_.back();
    while (state != kDead && text_.size() < kMaxForcedBytes) {
      const Place place = matcher_.place(state);
      const auto [byte, only] = next_byte(state);
      // The space before a value is likely even when the value is open.
      if (!only && place.phase != Phase::kAfterColon) break;
      const std::size_t known = text_.size();
      layout.predict(place, byte, text_);
      if (!only) {
        if (!is_digit(byte) || !digits_stand_alone()) text_.resize(known);
        break;
      }
      text_ += byte;
      observe(state, layout, std::string_view(text_).substr(known));
    }
    forced_.clear();
    if (!text_.empty()) lexicon_->codec.encode(text_, forced_);
    return forced_;
  }

 private:
  struct KeptMask {
    std::optional<State> state{};
    std::uint64_t used = 0;
    TokenMask mask;
  };

  static bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
  bool digits_stand_alone() const { return lexicon_->codec.find(" 1") == TextCodec::kNone; }
  bool is_eos(Token token) const { return std::find(eos_.begin(), eos_.end(), token) != eos_.end(); }

  std::string_view bytes_of(Token token) const {
    return token >= 0 && token < lexicon_->vocabulary.size() ? lexicon_->vocabulary.bytes(token) : "";
  }

  void tidy() {
    if (!matcher_.crowded()) return;
    matcher_.keep_only(states_);
    for (KeptMask& kept : masks_) kept.state.reset();
  }

  void observe(State& state, Layout& layout, std::string_view bytes) {
    for (std::size_t at = 0; at < bytes.size() && state != kDead; ++at) {
      layout.observe(matcher_.place(state), bytes[at]);
      state = matcher_.step(state, static_cast<unsigned char>(bytes[at]));
    }
  }

  State after(State state, Token token) {
    if (state == kDead || token < 0 || token >= lexicon_->width) return kDead;
    if (is_eos(token)) return matcher_.complete(state) ? state : kDead;
    const std::string_view bytes = bytes_of(token);
    if (matcher_.place(state).phase == Phase::kPreamble) {
      // The marker may be a special token, which is known by its spelling. That is no part of the value.
      const State next = matcher_.step(state, lexicon_->codec.text(token));
      return bytes.empty() && next != kDead && matcher_.place(next).phase > Phase::kRoot ? kDead : next;
    }
    return bytes.empty() || bytes.size() > TokenIndex::kLongestToken ? kDead : matcher_.step(state, bytes);
  }

  // The last byte that may come next, white space between values aside, and whether it is the only one.
  std::pair<char, bool> next_byte(State state) {
    const Phase phase = matcher_.place(state).phase;
    if (phase == Phase::kPreamble || matcher_.room(state).characters > 0) return {0, false};
    const bool in_string = phase >= Phase::kString;
    char last = 0;
    int count = 0;
    for (int byte = in_string ? 0x20 : 0x21; byte < (in_string ? 0x100 : 0x7F); ++byte) {
      if (matcher_.step(state, static_cast<unsigned char>(byte)) == kDead) continue;
      last = static_cast<char>(byte);
      ++count;
    }
    return {last, count == 1};
  }

  void fill(TokenMask& mask) {
    mask.clear();
    if (states_.back() == kDead) return;
    const TokenIndex& index = lexicon_->index;
    const Matcher::Room room = matcher_.room(states_.back());
    if (room.exact || room.characters >= TokenIndex::kLongestPlain) {
      mask = index.plain(room.characters);
      walk(index.not_plain(), mask);
    } else {
      walk(index.all(), mask);
    }
    if (matcher_.place(states_.back()).phase == Phase::kPreamble) {
      for (const Token token : index.others()) mask.set(token, allows(token));
    }
    for (const Token token : eos_) {
      if (token >= 0 && token < lexicon_->width) mask.set(token, allows(token));
    }
  }

  // The states along the way go behind those of the path, where tidy() finds them.
  void walk(std::span<const TokenIndex::Node> trie, TokenMask& mask) {
    const std::size_t base = states_.size() - 1;
    states_.resize(base + 1 + TokenIndex::kLongestToken, kDead);
    for (std::size_t at = 0; at < trie.size();) {
      const TokenIndex::Node& node = trie[at];
      const State next = matcher_.step(states_[base + node.depth], node.byte);
      if (next == kDead) {
        at = node.end;
        continue;
      }
      states_[base + node.depth + 1] = next;
      if (node.token != TokenIndex::kNoToken) mask.set(node.token, true);
      tidy();
      ++at;
    }
    states_.resize(base + 1);
  }

  std::shared_ptr<const Grammar> grammar_;
  std::shared_ptr<Lexicon> lexicon_;
  std::vector<Token> eos_;
  Matcher matcher_;

  // The path of the last seek(), and what holds before it and after each of its tokens.
  std::vector<Token> path_;
  std::vector<State> states_;
  std::vector<Layout> layouts_;

  std::vector<KeptMask> masks_;
  std::uint64_t uses_ = 0;
  std::string text_;
  std::vector<Token> forced_;
};

}  // namespace

ConstraintMaker JsonConstraints::compile(const std::string& schema, const std::string& after,
                                         const std::vector<Token>& eos, std::uint64_t tenant) const {
  if (after.size() > kMaxMarkerBytes)
    throw InvalidArgument("json_after", cat("it has over ", kMaxMarkerBytes, " bytes"));
  {
    const std::lock_guard lock(mutex_);
    if (!lexicon_) lexicon_ = std::make_shared<Lexicon>(vocabulary_, width_, encode_);
  }
  const std::shared_ptr<const Grammar> grammar = lexicon_->grammars.get(schema, tenant);
  return [grammar, lexicon = lexicon_, after, eos]() -> std::unique_ptr<Constraint> {
    return std::make_unique<JsonConstraint>(grammar, lexicon, after, eos);
  };
}

}  // namespace brinco::schema

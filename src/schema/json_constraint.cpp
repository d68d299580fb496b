#include "schema/json_constraint.h"

#include <algorithm>
#include <array>
#include <bit>
#include <optional>

#include "batch/token_tree.h"
#include "schema/duplicate_filter.h"
#include "schema/grammar_cache.h"
#include "schema/layout.h"
#include "schema/matcher.h"
#include "schema/token_index.h"

namespace brinco::schema {

// What the constraints of one model share.
struct SharedModelState {
  SharedModelState(const Vocabulary& tokens, int model_width, Encode encode)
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

constexpr std::size_t kCachedMasks = 24;
constexpr std::size_t kMaxForcedBytes = 160;

// Each forced byte tries every other byte under every hypothesis, so the guess is shorter where there are many.
constexpr std::size_t kMaxForcedHypotheses = 4096;

class JsonConstraint final : public Constraint {
 public:
  JsonConstraint(std::shared_ptr<const Grammar> grammar, std::shared_ptr<SharedModelState> shared_state,
                 std::vector<Token> eos)
      : grammar_(std::move(grammar)),
        shared_(std::move(shared_state)),
        eos_(std::move(eos)),
        matcher_(*grammar_),
        duplicates_(matcher_),
        filtered_(shared_->width) {
    states_.reserve(kMaxGuesses + TokenIndex::kLongestToken + 2);
    states_.push_back(matcher_.start());
    layouts_.reserve(kMaxGuesses + 1);
    layouts_.emplace_back();
    cursors_.reserve(kMaxGuesses + 1);
    cursors_.emplace_back();
    path_.reserve(kMaxGuesses);
    masks_.assign(kCachedMasks, {.mask = TokenMask(shared_->width)});
    text_.reserve(4 * kMaxForcedBytes);
    forced_.reserve(4 * kMaxForcedBytes);
  }

  void advance(Token token) override {
    seek({&token, 1});
    states_.erase(states_.begin());
    layouts_.erase(layouts_.begin());
    cursors_.erase(cursors_.begin());
    if (!cursors_[0].in_unique_array()) cursors_[0] = {};  // frees the memory of finished arrays
    path_.clear();
  }

  bool ended() override { return states_[0] == kDead || matcher_.ended(states_[0]); }

  // Successive paths from a drafter mostly share a prefix, so only the part that differs is matched again.
  bool seek(std::span<const Token> path) override {
    const std::size_t shared = std::ranges::mismatch(path, path_).in1 - path.begin();
    path_.resize(shared);
    states_.resize(shared + 1);
    layouts_.resize(shared + 1);
    cursors_.resize(shared + 1);
    for (const Token token : path.subspan(shared)) {
      compact_states();
      Layout layout = layouts_.back();
      State state = states_.back();
      DuplicateFilter::Cursor cursor = cursors_.back();
      const State next = step_token(state, token, &cursor);
      if (next != kDead && !is_eos(token)) observe(state, layout, bytes_of(token));
      path_.push_back(token);
      states_.push_back(next);
      layouts_.push_back(layout);
      cursors_.push_back(cursor);
    }
    return states_.back() != kDead;
  }

  bool allows(Token token) override {
    compact_states();
    DuplicateFilter::Cursor cursor = cursors_.back();
    return step_token(states_.back(), token, &cursor) != kDead;
  }

  const TokenMask& mask() override {
    auto cached = std::ranges::find(masks_, std::optional(states_.back()), &CachedMask::state);
    if (cached == masks_.end()) {
      cached = std::ranges::min_element(masks_, {}, &CachedMask::last_used);
      compute_mask(cached->mask);
      cached->state = states_.back();
    }
    cached->last_used = ++use_counter_;
    if (!duplicates_.needed() || states_.back() == kDead) return cached->mask;
    filtered_ = cached->mask;
    remove_duplicates(filtered_);
    return filtered_;
  }

  std::span<const Token> forced() override {
    compact_states();
    text_.clear();
    State state = states_.back();
    Layout layout = layouts_.back();
    std::size_t hypotheses = 0;
    while (state != kDead && text_.size() < kMaxForcedBytes && hypotheses < kMaxForcedHypotheses) {
      hypotheses += matcher_.hypothesis_count(state);
      const Position position = matcher_.position(state);
      const auto [byte, is_forced] = next_byte(state);
      // Stop where more than one byte is legal, except after a colon: the space before a value can still be predicted.
      if (!is_forced && position.phase != Phase::kAfterColon) break;
      const std::size_t old_size = text_.size();
      layout.predict(position, byte, text_);
      if (!is_forced) {
        // Keep the space only before a number whose first token cannot contain it.
        if (!is_digit(byte) || !space_never_merges_with_digit()) text_.resize(old_size);
        break;
      }
      text_ += byte;
      observe(state, layout, std::string_view(text_).substr(old_size));
    }
    forced_.clear();
    if (!text_.empty()) shared_->codec.encode(text_, forced_);
    return forced_;
  }

 private:
  struct CachedMask {
    std::optional<State> state{};
    std::uint64_t last_used = 0;
    TokenMask mask;
  };

  static bool is_digit(char byte) { return byte >= '0' && byte <= '9'; }
  bool space_never_merges_with_digit() const { return shared_->codec.find(" 1") == TextCodec::kNone; }
  bool is_eos(Token token) const { return std::find(eos_.begin(), eos_.end(), token) != eos_.end(); }

  std::string_view bytes_of(Token token) const {
    return token >= 0 && token < shared_->vocabulary.size() ? shared_->vocabulary.bytes(token) : "";
  }

  // Frees the matcher's unused states. That renumbers the others, so the cached masks become invalid.
  void compact_states() {
    if (!matcher_.needs_compaction()) return;
    matcher_.compact(states_);
    for (CachedMask& cached : masks_) cached.state.reset();
  }

  void observe(State& state, Layout& layout, std::string_view bytes) {
    for (std::size_t at = 0; at < bytes.size() && state != kDead; ++at) {
      layout.observe(matcher_.position(state), bytes[at]);
      state = matcher_.step(state, static_cast<unsigned char>(bytes[at]));
    }
  }

  bool takes_special_tokens(State state) const {
    const Phase phase = matcher_.position(state).phase;
    return phase < Phase::kRoot || phase == Phase::kNotation;
  }

  // Without a cursor, uniqueItems is ignored.
  State step_token(State state, Token token, DuplicateFilter::Cursor* cursor) {
    if (state == kDead || token < 0 || token >= shared_->width) return kDead;
    if (is_eos(token)) return matcher_.complete(state) ? state : kDead;
    const std::string_view bytes = bytes_of(token);
    if (bytes.empty() && takes_special_tokens(state)) {
      const std::string_view spelling = shared_->codec.text(token);
      const State next = matcher_.step_special(state, spelling);
      const bool in_value = matcher_.position(state).phase == Phase::kNotation;
      return next != kDead && in_value && cursor != nullptr ? duplicates_.step(*cursor, state, spelling) : next;
    }
    const bool too_long = bytes.size() > TokenIndex::kLongestToken && matcher_.position(state).phase >= Phase::kRoot;
    if (bytes.empty() || too_long) return kDead;
    return cursor == nullptr ? matcher_.step(state, bytes) : duplicates_.step(*cursor, state, bytes);
  }

  // Returns the highest byte that may come next, ignoring white space between values, and whether it is the only one.
  std::pair<char, bool> next_byte(State state) {
    const Phase phase = matcher_.position(state).phase;
    if (phase <= Phase::kFreeText || matcher_.free_run(state).characters > 0) return {0, false};
    const bool between_values = phase >= Phase::kRoot && phase < Phase::kString;
    char last = 0;
    int count = 0;
    for (int byte = between_values ? 0x21 : 0; byte < (between_values ? 0x7F : 0x100); ++byte) {
      if (matcher_.step(state, static_cast<unsigned char>(byte)) == kDead) continue;
      last = static_cast<char>(byte);
      ++count;
    }
    return {last, count == 1};
  }

  bool matcher_allows(Token token) {
    compact_states();
    return step_token(states_.back(), token, nullptr) != kDead;
  }

  // Checks only the tokens that could repeat an item. Outside a unique array, that takes a comma. Inside a string, a
  // plain token is safe if its first byte is.
  void remove_duplicates(TokenMask& mask) {
    const DuplicateFilter::Cursor& cursor = cursors_.back();
    const TokenIndex& index = shared_->index;
    std::array<bool, 0x100> safe_start{};
    const State json = matcher_.json_string_state(states_.back());
    if (cursor.in_unique_array() && matcher_.position(json).phase == Phase::kString) {
      for (int byte = ' '; byte < 0x80; ++byte) {
        safe_start[byte] = duplicates_.makes_distinct(cursor, json, static_cast<unsigned char>(byte));
      }
      std::fill(safe_start.begin() + 0x80, safe_start.end(), duplicates_.is_distinct(cursor));
    }
    const TokenMask& plain = index.plain(TokenIndex::kLongestPlain);
    for (std::size_t word = 0; word < mask.words().size(); ++word) {
      std::uint64_t rest = mask.words()[word];
      if (!cursor.in_unique_array()) rest &= index.with_comma().words()[word];
      for (; rest != 0; rest &= rest - 1) {
        const auto token = static_cast<Token>(word * TokenMask::kWordBits + std::countr_zero(rest));
        const bool safe = plain.has(token) && safe_start[static_cast<unsigned char>(bytes_of(token)[0])];
        if (!safe && !allows(token)) mask.set(token, false);
      }
    }
  }

  // The mask of the matcher alone, which depends only on its state.
  void compute_mask(TokenMask& mask) {
    mask.clear();
    if (states_.back() == kDead) return;
    const TokenIndex& index = shared_->index;
    const Matcher::FreeRun free_run = matcher_.free_run(states_.back());
    // Inside a string that takes any character, a precomputed mask covers the plain tokens.
    if (free_run.exact || free_run.characters >= TokenIndex::kLongestPlain) {
      mask = index.plain(free_run.characters);
      walk_trie(index.not_plain(), mask);
    } else {
      walk_trie(index.all(), mask);
    }
    if (takes_special_tokens(states_.back())) {
      for (const Token token : index.others()) mask.set(token, matcher_allows(token));
    }
    for (const Token token : eos_) {
      if (token >= 0 && token < shared_->width) mask.set(token, matcher_allows(token));
    }
  }

  // Sets the bit of every token in `trie` that the matcher accepts. The states of the walk are appended to states_, so
  // that compact_states() keeps them.
  void walk_trie(std::span<const TokenIndex::Node> trie, TokenMask& mask) {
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
      compact_states();
      ++at;
    }
    states_.resize(base + 1);
  }

  std::shared_ptr<const Grammar> grammar_;
  std::shared_ptr<SharedModelState> shared_;
  std::vector<Token> eos_;
  Matcher matcher_;
  DuplicateFilter duplicates_;
  TokenMask filtered_;  // the last mask, less the tokens that repeat an item

  // The path of the last seek(), and the state, layout and cursor before it and after each of its tokens.
  std::vector<Token> path_;
  std::vector<State> states_;
  std::vector<Layout> layouts_;
  std::vector<DuplicateFilter::Cursor> cursors_;

  std::vector<CachedMask> masks_;
  std::uint64_t use_counter_ = 0;
  std::string text_;
  std::vector<Token> forced_;
};

}  // namespace

ConstraintMaker JsonConstraints::compile(const ReplyRules& reply, const std::vector<Token>& eos, std::uint64_t tenant,
                                         std::string* note) const {
  {
    const std::lock_guard lock(mutex_);
    if (!shared_) shared_ = std::make_shared<SharedModelState>(vocabulary_, width_, encode_);
  }
  const std::shared_ptr<const Grammar> grammar = shared_->grammars.get(reply, tenant);
  if (note != nullptr) *note = grammar->note;
  return [grammar, shared_state = shared_, eos]() -> std::unique_ptr<Constraint> {
    return std::make_unique<JsonConstraint>(grammar, shared_state, eos);
  };
}

}  // namespace brinco::schema

// The core's data structures against trivial models of them.
#include <gtest/gtest.h>

#include <algorithm>
#include <deque>
#include <limits>
#include <map>
#include <numeric>

#include "base/fail.h"
#include "base/strings.h"
#include "core/scenes.h"
#include "draft/suffix_index.h"
#include "engine/text_stream.h"

namespace brinco::testing {
namespace {

using Tokens = std::vector<Token>;

template <typename T>
std::vector<T> copy_of(std::span<const T> values) {
  return {values.begin(), values.end()};
}

TEST(TokenTree, MergesVotesAndOrdersWhatIsKept) {
  TokenTree tree;
  const int a = tree.vote(TokenTree::kRoot, 10, 0, 0.3F);
  const int b = tree.vote(TokenTree::kRoot, 11, 0, 0.6F);
  EXPECT_EQ(tree.vote(TokenTree::kRoot, 10, 1, 0.9F), a);
  const int after_a = tree.vote(a, 12, 1, 0.5F);
  const int after_b = tree.vote(b, 12, 0, std::numeric_limits<float>::quiet_NaN());
  EXPECT_EQ(tree.size(), 5);
  EXPECT_EQ(tree.favourite(TokenTree::kRoot, 0), b);
  EXPECT_EQ(tree.favourite(TokenTree::kRoot, 1), a);
  EXPECT_EQ(tree.favourite(b, 0), after_b);
  EXPECT_EQ(tree.favourite(b, 1), TokenTree::kNone);
  EXPECT_EQ(tree.child(a, 11), TokenTree::kNone);
  EXPECT_TRUE(tree[a].was_asked(1) && !tree[a].was_asked(0));
  EXPECT_EQ(copy_of(tree.path(after_b)), (Tokens{11, 12}));

  for (int node = 1; node < tree.size(); ++node) tree[node].kept = true;
  tree[a].chance = 0.2F;
  EXPECT_EQ(copy_of(tree.kept_in_order()), (std::vector{b, after_b, a, after_a}));
  tree[b].kept = false;
  EXPECT_EQ(copy_of(tree.kept_in_order()), (std::vector{a, after_a}));
}

TEST(TokenTree, RefusesNodesPastItsDepthAndCapacity) {
  TokenTree tree;
  for (int node = TokenTree::kRoot; node != TokenTree::kNone;) node = tree.vote(node, 1, 0, 1);
  EXPECT_EQ(tree.size(), 1 + kMaxGuesses);
  for (Token token = 2; tree.vote(TokenTree::kRoot, token, 0, 1) != TokenTree::kNone;) ++token;
  EXPECT_EQ(tree.size(), TokenTree::kCapacity);
  EXPECT_EQ(tree.vote(TokenTree::kRoot, 1, 1, 1), 1);
  tree.reset();
  EXPECT_EQ(tree.child(TokenTree::kRoot, 1), TokenTree::kNone);
}

// Each row stores a fingerprint of its source and of all its tokens. Under equal scores attention gives the mean of the
// values in view, so it shows whether every one of them is the right one.
class KvModel {
 public:
  struct Client {
    KvSequence kv{512};
    Tokens tokens;
    Tokens source;
  };

  static std::uint64_t fingerprint(const Tokens& source) {
    return std::accumulate(source.begin(), source.end(), std::uint64_t{0}, mix);
  }

  // Every key of a source stands for all of its tokens.
  void encode(Client& client) {
    const int rows = client.kv.unencoded();
    if (rows == 0) return;
    Batch batch;
    batch.assign(client.kv.source(), 0, rows);
    store(batch, std::vector<float>(rows, static_cast<float>(fingerprint(client.source) % 4096)));
    cache.commit_source(client.kv);
  }

  void round(Client& client, const Tokens& trunk, int guesses, Random& random) {
    const int rows = static_cast<int>(trunk.size()) + guesses;
    const bool fits = rows <= cache.room(client.kv);
    ASSERT_EQ(cache.reserve(client.kv, rows), fits);
    refusals += fits ? 0 : 1;
    if (!fits) return;
    Batch batch;
    std::vector<Tokens> texts;
    cache.add_trunk(client.kv, trunk, 0, batch);
    for (const Token token : trunk) client.tokens.push_back(token), texts.push_back(client.tokens);
    for (int guess = 0; guess < guesses; ++guess) {
      const int parent = random.between(-1, guess - 1);
      Tokens text = texts[trunk.size() + parent];
      text.push_back(random.between(0, 1));
      ASSERT_EQ(cache.add_guess(client.kv, text.back(), parent, false, batch), guess);
      texts.push_back(text);
    }

    std::vector<float> values;
    std::vector<float> means;
    for (const Tokens& text : texts) {
      std::uint64_t hash = fingerprint(client.source);
      float sum = 0;
      for (const Token token : text) sum += static_cast<float>((hash = mix(hash, token)) % 4096);
      values.push_back(static_cast<float>(hash % 4096));
      means.push_back(sum / static_cast<float>(text.size()));
    }
    store(batch, values);
    ASSERT_EQ(attend(batch, {}), means);
    if (!client.source.empty()) {
      ASSERT_EQ(attend(batch, {.over_source = true}),
                std::vector<float>(rows, static_cast<float>(fingerprint(client.source) % 4096)));
    }

    const int last = random.between(-1, guesses - 1);
    cache.commit(client.kv, last);
    client.tokens = texts[trunk.size() + last];
    ASSERT_EQ(client.kv.size(), std::ssize(client.tokens));
  }

 private:
  void store(const Batch& batch, const std::vector<float>& values) {
    backend_->write(values, *column_);
    backend_->store_kv({zeros_.get(), batch.size(), 1, 1}, {column_.get(), batch.size(), 1, 1}, batch, 0,
                       cache.store());
  }

  std::vector<float> attend(const Batch& batch, const Attention& attention) {
    const Rows out{column_.get(), batch.size(), 1, 1};
    backend_->attend({zeros_.get(), batch.size(), 1, 1}, batch, attention, cache.store(), out);
    std::vector<float> means(batch.size());
    for (int row = 0; row < batch.size(); ++row) means[row] = backend_->read(out, row)[0];
    return means;
  }

  std::unique_ptr<Backend> backend_ = make_reference_backend();
  std::unique_ptr<Buffer> zeros_ = backend_->allocate(128);
  std::unique_ptr<Buffer> column_ = backend_->allocate(128);

 public:
  KvCache cache{*backend_, CacheLayout({1, 1, 1, DType::kF32}), 10, 4};
  int refusals = 0;
};

TEST(KvCache, HoldsTheRightKeysUnderRandomOperations) {
  KvModel model;
  Random random(1);
  std::vector<KvModel::Client> clients(4);
  std::vector<const KvSequence*> sequences(clients.size());
  std::ranges::transform(clients, sequences.begin(), [](const auto& client) { return &client.kv; });
  std::deque<Tokens> recent = {{0}};
  // They begin alike, and one is another as its last page is padded.
  const std::vector<Tokens> sources = {{}, {}, {}, {1}, {1, 0}, Tokens(kPageTokens, 1), Tokens(kPageTokens + 1, 1)};
  int reused = 0;
  int sources_reused = 0;
  for (int turn = 0; turn < 4000; ++turn) {
    KvModel::Client& client = clients[random.between(0, 3)];
    if (!client.kv.holds_pages()) {
      client.source = random.one_of(sources);
      client.tokens = random.chance(0.5) ? random.one_of(recent) : clients[random.between(0, 3)].tokens;
      const auto source = static_cast<int>(client.source.size());
      const int with_source = model.cache.cached_prefix(client.tokens, client.source);
      const int cached = std::max(0, with_source - source);
      const int beyond_source = model.cache.pool().available() - ceil_div(source, kPageTokens);
      const bool spare = beyond_source > cached / kPageTokens;
      const bool opened = model.cache.open(client.kv, client.tokens, client.source);
      ASSERT_EQ(opened, beyond_source >= 0 || with_source > 0);
      if (!opened) continue;
      ASSERT_EQ(client.kv.unencoded(), with_source > 0 ? 0 : source);
      sources_reused += source > 0 && with_source > 0 ? 1 : 0;
      model.encode(client);
      ASSERT_TRUE(client.kv.size() == cached || (!spare && client.kv.size() == cached / kPageTokens * kPageTokens));
      client.tokens.resize(client.kv.size());
      reused += client.kv.size();
    }
    const Tokens trunk = random_tokens(random.between(1, random.one_of({2, 40})), 2, random.between(0, 3));
    ASSERT_NO_FATAL_FAILURE(model.round(client, trunk, random.between(0, 12), random)) << turn;
    if (random.chance(0.25)) {
      recent.push_back(client.tokens);
      if (recent.size() > 4) recent.pop_front();
      model.cache.close(client.kv);
    }
    if (random.chance(0.01)) model.cache.forget();
    model.cache.check(sequences);
  }
  for (KvModel::Client& client : clients) model.cache.close(client.kv);
  EXPECT_EQ(model.cache.pool().held(), 0);
  EXPECT_GT(reused, 3000);
  EXPECT_GT(sources_reused, 10);
  EXPECT_GT(model.refusals, 10);
}

TEST(KvCache, SharesAPrefixOnlyAfterItsSourceAndUntilForgotten) {
  KvModel model;
  Random random(1);
  KvModel::Client client{.source = {7, 7}};
  Tokens tokens = random_tokens(70, 50, 1);
  model.cache.open(client.kv, {}, client.source);
  EXPECT_EQ(model.cache.cached_prefix(tokens, client.source), 0);
  model.encode(client);
  model.round(client, tokens, 0, random);
  EXPECT_EQ(model.cache.cached_prefix(tokens, client.source), 2 + 64);
  EXPECT_THROW(model.cache.check({}), Error);
  model.cache.close(client.kv);
  EXPECT_EQ(model.cache.cached_prefix(tokens, client.source), 2 + 70);
  for (const Tokens& other : {Tokens{}, {7}, {7, 8}, {7, 7, 0}}) EXPECT_EQ(model.cache.cached_prefix(tokens, other), 0);
  tokens[40] = 99;
  EXPECT_EQ(model.cache.cached_prefix(tokens, client.source), 2 + 40);
  model.cache.forget();
  EXPECT_EQ(model.cache.cached_prefix(tokens, client.source), 0);
}

TEST(KvCache, ABatchSeesPagesReservedAfterItsTrunk) {
  KvModel model;
  KvSequence sequence(64);
  Batch batch;
  model.cache.reserve(sequence, kPageTokens);
  model.cache.add_trunk(sequence, Tokens(kPageTokens), 1, batch);
  model.cache.reserve(sequence, 1);
  model.cache.add_guess(sequence, 0, KvCache::kAfterTrunk, true, batch);
  ASSERT_EQ(batch.segments.size(), 1U);
  EXPECT_EQ(batch.segments[0].pages.size(), 2U);
  model.cache.close(sequence);
}

TEST(SuffixIndex, FindsWhatANaiveSearchFinds) {
  Random random(1);
  for (int turn = 0; turn < 300; ++turn) {
    // Varied enough that no chain is cut short.
    Tokens text = random_tokens(200, 150, turn);
    const int from = random.between(0, 60);
    std::copy_n(text.begin() + from, random.between(1, 30), text.begin() + 120);
    text[random.between(0, 199)] = SuffixIndex::kBreak;
    SuffixIndex index(4096);
    index.append(std::span(text).first(77));
    index.append(std::span(text).subspan(77));
    Tokens context(text.begin() + from, text.begin() + from + random.between(1, 30));
    context[random.between(0, static_cast<int>(context.size()) - 1)] = random.between(0, 149);
    std::ranges::replace(context, SuffixIndex::kBreak, 0);

    std::vector<SuffixIndex::Match> matches;
    index.find(context, matches);
    std::map<std::size_t, float> found;
    for (const auto& match : matches) ASSERT_TRUE(found.emplace(200 - match.continuation.size(), match.length).second);
    for (std::size_t place = 0; place < text.size(); ++place) {
      const auto agreement = [&](std::size_t skip) {
        std::size_t n = skip;
        while (n < std::min(place, context.size()) && text[place - 1 - n] == context[context.size() - 1 - n]) ++n;
        return static_cast<float>(n - skip);
      };
      const float exact = agreement(0);
      if (text[place] == SuffixIndex::kBreak || (exact == 0 && agreement(1) < 4)) {
        ASSERT_FALSE(found.contains(place)) << turn;
      } else if (exact > 0) {
        ASSERT_GE(found[place], exact) << turn;
        ASSERT_EQ(found[place] > exact, agreement(static_cast<std::size_t>(exact) + 1) >= 4 &&
                                            text[place - static_cast<std::size_t>(exact) - 1] != SuffixIndex::kBreak);
      } else if (agreement(1) >= 8 && text[place - 1] != SuffixIndex::kBreak) {
        ASSERT_TRUE(found.contains(place)) << "a replaced token, turn " << turn;
      }
    }
  }
}

// By code points, where TextStream goes by ranges of bytes.
bool valid_utf8(std::string_view text) {
  while (!text.empty()) {
    const auto lead = static_cast<unsigned char>(text[0]);
    const std::size_t size = lead < 0x80 ? 1 : std::countl_one(lead);
    if ((lead >= 0x80 && size == 1) || size > 4 || size > text.size()) return false;
    std::uint32_t point = size == 1 ? lead : lead & (0x7f >> size);
    for (const char byte : text.substr(1, size - 1)) {
      if ((byte & 0xc0) != 0x80) return false;
      point = point << 6 | (byte & 0x3f);
    }
    constexpr std::uint32_t kLeast[] = {0, 0, 0x80, 0x800, 0x10000};
    if (point < kLeast[size] || point > 0x10ffff || (point >= 0xd800 && point <= 0xdfff)) return false;
    text.remove_prefix(size);
  }
  return true;
}

TEST(TextStream, AnySplitOfAnyBytesGivesTheSameValidText) {
  const std::string_view awkward = "ab\x80\x8f\x90\x9f\xa0\xbf\xc0\xc2\xe0\xe1\xed\xf0\xf1\xf4\xf5\xff";
  Random random(1);
  for (int turn = 0; turn < 20000; ++turn) {
    std::string bytes(random.between(1, 8), 0);
    for (char& byte : bytes) byte = random.one_of(awkward);
    std::string whole(TextStream({}, 0).push(bytes, true));
    ASSERT_EQ(whole == bytes, valid_utf8(bytes));
    const std::string stop = random.one_of({"?", "ab", "aab", "a\xef\xbf\xbd"});
    const std::size_t end = whole.find(stop);

    TextStream stream({stop}, 0);
    std::string joined;
    for (std::string_view rest = bytes; !rest.empty() && !stream.stopped();) {
      const std::string_view part = rest.substr(0, random.between(0, 3));
      rest.remove_prefix(part.size());
      const std::string_view piece = stream.push(part, rest.empty());
      ASSERT_TRUE(valid_utf8(piece));
      joined += piece;
    }
    ASSERT_EQ(joined, whole.substr(0, end));
    ASSERT_EQ(stream.text(), joined);
    ASSERT_EQ(stream.stopped(), end != std::string::npos);
  }
}

std::vector<std::string> words(const char* stem) {
  std::vector<std::string> pieces(40);
  for (int id = 0; id < 40; ++id) pieces[id] = cat(stem, id);
  return pieces;
}

TEST(TokenMap, PairsPaddedAndRenamedTokensById) {
  std::vector<std::string> renamed = words("w");
  renamed[3] = "<end>";
  const ListVocabulary target(words("w"));
  const TokenMap narrower(target, 48, ListVocabulary(renamed), 40);
  const TokenMap wider(target, 40, ListVocabulary(renamed), 48);
  for (Token id = 0; id < 40; ++id) {
    for (const TokenMap* map : {&narrower, &wider}) EXPECT_TRUE(map->to_draft(id) == id && map->to_target(id) == id);
  }
  EXPECT_EQ(narrower.to_draft(47), 0);
  EXPECT_EQ(wider.to_target(47), TokenMap::kMissing);
  EXPECT_TRUE(narrower.knows(47) && !narrower.knows(48) && !narrower.knows(-1));
}

TEST(TokenMap, NeverTakesEqualSizesForEqualTokens) {
  const ListVocabulary target(words("w"));
  std::vector<std::string> reversed = words("w");
  std::ranges::reverse(reversed);
  const TokenMap map(target, 40, ListVocabulary(reversed), 40);
  for (Token id = 0; id < 40; ++id) EXPECT_TRUE(map.to_draft(id) == 39 - id && map.to_target(id) == 39 - id);
  EXPECT_TRUE(map.overlap().shared == 40 && map.overlap().same_id == 0);
  EXPECT_EQ(TokenMap(target, 40, ListVocabulary(words("v")), 40).overlap().shared, 0);
}

TEST(Utf8, EachScalarValueHasOneForm) {
  const auto forms = [](std::string_view tail) {
    int count = 0;
    for (int pair = 0x8000; pair <= 0xFFFF; ++pair) {
      count += is_utf8(std::string{static_cast<char>(pair >> 8), static_cast<char>(pair)}.append(tail)) ? 1 : 0;
    }
    return count;
  };
  EXPECT_EQ(forms(""), 0x800 - 0x80);
  EXPECT_EQ(forms("\xBF"), (0x10000 - 0x800 - 0x800) / 64);  // less the surrogates
  EXPECT_EQ(forms("\x80\xBF"), 0x100000 / 64 / 64);
  EXPECT_EQ(forms("\x80\xC0"), 0);
  EXPECT_EQ(valid_utf8_size("a\u00E9\u20AC\xF0\x9F\x98"), 6);
  EXPECT_EQ(count_characters("\xA9z\u20AC\xF0"), 3);
}

}  // namespace
}  // namespace brinco::testing

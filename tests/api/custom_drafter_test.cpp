// Drafters that a program adds through the public API.
#include <gmock/gmock.h>

#include <cmath>
#include <map>

#include "api/tiny_folder.h"
#include "brinco/drafter.h"

namespace brinco {
namespace {

using ::testing::HasSubstr;

// Guesses as `how` says, and writes down what it hears.
struct Scripted final : CustomDrafter {
  using How = std::function<std::vector<Branch>(const DraftRequest&)>;

  Scripted(std::string called, How guessing) : label(std::move(called)), how(std::move(guessing)) {}

  std::string name() const override { return label; }
  std::vector<Branch> guess(const DraftRequest& request) override {
    tenants[request.id] = request.tenant;
    return how(request);
  }
  void release(const DraftRequest& request) override {
    released[request.id].assign(request.tokens.begin() + request.prompt_size, request.tokens.end());
  }
  void forget() override { ++forgotten; }

  std::string label;
  How how;
  std::map<std::uint64_t, std::uint64_t> tenants;
  std::map<std::uint64_t, std::vector<Token>> released;
  int forgotten = 0;
};

Branch rest_of(const std::vector<Token>& reply, const DraftRequest& request) {
  return {{reply.begin() + std::ssize(request.tokens) - request.prompt_size, reply.end()}};
}

TEST_F(Api, CustomDraftersChangeOnlyTheRounds) {
  const std::vector<Token> reply = Engine::load(options).submit(sampled(1)).result().tokens;
  const auto add = [&](const char* name, const Scripted::How& how) {
    options.drafters.push_back(std::make_shared<Scripted>(name, how));
  };
  add("invalid", [](const DraftRequest&) {
    return std::vector<Branch>{{{-1, 3}}, {{27}}, {}, {{1, 1 << 30}, {NAN}}, {std::vector<Token>(9999, 2), {7, -7}}};
  });
  add("right", [&](const DraftRequest& request) { return std::vector{rest_of(reply, request)}; });
  add("throwing", [](const DraftRequest&) -> std::vector<Branch> { throw 7; });
  Engine engine = Engine::load(options);

  for (const char* name : {"invalid", "right", "throwing", ""}) {
    for (const int chain : {0, 5}) {
      SCOPED_TRACE(cat(name, " with a chain of ", chain));
      Request request = sampled(1);
      if (*name != '\0') request.speculation.drafters = {name};
      request.speculation.draft_tokens = chain;
      Stream stream = engine.submit(request);
      const Result result = stream.result();
      EXPECT_EQ(result.tokens, reply);
      if (name == std::string("throwing")) {
        EXPECT_THAT(result.fallback, HasSubstr("the throwing drafter failed"));
      }
      if (name != std::string("right") || chain == 0) continue;
      EXPECT_EQ(result.stats.rounds, 7);
      int guessed = 0;
      while (const auto chunk = stream.next()) guessed += chunk->guessed_by.custom == 2 && !chunk->guessed_by.model;
      EXPECT_EQ(guessed, 32);
    }
  }
  Request unknown = sampled(1);
  unknown.speculation.drafters = {"wrong"};
  EXPECT_THAT([&] { engine.submit(unknown); }, ::testing::ThrowsMessage<Error>(HasSubstr("right, throwing, model")));
}

TEST_F(Api, ACustomDrafterHearsOfEachRequestAndItsTenant) {
  const auto drafter = std::make_shared<Scripted>("mine", [](const DraftRequest&) { return std::vector<Branch>(); });
  options.drafters = {drafter};
  Engine engine = Engine::load(options);
  std::map<std::uint64_t, std::vector<Token>> replies;
  Request request = sampled(1);
  request.speculation = {.drafters = {"mine"}, .draft_tokens = 2};
  for (const char* salt : {"a", "b", "a"}) {
    request.cache_salt = salt;
    request.sampling.seed = replies.size();
    replies.emplace(replies.size() + 1, engine.submit(request).result().tokens);
  }
  engine.forget();
  EXPECT_EQ(drafter->released, replies);
  EXPECT_EQ(drafter->tenants[1], drafter->tenants[3]);
  EXPECT_NE(drafter->tenants[1], drafter->tenants[2]);
  EXPECT_EQ(drafter->forgotten, 1);
}

TEST_F(Api, CustomDraftersNeedNamesOfTheirOwn) {
  const auto refused = [&](std::initializer_list<const char*> names) {
    options.drafters.clear();
    for (const char* name : names) {
      options.drafters.push_back(name == nullptr ? nullptr : std::make_shared<Scripted>(name, nullptr));
    }
    return refused_field([&] { Engine::load(options); }) == "drafters";
  };
  options.draft = "self";
  EXPECT_FALSE(refused({"a", "b", "c", "d"}));
  EXPECT_TRUE(refused({"a", "b", "c", "d", "e"}));
  EXPECT_TRUE(refused({"a", "a"}));
  EXPECT_TRUE(refused({"lookup"}));
  EXPECT_TRUE(refused({""}));
  EXPECT_TRUE(refused({nullptr}));
}

}  // namespace
}  // namespace brinco

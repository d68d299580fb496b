// The public API's requests and streams.
#include <cmath>
#include <semaphore>
#include <set>
#include <thread>

#include "api/tiny_folder.h"

namespace brinco {
namespace {

TEST_F(Api, TheStreamAddsUpToTheResult) {
  options.draft = "self";
  Engine engine = Engine::load(options);
  Request request = sampled(1);
  request.speculation.draft_tokens = 3;
  Stream stream = engine.submit(request);
  std::string text;
  std::vector<Token> tokens;
  int guessed = 0;
  while (const std::optional<Chunk> chunk = stream.next()) {
    text += chunk->text;
    tokens.push_back(chunk->token);
    guessed += chunk->guessed_by.model ? 1 : 0;
  }
  EXPECT_FALSE(stream.next().has_value());
  const Result result = stream.result();
  EXPECT_EQ(result.text, text);
  EXPECT_EQ(result.tokens, tokens);
  EXPECT_EQ(tokens.size(), 40U);
  EXPECT_EQ(result.prompt_tokens, (std::vector<Token>{0, 1, 2, 0, 1, 2}));
  EXPECT_EQ(result.finish_reason, FinishReason::kLength);
  EXPECT_EQ(result.stats.accepted, guessed);
  EXPECT_GT(guessed, 0);
  request.speculation.enabled = false;
  EXPECT_EQ(engine.submit(request).result().text, text);
}

TEST_F(Api, AnEventLoopReadsAStreamWithoutBlocking) {
  std::counting_semaphore<> news(0);
  Engine engine = Engine::load(options);
  Request request = sampled(1);
  request.logprobs = 2;
  Stream stream = engine.submit(request, [&] { news.release(); });
  std::vector<Chunk> chunks;
  for (bool ended = false; !ended;) {
    news.acquire();
    while (!ended && stream.ready()) {
      std::optional<Chunk> chunk = stream.next();
      ended = !chunk;
      if (chunk) chunks.push_back(std::move(*chunk));
    }
  }
  const Result result = stream.result();
  ASSERT_EQ(chunks.size(), result.tokens.size());
  for (std::size_t i = 0; i < chunks.size(); ++i) {
    EXPECT_EQ(chunks[i].logprobs.value_or(Logprobs{}).chosen.logprob, result.logprobs[i].chosen.logprob);
  }
  EXPECT_EQ(chunks.front().seconds, result.stats.first_token_seconds);
}

TEST_F(Api, OnlyEqualSaltsShareAPrefix) {
  options.cache_tokens = 1000;  // with weights this small, idle prefixes would get no room
  Engine engine = Engine::load(options);
  const auto cached = [&](const char* salt) {
    Request request = sampled(1);
    request.cache_salt = salt;
    return engine.submit(request).result().stats.cached_tokens;
  };
  EXPECT_EQ(cached("one"), 0);
  EXPECT_EQ(cached("one"), 5);
  EXPECT_EQ(cached("two"), 0);
  EXPECT_EQ(cached(""), 0);
}

TEST_F(Api, UnseededRequestsAllDifferAndTellTheirSeeds) {
  Engine engine = Engine::load(options);
  std::set<std::vector<Token>> replies;
  for (int i = 0; i < 20; ++i) {
    const Result result = engine.submit(sampled(std::nullopt)).result();
    replies.insert(result.tokens);
    EXPECT_EQ(engine.submit(sampled(result.seed)).result().tokens, result.tokens);
  }
  EXPECT_EQ(replies.size(), 20U);
}

TEST_F(Api, AnotherThreadCanCancel) {
  Engine engine = Engine::load(options);
  Stream stream = engine.submit(endless());
  ASSERT_TRUE(stream.next().has_value());
  std::thread canceller([&] { stream.cancel(); });
  const Result result = stream.result();
  canceller.join();
  EXPECT_EQ(result.finish_reason, FinishReason::kCancelled);
  const auto count = static_cast<int>(result.tokens.size());
  EXPECT_EQ(engine.submit(sampled(1, count)).result().tokens, result.tokens);
}

TEST_F(Api, DestroyingOrReplacingAStreamEndsItsRequest) {
  Engine engine = Engine::load(options);
  // A running request holds its pages, so forget() can drop its prefix only once it has ended.
  Request request = endless();
  request.prompt = std::string(100, 'a');
  Request probe = request;
  probe.max_tokens = 1;
  const auto still_running = [&] {
    engine.submit(sampled(1, 1)).result();
    engine.forget();
    return engine.submit(probe).result().stats.cached_tokens > 0;
  };
  {
    Stream stream = engine.submit(request);
    stream.next();
    EXPECT_TRUE(still_running());
    stream = engine.submit(sampled(1, 1));
    EXPECT_FALSE(still_running());
    stream = engine.submit(request);
    stream.next();
  }
  EXPECT_FALSE(still_running());
}

TEST_F(Api, StreamsOutliveTheirEngine) {
  std::vector<Stream> streams;
  {
    Engine engine = Engine::load(options);
    streams.push_back(engine.submit(endless()));
    streams[0].next();
    streams.push_back(engine.submit(endless()));
  }
  for (Stream& stream : streams) EXPECT_EQ(stream.result().finish_reason, FinishReason::kCancelled);
  EXPECT_FALSE(streams[0].result().tokens.empty());
}

TEST_F(Api, RequestsFromSeveralThreadsEqualSoloRuns) {
  options.draft = "self";
  Engine engine = Engine::load(options);
  std::vector<std::vector<Token>> replies(24);
  std::vector<std::thread> threads(4);
  for (int first = 0; first < 4; ++first) {
    threads[first] = std::thread([&, first] {
      for (int seed = first; seed < 24; seed += 4) {
        replies[seed] = engine.submit(sampled(seed)).result().tokens;
        if (seed % 5 == 0) engine.forget();
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  for (int seed = 0; seed < 24; ++seed) {
    Request request = sampled(seed);
    request.speculation.enabled = false;
    EXPECT_EQ(engine.submit(request).result().tokens, replies[seed]);
  }
}

TEST_F(Api, APreparedRequestGivesTheSameReply) {
  write("target/chat_template.jinja", "{{ messages[0].content }}");
  Engine engine = Engine::load(options);
  Request request = sampled(1);
  request.prompt = std::vector<Message>{{"user", "abc"}};
  PreparedRequest prepared = engine.prepare(request);
  Stream stream = engine.submit(prepared.request);
  Reply reply;
  while (const std::optional<Chunk> chunk = stream.next()) reply.append(prepared.reader.read(*chunk));
  reply.append(prepared.reader.finish());
  EXPECT_EQ(reply.content, engine.submit(request).result().text);

  request.tool_choice = ToolChoice{ToolChoice::Mode::kRequired};
  EXPECT_EQ(refused_field([&] { engine.submit(request); }), "tool_choice");
}

TEST_F(Api, ABadRequestNamesItsField) {
  options.context = 64;
  Engine engine = Engine::load(options);
  const Prompt text = std::string("a");
  const std::pair<const char*, Request> cases[] = {{"prompt", {.prompt = std::string()}},
                                                   {"prompt", {.prompt = std::string(64, 'a')}},
                                                   {"nothing", {.prompt = std::string(63, 'a')}},
                                                   {"prompt", {.prompt = std::vector<Token>{27}}},
                                                   {"prompt", {.prompt = std::vector<Message>{{"user", "a"}}}},
                                                   {"temperature", {text, {.temperature = -1.0F}}},
                                                   {"temperature", {text, {.temperature = NAN}}},
                                                   {"top_k", {text, {.top_k = -1}}},
                                                   {"top_p", {text, {.top_p = 0.0F}}},
                                                   {"min_p", {text, {.min_p = 1.5F}}},
                                                   {"repetition_penalty", {text, {.repetition_penalty = 0.0F}}},
                                                   {"presence_penalty", {text, {.presence_penalty = INFINITY}}},
                                                   {"frequency_penalty", {text, {.frequency_penalty = NAN}}},
                                                   {"logit_bias", {text, {.logit_bias = {{27, 1.0F}}}}},
                                                   {"logit_bias", {text, {.logit_bias = {{1, NAN}}}}},
                                                   {"drafters", {text, {}, {.drafters = {"model"}}}},
                                                   {"drafters", {text, {}, {.drafters = {"oracle"}}}},
                                                   {"draft_tokens", {text, {}, {.draft_tokens = 64}}},
                                                   {"max_tokens", {.prompt = text, .max_tokens = -1}},
                                                   {"stop", {.prompt = text, .stop = {""}}},
                                                   {"stop", {.prompt = text, .stop = {"\xf0\x9f"}}},
                                                   {"logprobs", {.prompt = text, .logprobs = -1}}};
  for (const auto& bad : cases) EXPECT_EQ(refused_field([&] { engine.submit(bad.second); }), bad.first);
}

TEST_F(Api, AFailedRequestLeavesTheOthersRunning) {
  Engine engine = Engine::load(options);
  Stream other = engine.submit(endless());
  Request request = sampled(1);
  for (Token token = 0; token < 27; ++token) request.sampling.logit_bias[token] = -INFINITY;
  EXPECT_THROW(engine.submit(request).next(), Error);
  other.cancel();
  EXPECT_EQ(other.result().finish_reason, FinishReason::kCancelled);
}

TEST_F(Api, OnlyTheTargetsEosStops) {
  Request request = sampled(3, 2000);
  request.ignore_eos = false;
  request.speculation.draft_tokens = 4;
  const Result alone = Engine::load(options).submit(request).result();
  EXPECT_EQ(alone.finish_reason, FinishReason::kStop);
  ASSERT_GT(alone.tokens.size(), 2U);
  EXPECT_EQ(alone.tokens.back(), 26);
  write_model("draft", alone.tokens[1]);
  options.draft = (folder / "draft").string();
  EXPECT_EQ(Engine::load(options).submit(request).result().tokens, alone.tokens);
}

TEST_F(Api, DetokenizeGivesAReplysText) {
  Engine engine = Engine::load(options);
  Stream stream = engine.submit(sampled(1));
  const Result result = stream.result();
  EXPECT_TRUE(stream.done());
  EXPECT_FALSE(engine.submit(endless()).done());
  EXPECT_EQ(engine.detokenize(result.tokens), result.text);
  EXPECT_EQ(engine.detokenize({0, 26, 1}), "ab");
  EXPECT_EQ(engine.vocabulary_size(), 27);
  EXPECT_EQ(refused_field([&] { engine.detokenize({27}); }), "tokens");
  EXPECT_EQ(refused_field([&] { engine.detokenize({-1}); }), "tokens");
}

}  // namespace
}  // namespace brinco

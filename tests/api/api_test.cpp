// The public API, on a tiny model folder.
#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cmath>
#include <map>
#include <semaphore>
#include <set>
#include <thread>

#include "base/fail.h"
#include "brinco/drafter.h"
#include "brinco/engine.h"
#include "formats/folder.h"
#include "support/random.h"

namespace brinco {
namespace {

using ::testing::HasSubstr;

// So long that a reply without a limit is always still running when a test ends it.
constexpr int kContext = 100000;

// A Llama of one layer, width 16 and 27 tokens.
std::string safetensors(std::uint64_t seed) {
  testing::Random random(seed);
  std::string header;
  std::vector<float> values;
  const auto add = [&](const std::string& name, int rows) {
    const std::size_t first = values.size();
    for (int i = 0; i < std::max(rows, 1) * 16; ++i) {
      values.push_back(static_cast<float>(random.uniform()) + (rows == 0 ? 0.5F : -0.5F));
    }
    header += cat(header.empty() ? "{\"" : ",\"", name, R"(.weight":{"dtype":"F32","shape":[)",
                  rows == 0 ? "" : cat(rows, ","), R"(16],"data_offsets":[)", 4 * first, ",", 4 * values.size(), "]}");
  };
  add("model.embed_tokens", 27);
  add("lm_head", 27);
  for (const char* norm : {"norm", "layers.0.input_layernorm", "layers.0.post_attention_layernorm"}) {
    add(cat("model.", norm), 0);
  }
  for (const char* linear :
       {"self_attn.q", "self_attn.k", "self_attn.v", "self_attn.o", "mlp.gate", "mlp.up", "mlp.down"}) {
    add(cat("model.layers.0.", linear, "_proj"), 16);
  }
  header += "}";
  const std::uint64_t size = header.size();
  return std::string(reinterpret_cast<const char*>(&size), 8) + header +
         std::string(reinterpret_cast<const char*>(values.data()), 4 * values.size());
}

class Api : public Folder {
 protected:
  void SetUp() override {
    Folder::SetUp();
    ::setenv("BRINCO_CACHE", (folder / "cache").c_str(), 1);
    write_model("target", 26);
    options.model = (folder / "target").string();
    options.threads = 2;
  }

  // Its tokens are the letters and "</s>".
  void write_model(const std::string& name, Token eos) const {
    write(name + "/config.json", cat(R"({"model_type": "llama", "vocab_size": 27, "num_hidden_layers": 1,
        "hidden_size": 16, "intermediate_size": 16, "num_attention_heads": 2, "max_position_embeddings": )",
                                     kContext, R"(, "eos_token_id": )", eos, "}"));
    std::string letters;
    for (int id = 0; id < 26; ++id) letters += cat(id == 0 ? "\"" : ",\"", static_cast<char>('a' + id), "\":", id);
    write(name + "/tokenizer.json", R"({"model": {"type": "BPE", "merges": [], "vocab": {)" + letters + R"(}},
        "added_tokens": [{"id": 26, "content": "</s>", "special": true}],
        "pre_tokenizer": {"type": "ByteLevel", "add_prefix_space": false}, "decoder": {"type": "ByteLevel"}})");
    write(name + "/model.safetensors", safetensors(1));
  }

  static Request sampled(std::optional<std::uint64_t> seed, std::optional<int> max_tokens = 40) {
    return {.prompt = std::string("abcabc"),
            .sampling = {.temperature = 1.5F, .seed = seed},
            .max_tokens = max_tokens,
            .ignore_eos = true};
  }
  static Request endless() { return sampled(1, std::nullopt); }

  EngineOptions options;
};

template <typename Action>
std::string refused_field(const Action& action) {
  try {
    action();
  } catch (const InvalidArgument& error) {
    return error.field();
  }
  return "nothing";
}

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

TEST_F(Api, TheContextIsCutToTheMemoryOrTheCacheThatIsAllowed) {
  options.cache_tokens = 100;
  EXPECT_EQ(Engine::load(options).context(), 100);
  options.cache_tokens = 0;
  options.memory = 201'000'000;  // a token takes 256 bytes, and 200 MB are set aside
  const int context = Engine::load(options).context();
  EXPECT_GT(context, 3'500);
  EXPECT_LT(context, 1'000'000 / 256);
  options.context = 4'000;
  EXPECT_THAT([&] { Engine::load(options); }, ::testing::ThrowsMessage<Error>(HasSubstr("201 MB is allowed")));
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

TEST_F(Api, InfoAndStatusDescribeTheEngine) {
  options.draft = "self";
  options.context = 64;
  Engine engine = Engine::load(options);
  const EngineInfo& info = engine.info();
  EXPECT_EQ(info.model.path, options.model);
  EXPECT_EQ(info.model.format + " " + info.draft.value().format, "f32 q4_0");
  EXPECT_EQ(info.max_context, kContext);
  EXPECT_EQ(info.weight_bytes, info.model.weight_bytes + info.draft->weight_bytes);
  EXPECT_EQ(cat(engine.token_bytes(0), engine.token_bytes(26), engine.token_piece(26), engine.token_piece(27)),
            "a</s>");

  engine.validate(sampled(1));
  EXPECT_EQ(refused_field([&] { engine.validate({.prompt = std::string()}); }), "prompt");
  EXPECT_EQ(engine.status().passes, 0);
  const Result result = engine.submit(sampled(1)).result();
  engine.forget();  // waits for the end of the last step
  EXPECT_EQ(engine.status().passes, result.stats.rounds + 1);
  EXPECT_EQ(engine.status().used_pages, 0);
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

TEST_F(Api, BadOptionsNameTheirField) {
  const std::string& model = options.model;
  const std::pair<const char*, EngineOptions> cases[] = {
      {"model", {}},
      {"quant", {.model = model, .quant = "q3"}},
      {"draft_quant", {.model = model, .draft_quant = "q8_0"}},
      {"kv", {.model = model, .kv = "q8_0"}},
      {"device", {.model = model, .device = "abacus"}},
      {"context", {.model = model, .context = kContext + 1}},
      {"cache_tokens", {.model = model, .context = 9, .cache_tokens = 8}},
      {"threads", {.model = model, .threads = -1}}};
  for (const auto& bad : cases) EXPECT_EQ(refused_field([&] { Engine::load(bad.second); }), bad.first);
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

TEST_F(Api, ADraftThatIsCutShortIsNamed) {
  write_model("draft", 26);
  write("draft/model.safetensors", safetensors(1).substr(0, 5000));
  options.draft = (folder / "draft").string();
  EXPECT_THAT(error_of([&] { Engine::load(options); }), HasSubstr("draft/model.safetensors"));
}

TEST_F(Api, PassCostsAreKeptAndMeasuredAgainWhenUnusable) {
  Engine::load(options);
  const std::vector<std::filesystem::path> files(std::filesystem::directory_iterator(folder / "cache"), {});
  ASSERT_EQ(files.size(), 1U);
  const std::string written = read_file(files[0], 4096);
  const std::string header = written.substr(0, written.rfind('\n', written.size() - 2) + 1);
  const auto after_loading = [&](const std::string& content) {
    replace_file(files[0], content);
    Engine::load(options);
    return read_file(files[0], 4096);
  };

  // No measurement of this model could give passes of 100 seconds and more.
  const std::string planted = "100 101 103 105 110 120 140 180 220 400 780 0.125 0.5 0.25 0.75 0 0\n";
  EXPECT_EQ(after_loading(header + planted), header + planted);
  std::string other_version = header;
  other_version.insert(other_version.find("format ") + 7, "9");
  for (const std::string& unusable :
       {other_version + planted, header + planted.substr(0, 20), std::string(), std::string(10000, '\0')}) {
    const std::string rebuilt = after_loading(unusable);
    ASSERT_TRUE(rebuilt.starts_with(header));
    EXPECT_LT(std::stod(rebuilt.substr(header.size())), 50);
  }
}

TEST_F(Api, ACacheThatCannotBeWrittenGivesANotice) {
  write("cache", "a file in the folder's place");
  std::string notices;
  options.on_notice = [&](const std::string& line) { notices += line; };
  EXPECT_EQ(Engine::load(options).submit(sampled(1)).result().tokens.size(), 40U);
  EXPECT_THAT(notices, HasSubstr("cannot be kept"));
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

TEST_F(Api, ALoadEndsWithWhatItsCallbackThrows) {
  int calls = 0;
  options.on_loading = [&] {
    if (++calls == 5) throw std::bad_cast();
  };
  EXPECT_THROW(Engine::load(options), std::bad_cast);
  EXPECT_EQ(calls, 5);
}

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

// A program written against release 0.1, which uses every public member. It must keep working without an edit.
// Usage: program MODEL, where the model has a chat template.
#include <brinco/drafter.h>
#include <brinco/engine.h>
#include <brinco/error.h>
#include <brinco/request.h>
#include <brinco/token.h>

#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <type_traits>
#include <utility>

namespace {

using namespace brinco;
using std::optional;
using std::string;
using std::uint64_t;
using std::vector;

#define REQUIRE(...) require(__VA_ARGS__, #__VA_ARGS__, __LINE__)

void require(bool holds, const char* condition, int line) {
  if (holds) return;
  std::fprintf(stderr, "line %d: %s\n", line, condition);
  std::exit(1);
}

// Does not compile unless the member has exactly the type T.
template <typename T, typename Member>
const T& as(const Member& member) {
  static_assert(std::is_same_v<T, Member>);
  return member;
}

static_assert(std::is_same_v<Token, std::int32_t>);
static_assert(std::is_same_v<DownloadProgress, std::function<void(const string&, uint64_t, uint64_t)>>);
static_assert(std::is_convertible_v<InvalidArgument*, Error*> && std::is_convertible_v<Error*, std::runtime_error*>);
static_assert(std::is_nothrow_move_constructible_v<Engine> && std::is_nothrow_move_assignable_v<Engine>);
static_assert(std::is_nothrow_move_constructible_v<Stream> && std::is_nothrow_move_assignable_v<Stream>);
static_assert(std::has_virtual_destructor_v<CustomDrafter>);

// Here and below, each struct is initialised by position with distinct values, and read back by name.
void check_prompts() {
  const ToolCall call{"clock", "[]", "id"};
  REQUIRE(as<string>(call.name) == "clock" && as<string>(call.arguments) == "[]" && as<string>(call.id) == "id");
  REQUIRE(ToolCall{"clock"}.arguments == "{}");

  const Message message{"role", "content", "reasoning", {call}, "call", "name"};
  REQUIRE(as<string>(message.role) == "role" && as<string>(message.content) == "content");
  REQUIRE(as<string>(message.reasoning_content) == "reasoning" && as<vector<ToolCall>>(message.tool_calls).size() == 1);
  REQUIRE(as<string>(message.tool_call_id) == "call" && as<string>(message.name) == "name");

  const Chat chat{{message}, {"{}"}, {{"enable_thinking", "false"}}};
  REQUIRE(as<vector<Message>>(chat.messages).size() == 1 && as<vector<string>>(chat.tools).at(0) == "{}");
  REQUIRE(as<std::map<string, string>>(chat.variables).at("enable_thinking") == "false");

  REQUIRE(Prompt("text").index() == 0 && Prompt(chat.messages).index() == 1);
  REQUIRE(Prompt(vector<Token>{1}).index() == 2 && Prompt(chat).index() == 3);
}

void check_requests() {
  const Sampling sampling{1.0F, 2, 3.0F, 4.0F, 5.0F, 6.0F, 7.0F, {{8, 9.0F}}, 10U};
  REQUIRE(as<optional<float>>(sampling.temperature) == 1 && as<optional<int>>(sampling.top_k) == 2);
  REQUIRE(as<optional<float>>(sampling.top_p) == 3 && as<optional<float>>(sampling.min_p) == 4);
  REQUIRE(as<optional<float>>(sampling.repetition_penalty) == 5 && as<float>(sampling.presence_penalty) == 6);
  REQUIRE(as<float>(sampling.frequency_penalty) == 7 && as<std::map<Token, float>>(sampling.logit_bias).at(8) == 9);
  REQUIRE(as<optional<uint64_t>>(sampling.seed) == 10U);

  const Speculation speculation{false, {"lookup"}, 3, Accept::kRejection, "prediction"};
  REQUIRE(!as<bool>(speculation.enabled) && as<vector<string>>(speculation.drafters).at(0) == "lookup");
  REQUIRE(as<int>(speculation.draft_tokens) == 3 && as<Accept>(speculation.accept) == Accept::kRejection);
  REQUIRE(as<string>(speculation.prediction) == "prediction");

  const Request request{"prompt", sampling, speculation, 1, {"stop"}, true, 2, false, "schema", "after", "salt", {3}};
  REQUIRE(std::get<string>(as<Prompt>(request.prompt)) == "prompt" && as<Sampling>(request.sampling).top_k == 2);
  REQUIRE(as<Speculation>(request.speculation).draft_tokens == 3 && as<optional<int>>(request.max_tokens) == 1);
  REQUIRE(as<vector<string>>(request.stop).at(0) == "stop" && as<bool>(request.ignore_eos));
  REQUIRE(as<optional<int>>(request.logprobs) == 2 && !as<bool>(request.prompt_logprobs));
  REQUIRE(as<string>(request.json_schema) == "schema" && as<string>(request.json_after) == "after");
  REQUIRE(as<string>(request.cache_salt) == "salt" && as<vector<Token>>(request.stop_token_ids).at(0) == 3);

  const Request usual{.prompt = "prompt"};
  REQUIRE(usual.speculation.enabled && usual.speculation.accept == Accept::kCoupled && !usual.speculation.draft_tokens);
  REQUIRE(!usual.max_tokens && !usual.ignore_eos && !usual.logprobs && !usual.prompt_logprobs);
  REQUIRE(!usual.sampling.temperature && !usual.sampling.seed && usual.sampling.presence_penalty == 0);
}

void check_results() {
  const Logprobs logprobs{{1, 2.0F}, {TokenLogprob{3, 4.0F}}};
  REQUIRE(as<Token>(as<TokenLogprob>(logprobs.chosen).token) == 1 && as<float>(logprobs.chosen.logprob) == 2);
  REQUIRE(as<vector<TokenLogprob>>(logprobs.top).at(0).token == 3);

  REQUIRE(as<bool>(GuessedBy{true}.model) && as<bool>(GuessedBy{false, true}.lookup));
  REQUIRE(as<bool>(GuessedBy{false, false, true}.prediction) && as<bool>(GuessedBy{false, false, false, true}.schema));
  const GuessedBy custom{false, false, false, false, 5U};
  REQUIRE(as<unsigned>(custom.custom) == 5);

  const Chunk chunk{1, "text", custom, 2, 3.0, logprobs};
  REQUIRE(as<Token>(chunk.token) == 1 && as<string>(chunk.text) == "text" && as<GuessedBy>(chunk.guessed_by).custom);
  REQUIRE(as<int>(chunk.round) == 2 && as<double>(chunk.seconds) == 3 && as<optional<Logprobs>>(chunk.logprobs));

  const Stats stats{1, 2, 3, 4, 5, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12, 13, 14, 15, {16}};
  REQUIRE(as<int>(stats.rounds) == 1 && as<int>(stats.drafted) == 2 && as<int>(stats.accepted) == 3);
  REQUIRE(as<int>(stats.cached_tokens) == 4 && as<int>(stats.draft_read_tokens) == 5);
  REQUIRE(as<double>(stats.first_token_seconds) == 6 && as<double>(stats.decode_seconds) == 7);
  REQUIRE(as<double>(stats.draft_seconds) == 8 && as<double>(stats.verify_seconds) == 9);
  REQUIRE(as<double>(stats.queue_seconds) == 10 && as<double>(stats.saved_seconds) == 11);
  REQUIRE(as<int>(stats.guessed_rounds) == 12 && as<int>(stats.preemptions) == 13);
  REQUIRE(as<int>(stats.prediction_accepted) == 14 && as<int>(stats.prediction_rejected) == 15);
  REQUIRE(as<vector<int>>(stats.accepted_at).at(0) == 16);

  const Result result{"text", {1}, {2}, FinishReason::kStop, 3U, {logprobs}, {}, "fallback", stats, "held back"};
  REQUIRE(as<string>(result.text) == "text" && as<vector<Token>>(result.prompt_tokens).at(0) == 1);
  REQUIRE(as<vector<Token>>(result.tokens).at(0) == 2 && as<FinishReason>(result.finish_reason) == FinishReason::kStop);
  REQUIRE(as<uint64_t>(result.seed) == 3 && as<vector<Logprobs>>(result.logprobs).size() == 1);
  REQUIRE(as<vector<Logprobs>>(result.prompt_logprobs).empty() && as<string>(result.fallback) == "fallback");
  REQUIRE(as<Stats>(result.stats).rounds == 1 && as<string>(result.held_back) == "held back");
}

// Overrides only what it must, so a new pure virtual function breaks it.
class SilentDrafter : public CustomDrafter {
 public:
  string name() const override { return "silent"; }
  vector<Branch> guess(const DraftRequest& /*request*/) override { return {}; }
};

class RepeatingDrafter : public CustomDrafter {
 public:
  string name() const override { return "repeat"; }
  vector<Branch> guess(const DraftRequest& request) override {
    ++guesses;
    return {Branch{{request.tokens.back()}, {0.5F}}};
  }
  void release(const DraftRequest& /*request*/) override { ++releases; }
  void forget() override { ++forgets; }

  std::atomic<int> guesses = 0, releases = 0, forgets = 0;
};

void check_drafter_types() {
  const vector<Token> tokens{3};
  const DraftRequest request{1U, 2U, tokens, 4, 5};
  REQUIRE(as<uint64_t>(request.id) == 1 && as<uint64_t>(request.tenant) == 2);
  REQUIRE(as<std::span<const Token>>(request.tokens)[0] == 3);
  REQUIRE(as<int>(request.prompt_size) == 4 && as<int>(request.max_depth) == 5);
  const Branch branch{{1}, {2.0F}};
  REQUIRE(as<vector<Token>>(branch.tokens).at(0) == 1 && as<vector<float>>(branch.confidence).at(0) == 2);
}

Engine load(const string& model, const std::shared_ptr<CustomDrafter>& drafter) {
  static int loading_calls = 0;
  const auto on_download = [](const string& /*file*/, uint64_t /*done*/, uint64_t /*total*/) {};
  const auto on_notice = [](const string& /*line*/) {};
  const auto on_loading = [] { ++loading_calls; };
  const vector<std::shared_ptr<CustomDrafter>> drafters{drafter, std::make_shared<SilentDrafter>()};
  const EngineOptions options{model,       "self",    "q8_0",      "q4_0", "f32", "cpu",    128,       1,
                              on_download, on_notice, 1000000000U, 512,    true,  drafters, on_loading};
  REQUIRE(as<string>(options.model) == model && as<string>(options.draft) == "self");
  REQUIRE(as<string>(options.quant) == "q8_0" && as<string>(options.draft_quant) == "q4_0");
  REQUIRE(as<string>(options.kv) == "f32" && as<string>(options.device) == "cpu");
  REQUIRE(as<int>(options.context) == 128 && as<int>(options.threads) == 1);
  REQUIRE(as<DownloadProgress>(options.on_download) && as<std::function<void(const string&)>>(options.on_notice));
  REQUIRE(as<uint64_t>(options.memory) == 1000000000 && as<int>(options.cache_tokens) == 512);
  REQUIRE(as<bool>(options.keep_prefixes) && as<std::function<void()>>(options.on_loading));
  REQUIRE(as<vector<std::shared_ptr<CustomDrafter>>>(options.drafters).size() == 2);
  REQUIRE(EngineOptions{}.device == "cpu" && !EngineOptions{}.keep_prefixes);
  Engine engine = Engine::load(options);
  REQUIRE(loading_calls > 0);
  return engine;
}

void check_streams(Engine& engine) {
  const vector<Message> messages{{"user", "The hare ran"}};
  Request request{.prompt = messages, .max_tokens = 8, .ignore_eos = true, .logprobs = 1};
  request.speculation.drafters = {"repeat"};
  Stream stream = engine.submit(request);
  string text;
  while (const auto chunk = stream.next()) text += as<optional<Chunk>>(chunk)->text;
  REQUIRE(as<bool>(std::as_const(stream).ready()) && as<bool>(std::as_const(stream).done()));
  const Result result = as<Result>(stream.result());
  REQUIRE(result.text == text && result.tokens.size() == 8 && result.finish_reason == FinishReason::kLength);
  REQUIRE(result.logprobs.size() == 8 && result.prompt_tokens == engine.tokenize(Chat{messages}));

  request.speculation = {false};
  stream = engine.submit(request, [] {});
  REQUIRE(stream.result().tokens == result.tokens);

  stream = engine.submit(request);
  stream.cancel();
  const FinishReason reason = stream.result().finish_reason;
  REQUIRE(reason == FinishReason::kCancelled || reason == FinishReason::kLength);
}

void check_queries(const Engine& engine) {
  REQUIRE(as<string>(engine.detokenize(as<vector<Token>>(engine.tokenize("The hare")))) == "The hare");
  REQUIRE(as<int>(engine.vocabulary_size()) > 0 && as<int>(engine.context()) == 128);
  REQUIRE(as<bool>(engine.has_chat_template()) && *as<const char*>(version()) != '\0');
}

void check_errors(Engine& engine) {
  const InvalidArgument made("field", "reason");
  REQUIRE(as<string>(made.field()) == "field" && as<string>(made.reason()) == "reason");
  REQUIRE(string(made.what()) == "field: reason" && string(Error("cause").what()) == "cause");
  string field;
  try {
    engine.submit({.prompt = "The hare", .sampling = {.top_p = 2.0F}});
  } catch (const InvalidArgument& error) {
    field = error.field();
  }
  REQUIRE(field == "top_p");
}

}  // namespace

int main(int argc, char** argv) {
  REQUIRE(argc == 2);
  check_prompts();
  check_requests();
  check_results();
  check_drafter_types();
  const auto drafter = std::make_shared<RepeatingDrafter>();
  {
    Engine engine = load(argv[1], drafter);
    check_streams(engine);
    check_queries(engine);
    check_errors(engine);
    engine.forget();
    engine.submit({.prompt = "The hare", .max_tokens = 1}).result();  // forget() has taken effect by its end
  }
  REQUIRE(drafter->guesses > 0 && drafter->releases > 0 && drafter->forgets > 0);
}

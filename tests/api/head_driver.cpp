// Runs requests with a trained head, and prints its logits, for tests/python/head_references.py.
//
// Input: {model, draft, common_tokens, waves}. A wave is a list of requests that run together: {prompt, max_tokens,
// chain, temperature, seed}. With `after`, the prompt follows all the tokens of the earlier request of that number.
#include <cmath>
#include <deque>
#include <iostream>
#include <nlohmann/json.hpp>

#include "api/runtime.h"
#include "check/harness.h"
#include "draft/head_drafter.h"

namespace brinco {
namespace {

using nlohmann::json;

struct Reply final : Listener {
  void on_token(const Emitted& /*emitted*/) override {}
  void on_finish(Result finished) override {
    result = std::move(finished);
    tokens = result.prompt_tokens;
    tokens.insert(tokens.end(), result.tokens.begin(), result.tokens.end());
  }
  void on_error(const std::string& message) override { result.fallback = message; }

  Result result;
  std::vector<Token> tokens;
};

json describe_step(Draft& draft, int node, const DraftLogits& logits) {
  std::vector<Token> tokens;
  std::vector<float> values;
  int column = 0;
  for (const float logit : logits.all()) {
    const Token token = logits.token(column++);
    if (token < 0 || !std::isfinite(logit)) continue;
    tokens.push_back(token);
    values.push_back(logit);
  }
  const std::span<const Token> path = draft.tree.path(node);
  return {{"seed", draft.request.sampler->settings().seed},
          {"known", draft.request.size()},
          {"path", std::vector(path.begin(), path.end())},
          {"tokens", tokens},
          {"logits", values}};
}

json run(const json& input) {
  constexpr int kContext = 256;
  Runtime runtime({.model = input["model"],
                   .draft = input["draft"],
                   .draft_quant = "f32",
                   .kv = "f32",
                   .context = kContext,
                   .threads = 1,
                   .cache_tokens = 4096});
  json output = {{"steps", json::array()}};
  Runner& target = *runtime.target().runner;
  check::Drafters drafters;
  drafters.push_back(make_head_drafter(target, {input.value("common_tokens", kCommonTokens), [&](auto&&... step) {
                                                  output["steps"].push_back(describe_step(step...));
                                                }}));
  std::deque<Reply> replies;
  check::Harness harness(target, runtime.checkpoint().vocabulary(), kContext, std::move(drafters));
  for (const json& wave : input["waves"]) {
    for (const json& request : wave) {
      Job job;
      if (request.contains("after")) job.prompt = replies.at(request["after"]).tokens;
      for (const Token token : request["prompt"]) job.prompt.push_back(token);
      job.max_tokens = request["max_tokens"].get<int>();
      job.sampling = {.temperature = request["temperature"], .seed = request["seed"]};
      job.speculation.draft_tokens = request["chain"];
      harness.core().submit(std::move(job), replies.emplace_back());
    }
    harness.finish();
  }
  for (const Reply& reply : replies) {
    const Stats& stats = reply.result.stats;
    output["replies"].push_back({{"tokens", reply.tokens},
                                 {"accepted", stats.accepted},
                                 {"cached", stats.cached_tokens},
                                 {"fallback", reply.result.fallback}});
  }
  return output;
}

}  // namespace
}  // namespace brinco

int main() {
  try {
    std::cout << brinco::run(nlohmann::json::parse(std::cin));
  } catch (const std::exception& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

#include "service/reply_memory.h"

#include <algorithm>

#include "service/response_writer.h"

namespace brinco::service {
namespace {

constexpr std::uint64_t kChoiceBytes = 2'000;         // its reply parser and its queue of chunks
constexpr std::uint64_t kSequenceBytes = 32'000;      // the engine's sampler, tree and drafter state for one request
constexpr std::uint64_t kSequenceTokenBytes = 32;     // four copies of a token, and its entries in lookup's index
constexpr std::uint64_t kTokenTextBytes = 16;         // a token's text, in a string that doubles
constexpr std::uint64_t kBiasBytes = 64;              // a node of a std::map
constexpr std::uint64_t kPredictionByteBytes = 16;    // a byte of a prediction, tokenised and indexed
constexpr std::uint64_t kHeapBlockBytes = 16;         // what malloc adds to a block
constexpr std::uint64_t kLogprobEventBytes = 3 * 80;  // one logprob as JSON, and the copies on the way to the host

}  // namespace

ReplyMemory::ReplyMemory(const ParsedRequest& parsed, int running, int context) {
  const Request& request = parsed.request;
  const std::uint64_t choices = parsed.choices();
  std::uint64_t longest_prompt = 0;
  std::uint64_t prompt_tokens = 0;
  std::uint64_t echo_bytes = 0;
  for (const EncodedPrompt& prompt : parsed.prompts) {
    longest_prompt = std::max<std::uint64_t>(longest_prompt, prompt.tokens.size());
    prompt_tokens += prompt.tokens.size();
    echo_bytes += prompt.echo.size();
  }
  const std::uint64_t settings = request.sampling.logit_bias.size() * kBiasBytes +
                                 request.speculation.prediction.size() * kPredictionByteBytes +
                                 request.stop_token_ids.size() * sizeof(Token);
  const std::uint64_t sequence = kSequenceBytes + settings + longest_prompt * kSequenceTokenBytes;
  const std::uint64_t echoes = echo_bytes * (1 + 2 * parsed.n);  // Each choice has it as text, and then as JSON.
  fixed = settings + request.json_schema.size() + prompt_tokens * sizeof(Token) + echoes + choices * kChoiceBytes +
          running * sequence;

  per_running_token = kSequenceTokenBytes + kTokenTextBytes;
  per_kept_token = 2 * kTokenTextBytes;
  if (request.logprobs) {
    const std::uint64_t top = kHeapBlockBytes + *request.logprobs * sizeof(TokenLogprob);
    per_running_token += 2 * (sizeof(Logprobs) + top);  // in the engine's result, and in the copy that it hands over
    per_kept_token += 2 * sizeof(TokenScore) + top;
    per_event_token = (1 + *request.logprobs) * kLogprobEventBytes;
  }
  if (parsed.token_details) per_kept_token += 2 * sizeof(Chunk);
  if (parsed.stream) per_kept_token = 0;

  if (!request.logprobs && !parsed.token_details) return;
  const std::uint64_t room = context - std::min<std::uint64_t>(longest_prompt, context);
  const std::uint64_t reply = std::min<std::uint64_t>(std::max(request.max_tokens.value_or(0), 0), room);
  const std::uint64_t scored_longest = request.prompt_logprobs ? longest_prompt : 0;
  const std::uint64_t scored_total = request.prompt_logprobs ? prompt_tokens * parsed.n : 0;
  expected = running * (scored_longest + reply) * per_running_token + (scored_total + choices * reply) * per_kept_token;
  if (parsed.stream) expected += scored_longest * per_event_token;
}

}  // namespace brinco::service

// Requests and their results. All are plain values, safe to copy between threads.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "brinco/token.h"

namespace brinco {

struct ToolCall {
  std::string name;
  std::string arguments = "{}";  // a JSON object
  std::string id{};              // some templates, such as Mistral's, need one
};

// The chat template sees the fields after `content` only if they are not empty.
struct Message {
  std::string role;
  std::string content;
  std::string reasoning_content{};     // the assistant's reasoning before its answer
  std::vector<ToolCall> tool_calls{};  // the calls that the assistant made
  std::string tool_call_id{};          // for the role "tool": the call whose result is `content`
  std::string name{};                  // the name of that tool, or of the speaker
};

// A conversation with its tools and the variables for the chat template. With the variable "continue_final_message"
// set to true, the reply continues the last message.
struct Chat {
  std::vector<Message> messages;
  std::vector<std::string> tools{};                // each a JSON object, such as {"type": "function", "function": ...}
  std::map<std::string, std::string> variables{};  // each a JSON value, such as "false" for "enable_thinking"
};

// Text is tokenised as it stands, with the special tokens that the tokenizer adds. Messages and chats go through the
// model's chat template.
using Prompt = std::variant<std::string, std::vector<Message>, std::vector<Token>, Chat>;

// Applied in this order: bias, penalties, the JSON schema, temperature, top-k, top-p, min-p. A field left unset comes
// from the model's generation_config.json if that sets do_sample, and is otherwise neutral; the temperature is then 0.
// That file's repetition_penalty applies either way, and its suppress_tokens are banned unless logit_bias names them.
struct Sampling {
  std::optional<float> temperature;         // 0 is greedy
  std::optional<int> top_k;                 // 0 keeps all
  std::optional<float> top_p;               // in (0, 1]
  std::optional<float> min_p;               // in [0, 1]
  std::optional<float> repetition_penalty;  // on tokens of the prompt and the reply
  float presence_penalty = 0;               // on tokens of the reply
  float frequency_penalty = 0;              // on tokens of the reply
  std::map<Token, float> logit_bias;
  std::optional<std::uint64_t> seed;  // drawn at random when unset; Result::seed tells which
};

enum class Accept {
  kCoupled,    // the same text as plain decoding
  kRejection,  // the same distribution; seeded text depends on the drafter and on draft_tokens
};

struct Speculation {
  bool enabled = true;
  std::vector<std::string> drafters;  // "model", "head", "lookup", "schema" or a custom one; empty is all loaded
  int draft_tokens = 0;               // a fixed chain of at most 63 guesses; 0 leaves it to the controller
  Accept accept = Accept::kCoupled;
  std::string prediction;  // text that the reply is expected to resemble
};

// Whether and how the model calls the tools of a Chat.
struct ToolChoice {
  enum class Mode {
    kAuto,      // it may call tools; with a JSON schema, the reply is either calls or a value of that schema
    kNone,      // calls are not looked for, so they stay in the content
    kRequired,  // the reply is calls whose arguments meet the tools' parameters
  };
  Mode mode = Mode::kAuto;
  std::string function{};              // with kRequired, if not empty: the reply is one call of this function
  std::vector<std::string> allowed{};  // if not empty, only these may be called; the prompt still shows every tool
};

struct Request {
  Prompt prompt;
  Sampling sampling;
  Speculation speculation;
  std::optional<int> max_tokens;  // the rest of the context when unset
  std::vector<std::string> stop;  // the reply ends before the first of these outside a chat's reasoning
  bool ignore_eos = false;
  std::optional<int> logprobs;  // report each token's logprob, and this many of the likeliest beside it
  bool prompt_logprobs = false;
  std::string json_schema{};  // the reply is JSON that meets this schema, unless a limit cuts it short
  std::string json_after{};   // the schema starts after this text; by default after the reasoning, if there is any
  std::string cache_salt{};   // cached prefixes and remembered replies are shared only among requests with equal salts
  std::vector<Token> stop_token_ids{};  // each ends the reply as EOS does, also under ignore_eos

  // If this is set and the chat template has no place for tools, they are described in the first message. If it is
  // unset, the prompt is exactly what the template makes and a JSON schema applies as given; calls are still parsed.
  std::optional<ToolChoice> tool_choice{};
  bool parallel_tool_calls = true;  // false allows one call
  bool parse_reasoning = true;      // false leaves the reasoning and its markers in Reply::content

  // Set by Engine::prepare: the rules for calls and reasoning that it derived from the chat. Private to the library.
  struct Prepared;
  std::shared_ptr<const Prepared> prepared{};

  // If this is not empty, the reply is exactly one of these texts. It starts where a JSON schema would, and excludes
  // one.
  std::vector<std::string> guided_choice{};
};

struct TokenLogprob {
  Token token = 0;
  float logprob = 0;
};

// The model's own distribution at one position, before any sampling setting.
struct Logprobs {
  TokenLogprob chosen;
  std::vector<TokenLogprob> top;
};

// Which drafters guessed a token before the target verified it.
struct GuessedBy {
  bool model = false;
  bool lookup = false;
  bool prediction = false;  // lookup found it in Speculation::prediction
  bool schema = false;      // the JSON schema forced its text
  unsigned custom = 0;      // bit i is set if EngineOptions::drafters[i] did
  bool head = false;        // a trained head
};

// One generated token. `text` is whole UTF-8 characters. It is empty while a character or a possible stop string is
// unfinished, and what was held back comes with a later chunk.
struct Chunk {
  Token token = 0;
  std::string text;
  GuessedBy guessed_by;
  int round = 0;                       // chunks from one pass of the target have the same number; 0 for the first
  double seconds = 0;                  // from submit()
  std::optional<Logprobs> logprobs{};  // if asked for
};

enum class FinishReason { kStop, kLength, kCancelled };

struct Stats {
  int rounds = 0;                  // passes of the target after the one that gave the first token
  int drafted = 0;                 // guesses that the target checked
  int accepted = 0;                // guesses that became part of the reply
  int cached_tokens = 0;           // prompt tokens found in the prefix cache
  int draft_read_tokens = 0;       // prompt tokens that the draft model prefilled
  double first_token_seconds = 0;  // from submit()
  double decode_seconds = 0;       // from the first token to the last, drafting included
  double draft_seconds = 0;        // the part of decode_seconds in drafters
  double verify_seconds = 0;       // the part of decode_seconds in the target's passes
  double queue_seconds = 0;        // the part of first_token_seconds before the prefill began
  double saved_seconds = 0;        // estimated time saved over plain decoding; may be negative
  int guessed_rounds = 0;          // rounds that checked at least one guess
  int preemptions = 0;             // times that it gave up its KV cache pages to an older request
  int prediction_accepted = 0;     // of `accepted`, those found in Speculation::prediction
  int prediction_rejected = 0;     // guesses from the prediction that the target rejected
  std::vector<int> accepted_at{};  // `accepted` by depth, from a round's first guess to the deepest accepted
};

struct Result {
  std::string text;
  std::vector<Token> prompt_tokens;
  std::vector<Token> tokens;  // with the final EOS, if one came
  FinishReason finish_reason = FinishReason::kLength;
  std::uint64_t seed = 0;
  std::vector<Logprobs> logprobs;         // one for each of `tokens`, if asked for
  std::vector<Logprobs> prompt_logprobs;  // one for each prompt token after the first, if asked for
  std::string fallback;                   // why speculation was limited, or a note on the schema or the prompt
  Stats stats;
  std::string held_back{};  // why most rounds had no guesses or no draft model, if so; depends on timing
};

}  // namespace brinco

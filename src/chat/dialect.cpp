#include "chat/dialect.h"

#include <algorithm>

#include "base/fail.h"
#include "chat/harmony.h"
#include "chat/lenient_json.h"
#include "chat/whitespace.h"

namespace brinco::chat {
namespace {

using Body = CallForm::Body;

constexpr ReasoningMarkers kMistralReasoning{
    .open = "[THINK]", .close = "[/THINK]", .interrupt = "[TOOL_CALLS]", .optional = true, .in_content = true};

constexpr Dialect kDialects[] = {
    {"Hermes, Qwen, SmolLM", {.open = "<tool_call>\n", .close = "\n</tool_call>"}},
    {"Qwen3-Coder, Qwen3.5",
     {.open = "<tool_call>\n<function=",
      .body = Body::kNamed,
      .close = "\n</function>\n</tool_call>",
      .name_close = ">\n",
      .syntax = &kXmlArguments,
      .other_syntax = &kJsonArguments},
     {.interrupt = "<tool_call>\n<function="}},
    {"Mistral from Small 3.2",
     {.open = "[TOOL_CALLS]", .body = Body::kNamed, .name_close = "[ARGS]", .id_open = "[CALL_ID]"},
     kMistralReasoning,
     "[ARGS]"},
    {"Mistral up to Small 3.1", {.open = "[TOOL_CALLS]", .body = Body::kList}, kMistralReasoning, "[TOOL_CALLS]"},
    {"Phi-4-mini", {.open = "<|tool_call|>", .body = Body::kList, .close = "<|/tool_call|>"}, {}, "<|/tool_call|>"},
    {"Granite 3", {.open = "<|tool_call|>", .body = Body::kList}, {}, "<|tool_call|>"},
    {"Gemma 4",
     {.open = "<|tool_call>call:", .body = Body::kNamed, .close = "<tool_call|>", .syntax = &kGemmaArguments},
     {.open = "<|channel>thought",
      .close = "<channel|>",
      .interrupt = "<|tool_call>",
      .optional = true,
      .recurs = true},
     "<|tool_call>"},
    {"LFM2",
     {.open = "<|tool_call_start|>",
      .body = Body::kNamedList,
      .close = "<|tool_call_end|>",
      .syntax = &kPythonArguments},
     {.optional = true},
     "<|tool_call_start|>"},
    {.name = "gpt-oss",
     .calls = {.open = harmony::kCallOpen, .body = Body::kNamed, .name_close = harmony::kCallNameClose},
     .reasoning = {.open = harmony::kAnalysis, .close = harmony::kMessageEnd, .optional = true},
     .token = "<|constrain|>",
     .harmony = true},
    {"Llama 3.1, custom tools",
     {.open = "<function=",
      .body = Body::kNamed,
      .close = "</function>",
      .name_close = ">",
      .other_syntax = &kXmlArguments}},
    {"Llama 3", {.arguments_key = "parameters", .only_before_content = true}},
    {"Llama 3, tagged", {.open = "<|python_tag|>", .arguments_key = "parameters", .only_before_content = true}},
    {"Phi-4-mini, prompted", {.open = "functools", .body = Body::kList, .only_before_content = true}},
    {"Qwen2.5-Coder, fenced", {.open = "```json\n", .close = "\n```", .only_before_content = true}},
    {"Qwen2.5-Coder, fenced without a language", {.open = "```\n", .close = "\n```", .only_before_content = true}},
    {"Qwen2.5-Coder, tagged", {.open = "<tools>\n", .close = "\n</tools>", .only_before_content = true}},
};

std::string without_spaces(std::string_view text) {
  std::string result(text);
  std::erase_if(result, [](char c) { return kWhitespace.find(c) != std::string_view::npos; });
  return result;
}

}  // namespace

std::span<const Dialect> dialects() { return kDialects; }

Dialect choose_dialect(std::string_view sample, std::string_view function,
                       const std::function<bool(std::string_view)>& has_token) {
  const std::string compact = without_spaces(sample);
  const auto shown = [&](const Dialect& row) {
    const CallForm& form = row.calls;
    const std::string start = form.body == Body::kNamed ? cat(form.open, function) : call_prefix(form, function);
    return compact.find(without_spaces(start)) != std::string::npos;
  };
  const Dialect* row = std::ranges::find_if(kDialects, shown);
  if (row == std::end(kDialects)) {
    row =
        std::ranges::find_if(kDialects, [&](const Dialect& one) { return !one.token.empty() && has_token(one.token); });
  }
  Dialect chosen = row == std::end(kDialects) ? kDialects[0] : *row;

  if (chosen.harmony) return chosen;

  const auto trained = [&](const Dialect& one) {
    if (one.harmony) return false;  // Phi's <|end|> ends a turn.
    return has_token(one.reasoning.close) || sample.find(one.reasoning.close) != std::string_view::npos;
  };
  if (!trained(chosen)) {
    const Dialect* other = std::ranges::find_if(kDialects, trained);
    chosen.reasoning = other == std::end(kDialects) ? ReasoningMarkers() : other->reasoning;
  }
  return chosen;
}

std::string call_prefix(const CallForm& form, std::string_view function) {
  if (form.body == Body::kNamed) return cat(form.open, function, form.name_close);
  if (form.body == Body::kNamedList) return cat(form.open, '[', function);
  return cat(form.open, form.body == Body::kList ? "[" : "", R"({"name": ")", json_escaped(function), R"(", ")",
             form.arguments_key, R"(": )");
}

std::string call_suffix(const CallForm& form) {
  if (form.body == Body::kNamed) return std::string(form.close);
  if (form.body == Body::kNamedList) return cat(']', form.close);
  return cat(form.body == Body::kList ? "}]" : "}", form.close);
}

std::string write_calls(const CallForm& form, std::span<const ToolCall> calls) {
  std::string text;
  for (const ToolCall& call : calls) {
    if (text.empty()) {
      text = call_prefix(form, call.name);
    } else if (form.body == Body::kNamedList) {
      text += ", " + call.name;
    } else {
      text += cat(call_suffix(form), '\n', call_prefix(form, call.name));
    }
    text += form.syntax->write(call.arguments);
  }
  return text.empty() ? text : text + call_suffix(form);
}

}  // namespace brinco::chat

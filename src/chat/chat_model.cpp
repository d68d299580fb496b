#include "chat/chat_model.h"

#include <algorithm>
#include <memory>
#include <utility>

#include "base/fail.h"
#include "chat/reply_reader.h"
#include "chat/tools.h"
#include "chat/whitespace.h"
#include "formats/names.h"

namespace brinco::chat {
namespace {

using Mode = ToolChoice::Mode;

// The functions that a reply may call under this choice.
std::vector<Function> callable_functions(const std::vector<std::string>& tools, const ToolChoice& choice) {
  if (!choice.function.empty() && choice.mode != Mode::kRequired) {
    throw InvalidArgument("tool_choice", "a function can be named only when a call is required");
  }
  if (choice.mode == Mode::kNone) return {};
  std::vector<Function> functions = read_functions(tools);
  if (!choice.function.empty()) {
    std::erase_if(functions, [&](const Function& function) { return function.name != choice.function; });
    if (functions.empty()) {
      throw InvalidArgument("tool_choice", cat(R"(no function in "tools" is named ")", excerpt(choice.function), '"'));
    }
  }
  if (choice.mode == Mode::kRequired && functions.empty()) {
    throw InvalidArgument("tool_choice", R"("required" needs "tools")");
  }
  return functions;
}

// A required call replaces the request's schema. An optional call becomes an alternative to it.
void constrain_to_calls(Request& request, const std::vector<Function>& functions, bool single_call) {
  if (!request.tool_choice || functions.empty()) return;
  if (request.tool_choice->mode == Mode::kRequired) {
    request.json_schema = call_schema(functions, !single_call, "");
  } else if (!request.json_schema.empty()) {
    request.json_schema = call_schema(functions, !single_call, request.json_schema);
  }
}

bool asks_for_reasoning(const Chat& chat, const Dialect& dialect) {
  const auto variable = chat.variables.find(std::string(dialect.thinking_variable));
  return variable != chat.variables.end() && variable->second == "true";
}

}  // namespace

ChatModel::ChatModel(ModelText text) : text_(std::move(text)) {
  const Vocabulary& vocabulary = text_.vocabulary;
  for (Token token = 0; token < vocabulary.size(); ++token) {
    const std::string_view piece = vocabulary.piece(token);
    for (const std::string_view marker :
         {dialect_.reasoning_open, dialect_.reasoning_close, dialect_.call_open, dialect_.call_close}) {
      if (piece == marker && vocabulary.bytes(token).empty()) hidden_markers_[token] = marker;
    }
    has_reasoning_token_ = has_reasoning_token_ || piece == dialect_.reasoning_close;
  }
}

PreparedRequest ChatModel::prepare(Request request) const {
  if (auto* messages = std::get_if<std::vector<Message>>(&request.prompt)) request.prompt = Chat{std::move(*messages)};
  Chat* const chat = std::get_if<Chat>(&request.prompt);
  const ToolChoice choice = request.tool_choice.value_or(ToolChoice());
  const std::vector<std::string> tools = chat ? chat->tools : std::vector<std::string>();

  if (chat && request.tool_choice && !template_prints_tools()) {
    if (choice.mode == Mode::kNone) chat->tools.clear();
    inline_tools(*chat, dialect_);
  }
  std::vector<Token> prompt = text_.encode(request.prompt);

  const std::vector<Function> functions = callable_functions(tools, choice);
  ReplyFormat format{.reasoning = chat != nullptr && request.parse_reasoning,
                     .reasoning_opened = ends_with(prompt, dialect_.reasoning_open),
                     .single_call = !request.parallel_tool_calls || !choice.function.empty(),
                     .dialect = &dialect_};
  for (const Function& function : functions) format.tools.push_back(function.name);
  constrain_to_calls(request, functions, format.single_call);

  // A model that is going to reason does so freely, and meets the schema afterwards. That is the case if the prompt
  // opens the reasoning, or asks a reasoning model for it and leaves the opening marker to the model.
  const bool opens_its_own = chat != nullptr && has_reasoning_token_ && asks_for_reasoning(*chat, dialect_) &&
                             !ends_with(prompt, dialect_.reasoning_close);
  if ((format.reasoning_opened || opens_its_own) && !request.json_schema.empty() && request.json_after.empty()) {
    request.json_after = dialect_.reasoning_close;
  }

  auto reader = std::make_unique<ReplyReader::State>(ReplyReader::State{ReplyParser(format), hidden_markers_});
  for (const Token stop : request.stop_token_ids) reader->hidden_markers.erase(stop);  // a stop adds no text
  request.prompt = std::move(prompt);
  request.tool_choice.reset();
  return {std::move(request), ReplyReader(std::move(reader))};
}

bool ChatModel::template_prints_tools() const {
  std::call_once(probed_, [this] {
    const std::string tool = R"({"type": "function", "function": {"name": "brinco_probe", "description": "A probe.",
        "parameters": {"type": "object", "properties": {}, "required": []}}})";
    try {
      prints_tools_ = text_.render({{{"user", "Hello"}}, {tool}}).find("brinco_probe") != std::string::npos;
    } catch (const Error&) {
      prints_tools_ = true;  // Requests then reach the template unchanged, and get its own error if it fails on them.
    }
  });
  return prints_tools_;
}

// Ignores whitespace at the end of the prompt.
bool ChatModel::ends_with(std::span<const Token> prompt, std::string_view marker) const {
  constexpr std::size_t kTailTokens = 16;  // room for a marker spelled a byte at a time, and a few line breaks
  const Vocabulary& vocabulary = text_.vocabulary;
  std::string tail;
  for (const Token token : prompt.last(std::min(prompt.size(), kTailTokens))) {
    if (token < 0 || token >= vocabulary.size()) return false;
    tail += vocabulary.bytes(token).empty() ? vocabulary.piece(token) : vocabulary.bytes(token);
  }
  return without_trailing_space(tail).ends_with(marker);
}

}  // namespace brinco::chat

#include "chat/call_syntax.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "chat/tools.h"
#include "chat/whitespace.h"

namespace brinco::chat {
namespace {

constexpr std::string_view kPythonTag = "<|python_tag|>";

// One attempt to read calls at the start of a text. Whitespace between the parts of a call is skipped.
class CallReader {
 public:
  CallReader(std::string_view text, const Dialect& dialect, const CallContext& context)
      : rest_(text), dialect_(dialect), context_(context) {}

  bool read() {
    if (take(dialect_.call_open))
      return (take("[") ? read_list() : read_call()) && take_closing_tag(dialect_.call_close);
    if (take("<function=")) return read_function_tag();
    if (context_.after_content) return false;
    if (context_.after_call) take(";");
    take(kPythonTag);
    return take("[") ? read_list() : starts_like_call() && read_call();
  }

  // After read() has failed: whether more text could change that.
  bool undecided() const { return needs_more_text_ && !context_.last; }

  std::string_view rest() const { return rest_; }
  const std::vector<ToolCall>& calls() const { return calls_; }

 private:
  bool peek(std::string_view word) {
    rest_.remove_prefix(leading_space(rest_));
    if (rest_.size() < word.size() && word.starts_with(rest_)) needs_more_text_ = true;
    return rest_.starts_with(word);
  }

  bool take(std::string_view word) {
    if (!peek(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  // The tag is optional at the end of the reply and before another call: models omit it there, and clients use it as
  // a stop string.
  bool take_closing_tag(std::string_view tag) {
    if (take(tag) || peek(dialect_.call_open)) return true;
    if (!context_.last || !tag.starts_with(rest_)) return false;
    rest_ = {};
    return true;
  }

  // Checks only the first key, so that JSON that is not a call can be streamed before it is complete.
  bool starts_like_call() {
    const std::string_view start = rest_;
    const bool likely =
        take("{") && (peek(R"("name")") || peek(R"("type")") || peek(R"("parameters")") || peek(R"("arguments")"));
    rest_ = start;
    return likely;
  }

  // Consumes a JSON object by matching its braces, or returns an empty string. `inner` gets the objects nested directly
  // inside it.
  std::string_view take_object(std::vector<std::string_view>& inner) {
    if (!peek("{")) return {};
    int depth = 0;
    bool quoted = false;
    std::size_t inner_start = 0;
    for (std::size_t at = 0; at < rest_.size(); ++at) {
      const char c = rest_[at];
      if (c == '"') quoted = !quoted;
      if (c == (quoted ? '\n' : '<')) return {};  // not valid JSON, so do not wait for the closing brace
      if (quoted) {
        if (c == '\\') ++at;
      } else if (c == '{') {
        if (++depth == 2) inner_start = at;
      } else if (c == '}' && --depth == 1) {
        inner.push_back(rest_.substr(inner_start, at + 1 - inner_start));
      } else if (depth == 0) {
        return std::exchange(rest_, rest_.substr(at + 1)).substr(0, at + 1);
      }
    }
    needs_more_text_ = true;
    return {};
  }

  bool read_call() {
    std::vector<std::string_view> inner;
    const std::string_view text = take_object(inner);
    std::optional<ToolCall> found = text.empty() ? std::nullopt : parse_call(text, inner);
    if (!found || std::ranges::find(context_.tools, found->name) == context_.tools.end()) return false;
    calls_.push_back(std::move(*found));
    return true;
  }

  bool read_list() {
    do {
      if (!starts_like_call() || !read_call()) return false;
    } while (take(","));
    return take("]");
  }

  bool read_function_tag() {
    const auto name = std::ranges::find_if(context_.tools, [&](const auto& tool) { return take(tool + ">"); });
    if (name == context_.tools.end()) return false;
    std::vector<std::string_view> inner;
    const std::string_view arguments = take_object(inner);
    if (!is_json_object(arguments)) return false;
    calls_.push_back({*name, std::string(arguments)});
    return take_closing_tag("</function>");
  }

  std::string_view rest_;
  const Dialect& dialect_;
  const CallContext& context_;
  std::vector<ToolCall> calls_;
  bool needs_more_text_ = false;
};

}  // namespace

CallMatch match_json_calls(std::string_view text, const Dialect& dialect, const CallContext& context) {
  CallReader reader(text, dialect, context);
  if (!reader.read()) return {.undecided = reader.undecided()};
  return {.calls = reader.calls(), .size = text.size() - reader.rest().size()};
}

}  // namespace brinco::chat

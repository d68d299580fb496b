#include "chat/call_syntax.h"

#include <algorithm>
#include <utility>

#include "base/fail.h"
#include "chat/arguments.h"
#include "chat/lenient_json.h"
#include "chat/whitespace.h"

namespace brinco::chat {
namespace {

constexpr std::string_view kParameterOpen = "<parameter=";
constexpr std::string_view kParameterClose = "</parameter>";

// Removes the first word from a marker and returns it. Words are separated by whitespace.
std::string_view take_word(std::string_view& marker) {
  marker.remove_prefix(leading_space(marker));
  const std::string_view word = marker.substr(0, marker.find_first_of(kWhitespace));
  marker.remove_prefix(word.size());
  return word;
}

// One attempt to read calls of one form at the start of a text. Whitespace between the parts of a call is skipped. Any
// step that looks at the end of an unfinished text makes the whole attempt undecided, so that the result does not
// depend on how the text was split.
class CallReader {
 public:
  CallReader(std::string_view text, const CallForm& form, const CallContext& context)
      : text_(text), rest_(text), form_(form), context_(context) {}

  CallMatch read() && {
    if (form_.only_before_content && context_.after_call) take(";");
    const bool whole = take_marker(form_.open) && read_body() && take_close();
    if (whole) keep_calls();
    match_.undecided = reached_end_ && !context_.last;
    // A list that was cut off keeps its whole calls. One that goes on with something else was not a list of calls.
    if (match_.undecided || !(whole || reached_end_)) match_.calls.clear();
    if (!whole && reached_end_) match_.begun_size = text_.size();
    return std::move(match_);
  }

 private:
  std::size_t position() const { return text_.size() - rest_.size(); }
  bool waiting() const { return reached_end_ && !context_.last; }

  bool peek(std::string_view word) {
    if (waiting()) return false;
    const std::string_view next = rest_.substr(leading_space(rest_));
    if (next.size() < word.size() && word.starts_with(next)) reached_end_ = true;
    return next.starts_with(word);
  }

  bool take(std::string_view word) {
    if (!peek(word)) return false;
    rest_.remove_prefix(leading_space(rest_) + word.size());
    return true;
  }

  bool take_marker(std::string_view marker) {
    for (std::string_view word = take_word(marker); !word.empty(); word = take_word(marker)) {
      if (!take(word)) return false;
    }
    return true;
  }

  void keep_calls() {
    match_.calls = match_.begun;
    match_.size = match_.begun_size = position();
  }

  // Models omit a closing marker, or its first part, at the end of the reply and before another call. Clients also use
  // it as a stop string.
  bool take_close() {
    std::string_view close = form_.close;
    std::string_view open = form_.open;
    if (close.empty()) return true;
    if (form_.body != CallForm::Body::kNamed) take("}");  // one too many
    bool closed = false;
    for (std::string_view word = take_word(close); !word.empty(); word = take_word(close)) {
      if (take(word)) {
        closed = true;
      } else if (context_.last && word.starts_with(rest_.substr(leading_space(rest_)))) {
        rest_ = {};
        return true;
      }
    }
    // Models that omit the opening <tool_call> still close it.
    if (closed && form_.open == "<function=") take("</tool_call>");
    return closed || peek(take_word(open));
  }

  bool read_body() {
    if (form_.body == CallForm::Body::kNamed) return read_named_call();
    if (!take("[")) return read_object_call();
    while (read_object_call()) {
      keep_calls();
      const bool more = take(",");
      if (take("]")) return true;
      if (!more) break;
    }
    return false;
  }

  // Consumes a JSON value. If it is not whole, `json` gets its beginning.
  bool take_json(std::string& json) {
    rest_.remove_prefix(leading_space(rest_));
    LenientValue value = read_lenient_json(rest_);
    rest_.remove_prefix(value.size);
    json = std::move(value.json);
    if (value.state == LenientValue::State::kUnfinished) reached_end_ = true;
    return value.state == LenientValue::State::kWhole;
  }

  bool take_string(std::string& text) {
    std::string json;
    if (!(peek("\"") || peek("'")) || !take_json(json)) return false;
    const std::optional<std::string> parsed = parse_json_string(json);
    text = parsed.value_or("");
    return parsed.has_value();
  }

  bool take_key(std::string_view key) { return (take(cat('"', key, '"')) || take(cat('\'', key, '\''))) && take(":"); }

  void begin(const std::string& name, std::string arguments) {
    match_.begun.push_back({name, std::move(arguments)});
    match_.begun_size = position();
  }

  // The call begins with its arguments if the name came first, and otherwise at its end. An object with any other key
  // is not a call, so that nothing is lost and other JSON can be streamed at once.
  bool read_object_call() {
    if (!take("{")) return false;
    const bool doubled = take("{");  // Qwen2.5's template shows a call with doubled braces.
    std::string name, arguments, ignored;
    bool begun = false;
    do {
      if (name.empty() && take_key("name")) {
        if (!take_string(name) || find_function(context_.functions, name) == nullptr) return false;
      } else if (arguments.empty() && (take_key("arguments") || take_key("parameters"))) {
        const bool is_object = peek("{");
        const bool whole = is_object ? take_json(arguments) : take("null") || take_string(arguments);
        begun = is_object && !name.empty();
        if (begun) begin(name, arguments);
        if (!whole) return false;
      } else if (!((take_key("type") || take_key("id")) && take_string(ignored))) {
        break;
      }
    } while (take(","));
    // Between markers, the last brace may be missing.
    const bool delimited = begun && !form_.close.empty() && (peek(form_.close.substr(leading_space(form_.close))));
    if (!delimited && !take("}")) return false;
    if (doubled) take("}");
    if (arguments.empty()) arguments = "{}";
    if (name.empty() || waiting() || !is_json_object(arguments)) return false;
    if (!begun) begin(name, arguments);
    return true;
  }

  // Takes the name of a function that may be called, and what separates it from the arguments.
  const Function* take_name() {
    rest_.remove_prefix(leading_space(rest_));
    const std::string_view start = rest_;
    for (const Function& function : context_.functions) {
      rest_ = start;
      if (!take(function.name)) continue;
      if (!form_.id_open.empty() && take(form_.id_open)) {
        rest_.remove_prefix(std::min(rest_.find_first_of("[{ \n"), rest_.size()));
      }
      if (take_marker(form_.name_close) || peek("{")) return &function;
    }
    return nullptr;
  }

  bool read_named_call() {
    const Function* function = take_name();
    if (function == nullptr) return false;
    std::string arguments;
    bool whole = false;
    if (peek("{")) {
      whole = take_json(arguments);
    } else if (!form_.close.empty() && (peek(kParameterOpen) || peek("</"))) {
      whole = read_parameters(*function, arguments);
    } else {
      return false;
    }
    begin(function->name, arguments);
    return whole && is_json_object(arguments);
  }

  // Writes <parameter=KEY>VALUE</parameter> elements as a JSON object.
  bool read_parameters(const Function& function, std::string& json) {
    json = "{";
    while (take(kParameterOpen)) {
      const std::size_t end = rest_.find_first_of(">\n");
      if (end == std::string_view::npos) reached_end_ = true;
      if (end == std::string_view::npos || rest_[end] != '>') return false;
      const std::string key(rest_.substr(0, end));
      rest_.remove_prefix(end + 1);
      json += cat(json.size() > 1 ? ", \"" : "\"", json_escaped(key), "\": ");
      if (!read_parameter_value(function.type_of(key), json)) return false;
    }
    if (!peek("</")) return false;
    json += '}';
    return true;
  }

  // A line break on each side of the value belongs to the tags. A missing </parameter> is made up for by the next tag
  // that starts a line.
  bool read_parameter_value(ParameterType type, std::string& json) {
    constexpr std::string_view kEnds[] = {"\n</parameter>", kParameterClose, "\n<parameter=", "\n</function>"};
    std::size_t end = 0;
    bool whole = false;
    for (; (end = rest_.find_first_of("\n<", end)) != std::string_view::npos; ++end) {
      const std::string_view next = rest_.substr(end);
      whole = std::ranges::any_of(kEnds, [&](std::string_view tag) { return next.starts_with(tag); });
      if (whole || std::ranges::any_of(kEnds, [&](std::string_view tag) { return tag.starts_with(next); })) break;
    }
    std::string_view value = rest_.substr(0, end);
    rest_.remove_prefix(value.size());
    if (value.starts_with('\n')) value.remove_prefix(1);
    if (type == ParameterType::kString) json += cat('"', json_escaped(value), whole ? "\"" : "");
    if (!whole) {
      reached_end_ = true;
      return false;
    }
    if (type != ParameterType::kString) json += parameter_json(value, type);
    take(kParameterClose);
    return true;
  }

  std::string_view text_;
  std::string_view rest_;
  const CallForm& form_;
  const CallContext& context_;
  CallMatch match_;
  bool reached_end_ = false;
};

}  // namespace

CallMatch match_calls(std::string_view text, const CallContext& context) {
  for (const Dialect& dialect : dialects()) {
    if (dialect.calls.only_before_content && context.after_content) continue;
    CallMatch match = CallReader(text, dialect.calls, context).read();
    if (match.undecided || !match.begun.empty()) return match;
  }
  return {};
}

std::size_t next_possible_call(std::string_view text) {
  static const std::string kFirstBytes = [] {
    std::string bytes;
    for (const Dialect& dialect : dialects()) {
      if (!dialect.calls.only_before_content) bytes += dialect.calls.open.front();
    }
    return bytes;
  }();
  return text.find_first_of(kFirstBytes, 1);
}

bool is_call_marker(std::string_view piece) {
  return std::ranges::any_of(dialects(), [&](const Dialect& dialect) {
    const CallForm& form = dialect.calls;
    if (form.only_before_content) return false;  // It is recognised without its special token.
    for (std::string_view marker : {form.open, form.close, form.name_close, form.id_open}) {
      for (std::string_view word = take_word(marker); !word.empty(); word = take_word(marker)) {
        if (word == piece) return true;
      }
    }
    return false;
  });
}

}  // namespace brinco::chat

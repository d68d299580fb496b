#include "chat/call_syntax.h"

#include <algorithm>
#include <array>
#include <utility>

#include "base/fail.h"
#include "chat/arguments.h"
#include "chat/lenient_json.h"
#include "chat/markers.h"
#include "chat/whitespace.h"

namespace brinco::chat {
namespace {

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
  CallReader(std::string_view text, const CallForm& form, const CallContext& context, ReadValues& values)
      : text_(text), rest_(text), form_(form), context_(context), values_(values) {}

  CallMatch read() && {
    if (form_.only_before_content && context_.after_call) take(";");
    const bool whole = take_marker(form_.open) && read_body() && take_close();
    if (whole) keep_calls();
    match_.undecided = reached_end_ && !context_.last;
    // A list that was cut off keeps its whole calls. One that goes on with something else was not a list of calls.
    if (match_.undecided || !(whole || reached_end_)) whole_calls_ = 0;
    for (const auto& [name, arguments] : std::span(match_.begun).first(whole_calls_)) {
      match_.calls.push_back({std::string(name), std::string(arguments)});
    }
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
    whole_calls_ = match_.begun.size();
    match_.size = match_.begun_size = position();
  }

  // Models omit a closing marker, or its first part, at the end of the reply and before another call. Clients also use
  // it as a stop string. A list needs none, and Granite writes none.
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
    return closed || form_.body == CallForm::Body::kList || peek(take_word(open));
  }

  bool read_body() {
    if (form_.body == CallForm::Body::kNamed) return read_named_call();
    const auto read_call = [&] {
      return form_.body == CallForm::Body::kNamedList && !peek("{") ? read_named_call() : read_object_call();
    };
    if (!take("[")) return read_call();
    while (read_call()) {
      keep_calls();
      const bool more = take(",");
      if (take("]")) return true;
      if (!more) break;
    }
    return false;
  }

  // Consumes the arguments of `function` in a syntax or, without these, a JSON value, as far as it goes.
  const ReadValue& take_value(const ArgumentSyntax* syntax = nullptr, const Function* function = nullptr) {
    using State = LenientValue::State;
    rest_.remove_prefix(leading_space(rest_));
    ReadValue& value = values_[{position(), syntax}];
    if (value.read.state == State::kUnfinished) {
      syntax == nullptr ? read_lenient_json(rest_, value.read) : syntax->read(rest_, *function, value.read);
      if (value.read.state == State::kWhole) {
        if (value.read.json.starts_with('"')) value.text = parse_json_string(value.read.json);
        value.is_object = is_json_object(value.text ? *value.text : value.read.json);
      }
    }
    rest_.remove_prefix(value.read.size);
    if (value.read.state == State::kUnfinished) reached_end_ = true;
    return value;
  }

  // Returns null unless a whole string comes next.
  const ReadValue* take_string() {
    if (!peek("\"") && !peek("'")) return nullptr;
    const ReadValue& value = take_value();
    return value.text ? &value : nullptr;
  }

  bool take_key(std::string_view key) { return (take(cat('"', key, '"')) || take(cat('\'', key, '\''))) && take(":"); }

  void begin(const Function& function, std::string_view arguments) {
    match_.begun.push_back({function.name, arguments});
    match_.begun_size = position();
  }

  // The call begins with its arguments if the name came first, and otherwise at its end. An object with any other key
  // is not a call, so that nothing is lost and other JSON can be streamed at once.
  bool read_object_call() {
    if (!take("{")) return false;
    const bool doubled = take("{");  // Qwen2.5's template shows a call with doubled braces.
    const Function* function = nullptr;
    const ReadValue* arguments = nullptr;
    bool begun = false;
    do {
      if (function == nullptr && take_key("name")) {
        const ReadValue* name = take_string();
        function = name == nullptr ? nullptr : find_function(context_.functions, *name->text);
        if (function == nullptr) return false;
      } else if (arguments == nullptr && (take_key("arguments") || take_key("parameters"))) {
        if (take("null")) continue;
        const bool is_object = peek("{");
        arguments = is_object ? &take_value() : take_string();
        begun = is_object && function != nullptr;
        if (begun) begin(*function, arguments->read.json);
        if (arguments == nullptr || arguments->read.state != LenientValue::State::kWhole) return false;
        if (arguments->text == "") arguments = nullptr;
      } else if (!((take_key("type") || take_key("id")) && take_string() != nullptr)) {
        break;
      }
    } while (take(","));
    // Between markers, the last brace may be missing.
    const bool delimited = begun && !form_.close.empty() && (peek(form_.close.substr(leading_space(form_.close))));
    if (!delimited && !take("}")) return false;
    if (doubled) take("}");
    if (function == nullptr || waiting() || (arguments != nullptr && !arguments->is_object)) return false;
    if (arguments == nullptr) {
      begin(*function, "{}");
    } else if (!begun) {
      begin(*function, arguments->text ? *arguments->text : arguments->read.json);
    }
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
      if (form_.name_close.empty() ? peek(form_.syntax->first) : take_marker(form_.name_close) || peek("{")) {
        return &function;
      }
    }
    return nullptr;
  }

  bool read_named_call() {
    const Function* function = take_name();
    if (function == nullptr) return false;
    for (const ArgumentSyntax* syntax : {form_.syntax, form_.other_syntax}) {
      if (syntax == nullptr || waiting()) break;
      const ReadValue& arguments = take_value(syntax, function);
      if (arguments.read.json.empty()) continue;
      begin(*function, arguments.read.json);
      return arguments.is_object;
    }
    return false;
  }

  std::string_view text_;
  std::string_view rest_;
  const CallForm& form_;
  const CallContext& context_;
  ReadValues& values_;
  CallMatch match_;
  std::size_t whole_calls_ = 0;
  bool reached_end_ = false;
};

}  // namespace

CallMatch match_calls(std::string_view text, const CallContext& context, ReadValues& values) {
  for (const Dialect& dialect : dialects()) {
    if (dialect.calls.only_before_content && context.after_content) continue;
    CallMatch match = CallReader(text, dialect.calls, context, values).read();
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
    const std::array markers = {form.open, form.close, form.name_close, form.id_open, form.syntax->quote};
    return std::ranges::any_of(markers, [&](std::string_view one) { return holds_token(one, piece); });
  });
}

}  // namespace brinco::chat

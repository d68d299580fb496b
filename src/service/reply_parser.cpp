#include "service/reply_parser.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "service/tools.h"

namespace brinco::service {
namespace {

constexpr std::string_view kSpace = " \t\r\n";
constexpr std::string_view kPythonTag = "<|python_tag|>";

std::size_t leading_space(std::string_view text) { return std::min(text.find_first_not_of(kSpace), text.size()); }

std::string_view without_trailing_space(std::string_view text) {
  return text.substr(0, text.find_last_not_of(kSpace) + 1);
}

// One attempt to read calls at the start of a text. Space between the parts of a call is skipped.
class CallReader {
 public:
  CallReader(std::string_view text, bool last, const std::vector<std::string>& tools)
      : rest_(text), last_(last), tools_(tools) {}

  bool read(bool bare, bool after_call) {
    if (take(kCallOpen)) return (take("[") ? list() : call()) && close(kCallClose);
    if (take("<function=")) return function();
    if (!bare) return false;
    if (after_call) take(";");
    take(kPythonTag);
    return take("[") ? list() : opens_like_call() && call();
  }

  // After read() has failed: whether more text could change that.
  bool undecided() const { return ran_out_ && !last_; }

  std::string_view rest() const { return rest_; }
  const std::vector<ToolCall>& calls() const { return calls_; }

 private:
  bool sees(std::string_view word) {
    rest_.remove_prefix(leading_space(rest_));
    if (rest_.size() < word.size() && word.starts_with(rest_)) ran_out_ = true;
    return rest_.starts_with(word);
  }

  bool take(std::string_view word) {
    if (!sees(word)) return false;
    rest_.remove_prefix(word.size());
    return true;
  }

  // Models forget the closing tag before their end or their next call, and clients make it a stop string.
  bool close(std::string_view tag) {
    if (take(tag) || sees(kCallOpen)) return true;
    if (!last_ || !tag.starts_with(rest_)) return false;
    rest_ = {};
    return true;
  }

  // Lets other JSON stream without waiting for its end.
  bool opens_like_call() {
    const std::string_view start = rest_;
    const bool likely =
        take("{") && (sees(R"("name")") || sees(R"("type")") || sees(R"("parameters")") || sees(R"("arguments")"));
    rest_ = start;
    return likely;
  }

  // Takes a JSON object by its brackets, or returns nothing. `inner` gets the objects directly within.
  std::string_view object(std::vector<std::string_view>& inner) {
    if (!sees("{")) return {};
    int depth = 0;
    bool quoted = false;
    std::size_t inner_start = 0;
    for (std::size_t at = 0; at < rest_.size(); ++at) {
      const char c = rest_[at];
      if (c == '"') quoted = !quoted;
      if (c == (quoted ? '\n' : '<')) return {};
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
    ran_out_ = true;
    return {};
  }

  bool call() {
    std::vector<std::string_view> inner;
    const std::string_view text = object(inner);
    std::optional<ToolCall> found = text.empty() ? std::nullopt : parse_call(text, inner);
    if (!found || std::find(tools_.begin(), tools_.end(), found->name) == tools_.end()) return false;
    calls_.push_back(std::move(*found));
    return true;
  }

  bool list() {
    do {
      if (!opens_like_call() || !call()) return false;
    } while (take(","));
    return take("]");
  }

  bool function() {
    const auto name = std::find_if(tools_.begin(), tools_.end(), [&](const auto& tool) { return take(tool + ">"); });
    if (name == tools_.end()) return false;
    std::vector<std::string_view> inner;
    const std::string_view arguments = object(inner);
    if (!is_json_object(arguments)) return false;
    calls_.push_back({*name, std::string(arguments)});
    return close("</function>");
  }

  std::string_view rest_;
  bool last_;
  const std::vector<std::string>& tools_;
  std::vector<ToolCall> calls_;
  bool ran_out_ = false;
};

}  // namespace

void ReplyParts::append(const ReplyParts& more) {
  reasoning += more.reasoning;
  content += more.content;
  calls.insert(calls.end(), more.calls.begin(), more.calls.end());
}

ReplyParser::ReplyParser(ReplyForm form)
    : form_(std::move(form)), stage_(form_.reasoning ? Stage::kOpening : Stage::kAnswer) {
  if (form_.reasoning && form_.reasoning_open) pending_ = kThinkOpen;
}

bool ReplyParser::expects(std::string_view tag) const {
  if (tag == kThinkOpen) return stage_ == Stage::kOpening && !form_.reasoning_open;
  if (tag == kThinkClose) return stage_ == Stage::kReasoning || (stage_ == Stage::kOpening && form_.reasoning_open);
  return !form_.tools.empty() && (tag == kCallOpen || tag == kCallClose);
}

ReplyParts ReplyParser::push(std::string_view text, bool last) {
  ReplyParts parts;
  pending_ += text;
  if (stage_ == Stage::kOpening) read_opening(last);
  if (stage_ == Stage::kReasoning) read_reasoning(last, parts);
  if (stage_ == Stage::kAnswer) read_answer(last, parts);
  return parts;
}

void ReplyParser::read_opening(bool last) {
  const std::size_t start = leading_space(pending_);
  const std::string_view text = std::string_view(pending_).substr(start);
  if (text.starts_with(kThinkOpen)) {
    pending_.erase(0, start + kThinkOpen.size());
    stage_ = Stage::kReasoning;
    skip_space_ = true;
  } else if (last || !kThinkOpen.starts_with(text)) {
    stage_ = Stage::kAnswer;
  }
}

void ReplyParser::read_reasoning(bool last, ReplyParts& parts) {
  if (skip_space_) pending_.erase(0, leading_space(pending_));
  if (pending_.empty()) return;
  const std::string_view text = pending_;
  const std::size_t close = text.find(kThinkClose);
  std::size_t end = close;
  if (const std::size_t tag = text.rfind('<'); close == std::string_view::npos && tag != std::string_view::npos) {
    if (!last && kThinkClose.starts_with(text.substr(tag))) end = tag;
  }
  parts.reasoning = without_trailing_space(text.substr(0, end));
  skip_space_ = close != std::string_view::npos;
  if (skip_space_) stage_ = Stage::kAnswer;
  pending_.erase(0, skip_space_ ? close + kThinkClose.size() : parts.reasoning.size());
}

void ReplyParser::add_content(std::string_view text, ReplyParts& parts) {
  parts.content += std::exchange(gap_, "");
  parts.content += text;
  spoke_ = true;
  skip_space_ = false;
}

void ReplyParser::read_answer(bool last, ReplyParts& parts) {
  std::string_view text = pending_;
  while (!ended()) {
    if (!skip_space_) gap_ += text.substr(0, leading_space(text));
    text.remove_prefix(leading_space(text));
    if (text.empty()) break;
    CallReader reader(text, last, form_.tools);
    if (!form_.tools.empty() && reader.read(!spoke_, called_)) {
      parts.calls.insert(parts.calls.end(), reader.calls().begin(), reader.calls().end());
      if (form_.single_call) parts.calls.resize(1);
      if (!spoke_) gap_.clear();
      text = reader.rest();
      called_ = skip_space_ = true;
      continue;
    }
    if (reader.undecided()) break;
    const std::string_view plain = without_trailing_space(text.substr(0, text.find('<', 1)));
    add_content(plain, parts);
    text.remove_prefix(plain.size());
  }
  pending_ = ended() ? "" : std::string(text);
  if ((last || form_.tools.empty()) && !skip_space_) parts.content += std::exchange(gap_, "");
}

}  // namespace brinco::service

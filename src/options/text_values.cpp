#include <array>
#include <charconv>
#include <cmath>

#include "base/fail.h"
#include "base/strings.h"
#include "formats/names.h"
#include "options/schema_wrapper.h"
#include "options/values.h"
#include "options/words.h"

namespace brinco::options {
namespace {

using Texts = std::vector<std::string>;

Texts split_at_commas(const std::string& text) {
  Texts items;
  std::istringstream list(text + ",");
  for (std::string item; std::getline(list, item, ',');) items.emplace_back(trimmed(item));
  return items;
}

// Visits a Member.
class TextReader {
 public:
  TextReader(const Option& option, const std::string& text) : option_(option), text_(text) {}

  template <typename Value>
  void operator()(std::optional<Value>* out) const {
    Value value{};
    (*this)(&value);
    *out = std::move(value);
  }

  void operator()(bool* out) const {
    const FlagSpec& flag = option_.flag;
    const bool takes_value = !flag.true_word.empty();
    if (takes_value && text_ != flag.true_word && text_ != flag.false_word) refuse(value_placeholder(option_));
    *out = !takes_value || text_ == flag.true_word;
  }

  void operator()(int* out) const { *out = in_range(parse<int>(text_)); }
  void operator()(float* out) const { *out = in_range(parse<float>(text_)); }
  void operator()(std::uint64_t* out) const { *out = parse<std::uint64_t>(text_); }
  void operator()(std::string* out) const { *out = utf8_text(); }

  void operator()(SchemaText out) const {
    if (text_.empty()) throw InvalidArgument(option_.name, "not valid JSON: it is empty");
    *out.text = unwrap_schema_text(text_);
  }

  void operator()(Texts* out) const {
    if (option_.flag.form == FlagForm::kCommaList) {
      *out = split_at_commas(utf8_text());
    } else {
      out->push_back(utf8_text());
    }
  }

  void operator()(std::vector<Token>* out) const {
    out->clear();
    for (const std::string& item : split_at_commas(text_)) out->push_back(parse<Token>(item));
  }

  void operator()(std::map<Token, float>* out) const {
    const std::size_t equals = text_.find('=');
    if (equals == std::string::npos) refuse(value_placeholder(option_));
    const auto token = parse<Token>(text_.substr(0, equals));
    (*out)[token] = in_range(parse<float>(text_.substr(equals + 1)));
  }

  void operator()(Accept* out) const {
    const std::optional<Accept> rule = from_word<Accept>(kAcceptWords, text_);
    if (!rule) refuse(value_placeholder(option_));
    *out = *rule;
  }

  void operator()(ToolChoice* out) const {
    if (text_.empty()) refuse(option_.expected());
    const auto mode = from_word<ToolChoice::Mode>(kToolModeWords, text_);
    *out = mode ? ToolChoice{*mode} : ToolChoice{ToolChoice::Mode::kRequired, utf8_text()};
  }

 private:
  [[noreturn]] void refuse(const std::string& expected) const {
    throw InvalidArgument(option_.name, cat("expected ", expected, ", found \"", text_, "\""));
  }

  const std::string& utf8_text() const {
    if (!is_utf8(text_)) throw InvalidArgument(option_.name, "not valid UTF-8");
    return text_;
  }

  // Decimal and finite only.
  template <typename Number>
  Number parse(const std::string& digits) const {
    Number value{};
    const char* const end = digits.data() + digits.size();
    const auto [stop, error] = std::from_chars(digits.data() + (digits.starts_with('+') ? 1 : 0), end, value);
    if (error != std::errc() || stop != end || !std::isfinite(value)) refuse(option_.expected());
    return value;
  }

  template <typename Number>
  Number in_range(Number value) const {
    if (!option_.range.contains(value)) refuse(option_.expected());
    return value;
  }

  const Option& option_;
  const std::string& text_;
};

// The shortest text that reads back as the same number.
template <typename Number>
std::string number_text(Number value) {
  std::array<char, 32> digits{};
  return {digits.data(), std::to_chars(digits.data(), digits.data() + digits.size(), value).ptr};
}

// Visits a Member, and gives the arguments that TextReader would turn into its value.
class TextWriter {
 public:
  explicit TextWriter(const FlagSpec& flag) : flag_(flag) {}

  template <typename Value>
  Texts operator()(std::optional<Value>* value) const {
    return *value ? (*this)(&**value) : Texts();
  }

  Texts operator()(const bool* value) const {
    if (!flag_.true_word.empty()) return {std::string(*value ? flag_.true_word : flag_.false_word)};
    return *value ? Texts{""} : Texts();
  }

  Texts operator()(const int* value) const { return {number_text(*value)}; }
  Texts operator()(const float* value) const { return {number_text(*value)}; }
  Texts operator()(const std::uint64_t* value) const { return {number_text(*value)}; }
  Texts operator()(const std::string* value) const { return {*value}; }
  Texts operator()(SchemaText value) const { return {*value.text}; }
  Texts operator()(const Accept* rule) const { return {std::string(kAcceptWords[static_cast<int>(*rule)])}; }

  Texts operator()(const Texts* items) const {
    if (flag_.form != FlagForm::kCommaList || items->empty()) return *items;
    std::string list;
    for (const std::string& item : *items) list += item + ",";
    list.pop_back();
    return {list};
  }

  Texts operator()(const std::vector<Token>* tokens) const {
    Texts items;
    for (const Token token : *tokens) items.push_back(number_text(token));
    return (*this)(&items);
  }

  Texts operator()(const std::map<Token, float>* biases) const {
    Texts items;
    for (const auto& [token, bias] : *biases) items.push_back(cat(token, "=", number_text(bias)));
    return items;
  }

  Texts operator()(const ToolChoice* choice) const {
    if (!choice->function.empty()) return {choice->function};
    return {std::string(kToolModeWords[static_cast<int>(choice->mode)])};
  }

 private:
  const FlagSpec& flag_;
};

}  // namespace

void set_from_text(const Option& option, const std::string& text, Request& request) {
  std::visit(TextReader(option, text), option.member(request));
}

std::string value_placeholder(const Option& option) {
  const FlagSpec& flag = option.flag;
  const std::string_view type = option.type();
  if (type == "bool") return flag.true_word.empty() ? "" : cat(flag.true_word, "|", flag.false_word);
  if (type == "int" || type == "seed") return "N";
  if (type == "float") return "X";
  if (type == "schema") return "SCHEMA";
  if (type == "biases") return "ID=VALUE";
  if (type == "accept") return cat(kAcceptWords[0], "|", kAcceptWords[1]);
  if (type == "tool_choice") return "CHOICE";
  if (flag.form == FlagForm::kFile) return "FILE";
  return flag.form == FlagForm::kCommaList ? "LIST" : "TEXT";
}

Texts to_texts(const Option& option, const Request& request) {
  const auto write = [&](Request copy) { return std::visit(TextWriter(option.flag), option.member(copy)); };
  const Texts texts = write(request);
  return texts == write(Request()) ? Texts() : texts;
}

Texts to_flags(Group group, const Request& request) {
  Texts words;
  for (const Option& option : table()) {
    if (option.group != group || !option.flag.offered || option.flag.form == FlagForm::kFile) continue;
    for (const std::string& text : to_texts(option, request)) {
      words.push_back(option.long_flag());
      if (!value_placeholder(option).empty()) words.push_back(text);
    }
  }
  return words;
}

}  // namespace brinco::options

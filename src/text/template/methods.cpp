#include <algorithm>
#include <map>

#include "base/fail.h"
#include "text/template/builtins.h"
#include "text/template/print.h"
#include "text/template/strings.h"

namespace brinco::jinja {
namespace {

using Self = const Value&;
using Method = Value (*)(Self, Arguments&);

// All public attributes of one Python type. Even unsupported ones must be listed, because an attribute hides a dict key
// of the same name, and passes the `defined` test.
struct Type {
  std::map<std::string_view, Method> methods;
  std::string_view unsupported;  // Names, each with a space on either side.
  std::string_view mutating;
};

bool listed(std::string_view names, std::string_view name) {
  return name.find(' ') == name.npos && names.find(" " + std::string(name) + " ") != names.npos;
}

Value string_list(const std::vector<std::string_view>& parts) {
  Items items;
  for (const std::string_view part : parts) items.push_back(Value::string(std::string(part)));
  return Value::list(std::move(items));
}

template <auto kStrip>
Value strip_method(Self self, Arguments& arguments) {
  const Value characters = arguments.take("", Value());
  return Value::string(std::string(kStrip(self.text(), optional_text(characters))));
}

template <auto kConvert>
Value case_method(Self self, Arguments&) {
  return Value::string(kConvert(self.text()));
}

std::string title_words(std::string_view text) {
  if (!is_ascii(text)) fail("title() beyond ASCII is not supported");
  std::string out = to_lower(text);
  bool in_word = false;
  for (char& c : out) {
    const bool letter = c >= 'a' && c <= 'z';
    if (letter && !in_word) c = static_cast<char>(c - 'a' + 'A');
    in_word = letter;
  }
  return out;
}

template <bool kAtStart>
bool has_affix(Self self, const Value& affix) {
  spend(1);
  spend_on_copy(affix.text().size());
  return kAtStart ? self.text().starts_with(affix.text()) : self.text().ends_with(affix.text());
}

template <bool kAtStart>
Value test_affix(Self self, Arguments& arguments) {
  const Value affix = arguments.take();
  if (!affix.is(Kind::kTuple)) return Value::boolean(has_affix<kAtStart>(self, affix));
  const auto matches = [&](const Value& each) { return has_affix<kAtStart>(self, each); };
  return Value::boolean(std::any_of(affix.items().begin(), affix.items().end(), matches));
}

template <bool kAtStart>
Value remove_affix(Self self, Arguments& arguments) {
  const Value affix = arguments.take();
  if (!has_affix<kAtStart>(self, affix)) return self;
  const std::size_t size = affix.text().size();
  return Value::string(self.text().substr(kAtStart ? size : 0, self.text().size() - size));
}

template <bool kFromRight>
Value split_method(Self self, Arguments& arguments) {
  const Value separator = arguments.take("sep", Value());
  const std::int64_t limit = arguments.take("maxsplit", Value::integer(-1)).as_int();
  const auto oriented = [](std::string_view text) { return kFromRight ? reverse(text) : std::string(text); };
  const std::string text = oriented(self.text());
  const auto parts =
      separator.is(Kind::kNone) ? split_words(text, limit) : split(text, oriented(separator.text()), limit);
  Items items;
  for (const std::string_view part : parts) items.push_back(Value::string(oriented(part)));
  if (kFromRight) std::reverse(items.begin(), items.end());
  return Value::list(std::move(items));
}

Value splitlines_method(Self self, Arguments& arguments) {
  return string_list(split_lines(self.text(), arguments.take("keepends", Value::boolean(false)).as_int() != 0));
}

Value replace_method(Self self, Arguments& arguments) {
  const Value from = arguments.take();
  const Value to = arguments.take();
  return Value::string(replace(self.text(), from.text(), to.text(), arguments.take("", Value::integer(-1)).as_int()));
}

template <bool kFromRight>
Value find_method_of(Self self, Arguments& arguments) {
  const Value part = arguments.take();
  const std::string text = kFromRight ? reverse(self.text()) : to_text(self);
  const std::size_t at = find_text(text, kFromRight ? reverse(part.text()) : part.text());
  if (at == text.npos) return Value::integer(-1);
  const std::string_view view = text;
  return Value::integer(count_code_points(kFromRight ? view.substr(at + part.text().size()) : view.substr(0, at)));
}

Value count_text(Self self, Arguments& arguments) {
  const Value part = arguments.take();
  return Value::integer(part.text().empty() ? self.length() + 1 : split(self.text(), part.text()).size() - 1);
}

Value join_method(Self self, Arguments& arguments) {
  const Value parts = arguments.take().iterate();
  spend(parts.items().size());
  std::string out;
  for (const Value& part : parts.items()) {
    if (&part != parts.items().data()) append(out, self.text());
    append(out, part.text());
  }
  return Value::string(std::move(out));
}

Value format_method(Self self, Arguments& arguments) {
  return Value::string(format_braces(self.text(), arguments.take_rest()));
}

Value get_method(Self self, Arguments& arguments) {
  const Value key = arguments.take();
  const Value fallback = arguments.take("", Value());
  require_hashable(key);
  const Value* found = find_entry(self.entries(), key);
  return found ? *found : fallback;
}

Value values_method(Self self, Arguments&) {
  Items values;
  for (const auto& entry : self.entries()) values.push_back(entry.second);
  return Value::list(std::move(values), Kind::kView);
}

Value index_method(Self self, Arguments& arguments) {
  const Value wanted = arguments.take();
  for (std::size_t at = 0; at < self.length(); ++at) {
    if (equal(self.items()[at], wanted)) return Value::integer(at);
  }
  fail("index(): the value is not in the list");
}

Value count_items(Self self, Arguments& arguments) {
  const Value wanted = arguments.take();
  const auto matches = [&](const Value& item) { return equal(item, wanted); };
  return Value::integer(std::count_if(self.items().begin(), self.items().end(), matches));
}

Value copy_method(Self self, Arguments&) { return self; }

const Type* type_of(const Value& value) {
  static const Type kString = {
      {
          {"strip", strip_method<strip>},
          {"lstrip", strip_method<strip_left>},
          {"rstrip", strip_method<strip_right>},
          {"lower", case_method<to_lower>},
          {"upper", case_method<to_upper>},
          {"capitalize", case_method<capitalize>},
          {"title", case_method<title_words>},
          {"startswith", test_affix<true>},
          {"endswith", test_affix<false>},
          {"removeprefix", remove_affix<true>},
          {"removesuffix", remove_affix<false>},
          {"split", split_method<false>},
          {"rsplit", split_method<true>},
          {"splitlines", splitlines_method},
          {"replace", replace_method},
          {"find", find_method_of<false>},
          {"rfind", find_method_of<true>},
          {"count", count_text},
          {"join", join_method},
          {"format", format_method},
      },
      " casefold center encode expandtabs format_map index isalnum isalpha isascii isdecimal isdigit isidentifier"
      " islower isnumeric isprintable isspace istitle isupper ljust maketrans partition rindex rjust rpartition"
      " swapcase translate zfill "};
  static const Type kDict = {
      {
          {"get", get_method},
          {"items", [](Self self, Arguments&) { return Value::list(entry_pairs(self.entries()), Kind::kView); }},
          {"keys", [](Self self, Arguments&) { return Value::list(self.iterate().items(), Kind::kView); }},
          {"values", values_method},
          {"copy", copy_method},
      },
      " fromkeys ",
      " clear pop popitem setdefault update "};
  static const Type kList = {{{"index", index_method}, {"count", count_items}, {"copy", copy_method}},
                             "",
                             " append clear extend insert pop remove reverse sort "};
  static const Type kTuple = {{{"index", index_method}, {"count", count_items}}};
  switch (value.kind()) {
    case Kind::kString: return &kString;
    case Kind::kDict: return &kDict;
    case Kind::kList: return &kList;
    case Kind::kTuple: return &kTuple;
    default: return nullptr;
  }
}

}  // namespace

std::optional<Value> find_method(const Value& value, std::string_view name) {
  // The public attributes of numbers, ranges, dict views and generators.
  constexpr std::string_view kOtherTypesAttributes =
      " as_integer_ratio bit_count bit_length conjugate denominator from_bytes fromhex hex imag is_integer numerator"
      " real to_bytes count index start step stop isdisjoint mapping close send throw gi_running gi_suspended"
      " gi_yieldfrom ";
  const Type* type = type_of(value);
  if (!type) {
    if (value.is(Kind::kNone) || (!value.is(Kind::kMarkup) && !listed(kOtherTypesAttributes, name)))
      return std::nullopt;
    fail("this attribute of ", value.type_name(), " is not supported");
  }
  if (const auto found = type->methods.find(name); found != type->methods.end()) {
    const Method method = found->second;
    return make_function(std::string(name), [value, method](Arguments& arguments) { return method(value, arguments); });
  }
  if (listed(type->mutating, name)) return Value::undefined(cat("'", name, "' may not change ", value.type_name()));
  if (!listed(type->unsupported, name)) return std::nullopt;
  return make_function(std::string(name), [text = std::string(name)](Arguments&) -> Value {
    fail("the method '", text, "' is not supported");
  });
}

}  // namespace brinco::jinja

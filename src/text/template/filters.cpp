#include <algorithm>
#include <charconv>
#include <cmath>
#include <map>

#include "base/fail.h"
#include "text/template/builtins.h"
#include "text/template/operators.h"
#include "text/template/print.h"
#include "text/template/strings.h"

namespace brinco::jinja {
namespace {

using Input = const Value&;
using Filter = Value (*)(Input, Arguments&);

Value generator(Items items) { return Value::list(std::move(items), Kind::kGenerator); }

// Text.

// A string of the same kind as `value`, so that a safe string stays safe.
Value text_like(Input value, std::string text) {
  return Value::string(std::move(text), value.is(Kind::kMarkup) ? Kind::kMarkup : Kind::kString);
}

const std::string& plain_text(Input value) {
  if (!value.is(Kind::kString)) value.reject("a string");
  return value.text();
}

template <auto kConvert>
Value change_case(Input value, Arguments&) {
  return text_like(value, kConvert(to_text(value)));
}

// Unlike str.title(), this starts a word only after a space, a hyphen or an opening bracket.
Value title(Input value, Arguments&) {
  const std::string text = to_text(value);
  spend(text.size());
  const auto separates = [](char32_t code) { return is_space(code) || std::u32string_view(U"-({[<").find(code) < 5; };
  std::string out;
  for (std::size_t start = 0; start < text.size();) {
    std::size_t second = start;
    const bool word = !separates(next_code_point(text, second));
    std::size_t end = second;
    for (std::size_t at = end; word && at < text.size() && !separates(next_code_point(text, at));) end = at;
    append(out, to_upper(text.substr(start, second - start)) + to_lower(text.substr(second, end - second)));
    start = end;
  }
  return Value::string(std::move(out));
}

Value trim(Input value, Arguments& arguments) {
  const Value characters = arguments.take("chars", Value());
  return text_like(value, std::string(strip(to_text(value), optional_text(characters))));
}

Value replace_filter(Input value, Arguments& arguments) {
  const std::string from = to_text(arguments.take("old"));
  const std::string to = to_text(arguments.take("new"));
  const Value count = arguments.take("count", Value());
  return Value::string(replace(to_text(value), from, to, count.is(Kind::kNone) ? -1 : count.as_int()));
}

std::string indentation(const Value& width) {
  return plain_text(width.is_text() ? width : apply_operator("*", Value::string(" "), width));
}

Value indent(Input value, Arguments& arguments) {
  const std::string margin = indentation(arguments.take("width", Value::integer(4)));
  const bool first = arguments.take_flag("first");
  const bool blank = arguments.take_flag("blank");
  const std::string text = plain_text(value) + "\n";
  const std::vector<std::string_view> lines = split_lines(text, false);
  std::string out;
  for (std::size_t at = 0; at < lines.size(); ++at) {
    if (at > 0) out += '\n';
    if (at == 0 ? first : blank || !lines[at].empty()) append(out, margin);
    append(out, lines[at]);
  }
  return Value::string(std::move(out));
}

Value format(Input value, Arguments& arguments) {
  Items values;
  while (arguments.has()) values.push_back(arguments.take());
  return Value::string(format_percent(plain_text(value), values));
}

Value escape(Input value, Arguments&) {
  return value.is(Kind::kMarkup) ? value : Value::string(escape_html(to_text(value)), Kind::kMarkup);
}

Value tojson(Input value, Arguments& arguments) {
  JsonStyle style;
  style.ensure_ascii = arguments.take_flag("ensure_ascii");
  if (const Value width = arguments.take("indent", Value()); !width.is(Kind::kNone)) {
    style.indent = indentation(width);
    style.item_separator = ",";
  }
  if (const Value separators = arguments.take("separators", Value()); !separators.is(Kind::kNone)) {
    const Value pair = separators.iterate();
    if (pair.items().size() != 2) fail("tojson: separators must be a pair");
    style.item_separator = plain_text(pair.items()[0]);
    style.key_separator = plain_text(pair.items()[1]);
  }
  style.sort_keys = arguments.take_flag("sort_keys");
  return Value::string(to_json(value, style));
}

// Numbers.

template <typename Number>
bool parse_entire(std::string_view text, Number& number) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error == std::errc::invalid_argument || end != text.data() + text.size()) return false;
  if (error != std::errc()) fail("a number beyond 64 bits is not supported");
  return true;
}

// The number that Python would parse from the value, or none.
Value to_number(Input value, bool integers) {
  value.require_defined();
  if (!value.is_text()) return value.is_number() ? value : Value();
  const std::u32string codes = decode(value.text());
  const auto unusual = [](char32_t c) { return c == '_' || (c >= 0x1C && c <= 0x1F) || (c > '9' && is_decimal(c)); };
  if (std::any_of(codes.begin(), codes.end(), is_decimal) && std::any_of(codes.begin(), codes.end(), unusual)) {
    fail("numbers with underscores or with digits beyond ASCII are not supported");
  }
  std::string_view text = strip(value.text());
  if (text.starts_with('+') && !text.starts_with("+-")) text.remove_prefix(1);
  if (std::int64_t integer = 0; integers && parse_entire(text, integer)) return Value::integer(integer);
  if (double real = 0; parse_entire(text, real)) return Value::real(real);
  return {};
}

Value to_int(Input value, Arguments& arguments) {
  Value fallback = arguments.take("default", Value::integer(0));
  const Value number = to_number(value, true);
  if (number.is(Kind::kNone)) return fallback;
  if (number.is_integral()) return Value::integer(number.as_int());
  if (std::abs(number.as_float()) >= 0x1p63) fail("integers beyond 64 bits are not supported");
  return Value::integer(static_cast<std::int64_t>(number.as_float()));
}

Value to_float(Input value, Arguments& arguments) {
  const Value fallback = arguments.take("default", Value::real(0));
  const Value number = to_number(value, false);
  return number.is(Kind::kNone) ? fallback : Value::real(number.as_float());
}

Value absolute(Input value, Arguments&) { return apply_sign(std::signbit(value.as_float()) ? "-" : "+", value); }

// Lists.

// Follows an `attribute` argument such as "function.name" or "0". None selects the item itself.
Value resolve_attribute(Value item, const Value& path, const Value& fallback = Value()) {
  spend(1);
  if (path.is(Kind::kNone)) return item;
  const auto descend = [&](const Value& key) {
    item = get_item(item, key);
    if (item.is(Kind::kUndefined) && !fallback.is(Kind::kNone)) item = fallback;
  };
  if (!path.is_text()) {
    descend(path);
    return item;
  }
  for (const std::string_view part : split(path.text(), ".")) {
    std::int64_t index = 0;
    const bool number = !part.starts_with('-') && parse_entire(part, index);
    descend(number ? Value::integer(index) : Value::string(std::string(part)));
  }
  return item;
}

// The `case_sensitive` and `attribute` arguments of the filters that order or group.
struct SortKey {
  explicit SortKey(Arguments& arguments)
      : case_sensitive(arguments.take_flag("case_sensitive")), path(arguments.take("attribute", Value())) {}
  SortKey(bool sensitive, Value attribute) : case_sensitive(sensitive), path(std::move(attribute)) {}

  Value operator()(const Value& item) const {
    const Value key = resolve_attribute(item, path);
    return key.is_text() && !case_sensitive ? Value::string(to_lower(key.text())) : key;
  }

  bool case_sensitive;
  Value path;
};

Value sorted(const Items& items, const std::function<Value(Input)>& key, bool descending) {
  Entries keyed;
  for (const Value& item : items) keyed.emplace_back(key(item), item);
  std::stable_sort(keyed.begin(), keyed.end(), [descending](const auto& a, const auto& b) {
    return (descending ? compare(b.first, a.first) : compare(a.first, b.first)) < 0;
  });
  Items result;
  for (auto& entry : keyed) result.push_back(std::move(entry.second));
  return Value::list(std::move(result));
}

Value sort(Input value, Arguments& arguments) {
  const bool descending = arguments.take("reverse", Value::boolean(false)).as_int() != 0;
  const SortKey key(arguments);
  if (key.path.is_text() && key.path.text().find(',') != std::string::npos) {
    fail("sorting by several attributes is not supported");
  }
  // Jinja wraps each key in a list, so keys that are equal do not need to be orderable.
  return sorted(
      value.iterate().items(), [&](Input item) { return Value::list({key(item)}); }, descending);
}

Value dictsort(Input value, Arguments& arguments) {
  const bool case_sensitive = arguments.take_flag("case_sensitive");
  const std::string by = arguments.take("by", Value::string("key")).text();
  if (by != "key" && by != "value") fail("dictsort sorts by 'key' or by 'value'");
  const bool descending = arguments.take("reverse", Value::boolean(false)).as_int() != 0;
  return sorted(entry_pairs(value.entries()), SortKey(case_sensitive, Value::integer(by == "value")), descending);
}

Value unique(Input value, Arguments& arguments) {
  const SortKey key(arguments);
  const Value all = value.iterate();
  Entries seen;
  Items kept;
  for (const Value& item : all.items()) {
    set_entry(seen, key(item), Value());
    if (seen.size() > kept.size()) kept.push_back(item);
  }
  return generator(std::move(kept));
}

template <int kSign>
Value extreme(Input value, Arguments& arguments) {
  const SortKey key(arguments);
  const Value all = value.iterate();
  if (all.items().empty()) return Value::undefined("an empty list has no least or greatest item");
  Value best = all.items()[0];
  Value best_key = key(best);
  for (std::size_t at = 1; at < all.items().size(); ++at) {
    Value item_key = key(all.items()[at]);
    if (kSign > 0 ? compare(item_key, best_key) <= 0 : compare(item_key, best_key) >= 0) continue;
    best = all.items()[at];
    best_key = std::move(item_key);
  }
  return best;
}

Value sum(Input value, Arguments& arguments) {
  const Value path = arguments.take("attribute", Value());
  Value total = arguments.take("start", Value::integer(0));
  if (total.is_text()) fail("strings cannot be summed");
  const Value all = value.iterate();
  for (const Value& item : all.items()) total = apply_operator("+", total, resolve_attribute(item, path));
  // Python's rounding of such sums changed in 3.12, so there is no one right answer.
  if (total.is(Kind::kFloat)) fail("summing floats is not supported");
  return total;
}

Value join(Input value, Arguments& arguments) {
  const std::string separator = to_text(arguments.take("d", Value::string("")));
  const Value path = arguments.take("attribute", Value());
  const Value all = value.iterate();
  std::string out;
  for (const Value& item : all.items()) {
    if (&item != all.items().data()) append(out, separator);
    append(out, to_text(resolve_attribute(item, path)));
  }
  return Value::string(std::move(out));
}

Value first(Input value, Arguments&) {
  const Value all = value.iterate();
  return all.items().empty() ? Value::undefined("an empty list has no first item") : all.items().front();
}

Value last(Input value, Arguments&) {
  if (value.length() == 0) return Value::undefined("an empty list has no last item");
  return value.is_text() ? get_item(value, Value::integer(-1)) : value.iterate().items().back();
}

Value reverse_filter(Input value, Arguments&) {
  if (value.is_text()) return text_like(value, reverse(value.text()));
  const Value all = value.iterate();
  return Value::list({all.items().rbegin(), all.items().rend()},
                     value.is(Kind::kGenerator) ? Kind::kList : Kind::kGenerator);
}

Value map(Input value, Arguments& arguments) {
  Arguments rest = arguments.take_rest();
  if (!value.truthy()) return generator({});
  const Value all = value.iterate();
  Items results;
  if (rest.has()) {
    const Value name = rest.take();
    if (name.text() == "map") fail("mapping 'map' is not supported");  // It would recurse as deep as the data.
    const Arguments passed = rest.take_rest();
    for (const Value& item : all.items()) results.push_back(apply_filter(name.text(), item, Arguments(passed)));
  } else {
    const Value path = rest.take("attribute");
    const Value fallback = rest.take("default", Value());
    rest.finish("map");
    for (const Value& item : all.items()) results.push_back(resolve_attribute(item, path, fallback));
  }
  return generator(std::move(results));
}

template <bool kKeep, bool kByAttribute>
Value select(Input value, Arguments& arguments) {
  Arguments rest = arguments.take_rest();
  if (!value.truthy()) return generator({});
  const Value path = kByAttribute ? rest.take() : Value();
  const bool tested = rest.has();
  const Value name = rest.take("", Value());
  const Arguments passed = rest.take_rest();
  const Value all = value.iterate();
  Items kept;
  for (const Value& item : all.items()) {
    const Value subject = resolve_attribute(item, path);
    if ((tested ? apply_test(name.text(), subject, Arguments(passed)) : subject.truthy()) == kKeep)
      kept.push_back(item);
  }
  return generator(std::move(kept));
}

Value items(Input value, Arguments&) {
  return generator(value.is(Kind::kUndefined) ? Items() : entry_pairs(value.entries()));
}

Value length(Input value, Arguments&) { return Value::integer(value.length()); }

Value or_default(Input value, Arguments& arguments) {
  const Value fallback = arguments.take("default_value", Value::string(""));
  const bool also_false = arguments.take_flag("boolean");
  return value.is(Kind::kUndefined) || (also_false && !value.truthy()) ? fallback : value;
}

Filter find_filter(std::string_view name) {
  static const std::map<std::string_view, Filter> kFilters = {
      {"abs", absolute},
      {"capitalize", change_case<capitalize>},
      {"count", length},
      {"d", or_default},
      {"default", or_default},
      {"dictsort", dictsort},
      {"e", escape},
      {"escape", escape},
      {"first", first},
      {"float", to_float},
      {"format", format},
      {"indent", indent},
      {"int", to_int},
      {"items", items},
      {"join", join},
      {"last", last},
      {"length", length},
      {"list", [](Input value, Arguments&) { return Value::list(value.iterate().items()); }},
      {"lower", change_case<to_lower>},
      {"map", map},
      {"max", extreme<1>},
      {"min", extreme<-1>},
      {"reject", select<false, false>},
      {"rejectattr", select<false, true>},
      {"replace", replace_filter},
      {"reverse", reverse_filter},
      {"safe", [](Input value, Arguments&) { return Value::string(to_text(value), Kind::kMarkup); }},
      {"select", select<true, false>},
      {"selectattr", select<true, true>},
      {"sort", sort},
      {"string", [](Input value, Arguments&) { return text_like(value, to_text(value)); }},
      {"sum", sum},
      {"title", title},
      {"tojson", tojson},
      {"trim", trim},
      {"unique", unique},
      {"upper", change_case<to_upper>},
  };
  const auto found = kFilters.find(name);
  if (found == kFilters.end()) fail("the filter '", name, "' is not supported");
  return found->second;
}

}  // namespace

void require_filter(std::string_view name) { find_filter(name); }

Value apply_filter(std::string_view name, const Value& value, Arguments&& arguments) {
  spend(1 + arguments.positional.size() + arguments.named.size());
  Value result = find_filter(name)(value, arguments);
  arguments.finish(name);
  return result;
}

}  // namespace brinco::jinja

#include <algorithm>
#include <ctime>
#include <map>

#include "base/fail.h"
#include "text/template/builtins.h"
#include "text/template/print.h"
#include "text/template/strings.h"

namespace brinco::jinja {
namespace {

struct Function : Object {
  Value call(Arguments& arguments) override {
    Value result = body(arguments);
    arguments.finish(name);
    return result;
  }

  std::string name;
  std::function<Value(Arguments&)> body;
};

struct Namespace : Object {
  Value attribute(std::string_view name) override {
    const Value* found = find_entry(entries, name);
    return found ? *found : Value::undefined("a namespace has no " + to_repr(Value::string(std::string(name))));
  }

  Entries entries;
};

Value make_range(Arguments& arguments) {
  std::int64_t start = 0;
  std::int64_t stop = arguments.take().as_int();
  if (arguments.has()) start = std::exchange(stop, arguments.take().as_int());
  const std::int64_t step = arguments.take("", Value::integer(1)).as_int();
  if (step == 0) fail("a range step of zero");
  Items items;
  for (std::int64_t at = start; step > 0 ? at < stop : at > stop;) {
    if (items.size() == kMaxRangeItems) fail("a range of more than ", kMaxRangeItems, " items");
    items.push_back(Value::integer(at));
    if (__builtin_add_overflow(at, step, &at)) break;
  }
  return Value::list(std::move(items), Kind::kRange);
}

Value make_dict(Arguments& arguments) {
  const Value source = arguments.take("", Value::dict({}));
  source.require_defined();
  Entries entries;
  if (source.is(Kind::kDict)) {
    entries = source.entries();
  } else {
    const Value pairs = source.iterate();
    for (const Value& item : pairs.items()) {
      const Value pair = item.iterate();
      if (pair.items().size() != 2) fail("a dict is made from pairs");
      set_entry(entries, pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [key, value] : std::exchange(arguments.named, {})) set_entry(entries, key, value);
  return Value::dict(std::move(entries));
}

Value make_namespace(Arguments& arguments) {
  const Value initial = make_dict(arguments);
  Value space(Kind::kNamespace, std::make_shared<Namespace>());
  for (const auto& [key, value] : initial.entries()) set_attribute(space, key.text(), value);
  return space;
}

Value raise_exception(Arguments& arguments) {
  std::string message = to_text(arguments.take("message"));
  std::replace(message.begin(), message.end(), '\0', ' ');  // a zero byte would truncate what()
  fail("the template raised: ", message);
}

Value strftime_now(Arguments& arguments) {
  const std::string format = arguments.take("format").text();
  spend(format.size());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::string out;
  for (std::size_t at = 0; at < format.size(); ++at) {
    if (format[at] != '%') {
      out += format[at];
      continue;
    }
    const bool unpadded = format[at + 1] == '-';
    at += 1 + unpadded;
    // Python passes these directives to the C library, but implements others (%f, %z, %Z) itself.
    if (std::string_view("aAbBcCdDeFgGhHIjklmMnpPrRStTuUVwWxXyY%").find(format[at]) == std::string_view::npos) {
      fail("strftime_now: a directive of the format is not supported");
    }
    const std::string directive = (unpadded ? "%-" : "%") + format.substr(at, 1);
    char field[128];
    append(out, {field, std::strftime(field, sizeof field, directive.c_str(), &local)});
  }
  return Value::string(std::move(out));
}

Value unsupported(Arguments&) { fail("cycler, joiner and lipsum are not supported"); }

}  // namespace

std::optional<Value> find_global(std::string_view name) {
  static const std::map<std::string_view, Value (*)(Arguments&)> kGlobals = {
      {"range", make_range},          {"dict", make_dict},
      {"namespace", make_namespace},  {"raise_exception", raise_exception},
      {"strftime_now", strftime_now}, {"cycler", unsupported},
      {"joiner", unsupported},        {"lipsum", unsupported},
  };
  const auto found = kGlobals.find(name);
  if (found == kGlobals.end()) return std::nullopt;
  return make_function(std::string(name), found->second);
}

Value make_function(std::string name, std::function<Value(Arguments&)> body) {
  auto function = std::make_shared<Function>();
  function->name = std::move(name);
  function->body = std::move(body);
  return {Kind::kFunction, std::move(function)};
}

void set_attribute(const Value& space, const std::string& name, Value value) {
  if (!space.is(Kind::kNamespace)) space.reject("a namespace to assign to");
  if (name.starts_with('_')) fail("a namespace's attributes may not start with an underscore");
  value.require_storable();
  set_entry(static_cast<Namespace&>(space.object()).entries, Value::string(name), std::move(value));
}

std::optional<std::string_view> optional_text(const Value& value) {
  if (value.is(Kind::kNone)) return std::nullopt;
  return value.text();
}

}  // namespace brinco::jinja

#include "formats/json.h"

#include <array>
#include <limits>
#include <unordered_map>
#include <utility>
#include <vector>

#include "base/fail.h"
#include "base/file.h"

namespace brinco {
namespace {

// Checks nesting and key counts before parsing. The parser's own depth callback takes time quadratic in a list's
// length.
void check_shape(std::string_view text, const std::string& origin, int max_keys) {
  std::array<int, kMaxJsonDepth + 1> keys{};  // keys seen so far in the open object at each depth
  int depth = 0;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      if (c == '\\') ++at;
    } else if (c == '[' || c == '{') {
      if (++depth > kMaxJsonDepth) fail(origin, ": JSON nested deeper than ", kMaxJsonDepth, " levels");
      keys[depth] = 0;
    } else if (c == ']' || c == '}') {
      if (--depth < 0) return;  // The parser will report the unbalanced bracket.
    } else if (c == ':' && ++keys[depth] > max_keys) {
      fail(origin, ": a JSON object with more than ", max_keys, " keys");
    }
  }
}

// Strips the library's error code from the front of the message, and its quote of the input from the end.
[[noreturn]] void fail_to_parse(const std::string& origin, const std::exception& error) {
  std::string_view reason = error.what();
  reason.remove_prefix(reason.find("] ") + 2);
  fail(origin, ": not valid JSON: ", reason.substr(0, std::min<std::size_t>(reason.find("; last read"), 200)));
}

// Builds an ordered value from the parser's events. The library's own builder searches an object for each new key, and
// copies all that the object holds whenever it grows, because its keys are const. This one collects the members apart,
// and moves them into an object of the right size.
class OrderedBuilder {
 public:
  using Value = nlohmann::ordered_json;

  explicit OrderedBuilder(const std::string& origin) : origin_(origin) { open_.emplace_back(); }
  OrderedBuilder(const OrderedBuilder&) = delete;
  OrderedBuilder& operator=(const OrderedBuilder&) = delete;
  ~OrderedBuilder() {
    for (Container& container : open_) {
      for (Value& value : container.values) clear_without_allocating(value);
    }
  }

  Value take() { return std::move(open_.front().values.front()); }

  // The events of nlohmann::json_sax.
  bool null() { return add(nullptr); }
  bool boolean(bool value) { return add(value); }
  bool number_integer(Value::number_integer_t value) { return add(value); }
  bool number_unsigned(Value::number_unsigned_t value) { return add(value); }
  bool number_float(double value, const std::string& /*text*/) { return add(value); }
  bool string(std::string& value) { return add(value); }
  static bool binary(Value::binary_t& /*value*/) { return false; }  // JSON text has none.
  bool start_array(std::size_t /*size*/) { return open(); }
  bool start_object(std::size_t /*size*/) { return open(); }
  bool key(std::string& name) {
    open_.back().keys.push_back(name);
    return true;
  }
  bool end_array() {
    Value& array = add_to_parent(Value::array());
    array.get_ref<Value::array_t&>().swap(open_.back().values);
    open_.pop_back();
    return true;
  }
  bool end_object() {
    auto& members = add_to_parent(Value::object()).get_ref<Value::object_t&>();
    auto& [keys, values] = open_.back();
    members.reserve(keys.size());
    std::unordered_map<std::string_view, Value*> seen;
    for (std::size_t i = 0; i < keys.size(); ++i) {
      // A repeated key keeps its first place and its last value.
      Value*& member = seen[keys[i]];
      if (member == nullptr) member = &members.emplace_back(keys[i], nullptr).second;
      clear_without_allocating(*member);
      *member = std::move(values[i]);
    }
    open_.pop_back();
    return true;
  }
  bool parse_error(std::size_t /*position*/, const std::string& /*token*/, const std::exception& error) const {
    fail_to_parse(origin_, error);
  }

 private:
  struct Container {
    std::vector<std::string> keys;
    Value::array_t values;
  };

  bool open() {
    open_.emplace_back();
    return true;
  }
  bool add(Value value) {
    open_.back().values.push_back(std::move(value));
    return true;
  }
  Value& add_to_parent(Value empty) { return open_[open_.size() - 2].values.emplace_back(std::move(empty)); }

  const std::string& origin_;
  std::vector<Container> open_;  // the first one receives the top value
};

}  // namespace

nlohmann::json parse_json(std::string_view text, const std::string& origin) {
  check_shape(text, origin, std::numeric_limits<int>::max());
  try {
    return nlohmann::json::parse(text);
  } catch (const nlohmann::json::exception& error) {
    fail_to_parse(origin, error);
  }
}

nlohmann::ordered_json parse_ordered_json(std::string_view text, const std::string& origin, int max_keys) {
  check_shape(text, origin, max_keys);
  OrderedBuilder builder(origin);
  nlohmann::ordered_json::sax_parse(text, &builder);
  return builder.take();
}

std::size_t count_json_values(std::string_view text) {
  std::size_t count = 1;
  bool quoted = false;
  for (std::size_t at = 0; at < text.size(); ++at) {
    const char c = text[at];
    if (c == '"') quoted = !quoted;
    if (quoted) {
      if (c == '\\') ++at;
    } else if (c == '[' || c == '{' || c == ',' || c == ':') {
      ++count;
    }
  }
  return count;
}

// NOLINTNEXTLINE(bugprone-exception-escape): the iterators throw only when misused.
void clear_without_allocating(nlohmann::ordered_json& value) noexcept {
  if (!value.is_structured()) return;
  for (nlohmann::ordered_json& child : value) clear_without_allocating(child);
  value.clear();
}

nlohmann::json read_json_object(const std::filesystem::path& path, std::size_t limit) {
  nlohmann::json value = parse_json(read_file(path, limit), path.string());
  if (!value.is_object()) fail(path.string(), ": expected a JSON object, found ", value.type_name());
  return value;
}

}  // namespace brinco

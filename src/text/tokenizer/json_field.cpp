#include "text/tokenizer/json_field.h"

#include <algorithm>
#include <array>
#include <charconv>
#include <cmath>
#include <deque>
#include <utility>
#include <vector>

#include "base/file.h"
#include "formats/json.h"
#include "text/tokenizer/unicode.h"

namespace brinco::text {
namespace {

constexpr std::array<std::string_view, 6> kKindNames = {"null",     "true or false", "a number",
                                                        "a string", "a list",        "an object"};

std::string member_path(std::string path, std::string_view key) {
  if (!path.empty()) path += '.';
  return path.append(key);
}

// Zero for a number beyond the range of a double.
double to_double(std::string_view spelling) {
  if (spelling.starts_with('+')) spelling.remove_prefix(1);
  double value = 0;
  std::from_chars(spelling.data(), spelling.data() + spelling.size(), value);
  return value;
}

}  // namespace

// The file's values in document order, filled in by nlohmann's SAX parser. Building nlohmann's own tree, with an
// ordered map and an allocation for every token, takes twice as long for a vocabulary.
struct JsonField::Document {
  struct Text {
    std::uint32_t begin = 0, size = 0;
  };
  struct Node {
    Kind kind;
    Text key, text;
    std::uint32_t end;  // the node after this one's last descendant
  };

  bool null() { return add(kNull, ""); }
  bool boolean(bool value) { return add(kFlag, value ? "true" : "false"); }
  bool number_integer(std::int64_t value) { return add(kNumber, std::to_string(value)); }
  bool number_unsigned(std::uint64_t value) { return add(kNumber, std::to_string(value)); }
  bool number_float(double, const std::string& spelling) { return add(kNumber, spelling); }
  bool string(const std::string& value) { return add(kString, value); }
  bool binary(const nlohmann::json::binary_t&) { return false; }
  bool start_array(std::size_t) { return open(kList); }
  bool start_object(std::size_t) { return open(kObject); }
  bool end_array() { return close(); }
  bool end_object() { return close(); }
  bool parse_error(std::size_t, const std::string&, const nlohmann::json::exception&) { return false; }
  bool key(const std::string& value) {
    next_key = store(value);
    return true;
  }

  bool add(Kind kind, std::string_view text) {
    nodes.push_back({kind, std::exchange(next_key, {}), store(text), count() + 1});
    return true;
  }

  bool open(Kind kind) {
    open_nodes.push_back(count());
    return add(kind, "") && std::ssize(open_nodes) <= kMaxJsonDepth;
  }

  bool close() {
    nodes[open_nodes.back()].end = count();
    open_nodes.pop_back();
    return true;
  }

  Text store(std::string_view text) {
    const Text place{static_cast<std::uint32_t>(texts.size()), static_cast<std::uint32_t>(text.size())};
    texts += text;
    return place;
  }

  std::uint32_t count() const { return static_cast<std::uint32_t>(nodes.size()); }
  std::string_view view(Text text) const { return std::string_view(texts).substr(text.begin, text.size); }

  std::string path_to(std::uint32_t target) const {
    std::string path;
    for (std::uint32_t parent = 0; parent != target;) {
      std::uint32_t child = parent + 1, index = 0;
      for (; nodes[child].end <= target; ++index) child = nodes[child].end;
      path = nodes[parent].kind == kList ? cat(path, '[', index, ']') : member_path(path, view(nodes[child].key));
      parent = child;
    }
    return path;
  }

  std::string name;
  std::string texts;
  std::deque<Node> nodes;
  std::vector<std::uint32_t> open_nodes;
  Text next_key;
};

bool is_present(const std::filesystem::path& file) {
  std::error_code error;
  return std::filesystem::exists(std::filesystem::symlink_status(file, error));
}

JsonField::JsonField(std::shared_ptr<const Document> document, std::uint32_t node, std::optional<std::string> missing)
    : document_(std::move(document)), node_(node), missing_(std::move(missing)) {}

JsonField JsonField::read(const std::filesystem::path& file) {
  const auto document = std::make_shared<Document>();
  document->name = file.string();
  if (!nlohmann::json::sax_parse(read_file(file, kMaxJsonBytes), document.get()) ||
      document->nodes[0].kind != kObject) {
    read_json_object(file);  // Throws the same error as for any other invalid JSON file.
    fail(file.string(), ": changed while it was being read");
  }
  return {document, 0};
}

JsonField JsonField::read_if_present(const std::filesystem::path& file) {
  if (is_present(file)) return read(file);
  const auto document = std::make_shared<Document>();
  document->name = file.string();
  document->null();
  return {document, 0};
}

bool JsonField::is(Kind kind) const { return (missing_ ? kNull : document_->nodes[node_].kind) == kind; }

bool JsonField::is_null() const { return is(kNull); }
bool JsonField::is_string() const { return is(kString); }
bool JsonField::is_object() const { return is(kObject); }
bool JsonField::is_list() const { return is(kList); }

std::string_view JsonField::text(Kind kind) const {
  if (!is(kind)) refuse_value(kKindNames[kind]);
  return document_->view(document_->nodes[node_].text);
}

bool JsonField::flag(std::optional<bool> fallback) const {
  return is_null() && fallback ? *fallback : text(kFlag) == "true";
}

bool JsonField::is_zero() const {
  const std::string_view spelling = text(kNumber);
  return spelling.substr(0, spelling.find_first_of("eE")).find_first_of("123456789") == std::string_view::npos;
}

int JsonField::whole_number(int max) const {
  const std::string_view digits = is(kNumber) ? text(kNumber) : "?";
  int value = -1;
  const char* end = digits.data() + digits.size();
  if (std::from_chars(digits.data(), end, value).ptr != end || value < 0 || value > max) {
    refuse_value(cat("a whole number from 0 to ", max));
  }
  return value;
}

// The JSON parser of `tokenizers` divides the digits by a power of ten, and so rounds twice. We must match it, because
// the last bit of a score can decide between two Unigram segmentations.
double JsonField::score() const {
  const std::string_view spelling = text(kNumber);
  const std::size_t mark = std::min(spelling.find_first_of("eE"), spelling.size());
  std::uint64_t digits = 0;
  double exponent = mark < spelling.size() ? to_double(spelling.substr(mark + 1)) : 0;
  bool fraction = false, overflowed = false;
  for (const char c : spelling.substr(0, mark)) {
    if (c < '0' || c > '9') {
      fraction = c != '-';
      continue;
    }
    overflowed = overflowed || digits > (UINT64_MAX - (c - '0')) / 10;
    if (!overflowed) digits = digits * 10 + (c - '0');
    exponent += int{overflowed} - int{fraction};
  }
  if (std::abs(exponent) > 308) return to_double(spelling);
  const double power = to_double("1e" + std::to_string(static_cast<int>(std::abs(exponent))));
  const double size = exponent < 0 ? static_cast<double>(digits) / power : static_cast<double>(digits) * power;
  return spelling.starts_with('-') ? -size : size;
}

std::string_view JsonField::string() const { return text(kString); }

template <typename Visit>
void JsonField::for_children(const Visit& visit) const {
  if (missing_) return;
  const auto& nodes = document_->nodes;
  for (std::uint32_t child = node_ + 1; child < nodes[node_].end; child = nodes[child].end) {
    visit(document_->view(nodes[child].key), child);
  }
}

std::size_t JsonField::size() const {
  std::size_t count = 0;
  for_children([&](std::string_view, std::uint32_t) { ++count; });
  return count;
}

JsonField JsonField::operator[](std::string_view key) const {
  if (!is_object() && !is_null()) refuse_value(kKindNames[kObject]);
  std::uint32_t found = 0;
  for_children([&](std::string_view name, std::uint32_t child) { found = name == key ? child : found; });
  return found != 0 ? JsonField(document_, found)
                    : JsonField(document_, node_, member_path(missing_.value_or(""), key));
}

void JsonField::for_items(const std::function<void(const JsonField&)>& visit) const {
  if (!is_list() && !is_null()) refuse_value(kKindNames[kList]);
  for_children([&](std::string_view, std::uint32_t child) { visit({document_, child}); });
}

void JsonField::for_members(const std::function<void(std::string_view, const JsonField&)>& visit) const {
  if (!is_object() && !is_null()) refuse_value(kKindNames[kObject]);
  for_children([&](std::string_view key, std::uint32_t child) { visit(key, {document_, child}); });
}

void JsonField::allow_only(std::initializer_list<std::string_view> keys) const {
  for_members([&](std::string_view key, const JsonField& member) {
    if (std::find(keys.begin(), keys.end(), key) == keys.end()) member.refuse("this option is not supported");
  });
}

void JsonField::refuse(const std::string& reason) const {
  std::string path = document_->path_to(node_);
  if (missing_) path = member_path(path, *missing_);
  fail(document_->name, ": ", escaped(path), path.empty() ? "" : ": ", reason);
}

void JsonField::refuse_value(std::string_view expected) const {
  if (missing_) refuse(cat("missing; expected ", expected));
  const Document::Node& node = document_->nodes[node_];
  const bool quote = is(kNumber) || is(kFlag);
  refuse(cat("expected ", expected, ", found ", escaped(quote ? document_->view(node.text) : kKindNames[node.kind])));
}

}  // namespace brinco::text

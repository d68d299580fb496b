#include "text/tokenizer/json_field.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "formats/json.h"
#include "text/tokenizer/unicode.h"

namespace brinco::text {
namespace {

const nlohmann::json* absent() {
  static const nlohmann::json null;
  return &null;
}

std::string member_path(const std::string& path, const std::string& key) {
  return path.empty() ? key : path + '.' + key;
}

}  // namespace

struct JsonField::Document {
  Document(const std::filesystem::path& file, bool present)
      : name(file.string()), root(present ? read_json_object(file) : nullptr) {}

  std::string name;
  nlohmann::json root;
};

bool is_present(const std::filesystem::path& file) {
  std::error_code error;
  return std::filesystem::exists(std::filesystem::symlink_status(file, error));
}

JsonField::JsonField(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string path)
    : document_(std::move(document)), value_(value), path_(std::move(path)) {}

JsonField JsonField::read(const std::filesystem::path& file) {
  const auto document = std::make_shared<const Document>(file, true);
  return {document, &document->root, ""};
}

JsonField JsonField::read_if_present(const std::filesystem::path& file) {
  return is_present(file) ? read(file) : JsonField(std::make_shared<const Document>(file, false), absent(), "");
}

bool JsonField::is_null() const { return value_->is_null(); }
bool JsonField::is_string() const { return value_->is_string(); }
bool JsonField::is_object() const { return value_->is_object(); }
bool JsonField::is_list() const { return value_->is_array(); }
std::size_t JsonField::size() const { return value_->size(); }

bool JsonField::flag(std::optional<bool> fallback) const {
  if (is_null() && fallback) return *fallback;
  expect(value_->is_boolean(), "true or false");
  return value_->get<bool>();
}

double JsonField::number() const {
  expect(value_->is_number(), "a number");
  return value_->get<double>();
}

int JsonField::whole_number(int most) const {
  if (!value_->is_number_unsigned() || value_->get<std::uint64_t>() > static_cast<std::uint64_t>(most)) {
    expect(false, cat("a whole number from 0 to ", most));
  }
  return value_->get<int>();
}

const std::string& JsonField::string() const {
  expect(is_string(), "a string");
  return value_->get_ref<const std::string&>();
}

JsonField JsonField::operator[](const std::string& key) const {
  expect(is_object() || is_null(), "an object");
  const auto member = value_->find(key);
  return {document_, member == value_->end() ? absent() : &*member, member_path(path_, key)};
}

JsonField JsonField::item(std::size_t index) const {
  expect(is_list(), "a list");
  return {document_, index < size() ? &(*value_)[index] : absent(), path_ + '[' + std::to_string(index) + ']'};
}

void JsonField::for_items(const std::function<void(const JsonField&)>& visit) const {
  expect(is_list() || is_null(), "a list");
  for (std::size_t index = 0; index < size(); ++index) visit(item(index));
}

void JsonField::for_members(const std::function<void(const std::string&, const JsonField&)>& visit) const {
  expect(is_object() || is_null(), "an object");
  for (auto member = value_->begin(); member != value_->end(); ++member) {
    visit(member.key(), {document_, &*member, member_path(path_, member.key())});
  }
}

void JsonField::allow_only(std::initializer_list<std::string_view> keys) const {
  for_members([&](const std::string& key, const JsonField& member) {
    if (std::find(keys.begin(), keys.end(), key) == keys.end()) member.refuse("this option is not supported");
  });
}

void JsonField::refuse(const std::string& reason) const {
  fail(document_->name, ": ", printable(path_), path_.empty() ? "" : ": ", reason);
}

void JsonField::expect(bool satisfied, std::string_view what) const {
  if (satisfied) return;
  if (value_ == absent()) refuse(cat("missing; expected ", what));
  refuse(cat("expected ", what, ", found ", value_->is_number() ? value_->dump() : value_->type_name()));
}

}  // namespace brinco::text

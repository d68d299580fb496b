#pragma once

#include <cstddef>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <string_view>

#include "base/fail.h"

namespace brinco::text {

// A place in a JSON file. An absent value reads as null. Every getter throws on a value of the wrong type, naming the
// file and the path to the value.
class JsonField {
 public:
  static JsonField read(const std::filesystem::path& file);
  static JsonField read_if_present(const std::filesystem::path& file);

  bool is_null() const;
  bool is_string() const;
  bool is_object() const;
  bool is_list() const;

  bool flag(std::optional<bool> fallback = {}) const;
  double number() const;
  int whole_number(int most) const;  // from 0
  const std::string& string() const;

  // Every member of null is null.
  JsonField operator[](const std::string& key) const;
  JsonField item(std::size_t index) const;
  std::size_t size() const;

  // Null has no items and no members. Members come in the order of their keys.
  void for_items(const std::function<void(const JsonField&)>& visit) const;
  void for_members(const std::function<void(const std::string&, const JsonField&)>& visit) const;

  // Refuses any other member, since it may be an option that changes the ids.
  void allow_only(std::initializer_list<std::string_view> keys) const;

  [[noreturn]] void refuse(const std::string& reason) const;

  // Runs `action`, and puts this place in front of any error. The action must not itself read fields.
  template <typename Action>
  auto blame(const Action& action) const {
    try {
      return action();
    } catch (const Error& error) {
      refuse(error.what());
    }
  }

 private:
  struct Document;

  JsonField(std::shared_ptr<const Document> document, const nlohmann::json* value, std::string path);
  void expect(bool satisfied, std::string_view what) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_;
  std::string path_;
};

// Whether the name exists. A link to nothing counts, so that reading it gives the reason.
bool is_present(const std::filesystem::path& file);

}  // namespace brinco::text

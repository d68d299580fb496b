#pragma once

#include <cstddef>
#include <cstdint>
#include <filesystem>
#include <functional>
#include <initializer_list>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "base/fail.h"

namespace brinco::text {

// A value in a JSON file that knows its own path. An absent value reads as null. Every getter throws on a value of the
// wrong type, naming the file and the path.
class JsonField {
 public:
  static JsonField read(const std::filesystem::path& file);
  static JsonField read_if_present(const std::filesystem::path& file);

  bool is_null() const;
  bool is_string() const;
  bool is_object() const;
  bool is_list() const;

  bool flag(std::optional<bool> fallback = {}) const;
  bool is_zero() const;
  int whole_number(int max) const;  // from 0 to `max`
  double score() const;             // rounded as `tokenizers` rounds it, not always to the nearest double
  std::string_view string() const;  // valid as long as any field of the file

  // Every member of null is null.
  JsonField operator[](std::string_view key) const;
  std::size_t size() const;

  // Null has no items and no members. Both come in the order of the file.
  void for_items(const std::function<void(const JsonField&)>& visit) const;
  void for_members(const std::function<void(std::string_view, const JsonField&)>& visit) const;

  // Throws if the object has any other member, which might be an option that changes the token ids.
  void allow_only(std::initializer_list<std::string_view> keys) const;

  [[noreturn]] void refuse(const std::string& reason) const;

  // Runs `action`, and prefixes any error with the file and path. The action must not read fields itself.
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

  enum Kind : std::uint8_t { kNull, kFlag, kNumber, kString, kList, kObject };

  JsonField(std::shared_ptr<const Document> document, std::uint32_t node, std::optional<std::string> missing = {});
  bool is(Kind kind) const;
  std::string_view text(Kind kind) const;
  template <typename Visit>
  void for_children(const Visit& visit) const;
  [[noreturn]] void refuse_value(std::string_view expected) const;

  std::shared_ptr<const Document> document_;
  std::uint32_t node_;
  std::optional<std::string> missing_;  // For an absent value, the path to it from node_.
};

// Whether the path exists. A dangling link counts, so that reading it produces an error that names it.
bool is_present(const std::filesystem::path& file);

}  // namespace brinco::text

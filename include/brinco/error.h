#pragma once

#include <stdexcept>
#include <string>

namespace brinco {

// Everything that Brinco throws. The message is one line that names the file, tensor or value, and the cause.
class Error : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

// A field of EngineOptions or Request that cannot be honoured. A front end can name it in its own spelling.
class InvalidArgument : public Error {
 public:
  InvalidArgument(const std::string& field, const std::string& reason)
      : Error(field + ": " + reason), field_size_(field.size()) {}

  std::string field() const { return {what(), field_size_}; }
  std::string reason() const { return what() + field_size_ + 2; }

 private:
  std::size_t field_size_;
};

}  // namespace brinco

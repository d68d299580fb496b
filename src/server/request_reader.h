// Parses one request from bytes as they arrive. Boost.Beast, which is slow to compile, stays behind this header.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "server/http.h"
#include "server/options.h"

namespace brinco::server {

class RequestReader {
 public:
  struct Progress {
    std::size_t used = 0;              // bytes consumed; pass the rest again in the next call
    std::optional<Refusal> refusal{};  // after a refusal, the start of the next request is unknown
  };

  explicit RequestReader(const Limits& limits);
  RequestReader(const RequestReader&) = delete;
  RequestReader& operator=(const RequestReader&) = delete;
  ~RequestReader();

  // Stops at the end of the head, and at the end of the request.
  Progress read(std::string_view input);

  bool started() const;
  bool has_head() const;
  bool done() const;

  Head head() const;

  // Refuses a body that the head shows to be too large or unreadable.
  std::optional<Refusal> check_body(const Head& head) const;

  std::size_t body_size() const;  // so far
  std::string take_body();

 private:
  struct Parser;

  Refusal headers_too_large() const;
  Refusal body_too_large() const;

  const Limits& limits_;
  std::unique_ptr<Parser> parser_;
  std::size_t head_bytes_ = 0;
};

}  // namespace brinco::server

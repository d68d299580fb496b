#include "server/request_reader.h"

#include <algorithm>
#include <boost/beast/http/parser.hpp>
#include <boost/beast/http/string_body.hpp>
#include <limits>

#include "base/fail.h"
#include "base/strings.h"

namespace brinco::server {

namespace http = boost::beast::http;

struct RequestReader::Parser : http::request_parser<http::string_body> {};

RequestReader::RequestReader(const Limits& limits) : limits_(limits), parser_(std::make_unique<Parser>()) {
  parser_->header_limit(static_cast<std::uint32_t>(limits.header_bytes));
  // The body limit is set only after the head is parsed, because the response to an oversized body needs the headers.
  parser_->body_limit(std::numeric_limits<std::uint64_t>::max());
}

RequestReader::~RequestReader() = default;

RequestReader::Progress RequestReader::read(std::string_view input) {
  // Some clients send a line break after a body that Content-Length does not count. Skip it.
  const std::size_t blank = started() ? 0 : std::min(input.find_first_not_of("\r\n"), input.size());
  input.remove_prefix(blank);
  if (input.empty() || done()) return {blank};

  const bool in_head = !has_head();
  boost::beast::error_code error;
  std::size_t used = 0;
  try {
    used = parser_->put(boost::asio::const_buffer(input.data(), input.size()), error);
  } catch (const std::length_error&) {
    return {blank, headers_too_large()};  // Beast throws this for a trailer of 64 KiB or more
  }

  // Beast's own limit applies to each call, and not at all to the lines between chunks.
  const bool unfinished = error == http::error::need_more;
  if (in_head) head_bytes_ += used;
  const std::size_t line_bytes = (in_head ? head_bytes_ : 0) + (unfinished ? input.size() - used : 0);
  if (error == http::error::header_limit || line_bytes > limits_.header_bytes) return {blank, headers_too_large()};
  if (error == http::error::body_limit) return {blank, body_too_large()};
  if (error && !unfinished) {
    return {blank, Refusal{400, "invalid_http", cat("The request is not valid HTTP/1.1: ", error.message(), ".")}};
  }
  if (in_head && has_head()) {
    parser_->body_limit(limits_.body_bytes);
    parser_->eager(true);
  }
  return {blank + used};
}

bool RequestReader::started() const { return parser_->got_some(); }
bool RequestReader::has_head() const { return parser_->is_header_done(); }
bool RequestReader::done() const { return parser_->is_done(); }

Head RequestReader::head() const {
  const auto& request = parser_->get();
  const auto copy = [](boost::beast::string_view text) { return std::string(text.data(), text.size()); };
  Head head{.method = copy(request.method_string()),
            .target = copy(request.target()),
            .is_http_1_0 = request.version() < 11,
            .keep_alive = parser_->keep_alive(),
            .chunked = parser_->chunked(),
            .content_length = parser_->content_length().value_or(0)};
  for (const auto& field : request)
    head.headers.push_back({lower_case(copy(field.name_string())), copy(field.value())});
  return head;
}

std::optional<Refusal> RequestReader::check_body(const Head& head) const {
  // Beast treats an unknown transfer coding as no body, and would then parse the body as the next request.
  if (const auto coding = head.header("transfer-encoding"); coding && lower_case(*coding) != "chunked") {
    return Refusal{400, "invalid_http", "The only Transfer-Encoding that the server reads is chunked."};
  }
  if (head.content_length > limits_.body_bytes) return body_too_large();
  const std::string coding = lower_case(head.header("content-encoding").value_or(""));
  if (head.has_body() && !coding.empty() && coding != "identity") {
    return Refusal{415, "unsupported_encoding", "The server reads no Content-Encoding. Send the body uncompressed."};
  }
  return std::nullopt;
}

std::size_t RequestReader::body_size() const { return parser_->get().body().size(); }

std::string RequestReader::take_body() { return std::move(parser_->get().body()); }

Refusal RequestReader::headers_too_large() const {
  return {431, "headers_too_large",
          cat("The headers are larger than the limit of ", limits_.header_bytes, " bytes (--max-header-size).")};
}

Refusal RequestReader::body_too_large() const {
  return {413, "request_too_large",
          cat("The body is larger than the limit of ", limits_.body_bytes, " bytes (--max-body-size).")};
}

}  // namespace brinco::server

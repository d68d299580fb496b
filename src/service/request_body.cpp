#include "service/request_body.h"

#include <algorithm>
#include <charconv>
#include <limits>

#include "base/fail.h"
#include "base/strings.h"
#include "service/request_error.h"

namespace brinco::service {
namespace {

// The parser keeps a string as it was written and as it was decoded, in buffers that double, and then copies it.
constexpr std::uint64_t kParserBytesPerByte = 5;

// A value takes 16 bytes in a list that doubles, and a string or container has 32 more on the heap.
constexpr std::uint64_t kBytesPerJsonValue = 64;

// The tokenizer's worst case is a word for each byte, as with digits, which was measured at 88 bytes.
constexpr std::uint64_t kTokenizerBytesPerByte = 96;

// Each message, tool or other nested value becomes a few words of the template's own.
constexpr std::uint64_t kTemplateBytesPerValue = 8;

constexpr std::size_t kSliceBytes = std::size_t{16} << 10;

// The bytes of text that a value may add to a prompt. Token ids add none.
std::uint64_t text_bytes(const Json& value) {
  if (value.is_string()) return value.get_ref<const std::string&>().size() + kTemplateBytesPerValue;
  std::uint64_t bytes = 0;
  if (value.is_object()) {
    for (const auto& [key, member] : value.get_ref<const Json::object_t&>()) bytes += key.size() + text_bytes(member);
  } else if (value.is_array()) {
    for (const Json& item : value) bytes += text_bytes(item);
  }
  return bytes;
}

// Counts tokens a slice at a time, and stops at a limit. A cut may add a token or two, so the count is approximate.
class TokenCounter {
 public:
  TokenCounter(const Engine& engine, std::size_t limit) : engine_(engine), limit_(limit) {}

  bool exceeded() const { return count_ > limit_; }

  // Takes a string, or a list of content parts.
  void add(const Json* content) {
    if (content == nullptr) return;
    if (content->is_string()) add_text(content->get_ref<const std::string&>());
    if (!content->is_array()) return;
    for (const Json& part : *content) {
      if (part.is_object()) add(Fields(part).find("text"));
    }
  }

 private:
  void add_text(std::string_view text) {
    while (!text.empty() && !exceeded()) {
      const std::size_t size = valid_utf8_size(text.substr(0, kSliceBytes));  // The parser has checked the whole.
      try {
        count_ += engine_.tokenize_fragment(std::string(text.substr(0, size))).size();
      } catch (const Error&) {
        return;  // Tokenising the prompt will fail too, with an error that names the field.
      }
      text.remove_prefix(size);
    }
  }

  const Engine& engine_;
  std::size_t limit_;
  std::size_t count_ = 0;
};

constexpr std::string_view kReplacementEscape = "\\ufffd";

// The UTF-16 code unit of the escape that the text starts with, or 0 if it starts with no such escape.
unsigned escaped_code_unit(std::string_view text) {
  if (text.size() < kReplacementEscape.size() || !text.starts_with("\\u")) return 0;
  unsigned unit = 0;
  std::from_chars(&text[2], &text[2] + 4, unit, 16);
  return unit;
}

// JavaScript clients cut a long tool result at any UTF-16 code unit, and then resend the half character at every turn.
void replace_lone_surrogates(std::string& json) {
  constexpr std::size_t kSize = kReplacementEscape.size();
  const auto is_half = [&](std::size_t at, unsigned first) {
    return (escaped_code_unit(std::string_view(json).substr(at)) & 0xFC00) == first;
  };
  for (std::size_t at = json.find('\\'); at != std::string::npos; at = json.find('\\', at + 2)) {
    const bool high = is_half(at, 0xD800);
    if (high && is_half(at + kSize, 0xDC00)) {
      at += kSize;
    } else if (high || is_half(at, 0xDC00)) {
      json.replace(at, kSize, kReplacementEscape);
    }
  }
}

Json parse_object(std::string& text, Reservation& memory) {
  replace_lone_surrogates(text);
  memory.grow(text.size() * kParserBytesPerByte + count_json_values(text) * kBytesPerJsonValue);
  try {
    // The budget limits the keys. A logit_bias may have one for each token.
    Json body = parse_ordered_json(text, "the body", std::numeric_limits<int>::max());
    if (body.is_object()) return body;
    clear_without_allocating(body);
    fail("the body: expected a JSON object, found ", body.type_name());
  } catch (const Error& error) {
    throw RequestError(error.what(), "");
  }
}

}  // namespace

RequestBody::RequestBody(std::string text, Reservation& memory) : json_(parse_object(text, memory)) {
  memory.resize(memory.bytes() - text.size() * (kParserBytesPerByte - 2));  // What stays is the tree, and one copy.
}

void RequestBody::refuse_overlong_prompt(bool chat, const Engine& engine) const {
  const Fields body(json_);
  const char* const key = chat ? "messages" : "prompt";
  const Json* const given = body.find(key);
  if (given == nullptr) return;
  // Twice the context leaves a wide margin for the cuts, and for text that a template trims.
  const std::size_t limit = 2 * static_cast<std::size_t>(engine.context());
  const auto check = [&](const Json& prompt) {
    if (text_bytes(prompt) <= std::max(limit, kSliceBytes)) return;
    TokenCounter counter(engine, limit);
    if (!chat) {
      counter.add(&prompt);
      counter.add(body.find("suffix"));
    } else if (prompt.is_array()) {
      for (const Json& message : prompt) {
        // Templates drop the reasoning from an assistant's earlier turns, so those prove nothing.
        const Json* role = message.is_object() ? Fields(message).find("role") : nullptr;
        if (role != nullptr && *role != "assistant") counter.add(Fields(message).find("content"));
      }
    }
    if (!counter.exceeded()) return;
    refuse(key,
           cat("this model's maximum context length is ", engine.context(), " tokens, and the prompt has more than ",
               limit, " tokens"),
           "context_length_exceeded");
  };
  if (chat || !given->is_array()) return check(*given);
  for (const Json& prompt : *given) check(prompt);
}

void RequestBody::reserve_for_tokenizing(Reservation& memory) const {
  const Fields body(json_);
  const auto bytes_of = [&](const char* key) { return body.find(key) ? text_bytes(*body.find(key)) : 0; };
  // The texts of a call are tokenised one after another, so the longest sets the peak.
  std::uint64_t longest = bytes_of("messages") + bytes_of("tools") + bytes_of("chat_template_kwargs");
  for (const char* key : {"content", "suffix", "prediction"}) longest = std::max(longest, bytes_of(key));
  std::uint64_t most_tokens = 0;
  if (const Json* prompts = body.find("prompt"); prompts != nullptr && prompts->is_array()) {
    for (const Json& prompt : *prompts) {
      longest = std::max(longest, text_bytes(prompt));
      if (!prompt.is_number()) most_tokens += text_bytes(prompt) + bytes_of("suffix");
    }
  } else {
    longest = std::max(longest, bytes_of("prompt"));
  }
  memory.grow(longest * kTokenizerBytesPerByte + most_tokens * sizeof(Token));
}

}  // namespace brinco::service

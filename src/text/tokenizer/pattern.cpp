#include "text/tokenizer/pattern.h"

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include <algorithm>
#include <array>
#include <cstdint>
#include <new>
#include <optional>
#include <string>

#include "base/fail.h"
#include "text/tokenizer/oniguruma.h"
#include "text/tokenizer/unicode.h"

namespace brinco::text {
namespace {

template <typename T>
using Owned = std::unique_ptr<T, void (*)(T*)>;

template <typename T>
Owned<T> own(T* object, void (*release)(T*)) {
  if (object == nullptr) throw std::bad_alloc();
  return {object, release};
}

// Each thread's PCRE2 state. The JIT stack is only reserved address space until a repeated group uses it.
struct Scratch {
  static constexpr std::size_t kStackBytes = std::size_t{64} << 20;

  Scratch() { pcre2_jit_stack_assign(context.get(), nullptr, stack.get()); }

  Owned<pcre2_match_data> match = own(pcre2_match_data_create(1, nullptr), pcre2_match_data_free);
  Owned<pcre2_match_context> context = own(pcre2_match_context_create(nullptr), pcre2_match_context_free);
  // Null if PCRE2 was built without JIT support.
  Owned<pcre2_jit_stack> stack{pcre2_jit_stack_create(1 << 15, kStackBytes, nullptr), pcre2_jit_stack_free};
};

std::string describe(int error) {
  std::array<PCRE2_UCHAR, 256> message{};
  pcre2_get_error_message(error, message.data(), message.size());
  return reinterpret_cast<const char*>(message.data());
}

PCRE2_SPTR as_pcre2_string(std::string_view text) { return reinterpret_cast<PCRE2_SPTR>(text.data()); }

bool mentions_categories(std::string_view source) {
  const auto escapes = {R"(\p)", R"(\P)", R"(\d)", R"(\D)"};
  return std::any_of(escapes.begin(), escapes.end(), [&](auto e) { return source.find(e) != std::string_view::npos; });
}

std::string_view within_limit(std::string_view source) {
  if (source.size() > Pattern::kMaxBytes) fail("longer than ", Pattern::kMaxBytes, " bytes");
  return source;
}

}  // namespace

Pattern Pattern::literal(std::string_view text) { return {within_limit(text), false}; }

Pattern Pattern::regex(std::string_view oniguruma_pattern) {
  return {oniguruma_to_pcre2(within_limit(oniguruma_pattern)), true};
}

Pattern::Pattern(std::string_view source, bool is_regex) : uses_categories_(is_regex && mentions_categories(source)) {
  const auto context = own(pcre2_compile_context_create(nullptr), pcre2_compile_context_free);
  pcre2_set_newline(context.get(), PCRE2_NEWLINE_LF);
  const std::uint32_t options = PCRE2_UTF | (is_regex ? PCRE2_UCP | PCRE2_MULTILINE : PCRE2_LITERAL);
  int error = 0;
  PCRE2_SIZE offset = 0;
  code_.reset(pcre2_compile(as_pcre2_string(source), source.size(), options, &error, &offset, context.get()),
              pcre2_code_free);
  if (!code_) fail("not a valid pattern: ", describe(error));
  // If JIT compilation fails, PCRE2's interpreter gives the same matches.
  pcre2_jit_compile(code_.get(), PCRE2_JIT_COMPLETE);
}

std::vector<Span> Pattern::spans(std::string_view text) const {
  const std::optional<std::string> substitute = uses_categories_ ? with_stand_ins(text) : std::nullopt;
  if (substitute) text = *substitute;

  thread_local const Scratch scratch;
  // Common patterns backtrack once over a run of spaces or capitals, so the limit allows a few steps for each byte.
  pcre2_set_match_limit(scratch.context.get(), std::min<std::size_t>(10'000'000 + 16 * text.size(), UINT32_MAX));

  std::vector<Span> spans;
  std::size_t done = 0;
  for (std::size_t from = 0; from <= text.size();) {
    const int result = pcre2_match(code_.get(), as_pcre2_string(text), text.size(), from, PCRE2_NO_UTF_CHECK,
                                   scratch.match.get(), scratch.context.get());
    if (result == PCRE2_ERROR_NOMATCH) break;
    if (result < 0) fail("the tokenizer's pattern cannot be applied to this text: ", describe(result));
    const PCRE2_SIZE* found = pcre2_get_ovector_pointer(scratch.match.get());
    const std::size_t begin = found[0], end = found[1];
    const bool empty = begin == end;
    from = !empty ? end : end + (end < text.size() ? first_character(text.substr(end)).size : 1);
    if (empty && !spans.empty() && end == done) continue;  // An empty match cannot follow another match directly.
    if (done < begin) spans.push_back({done, begin, false});
    spans.push_back({begin, end, true});
    done = end;
  }
  if (done < text.size()) spans.push_back({done, text.size(), false});
  return spans;
}

}  // namespace brinco::text

#include "text/tokenizer/oniguruma.h"

#include <algorithm>
#include <cctype>

#include "base/fail.h"
#include "text/tokenizer/unicode.h"

namespace brinco::text {
namespace {

// Oniguruma's \s, \S and \w, as the contents of character classes. PCRE2's own differ: its \s also matches U+180E, and
// its \w matches every number but no combining marks.
constexpr std::string_view kSpace =
    R"(\t-\r \x{85}\x{a0}\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000})";
constexpr std::string_view kNotSpace =
    R"(\x{0}-\x{8}\x{e}-\x{1f}!-\x{84}\x{86}-\x{9f}\x{a1}-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027})"
    R"(\x{202a}-\x{202e}\x{2030}-\x{205e}\x{2060}-\x{2fff}\x{3001}-\x{10ffff})";
constexpr std::string_view kWord = R"(\p{L}\p{M}\p{Nd}\p{Nl}\x{24b6}-\x{24e9}\x{1f130}-\x{1f149}\x{1f150}-\x{1f169})"
                                   R"(\x{1f170}-\x{1f189}\p{Pc})";
// Outside a class, Oniguruma's \w also matches Latin-1's superscripts and fractions.
constexpr std::string_view kLatin1Numbers = R"(\x{b2}\x{b3}\x{b9}\x{bc}-\x{be})";

class Translator {
 public:
  explicit Translator(std::string_view pattern) : rest_(pattern) {}

  std::string run() {
    // (?i) is allowed only at the start. Elsewhere the two engines disagree about its scope.
    if (rest_.starts_with("(?i)")) copy(4);
    while (!rest_.empty()) {
      if (rest_[0] == '\\') {
        escape();
      } else if (rest_[0] == '[') {
        open_class();
      } else if (class_depth_ > 0) {
        class_member();
      } else if (rest_[0] == '(') {
        open_group();
      } else if (rest_[0] == '{') {
        interval();
      } else {
        copy(1);
      }
    }
    return out_;
  }

 private:
  [[noreturn]] void refuse(std::size_t size) const {
    fail("the construct ", escaped(rest_.substr(0, size)), " is not supported");
  }

  void replace(std::size_t size, std::string_view with) {
    out_ += with;
    rest_.remove_prefix(std::min(size, rest_.size()));
  }

  void copy(std::size_t size) { replace(size, rest_.substr(0, size)); }

  void escape() {
    const char letter = rest_.size() > 1 ? rest_[1] : '\0';
    const bool inside = class_depth_ > 0;
    switch (letter) {
      case 's': return replace(2, inside ? cat(kSpace) : cat('[', kSpace, ']'));
      case 'S': return replace(2, inside ? cat(kNotSpace) : cat("[^", kSpace, ']'));
      case 'w': return replace(2, inside ? cat(kWord) : cat('[', kLatin1Numbers, kWord, ']'));
      case 'W': return inside ? refuse(2) : replace(2, cat("[^", kLatin1Numbers, kWord, ']'));
      case 'v': return replace(2, R"(\x{b})");
      case 'u': return replace(6, cat(R"(\x{)", rest_.substr(2, 4), '}'));
      case 'x':
        if (rest_.starts_with(R"(\x{)")) return copy(braced_size());
        // From \x80 up, Oniguruma reads a raw byte instead of a character.
        return rest_.size() > 3 && rest_[2] >= '0' && rest_[2] <= '7' ? copy(4) : refuse(4);
      case 'p':
      case 'P':
        // Only general categories are supported. For a script, newer versions of PCRE2 also match its extensions.
        return braced_size() <= 6 && std::string_view("LMNPSZC").find(rest_[3]) != std::string_view::npos
                   ? copy(braced_size())
                   : refuse(braced_size());
      default:
        const bool same = std::isalnum(static_cast<unsigned char>(letter)) == 0 ||
                          std::string_view("dDtnrfaeAzZ").find(letter) != std::string_view::npos;
        return same ? copy(2) : refuse(2);
    }
  }

  // The length of an escape with braces, such as \p{Lu}.
  std::size_t braced_size() const {
    const std::size_t close = rest_.find('}');
    if (close == std::string_view::npos || rest_[2] != '{') refuse(3);
    return close + 1;
  }

  // A nested class only adds its members to the outer one, so its brackets are dropped.
  void open_class() {
    const bool negated = rest_.starts_with("[^");
    if (class_depth_++ == 0) {
      copy(negated ? 2 : 1);
    } else if (negated || rest_.starts_with("[:") || rest_.starts_with("[-")) {
      refuse(2);
    } else {
      replace(1, "");
    }
    if (rest_.starts_with(']')) replace(1, R"(\])");
  }

  void class_member() {
    if (rest_.starts_with("&&") || (class_depth_ > 1 && (rest_.starts_with("-]") || rest_.starts_with("]-"))))
      refuse(2);
    if (rest_[0] == ']' && --class_depth_ > 0) return replace(1, "");
    if (rest_[0] == '^') return replace(1, R"(\^)");
    copy(1);
  }

  void open_group() {
    for (const std::string_view opening : {"(?:", "(?i:", "(?=", "(?!", "(?<=", "(?<!", "(?>"}) {
      if (rest_.starts_with(opening)) return copy(opening.size());
    }
    if (rest_.starts_with("(?") || rest_.starts_with("(*")) refuse(3);
    copy(1);
  }

  void interval() {
    const std::size_t close = rest_.find_first_not_of("0123456789,", 1);
    const bool has_number = close != std::string_view::npos && rest_.find_first_not_of(',', 1) < close;
    if (!has_number || rest_[close] != '}') return replace(1, R"(\{)");
    // Oniguruma reads {n,m}+ and {n}? as a repeat of a repeat, PCRE2 as possessive and lazy.
    const std::string_view after = rest_.substr(close + 1);
    if (after.starts_with('+') || (after.starts_with('?') && rest_.find(',') > close)) refuse(close + 2);
    replace(close + 1, cat(rest_[1] == ',' ? "{0" : "{", rest_.substr(1, close)));
  }

  std::string_view rest_;
  std::string out_;
  int class_depth_ = 0;
};

}  // namespace

std::string oniguruma_to_pcre2(std::string_view pattern) { return Translator(pattern).run(); }

}  // namespace brinco::text

#include "schema/notation.h"

#include <array>

#include "schema/escapes.h"

namespace brinco::schema {
namespace {

// Each fixed text stands between two separators.
constexpr char kSeparator = '#';
constexpr std::string_view kFixedTexts = "#True#False#None# #\n#<|\"|>#<parameter=#</function>#\n</parameter>\n#";

// The most bytes that put_text() and takes_text() get, and that the escape of one takes.
constexpr std::size_t kMaxText = 16;
constexpr std::size_t kMaxEscape = 6;

class EscapedText {
 public:
  explicit EscapedText(std::string_view text) {
    constexpr std::string_view kDigits = "0123456789abcdef";
    for (const char byte : text) {
      const std::size_t known = byte == '/' ? std::string_view::npos : kEscaped.find(byte);
      if (known != std::string_view::npos) {
        append({'\\', kEscapes[known]});
      } else if (static_cast<unsigned char>(byte) < ' ') {
        append({'\\', 'u', '0', '0', kDigits[byte / 16], kDigits[byte % 16]});
      } else {
        append({byte});
      }
    }
  }

  std::string_view json() const { return {bytes_.data(), size_}; }

 private:
  void append(std::initializer_list<char> bytes) {
    for (const char byte : bytes) bytes_.at(size_++) = byte;
  }

  std::array<char, kMaxText * kMaxEscape> bytes_{};
  std::size_t size_ = 0;
};

}  // namespace

bool JsonSink::put_text(std::string_view text) { return put(EscapedText(text).json()); }

bool JsonSink::takes_text(std::string_view text) { return takes(EscapedText(text).json()); }

bool Translation::expect(std::string_view text, int written) {
  const auto is_whole = [&](std::size_t at) {
    return kFixedTexts.at(at - 1) == kSeparator && kFixedTexts.at(at + text.size()) == kSeparator;
  };
  std::size_t start = kFixedTexts.find(text);
  while (!is_whole(start)) start = kFixedTexts.find(text, start + 1);
  fixed = static_cast<std::uint8_t>(start + written);
  return true;
}

std::string_view opening_json(Notation notation) { return notation == Notation::kPython ? "" : "{"; }

std::string_view special_quote(Notation notation) { return notation == Notation::kGemma ? kGemmaQuote : ""; }

bool translate(Notation notation, Translation& state, char byte, JsonSink& json) {
  if (state.fixed > 0) {
    if (kFixedTexts[state.fixed++] != byte) return false;
    if (kFixedTexts[state.fixed] == kSeparator) state.fixed = 0;
    return true;
  }
  switch (notation) {
    case Notation::kXml: return translate_xml(state, byte, json);
    case Notation::kGemma: return translate_gemma(state, byte, json);
    case Notation::kPython: return translate_python(state, byte, json);
    case Notation::kJson: break;
  }
  return json.put_byte(byte);
}

bool may_start_bare_key(char byte) {
  return static_cast<unsigned char>(byte) > ' ' && std::string_view(",:]}").find(byte) == std::string_view::npos;
}

bool translate_raw_string(Translation& state, char byte, std::string_view end, JsonSink& json) {
  if (state.held > 0 && byte != end[state.held]) {
    if (!json.put_text(end.substr(0, state.held))) return false;
    state.held = 0;
  }
  if (byte != end[state.held]) return json.put_text({&byte, 1});
  if (++state.held == end.size()) return json.put("\"") && state.go_to(NotationPart::kStructure);
  return json.takes("\"") || json.takes_text(end.substr(0, state.held));
}

bool translate_structure(Translation& state, char byte, JsonSink& json) {
  switch (byte) {
    case 'T': return json.put("true") && state.expect("True", 1);
    case 'F': return json.put("false") && state.expect("False", 1);
    case 'N': return json.put("null") && state.expect("None", 1);
    default: return json.put_byte(byte);
  }
}

}  // namespace brinco::schema

// The names and their patterns follow llama.cpp's src/llama-vocab.cpp, and a slow test compares the two. Where
// llama.cpp approximates a model's pattern for its regex engine, or omits NFC, this follows the model's tokenizer.json.
#include "text/tokenizer/gguf_schemes.h"

#include <algorithm>

#include "base/fail.h"
#include "text/tokenizer/sentencepiece.h"

namespace brinco::text {
namespace {

using Rule = GgufScheme::Rule;
using Spelling = GgufScheme::Spelling;

// The parts that most patterns are made of.
constexpr char kContraction[] = R"((?i:'s|'t|'re|'ve|'m|'ll|'d))";
constexpr char kLead[] = R"([^\r\n\p{L}\p{N}]?)";  // the one character that may stand before a word
constexpr char kUpper[] = R"([\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}])";
constexpr char kLower[] = R"([\p{Ll}\p{Lm}\p{Lo}\p{M}])";
constexpr char kOneDigit[] = R"(\p{N})";
constexpr char kThreeDigits[] = R"(\p{N}{1,3})";
constexpr char kAllDigits[] = R"(\p{N}+)";
constexpr char kSymbols[] = R"( ?[^\s\p{L}\p{N}]+[\r\n]*)";
constexpr char kSymbolsAndSlashes[] = R"( ?[^\s\p{L}\p{N}]+[\r\n/]*)";
constexpr char kPunctuation[] = R"( ?[\p{P}\p{S}]+[\r\n]*)";
constexpr char kSpaces[] = R"(\s*[\r\n]+|\s+(?!\S)|\s+)";
constexpr char kLines[] = R"([^\n]+|\n+)";
constexpr char kChineseAndKana[] = R"([\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+)";
constexpr char kDeepSeekAsian[] = R"([\x{800}-\x{9fa5}\x{ac00}-\x{d7ff}]+)";
constexpr char kDeepSeekWords[] = R"([!-/:-@\[-`{-~][A-Za-z]+|[^\r\n\p{L}\p{P}\p{S}]?[\p{L}\p{M}]+)";
constexpr char kBloomWords[] = R"( ?[^(\s|.,!?\x{2026}\x{3002}\x{ff0c}\x{3001}\x{964}\x{6d4}\x{60c})]+)";

// The Han script. Newer versions of PCRE2 also match punctuation with \p{Han}.
constexpr char kHan[] =
    R"([\x{2e80}-\x{2e99}\x{2e9b}-\x{2ef3}\x{2f00}-\x{2fd5}\x{3005}\x{3007}\x{3021}-\x{3029}\x{3038}-\x{303b})"
    R"(\x{3400}-\x{4dbf}\x{4e00}-\x{9fff}\x{f900}-\x{fa6d}\x{fa70}-\x{fad9}\x{20000}-\x{2a6df}\x{2a700}-\x{2b739})"
    R"(\x{2b740}-\x{2b81d}\x{2b820}-\x{2cea1}\x{2ceb0}-\x{2ebe0}\x{2ebf0}-\x{2ee5d}\x{2f800}-\x{2fa1d})"
    R"(\x{30000}-\x{3134a}\x{31350}-\x{323af}])";

// DeepSeek LLM lists its letters one by one. They are most of those that have case.
constexpr char kDeepSeekLetters[] =
    R"(\s?[A-Za-z\x{b5}\x{c0}-\x{d6}\x{d8}-\x{f6}\x{f8}-\x{1ba}\x{1bc}-\x{1bf}\x{1c4}-\x{293}\x{295}-\x{2af})"
    R"(\x{370}-\x{373}\x{376}\x{377}\x{37b}-\x{37d}\x{37f}\x{386}\x{388}-\x{38a}\x{38c}\x{38e}-\x{3a1}\x{3a3}-\x{3f5})"
    R"(\x{3f7}-\x{481}\x{48a}-\x{52f}\x{531}-\x{556}\x{10a0}-\x{10c5}\x{13a0}-\x{13f5}\x{13f8}-\x{13fd})"
    R"(\x{1c90}-\x{1cba}\x{1cbd}-\x{1cbf}\x{1d00}-\x{1d2b}\x{1d6b}-\x{1d77}\x{1d79}-\x{1d9a}\x{1e00}-\x{1f15})"
    R"(\x{1f18}-\x{1f1d}\x{1f20}-\x{1f45}\x{1f48}-\x{1f4d}\x{1f50}-\x{1f57}\x{1f59}\x{1f5b}\x{1f5d}\x{1f5f}-\x{1f7d})"
    R"(\x{1f80}-\x{1fb4}\x{1fb6}-\x{1fbc}\x{1fbe}\x{1fc2}-\x{1fc4}\x{1fc6}-\x{1fcc}\x{1fd0}-\x{1fd3}\x{1fd6}-\x{1fdb})"
    R"(\x{1fe0}-\x{1fec}\x{1ff2}-\x{1ff4}\x{1ff6}-\x{1ffc}\x{2102}\x{2107}\x{210a}-\x{2113}\x{2115}\x{2119}-\x{211d})"
    R"(\x{2124}\x{2126}\x{2128}\x{212a}-\x{212d}\x{212f}-\x{2134}\x{2139}\x{213c}-\x{213f}\x{2145}-\x{2149}\x{214e})"
    R"(\x{2183}\x{2184}\x{2c00}-\x{2c7b}\x{2c7e}-\x{2ce4}\x{2ceb}-\x{2cee}\x{2cf2}\x{2cf3}\x{a640}-\x{a66d})"
    R"(\x{a680}-\x{a69b}\x{a722}-\x{a76f}\x{a771}-\x{a787}\x{a78b}-\x{a78e}\x{ab70}-\x{abbf}\x{fb00}-\x{fb06})"
    R"(\x{fb13}-\x{fb17}\x{ff21}-\x{ff3a}\x{ff41}-\x{ff5a}\x{10400}-\x{1044f}\x{104b0}-\x{104d3}\x{104d8}-\x{104fb})"
    R"(\x{10c80}-\x{10cb2}\x{10cc0}-\x{10cf2}\x{118a0}-\x{118df}\x{1e900}-\x{1e943}]+)";

constexpr char kAfmoeAsian[] =
    R"([\x{e40}-\x{eff}\x{1000}-\x{109f}\x{1100}-\x{11ff}\x{1780}-\x{17ff}\x{2f00}-\x{2fdf}\x{3040}-\x{30ff})"
    R"(\x{3400}-\x{4dbf}\x{4e00}-\x{faff}\x{ff65}-\x{ff9f}]+)";

constexpr char kYoutuAsian[] =
    R"([\x{ac00}-\x{d7a3}\x{3131}-\x{318e}]+|[\x{3105}-\x{312f}]+|[\x{4e00}-\x{9fa5}\x{3040}-\x{30ff}]+|)"
    R"([\x{2014}\x{2018}\x{2019}\x{201c}\x{201d}\x{2026}\x{3001}-\x{303f}\x{fe30}-\x{fe4f}\x{ff01}\x{ff0c}\x{ff1a})"
    R"(\x{ff1b}]+)";

// Alternatives, of which the first that matches wins.
template <typename... Rest>
std::string first_of(const std::string& first, const Rest&... rest) {
  return (first + ... + ("|" + std::string(rest)));
}

// The pattern of GPT-4, Llama 3 and Qwen, in which a word is a run of `letters`.
std::string words_of(const char* letters, const char* digits, const char* symbols = kSymbols,
                     const std::string& spaces = kSpaces) {
  return first_of(kContraction, cat(kLead, letters), digits, symbols, spaces);
}

// Words that also end before a capital, as in GPT-4o and Tekken.
std::string cased_words(const std::string& ending, const std::string& upper = kUpper,
                        const std::string& lower = kLower) {
  return first_of(cat(kLead, upper, "*", lower, "+", ending), cat(kLead, upper, "+", lower, "*", ending));
}

// Jais 2 cuts a run of spaces into powers of two.
std::string spaces_in_powers_of_two() {
  std::string pattern = R"(\s*[\r\n]+|)";
  for (int size = 512; size >= 4; size /= 2) pattern += cat(R"(\s{)", size, R"(}(?!\S)|)");
  return pattern + R"(\s{1,2}(?!\S)|\s)";
}

std::vector<GgufScheme> schemes_like_gpt2() {
  const std::string gpt2(kGpt2Pattern);
  return {
      {.names = {"gpt-2", "phi-2", "gigachat", "a.x-4.0", "mellum", "modern-bert", "roberta-bpe", "exaone4", "jais",
                 "trillion", "granite-docling", "jina-es", "jina-de", "jina-v1-en", "jina-v2-es", "jina-v2-de",
                 "jina-v2-code"},
       .splits = {gpt2}},
      {.names = {"olmo", "mpt"}, .splits = {gpt2}, .nfc = true},
      {.names = {"smollm", "starcoder", "refact", "codeshell", "exaone", "minerva-7b", "mellum2"},
       .splits = {Rule::kSingleDigits, gpt2}},
      {.names = {"command-r"}, .splits = {Rule::kSingleDigits, gpt2}, .nfc = true},
      {.names = {"falcon"}, .splits = {R"([\p{P}$+<=>^~|`]+)", gpt2, "[0-9]{3}"}},
      {.names = {"default"}, .splits = {R"([\p{P}$+<=>^~|]+)", gpt2, kAllDigits, "[0-9]{3}"}},
      {.names = {"chameleon"},
       .splits = {"<sentinel:[0-9]+>", "IMGIMG[A-I]{1,4}Z", R"([\t\n]| {4}| {2})", Rule::kSingleDigits,
                  R"([\p{P}!-/:-@\[-`{-~])", gpt2},
       .bos = true},
  };
}

std::vector<GgufScheme> schemes_like_llama3() {
  const char* letters = R"(\p{L}+)";
  const std::string llama3 = words_of(letters, kThreeDigits);
  const std::string qwen2 = words_of(letters, kOneDigit);
  const char* spaces_to_one_newline = R"(\s*[\r\n]|\s+(?!\S)|\s+)";
  return {
      {.names = {"llama-bpe", "llama3", "llama-v3", "falcon3", "falcon-h1", "midm-2.0", "jina-v5-nano", "lfm2"},
       .splits = {llama3},
       .ignore_merges = true,
       .bos = true},
      {.names = {"dbrx", "smaug-bpe", "chatglm-bpe"}, .splits = {llama3}},
      {.names = {"glm4", "glm5"}, .splits = {llama3}, .ignore_merges = true},
      {.names = {"qwen2", "deepseek-r1-qwen"}, .splits = {qwen2}, .nfc = true},
      {.names = {"kormo", "f2llmv2", "domyn-edge", "megrez", "stablelm2", "hunyuan", "solar-open", "grok-2"},
       .splits = {qwen2}},
      {.names = {"qwen35"},
       .splits = {words_of(R"([\p{L}\p{M}]+)", kOneDigit, R"( ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*)")},
       .nfc = true},
      {.names = {"laguna"}, .splits = {kLines, qwen2}},
      {.names = {"jais-2"}, .splits = {words_of(letters, kThreeDigits, kSymbols, spaces_in_powers_of_two())}},
      {.names = {"minicpm5"}, .splits = {kThreeDigits, words_of(letters, kAllDigits)}, .ignore_merges = true},
      {.names = {"k2-horizon"}, .splits = {words_of(R"([\p{L}\p{M}\x{200c}\x{200d}]+)", kThreeDigits)}},
      {.names = {"bailingmoe", "bailingmoe2", "llada-moe"},
       .splits = {words_of(letters, kOneDigit, kSymbols, spaces_to_one_newline)}},
      {.names = {"seed-coder"}, .splits = {words_of(letters, kOneDigit, R"( ?[^\s\p{L}\p{N}]+)")}},
      {.names = {"ufakzeka"}, .splits = {first_of(cat(kLead, letters), kOneDigit, kSymbols, kSpaces)}},
      {.names = {"exaone-moe"},  // a word may span single spaces
       .splits = {words_of(R"(\p{L}[\p{L}\p{M}]*(?: \p{L}[\p{L}\p{M}]*)*)", kOneDigit, R"( ?[^\s\p{L}\p{N}]+[\r\n/]?)",
                           spaces_to_one_newline)}},
  };
}

std::vector<GgufScheme> schemes_like_gpt4o() {
  const std::string ending = cat(kContraction, "?");
  const std::string gpt4o = first_of(cased_words(ending), kThreeDigits, kSymbolsAndSlashes, kSpaces);
  const std::string tekken = first_of(cased_words(""), kOneDigit, kSymbolsAndSlashes, kSpaces);
  const auto except_han = [](const char* letter) { return cat("(?:(?!", kHan, ")", letter, ")"); };
  return {
      {.names = {"gpt-4o", "llama4", "kanana2", "talkie", "minimax-m2"}, .splits = {gpt4o}},
      {.names = {"inkling2", "granite-embed-multi-97m"}, .splits = {gpt4o}, .ignore_merges = true},
      {.names = {"tiny_aya", "cohere2moe"}, .splits = {Rule::kThousands, gpt4o}},
      {.names = {"tekken", "pixtral"}, .splits = {tekken}, .ignore_merges = true, .bos = true},
      {.names = {"tekken-num3"},
       .splits = {first_of(cased_words(""), kAllDigits, kSymbolsAndSlashes, kSpaces), Rule::kThousands},
       .ignore_merges = true,
       .bos = true},
      {.names = {"nemotron-3.5-embed"},
       .splits = {tekken},
       .replace = {{R"((?<=[\[<])\x{200c})", ""}},
       .ignore_merges = true,
       .bos = true},
      {.names = {"youtu"},
       .splits = {kYoutuAsian, first_of(cased_words(ending), kOneDigit, kSymbolsAndSlashes, kSpaces)},
       .ignore_merges = true},
      {.names = {"flint"},
       .splits = {kThreeDigits, kChineseAndKana, first_of(cased_words(ending), kPunctuation, kSpaces)}},
      {.names = {"kimi-k2"},
       .splits = {first_of(cat(kHan, "+"), cased_words(ending, except_han(kUpper), except_han(kLower)), kThreeDigits,
                           kSymbols, kSpaces)}},
  };
}

std::vector<GgufScheme> other_schemes() {
  const std::string deepseek3 = first_of(kDeepSeekWords, kPunctuation, kSpaces);
  return {
      {.names = {"deepseek-coder"},
       .splits = {R"([\r\n])", R"(\s?\p{L}+)", R"(\s?\p{P}+)", kDeepSeekAsian, Rule::kSingleDigits}},
      {.names = {"deepseek-llm"},
       .splits = {R"([\r\n])", kDeepSeekLetters,
                  R"(\s?[!-/:-~\x{ff01}-\x{ff0f}\x{ff1a}-\x{ff5e}\x{2018}-\x{201f}\x{3000}-\x{3002}]+)",
                  R"((?<!\s)\s+$)", kDeepSeekAsian, kAllDigits}},
      {.names = {"deepseek-v3", "hunyuan-dense", "joyai-llm", "hy_v4"},
       .splits = {kThreeDigits, kChineseAndKana, deepseek3}},
      {.names = {"spark2_5"},
       .splits = {kOneDigit, kChineseAndKana, first_of(kDeepSeekWords, R"( ?[\p{P}\p{S}]+|[\r\n]|\s+(?!\S)|\s+)")}},
      {.names = {"afmoe"}, .splits = {Rule::kThousands, kAfmoeAsian, deepseek3}},
      {.names = {"bloom", "poro-chat", "gpt3-finnish"}, .splits = {kBloomWords}},
      {.names = {"viking"}, .splits = {kBloomWords, Rule::kSingleDigits}},
      {.names = {"superbpe"}, .splits = {Rule::kThousands}},
      {.names = {"zonos3"}, .splits = {first_of(kThreeDigits, R"( ?[^\s\p{L}\p{N}]{2,}[\r\n/]*| +(?!\S))")}},
      {.names = {"gemma4", "granite-embed-multi-311m"},
       .splits = {kLines},
       .spelling = Spelling::kSpaceMarks,
       .bos = true},
      {.names = {"sarvam-moe", "domyn-small"}, .splits = {kLines}, .spelling = Spelling::kSpaceMarks},
      {.names = {"mmbert"}, .splits = {Rule::kBeforeSpaceMarks}, .spelling = Spelling::kSpaceMarks},
      {.names = {"soprano"},
       .splits = {kOneDigit, R"(\s+|[\p{L}\p{N}_]+|[^\p{L}\p{N}_\s]+)"},
       .spelling = Spelling::kCharacters,
       .lowercase = true,
       .replace = {{R"(\s+)", " "}}},
      {.names = {"whitespace"}, .splits = {Rule::kDropWhitespace}, .spelling = Spelling::kCharacters},
  };
}

PreTokenizer make_pre_tokenizer(const GgufScheme::Split& split) {
  if (const auto* pattern = std::get_if<std::string>(&split)) {
    return split_pre_tokenizer(Pattern::regex(*pattern), SplitBehavior::kIsolated, false);
  }
  switch (std::get<Rule>(split)) {
    case Rule::kSingleDigits: return digits_pre_tokenizer(true);
    case Rule::kThousands: return thousands_pre_tokenizer();
    case Rule::kDropWhitespace: return whitespace_pre_tokenizer();
    case Rule::kBeforeSpaceMarks: break;
  }
  return metaspace_pre_tokenizer(kSpaceMark, PrependScheme::kAlways, true);
}

}  // namespace

std::optional<GgufScheme> find_gguf_scheme(std::string_view name) {
  for (const auto list : {schemes_like_gpt2, schemes_like_llama3, schemes_like_gpt4o, other_schemes}) {
    for (GgufScheme& scheme : list()) {
      if (std::ranges::count(scheme.names, name) > 0) return std::move(scheme);
    }
  }
  return {};
}

void add_steps(const GgufScheme& scheme, Tokenizer::Parts& parts) {
  if (scheme.nfc) parts.normalizers.push_back(unicode_normalizer(NormalForm::kNfc));
  if (scheme.lowercase) parts.normalizers.push_back(lowercase_normalizer());
  if (scheme.replace) {
    parts.normalizers.push_back(replace_normalizer(Pattern::regex(scheme.replace->first), scheme.replace->second));
  }
  if (scheme.spelling == Spelling::kSpaceMarks) {
    const PrependScheme prepend = scheme.leading_space ? PrependScheme::kFirst : PrependScheme::kNever;
    parts.pre_tokenizers.push_back(metaspace_pre_tokenizer(kSpaceMark, prepend, false));
    parts.decoders = {replace_decoder(kSpaceMark, " "), byte_fallback_decoder()};
  }
  for (const GgufScheme::Split& split : scheme.splits) parts.pre_tokenizers.push_back(make_pre_tokenizer(split));
  if (scheme.spelling == Spelling::kBytes) {
    // add_space_prefix is ignored: the converter may copy it from a setting that these tokenizers do not use.
    parts.pre_tokenizers.push_back(byte_level_pre_tokenizer(false, false));
    parts.decoders = {byte_level_decoder()};
  }
}

}  // namespace brinco::text

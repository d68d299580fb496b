// The sections are the main file, a text, tokenizer_config.json and merges.txt. The main file is vocab.json if there
// are merges, tokenizer.json if it starts with a brace, and otherwise tokenizer.model.
#include "text/tokenizer/tokenizer.h"

#include "fuzz/fuzz.h"

namespace brinco::fuzz {
namespace {

void encode_and_decode(const Tokenizer& tokenizer, std::string_view text) {
  std::string decoded;
  for (const Token token : tokenizer.encode(text, true)) {
    check(token >= 0 && token < tokenizer.size(), "ids of the vocabulary");
    check(tokenizer.find(tokenizer.piece(token)).has_value(), "a piece that can be found");
    decoded += tokenizer.bytes(token);
  }
  tokenizer.encode(decoded.substr(0, 256), false);
}

void run(const std::vector<std::string_view>& input) {
  const Scratch scratch;
  const char* single = input[0].starts_with('{') ? "tokenizer.json" : "tokenizer.model";
  scratch.write(input.size() > 3 ? "vocab.json" : single, input[0]);
  if (input.size() > 2) scratch.write("tokenizer_config.json", input[2]);
  if (input.size() > 3) scratch.write("merges.txt", input[3]);
  attempt([&] {
    const auto tokenizer = Tokenizer::load(scratch.folder());
    if (input.size() > 1) attempt([&] { encode_and_decode(*tokenizer, input[1]); });
    encode_and_decode(*tokenizer, "<s> It's  ab\r\n12 e\u0301\uFB01 \u4F60\U0001F600</s>");
  });
}

}  // namespace
}  // namespace brinco::fuzz

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  brinco::fuzz::run(brinco::fuzz::sections(data, size));
  return 0;
}

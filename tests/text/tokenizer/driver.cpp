// Runs a tokenizer for the Python tests. Texts are written in hexadecimal, so that any bytes fit on a line. FOLDER may
// also be a GGUF file.
//
//   tokenizer_driver FOLDER encode|encode-special   for each line of input: the ids, a comma, their bytes joined
//   tokenizer_driver FOLDER vocabulary              for each id from -1 to size(): piece, bytes and find(piece)
#include <iostream>
#include <string>
#include <thread>
#include <vector>

#include "brinco/error.h"
#include "text/tokenizer/read_gguf.h"
#include "text/tokenizer/tokenizer.h"

namespace brinco {
namespace {

constexpr std::string_view kDigits = "0123456789abcdef";

std::string to_hex(std::string_view bytes) {
  std::string hex;
  for (const unsigned char byte : bytes) hex += {kDigits[byte >> 4], kDigits[byte & 15]};
  return hex;
}

std::string from_hex(std::string_view hex) {
  std::string bytes;
  for (std::size_t at = 0; at + 1 < hex.size(); at += 2) {
    bytes += static_cast<char>(kDigits.find(hex[at]) << 4 | kDigits.find(hex[at + 1]));
  }
  return bytes;
}

std::string answer(const Tokenizer& tokenizer, const std::string& line, bool add_special_tokens) {
  try {
    std::string ids, bytes;
    for (const Token token : tokenizer.encode(from_hex(line), add_special_tokens)) {
      ids += std::to_string(token) + ' ';
      bytes += tokenizer.bytes(token);
    }
    return ids + ',' + to_hex(bytes);
  } catch (const Error& error) {
    return std::string("!") + error.what();
  }
}

// Two threads share the tokenizer, so every comparison also tests that they can.
void encode_lines(const Tokenizer& tokenizer, bool add_special_tokens) {
  std::vector<std::string> lines;
  for (std::string line; std::getline(std::cin, line);) lines.push_back(line);
  const auto work = [&](std::size_t first) {
    for (std::size_t i = first; i < lines.size(); i += 2) lines[i] = answer(tokenizer, lines[i], add_special_tokens);
  };
  std::thread other(work, 1);
  work(0);
  other.join();
  for (const std::string& line : lines) std::cout << line << '\n';
}

void list_vocabulary(const Tokenizer& tokenizer) {
  for (Token token = -1; token <= tokenizer.size(); ++token) {
    const std::string_view piece = tokenizer.piece(token);
    std::cout << to_hex(piece) << ',' << to_hex(tokenizer.bytes(token)) << ',' << tokenizer.find(piece).value_or(-1)
              << '\n';
  }
}

}  // namespace
}  // namespace brinco

int main(int argc, char** argv) {
  if (argc != 3) return 2;
  std::ios::sync_with_stdio(false);
  try {
    namespace gguf = brinco::gguf;
    const auto tokenizer =
        gguf::has_magic(argv[1])
            ? brinco::text::read_gguf(gguf::read_header(gguf::Source::file(argv[1])).metadata).tokenizer
            : brinco::Tokenizer::load(argv[1]);
    const std::string_view mode = argv[2];
    if (mode == "vocabulary") {
      brinco::list_vocabulary(*tokenizer);
    } else {
      brinco::encode_lines(*tokenizer, mode == "encode-special");
    }
  } catch (const brinco::Error& error) {
    std::cerr << error.what() << '\n';
    return 1;
  }
}

#pragma once

#include <random>
#include <string>
#include <string_view>

namespace brinco::chat {

// `prefix` and 24 random letters and digits, as in OpenAI's ids.
inline std::string random_id(const char* prefix) {
  constexpr std::string_view kLetters = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
  std::random_device device;
  std::seed_seq seed{device(), device(), device(), device()};
  std::mt19937 random(seed);
  std::string id = prefix;
  for (int i = 0; i < 24; ++i) id += kLetters[random() % kLetters.size()];
  return id;
}

}  // namespace brinco::chat

#include "backend/coded_block.h"

namespace brinco {
namespace {

using gguf_bits::half_at;

std::uint32_t word_at(const std::uint8_t* at) { return half_at(at) | std::uint32_t{half_at(at + 2)} << 16; }

// Where only seven signs are stored, the eighth makes the number of negative weights even.
std::uint32_t eight_signs(std::uint32_t seven) { return seven | __builtin_parity(seven) << 7; }

void set_steps(int first, int second, CodedBlock& block) {
  block.steps[0] = first & 15;
  block.steps[1] = second & 15;
}

// The XXS types have a word with seven signs four times, and then the step.
void read_signs_and_step(std::uint32_t word, CodedBlock& block) {
  for (int i = 0; i < 4; ++i) block.signs |= eight_signs(word >> 7 * i & 127) << 8 * i;
  set_steps(word >> 28, word >> 28, block);
}

// In these, `at` is what follows a group's scale, and `b` is the block's number in the group.

// For each block, its indices and its word.
void read_iq2_xxs(const std::uint8_t* at, int b, CodedBlock& block) {
  for (int i = 0; i < 4; ++i) block.indices[i] = at[8 * b + i];
  read_signs_and_step(word_at(at + 8 * b + 4), block);
}

// For each run, its index and seven signs in 16 bits. Then the steps.
void read_iq2_xs(const std::uint8_t* at, int b, CodedBlock& block) {
  for (int i = 0; i < 4; ++i) {
    const std::uint16_t run = half_at(at + 8 * b + 2 * i);
    block.indices[i] = run & 511;
    block.signs |= eight_signs(run >> 9) << 8 * i;
  }
  set_steps(at[64 + b], at[64 + b] >> 4, block);
}

// The indices' low bytes, the signs, the indices' high bits, the steps.
void read_iq2_s(const std::uint8_t* at, int b, CodedBlock& block) {
  for (int i = 0; i < 4; ++i) block.indices[i] = at[4 * b + i] | (at[64 + b] >> 2 * i & 3) << 8;
  block.signs = word_at(at + 32 + 4 * b);
  set_steps(at[72 + b], at[72 + b] >> 4, block);
}

// The indices, then the words.
void read_iq3_xxs(const std::uint8_t* at, int b, CodedBlock& block) {
  for (int i = 0; i < 8; ++i) block.indices[i] = at[8 * b + i];
  read_signs_and_step(word_at(at + 64 + 4 * b), block);
}

// The indices' low bytes, their high bits, the signs, the steps.
void read_iq3_s(const std::uint8_t* at, int b, CodedBlock& block) {
  for (int i = 0; i < 8; ++i) block.indices[i] = at[8 * b + i] | (at[64 + b] >> i & 1) << 8;
  block.signs = word_at(at + 72 + 4 * b);
  const int step = at[104 + b / 2] >> b % 2 * 4;
  set_steps(step, step, block);
}

}  // namespace

CodedBlock read_codes(DType type, const std::byte* row, int number) {
  const std::size_t group_bytes = kStoredTypes[static_cast<int>(type)].bytes;
  const auto* group = reinterpret_cast<const std::uint8_t*>(row) + number / kGroupBlocks * group_bytes;
  const int b = number % kGroupBlocks;
  CodedBlock block{.scale = half_at(group)};
  switch (type) {
    case DType::kIQ2_XXS: read_iq2_xxs(group + 2, b, block); break;
    case DType::kIQ2_XS: read_iq2_xs(group + 2, b, block); break;
    case DType::kIQ2_S: read_iq2_s(group + 2, b, block); break;
    case DType::kIQ3_XXS: read_iq3_xxs(group + 2, b, block); break;
    default: read_iq3_s(group + 2, b, block);
  }
  return block;
}

StoredBlock decode_block(DType type, const CodedBlock& codes) {
  const CodeBook book = code_book(type);
  const std::uint16_t* entries = code_book_entries(type);
  const int digit_mask = (1 << book.digit_bits()) - 1;
  StoredBlock block{.scale = codes.scale};
  for (int half = 0; half < 2; ++half) block.steps[half] = static_cast<std::int8_t>(book.step(codes.steps[half]));
  for (int run = 0, i = 0; i < kBlock; ++run) {
    const int entry = entries[codes.indices[run]];
    for (int weight = 0; weight < book.run; ++weight, ++i) {
      const int magnitude = book.magnitudes[entry >> book.digit_place(weight) & digit_mask];
      block.levels[i] = kDecodedFormat.offset + ((codes.signs >> i & 1) != 0 ? -magnitude : magnitude);
    }
  }
  return block;
}

StoredBlock read_and_decode(DType type, const std::byte* row, int number) {
  return decode_block(type, read_codes(type, row, number));
}

}  // namespace brinco

#include "formats/gguf/model.h"

#include <utility>

#include "base/fail.h"
#include "formats/gguf/architectures.h"
#include "formats/gguf/file_names.h"
#include "formats/gguf/ollama.h"

namespace brinco::gguf {
namespace {

namespace fs = std::filesystem;

constexpr char kPartCount[] = "split.count";

// llama.cpp writes a count of 0 when it joins parts.
int part_count(const Metadata& metadata) {
  return metadata.number(kPartCount, 0) == 0 ? 1 : metadata.count(kPartCount, {}, kMaxParts);
}

void check_part_number(const Metadata& metadata, int index, int parts) {
  const double number = metadata.number("split.no", 0) + 1;
  if (number != index + 1 || part_count(metadata) != parts) {
    fail(metadata.origin, ": holds part ", number, " of ", part_count(metadata), ", but is named as part ", index + 1,
         " of ", parts, "; parts are named like NAME-00001-of-00002.gguf");
  }
}

// The converter copies the sampling settings from generation_config.json, but drops do_sample. Any setting other than
// the repetition penalty implies it.
ConfigValues read_generation(const Metadata& metadata) {
  ConfigValues generation{.origin = metadata.origin};
  for (const auto& [stored, name] :
       {std::pair("temp", "temperature"), std::pair("top_k", "top_k"), std::pair("top_p", "top_p"),
        std::pair("min_p", "min_p"), std::pair("penalty_repeat", "repetition_penalty")}) {
    const std::string key = cat("general.sampling.", stored);
    if (!metadata.has(key)) continue;
    generation.values[name] = metadata.values.at(key);
    generation.spellings[name] = key;
  }
  const std::size_t penalty_settings = generation.has("repetition_penalty") ? 1 : 0;
  const bool do_sample = generation.values.size() > penalty_settings;
  generation.values["do_sample"] = do_sample;
  return generation;
}

// `others` are the parts after the first.
Model open_parts(const Source& first, const std::vector<fs::path>& others, bool weights) {
  Header header = read_header(first);
  adapt_ollama_layout(header);
  Model model{.metadata = std::move(header.metadata)};
  const Metadata& metadata = model.metadata;
  const int parts = static_cast<int>(others.size()) + 1;
  check_part_number(metadata, 0, parts);
  model.config = read_sizes(metadata);
  model.generation = read_generation(metadata);
  if (!weights) return model;

  check_architecture(metadata);
  Tensors tensors;
  add_tensors(header.tensors, first, tensors);
  for (int i = 1; i < parts; ++i) {
    const Source source = Source::file(others[i - 1]);
    const Header part = read_header(source);
    check_part_number(part.metadata, i, parts);
    add_tensors(part.tensors, source, tensors);
  }
  const auto tensor_count = static_cast<double>(tensors.size());
  if (const char* key = "split.tensors.count"; parts > 1 && metadata.number(key, tensor_count) != tensor_count) {
    metadata.refuse(key, cat("is ", metadata.number(key), ", but the parts hold ", tensor_count, " tensors"));
  }
  model.tensors = translate(metadata, std::move(tensors), model.config);
  return model;
}

}  // namespace

Model open_model(const fs::path& first_part, bool weights) {
  const std::vector<std::string> names = part_names(first_part.string());
  return open_parts(Source::file(first_part), {names.begin() + 1, names.end()}, weights);
}

Model open_model(const Source& source, bool weights) { return open_parts(source, {}, weights); }

}  // namespace brinco::gguf

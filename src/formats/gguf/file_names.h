// What the names of GGUF files tell: which are parts of one model, and which model a tag such as Q4_K_M means.
#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

namespace brinco::gguf {

inline constexpr int kMaxParts = 512;

bool has_extension(std::string_view name);

// For any part's name, NAME-00002-of-00003.gguf say, the names of all in order. For another name, itself.
std::vector<std::string> part_names(const std::string& name);

// The first part of each model among `files`, which are paths with "/" between folders. Leaves out what is not GGUF,
// and the vision projectors and importance matrices that are published beside models.
std::vector<std::string> models_among(const std::vector<std::string>& files);

// The files in `folder` and down to `depth` folders below it, as models_among takes them. None if it cannot be read.
std::vector<std::string> files_in(const std::filesystem::path& folder, int depth);

// Those of `models` that `tag` names. It is a path or a file's name, or else whole words of one, in either case.
std::vector<std::string> matching(const std::vector<std::string>& models, const std::string& tag);

// The only match. Otherwise throws an error that starts with `origin` and lists the choices.
std::string choose(const std::vector<std::string>& models, const std::string& tag, const std::string& origin);

}  // namespace brinco::gguf

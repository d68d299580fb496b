#include "formats/gguf/file_names.h"

#include <algorithm>
#include <set>

#include "base/fail.h"
#include "base/strings.h"
#include "formats/names.h"

namespace brinco::gguf {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kExtension = ".gguf";
constexpr auto kNowhere = std::string_view::npos;

struct SplitName {
  std::string stem;  // without the part's numbers and the extension
  int parts = 0;     // 0 if the name has no such numbers
};

SplitName parse(const std::string& name) {
  if (!has_extension(name)) return {name};
  const std::string stem = name.substr(0, name.size() - kExtension.size());
  constexpr std::string_view kForm = "-00000-of-00000";
  const auto fits = [](char form, char c) { return form == '0' ? c >= '0' && c <= '9' : c == form; };
  if (stem.size() < kForm.size() || !std::equal(kForm.rbegin(), kForm.rend(), stem.rbegin(), fits)) return {stem};
  const int parts = std::stoi(stem.substr(stem.size() - 5));
  if (parts == 0 || parts > kMaxParts) return {stem};
  return {stem.substr(0, stem.size() - kForm.size()), parts};
}

std::string part_name(const std::string& name, const SplitName& split, int part) {
  if (split.parts == 0) return name;
  return std::string(name).replace(split.stem.size() + 1, 5, std::to_string(100000 + part).substr(1));
}

std::string first_part(const std::string& name) { return part_name(name, parse(name), 1); }

std::string_view base_name(std::string_view path) { return path.substr(path.rfind('/') + 1); }

// An underscore may start a tag but not end one, or Q4_K would name Q4_K_M and Q4_K_S.
bool has_words(std::string_view text, std::string_view words) {
  for (std::size_t at = text.find(words); at != kNowhere; at = text.find(words, at + 1)) {
    const std::size_t end = at + words.size();
    const bool starts = at == 0 || std::string_view("-._/").find(text[at - 1]) != kNowhere;
    if (starts && (end == text.size() || std::string_view("-./").find(text[end]) != kNowhere)) return true;
  }
  return false;
}

// Such as q4_k_m or iq4_xs.
bool names_a_type(std::string_view name) {
  for (std::size_t at = 0; at + 2 < name.size(); ++at) {
    if (name[at] == 'q' && name[at + 1] >= '1' && name[at + 1] <= '8' && name[at + 2] == '_') return true;
  }
  return false;
}

std::string listed(const std::vector<std::string>& names) {
  constexpr std::size_t kMost = 60;
  std::string text;
  for (std::size_t i = 0; i < std::min(names.size(), kMost); ++i) text += (i > 0 ? ", " : "") + excerpt(names[i]);
  return names.size() > kMost ? cat(text, " and ", names.size() - kMost, " more") : text;
}

}  // namespace

bool has_extension(std::string_view name) {
  return name.size() >= kExtension.size() && lower_case(name.substr(name.size() - kExtension.size())) == kExtension;
}

std::vector<std::string> part_names(const std::string& name) {
  const SplitName split = parse(name);
  std::vector<std::string> names;
  for (int part = 1; part <= std::max(split.parts, 1); ++part) names.push_back(part_name(name, split, part));
  return names;
}

std::vector<std::string> models_among(const std::vector<std::string>& files) {
  std::set<std::string> models;
  for (const std::string& file : files) {
    const std::string name = lower_case(base_name(file));
    // A leading dot marks the resource forks that macOS leaves on foreign drives.
    if (!has_extension(name) || name.starts_with('.') || name.find("mmproj") != kNowhere) continue;
    if (name.find("imatrix") != kNowhere && !names_a_type(name)) continue;  // Models are named after the method too.
    models.insert(first_part(file));
  }
  return {models.begin(), models.end()};
}

std::vector<std::string> files_in(const fs::path& folder, int depth) {
  std::vector<std::string> files;
  std::error_code error;
  for (fs::directory_iterator at(folder, error), end; !error && at != end; at.increment(error)) {
    const std::string name = at->path().filename().string();
    if (std::error_code unknown; !at->is_directory(unknown)) {
      files.push_back(name);
    } else if (depth > 0 && !name.starts_with('.')) {
      for (const std::string& inner : files_in(at->path(), depth - 1)) files.push_back(cat(name, "/", inner));
    }
  }
  return files;
}

std::vector<std::string> matching(const std::vector<std::string>& models, const std::string& tag) {
  const std::string file = first_part(tag);
  if (std::find(models.begin(), models.end(), file) != models.end()) return {file};
  std::vector<std::string> found;
  std::set<std::string> whole;
  for (const std::string& model : models) {
    const SplitName split = parse(model);
    const bool named = has_extension(tag) ? lower_case(base_name(model)) == lower_case(file)
                                          : tag.empty() || has_words(lower_case(split.stem), lower_case(tag));
    if (named) found.push_back(model);
    if (named && split.parts == 0) whole.insert(split.stem);
  }
  // Some publish the same model both whole and in parts.
  std::erase_if(found, [&](const std::string& model) {
    const SplitName split = parse(model);
    return split.parts > 0 && whole.contains(split.stem);
  });
  return found;
}

std::string choose(const std::vector<std::string>& models, const std::string& tag, const std::string& origin) {
  if (models.empty()) fail(origin, ": holds no GGUF model");
  const std::vector<std::string> found = matching(models, tag);
  if (found.size() == 1) return found[0];
  if (found.empty()) fail(origin, ": no GGUF file matches ", excerpt(tag), "; there are: ", listed(models));
  if (tag.empty()) fail(origin, ": holds several GGUF models; add a colon and one of: ", listed(found));
  fail(origin, ": ", excerpt(tag), " matches several files; name one of: ", listed(found));
}

}  // namespace brinco::gguf

#include "formats/hub.h"

#include <cstdlib>

#include "base/fail.h"
#include "base/file.h"
#include "formats/names.h"

namespace brinco {

namespace fs = std::filesystem;

fs::path locate_model(const std::string& name, ModelFiles, const DownloadProgress&) {
  std::error_code absent;
  if (fs::is_directory(name, absent)) return name;
  const std::size_t slash = name.find('/');
  const char* home = std::getenv("HOME");
  if (home != nullptr && slash != std::string::npos) {
    const fs::path repo = fs::path(home) / ".cache/huggingface/hub" /
                          cat("models--", name.substr(0, slash), "--", name.substr(slash + 1));
    if (fs::exists(repo / "refs/main", absent)) return repo / "snapshots" / read_file(repo / "refs/main", 64);
  }
  fail(printable(name), ": neither a folder nor a model in the Hugging Face cache");
}

fs::path pull_model(const std::string& name, const DownloadProgress& progress) {
  return locate_model(name, ModelFiles::kAll, progress);
}

}  // namespace brinco

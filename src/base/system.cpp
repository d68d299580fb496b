#include "base/system.h"

#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <optional>
#include <set>
#include <thread>
#include <utility>
#include <vector>

#include "base/fail.h"

namespace brinco {
namespace {

namespace fs = std::filesystem;

// What follows `key` on the first line that starts with it.
std::string field(const fs::path& file, const std::string& key) {
  std::ifstream in(file);
  for (std::string line; std::getline(in, line);) {
    if (line.starts_with(key)) return line.substr(key.size());
  }
  return {};
}

std::optional<double> number(const fs::path& file, const std::string& key = "") {
  double value = 0;
  if (std::istringstream(field(file, key)) >> value) return value;
  return std::nullopt;
}

// Our cgroup and its ancestors, whose limits all apply: version 2, then version 1's `controller`.
std::vector<fs::path> cgroups(const std::string& controller) {
  std::vector<fs::path> folders;
  std::ifstream in("/proc/self/cgroup");
  for (std::string line; std::getline(in, line);) {
    const std::size_t first = line.find(':');
    const std::size_t second = line.find(':', first + 1);
    if (second == std::string::npos) continue;
    const std::string names = "," + line.substr(first + 1, second - first - 1) + ",";
    if (names != ",," && names.find("," + controller + ",") == std::string::npos) continue;
    fs::path folder = names == ",," ? "/sys/fs/cgroup" : "/sys/fs/cgroup/" + controller;
    folders.push_back(folder);
    for (const fs::path& part : fs::path(line.substr(second + 1)).relative_path()) folders.push_back(folder /= part);
  }
  return folders;
}

}  // namespace

Memory::Memory(std::size_t bytes, Pages pages) : size_(bytes) {
  const std::size_t alignment = pages == Pages::kHuge ? std::size_t{2} << 20 : 4096;
  mapped_ = (bytes / alignment + 2) * alignment;
  mapping_ = ::mmap(nullptr, mapped_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping_ == MAP_FAILED) fail("out of memory: cannot reserve ", bytes >> 20, " MiB");
  ::madvise(mapping_, mapped_, pages == Pages::kHuge ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
  data_ = static_cast<std::byte*>(mapping_) + (-reinterpret_cast<std::uintptr_t>(mapping_) & (alignment - 1));
}

Memory::Memory(Memory&& other) noexcept { *this = std::move(other); }

Memory& Memory::operator=(Memory&& other) noexcept {
  std::swap(mapping_, other.mapping_);
  std::swap(mapped_, other.mapped_);
  std::swap(data_, other.data_);
  std::swap(size_, other.size_);
  return *this;
}

Memory::~Memory() {
  if (mapping_ != nullptr) ::munmap(mapping_, mapped_);
}

int usable_cores() {
  // Hyperthreads share their core's vector units and memory queue, so each core counts once.
  std::set<std::string> cores;
  cpu_set_t mask;
  if (::sched_getaffinity(0, sizeof mask, &mask) == 0) {
    for (int cpu = 0; cpu < CPU_SETSIZE; ++cpu) {
      if (!CPU_ISSET(cpu, &mask)) continue;
      const std::string siblings = field(cat("/sys/devices/system/cpu/cpu", cpu, "/topology/thread_siblings_list"), "");
      cores.insert(siblings.empty() ? cat(cpu) : siblings);
    }
  }
  auto count = static_cast<double>(cores.empty() ? std::thread::hardware_concurrency() : cores.size());
  for (const fs::path& group : cgroups("cpu")) {
    double quota = number(group / "cpu.cfs_quota_us").value_or(0);
    double period = number(group / "cpu.cfs_period_us").value_or(0);
    if (period == 0) std::istringstream(field(group / "cpu.max", "")) >> quota >> period;
    if (quota > 0 && period > 0) count = std::min(count, std::round(quota / period));
  }
  return std::max(1, static_cast<int>(count));
}

std::size_t available_memory() {
  double bytes = number("/proc/meminfo", "MemAvailable:").value_or(0x1p40) * 1024;
  for (const fs::path& group : cgroups("memory")) {
    // File pages give way under pressure, so only anonymous memory counts as taken.
    if (const auto limit = number(group / "memory.max")) {
      bytes = std::min(bytes, *limit - number(group / "memory.stat", "anon ").value_or(0));
    }
    if (const auto limit = number(group / "memory.limit_in_bytes")) {
      bytes = std::min(bytes, *limit - number(group / "memory.stat", "total_rss ").value_or(0));
    }
  }
  return static_cast<std::size_t>(std::max(bytes, 0.0));
}

std::size_t peak_resident_memory() {
  return static_cast<std::size_t>(number("/proc/self/status", "VmHWM:").value_or(0) * 1024);
}

std::string processor_name() {
  const std::string name = field("/proc/cpuinfo", "model name\t: ");
  return name.empty() ? "unknown processor" : name;
}

bool has_arm_dot_product() {
#ifdef __aarch64__
  return (::getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

std::string environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

}  // namespace brinco

// The environment variables of huggingface_hub, read the way that it reads them.
#pragma once

#include <filesystem>
#include <string>

namespace brinco::hub {

std::filesystem::path cache_folder();

bool offline();

struct Connection {
  std::string endpoint;  // without a final slash
  std::string token;     // empty for none
  std::string ca_file;   // empty for the system's certificates
  std::string ca_folder;
  long answer_seconds = 0;  // for the whole of a HEAD request
  long stall_seconds = 0;   // for a download that brings nothing
};

Connection connection_settings();

}  // namespace brinco::hub

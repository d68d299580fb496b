// Renders templates for tests/python/test_template.py: one JSON request a line in, one JSON answer a line out.
//
// A request has "source" or "folder", and "variables" or "messages". The answer has "text", "error" with "stage", or
// "absent". With "threads", that many render at once and "text" is a list. "raw_bytes" are added to the last message.
#include <future>
#include <iostream>
#include <nlohmann/json.hpp>

#include "brinco/error.h"
#include "text/template/chat_template.h"

namespace {

using brinco::ChatTemplate;
using Json = nlohmann::ordered_json;

std::string render(const ChatTemplate& chat, const Json& request) {
  if (request.contains("variables")) return chat.render(request["variables"]);
  std::vector<brinco::Message> messages;
  for (const Json& message : request.at("messages")) {
    messages.push_back({message.at("role").get<std::string>(), message.at("content").get<std::string>()});
  }
  for (const Json& byte : request.value("raw_bytes", Json::array())) {
    messages.back().content += static_cast<char>(byte.get<int>());
  }
  return chat.render(brinco::Chat{messages});
}

Json answer(const Json& request) {
  const char* stage = "load";
  try {
    const std::optional<ChatTemplate> loaded = request.contains("folder")
                                                   ? ChatTemplate::load(request["folder"].get<std::string>())
                                                   : ChatTemplate(request.at("source").get<std::string>(), "source");
    if (!loaded) return {{"absent", true}};
    const ChatTemplate& chat = *loaded;
    stage = "render";
    if (!request.contains("threads")) return {{"text", render(chat, request)}};
    std::vector<std::future<std::string>> renders(request["threads"].get<std::size_t>());
    for (auto& each : renders) each = std::async(std::launch::async, [&] { return render(chat, request); });
    Json texts = Json::array();
    for (auto& each : renders) texts.push_back(each.get());
    return {{"text", texts}};
  } catch (const brinco::Error& error) {
    return {{"error", error.what()}, {"stage", stage}};
  }
}

}  // namespace

int main() try {
  for (std::string line; std::getline(std::cin, line);) std::cout << answer(Json::parse(line)) << '\n' << std::flush;
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}

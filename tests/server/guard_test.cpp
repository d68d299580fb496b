// Cases that the tests of the running server cannot reach, because they connect over loopback.
#include "server/guard.h"

#include <gtest/gtest.h>

namespace brinco::server {
namespace {

int status(const Guard& guard, const Headers& headers) {
  const std::optional<Refusal> refusal = guard.check_site({.method = "POST", .target = "/", .headers = headers});
  return refusal ? refusal->status : 200;
}

TEST(Guard, TakesAnyAddressOnlyWhenOthersCanConnect) {
  const Guard exposed({}, true);
  const Guard local({}, false);
  for (const std::string host : {"192.0.2.1", "192.0.2.1:8080", "[2001:DB8::1]:8080"}) {
    EXPECT_EQ(status(exposed, {{"host", host}, {"origin", "http://" + host}}), 200) << host;
    EXPECT_EQ(status(local, {{"host", host}}), 403) << host;
  }
}

TEST(Guard, StillRefusesForeignNamesAndPagesWhenOthersCanConnect) {
  const Guard exposed({}, true);
  EXPECT_EQ(status(exposed, {{"host", machine_name()}}), 200);
  for (const std::string& host : {std::string("192.0.2.1.evil.example"), machine_name() + ".evil.example"}) {
    EXPECT_EQ(status(exposed, {{"host", host}, {"origin", "http://" + host}}), 403) << host;
  }
  for (const char* origin : {"http://192.0.2.2:8080", "http://192.0.2.1", "http://localhost:8080"}) {
    EXPECT_EQ(status(exposed, {{"host", "192.0.2.1:8080"}, {"origin", origin}}), 403) << origin;
  }
}

}  // namespace
}  // namespace brinco::server

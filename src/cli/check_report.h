// What `brinco check` prints.
#pragma once

#include <optional>
#include <string>

#include "check/report.h"

namespace brinco::cli {

struct CheckedModel {
  std::string name;
  std::string format;
  std::string kv_format;
};

struct CheckSetup {
  std::string version;
  std::string processor;
  CheckedModel model;
  std::optional<CheckedModel> draft;
};

// The first difference, or else the first other reason that the check did not pass. Empty if it passed.
std::string check_fault(const check::Report& report);

void print_check_table(const check::Report& report, const CheckSetup& setup);
void print_check_json(const check::Report& report, const CheckSetup& setup);

}  // namespace brinco::cli

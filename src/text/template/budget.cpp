#include "text/template/budget.h"

#include "base/fail.h"

namespace brinco::jinja {
namespace {

thread_local Budget* current = nullptr;

}  // namespace

Budget::Budget() { current = this; }

Budget::~Budget() { current = nullptr; }

Reservation::Reservation() : budget_(current) {}

Reservation::~Reservation() {
  if (budget_) budget_->live_bytes_ -= bytes_;
}

void Reservation::add(std::size_t bytes) {
  if (!budget_) return;
  bytes_ += bytes;
  budget_->live_bytes_ += bytes;
  if (budget_->live_bytes_ > kMaxLiveBytes) fail("the template holds more than ", kMaxLiveBytes >> 20, " MiB");
}

void spend(std::size_t steps) {
  if (!current) return;
  current->steps_ += steps;
  if (current->steps_ > kMaxSteps) fail("the template takes more than ", kMaxSteps, " steps");
}

void check_string_size(std::size_t bytes) {
  if (bytes > kMaxStringBytes) fail("text longer than ", kMaxStringBytes >> 20, " MiB");
}

void check_item_count(std::size_t items) {
  if (items > kMaxItems) fail("a list of more than ", kMaxItems, " items");
}

Nesting::Nesting(int& depth, int limit) : depth_(depth) {
  if (depth_ >= limit) fail("nested deeper than ", limit, " levels");
  ++depth_;
}

}  // namespace brinco::jinja

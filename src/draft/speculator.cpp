#include "draft/speculator.h"

#include <algorithm>
#include <array>
#include <bit>
#include <exception>
#include <utility>

#include "base/fail.h"
#include "draft/schema_drafter.h"

namespace brinco {
namespace {

// Free drafters are asked about every node at least this likely, whoever guessed it.
constexpr float kWorthAsking = 0.08F;

// A step is charged for at most this many rows of catching up. More is an investment, which the budget judges.
constexpr int kChargedRows = 6;

}  // namespace

// Every call of a drafter goes through here. One that throws is not asked about these drafts again.
template <typename Call>
void Speculator::call(int drafter, std::span<Draft* const> drafts, const Call& call) {
  try {
    call(*drafters_[drafter]);
  } catch (const std::exception& error) {
    for (Draft* draft : drafts) {
      draft->drafters &= ~(1U << drafter);
      draft->fallback = cat("the ", drafters_[drafter]->name(), " drafter failed: ", error.what());
    }
  }
}

Speculator::Speculator(const CostModel& target_costs, const Clock& clock) : clock_(clock), controller_(target_costs) {}

void Speculator::add(std::unique_ptr<Drafter> drafter, const std::optional<CostModel>& costs, bool copy) {
  if (size() == kMaxDrafters) fail("at most ", kMaxDrafters, " drafters can work together");
  drafters_.push_back(std::move(drafter));
  controller_.add_drafter(costs, copy);
}

int Speculator::find(std::string_view name) const {
  for (int d = 0; d < size(); ++d) {
    if (drafters_[d]->name() == name) return d;
  }
  return -1;
}

std::uint8_t Speculator::allowed(const Speculation& speculation) const {
  unsigned drafters = speculation.drafters.empty() ? (1U << size()) - 1 : 0;
  for (const std::string& name : speculation.drafters) {
    const int drafter = find(name);
    if (drafter >= 0) {
      drafters |= 1U << drafter;
    } else if (name == "model") {
      throw InvalidArgument("drafters", "\"model\" needs a draft model");
    } else {
      std::string custom;
      for (const auto& one : drafters_) custom += one->custom_bit() != 0 ? cat(one->name(), ", ") : "";
      throw InvalidArgument("drafters",
                            cat("\"", name, "\" is not a drafter; ", custom, "model, lookup and schema are"));
    }
  }
  return speculation.enabled ? drafters : 0;
}

void Speculator::propose(std::span<Draft* const> drafts, const PassLoad& base, int spare_rows, bool queue) {
  chains_.clear();
  automatic_.clear();
  for (Draft* draft : drafts) {
    draft->tree.reset();
    draft->waiting = false;
    (draft->chain > 0 ? chains_ : automatic_).push_back(draft);
  }
  for (int d = 0; d < size(); ++d) propose_chains(d);
  if (automatic_.empty()) return;
  controller_.start_round(automatic_, base, spare_rows, queue);
  propose_free();
  for (int d = 0; d < size(); ++d) {
    if (controller_.costly(d)) propose_costly(d);
  }
  controller_.choose_guesses();
}

Drafter::Backlog Speculator::backlog(Draft& draft, int drafter) {
  Drafter::Backlog backlog;
  call(drafter, std::array{&draft}, [&](Drafter& one) { backlog = one.backlog(draft); });
  return backlog;
}

bool Speculator::read(Draft& draft, int drafter, int window) {
  bool ready = false;
  call(drafter, std::array{&draft}, [&](Drafter& one) { ready = one.read(draft, window); });
  return ready;
}

void Speculator::ask(std::span<Draft* const> drafts, int drafter) {
  call(drafter, drafts, [&](Drafter& one) { one.propose(drafts, drafter); });
  for (Draft* draft : drafts) {
    for (const int node : draft->frontier) draft->tree.mark_asked(node, drafter);
    strike_illegal_votes(*draft, drafter);
  }
}

void Speculator::propose_chains(int drafter) {
  asked_.clear();
  for (Draft* draft : chains_) {
    if (std::countr_zero(draft->drafters) != drafter || draft->max_depth == 0 || draft->tree.size() > 1) continue;
    draft->frontier.assign(1, TokenTree::kRoot);
    for (std::vector<TokenChance>& proposal : draft->proposals) proposal.clear();
    if (read(*draft, drafter, Drafter::kWhole)) {
      asked_.push_back(draft);
    } else {
      draft->waiting = draft->rejection;
      draft->cramped_rounds += draft->waiting ? 0 : 1;
    }
  }
  while (!asked_.empty()) {
    ask(asked_, drafter);
    // Each chain follows the drafter's favourites as far as they go, and is done if it has no end left to ask about.
    std::erase_if(asked_, [&](Draft* draft) {
      TokenTree& tree = draft->tree;
      int& end = draft->frontier[0];
      for (; end != TokenTree::kRoot; end = tree[end].parent) tree[end].kept = false;  // it may have changed its mind
      while (tree[end].depth < draft->max_depth && tree.favourite(end, drafter) != TokenTree::kNone) {
        end = tree.favourite(end, drafter);
        tree[end].kept = true;
      }
      return tree[end].depth == draft->max_depth || tree[end].was_asked(drafter) || !draft->may_use(drafter);
    });
  }
}

void Speculator::propose_free() {
  for (int d = 0; d < size(); ++d) {
    if (controller_.costly(d)) continue;
    for (Draft* draft : automatic_) {
      // A second turn goes on from the ends of the first, as when text repeats with a short period.
      for (int turn = 0; turn < 2 && draft->may_use(d); ++turn) {
        draft->frontier.clear();
        for (int node = 0; node < draft->tree.size(); ++node) {
          const TokenTree::Node& guess = draft->tree[node];
          if (!guess.was_asked(d) && guess.depth < draft->max_depth && guess.chance >= kWorthAsking) {
            draft->frontier.push_back(node);
          }
        }
        if (draft->frontier.empty()) break;
        ask({&draft, 1}, d);
        controller_.score(*draft);
      }
    }
  }
}

// Fills eligible_ and asked_ for a costly drafter's first step, and lets it catch up. Returns that step's rows of
// catching up. Nothing is read for a draft that has no use for the step.
int Speculator::prepare(int drafter) {
  eligible_.clear();
  windows_.clear();
  int unread = 0;
  for (Draft* draft : automatic_) {
    if (!draft->may_use(drafter)) continue;
    const Drafter::Backlog behind = backlog(*draft, drafter);
    const std::optional<int> window = controller_.choose_window(*draft, drafter, behind);
    if (!window || !draft->may_use(drafter)) continue;
    eligible_.push_back(draft);
    windows_.push_back(*window);
    unread += std::clamp(behind.next - 1, 0, kChargedRows);
  }
  if (!controller_.choose_frontier(eligible_, drafter, unread)) eligible_.clear();

  unread = 0;
  std::size_t kept = 0;
  for (std::size_t i = 0; i < eligible_.size(); ++i) {
    Draft& draft = *eligible_[i];
    if (draft.frontier.empty()) continue;
    const int read_before = draft.prompt_tokens_read;
    const double start = clock_.now();
    const bool ready = read(draft, drafter, windows_[i]);
    controller_.learn_reading(draft, drafter, draft.prompt_tokens_read - read_before, clock_.now() - start);
    ++(ready ? draft.costly_rounds : draft.cramped_rounds);
    if (!ready) continue;
    eligible_[kept++] = &draft;
    unread += std::max(0, backlog(draft, drafter).next - 1);
  }
  eligible_.resize(kept);
  return unread;
}

void Speculator::propose_costly(int drafter) {
  int unread = prepare(drafter);
  while (!eligible_.empty()) {
    asked_.clear();
    PassLoad load{.rows = std::exchange(unread, 0)};
    for (Draft* draft : eligible_) {
      if (draft->frontier.empty()) continue;
      asked_.push_back(draft);
      load.add(static_cast<int>(draft->frontier.size()), draft->size());
    }
    const double start = clock_.now();
    ask(asked_, drafter);
    controller_.learn_step(asked_, drafter, load, clock_.now() - start);
    for (Draft* draft : asked_) controller_.score(*draft);
    propose_free();
    std::erase_if(eligible_, [&](const Draft* draft) { return !draft->may_use(drafter); });
    if (!controller_.choose_frontier(eligible_, drafter, 0)) break;
  }
}

void Speculator::observe(Draft& draft, std::span<const Token> emitted) {
  for (int d = 0; d < size(); ++d) {
    if (draft.may_use(d)) call(d, std::array{&draft}, [&](Drafter& one) { one.observe(draft, emitted); });
  }
  if (draft.chain == 0) controller_.learn_outcome(draft, emitted);
}

void Speculator::end_round() {
  if (!automatic_.empty()) controller_.end_round();
}

void Speculator::release(const Draft& draft) {
  for (int d = 0; d < size(); ++d) call(d, {}, [&](Drafter& one) { one.release(draft); });
}

void Speculator::forget() {
  for (int d = 0; d < size(); ++d) call(d, {}, [](Drafter& one) { one.forget(); });
}

}  // namespace brinco

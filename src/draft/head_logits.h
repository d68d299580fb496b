// A head's logits. The output matrix would be most of a step, so each row takes only the part that it is likely to
// need.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "draft/candidates.h"
#include "head/head.h"

namespace brinco {

// Which runs of the output matrix a request needs beyond the common ones. That depends on its tokens alone.
class RequestRuns {
 public:
  RequestRuns(int common_rows, int rows);

  // Appends the runs that hold its latest rare tokens, ascending. If those have lately missed too much of the text, as
  // they do in other scripts, it appends all the runs.
  void append(std::span<const Token> tokens, std::vector<int>& runs);

 private:
  int first_run_;
  std::vector<bool> seen_;
};

class HeadLogits {
 public:
  // One row. Its columns are the common rows of the output matrix, and then `runs`.
  class Row final : public DraftLogits {
   public:
    Row(const HeadLogits& owner, Rows logits, std::span<const int> runs)
        : owner_(owner), logits_(logits), runs_(runs) {}

    std::span<Candidate> top_k(std::span<Candidate> best) const override {
      return owner_.backend_.top_k(logits_, 0, best);
    }
    std::span<const float> all() const override { return owner_.backend_.read(logits_, 0); }
    Token token(int column) const override;

   private:
    friend class HeadLogits;

    const HeadLogits& owner_;
    Rows logits_;
    std::span<const int> runs_;
  };

  // `common_tokens` is as in HeadOutput::common_rows, and a multiple of kOutputRun.
  HeadLogits(Backend& backend, const Head& head, int max_rows, int common_tokens);

  // `requests` has an entry for each state. What the other calls return is valid until the next call of this.
  void compute(const ForwardPass& pass, Rows states, std::span<const RequestView* const> requests);

  Row row(int number) const;

  // For a head with HeadBlock::rank: `base` with the correction of a Head::transition(). Valid until the next call.
  Row corrected(const Row& base, Rows transition);

 private:
  struct RunRange {
    std::size_t first;
    std::size_t count;
  };

  void append_clusters(Rows scores, int row);
  void multiply_runs(const Matrix& matrix, std::span<const int> runs, Rows x, Rows out, Write write);
  void keep_candidates(const Row& base, Rows transition);
  int columns(std::span<const int> runs) const;

  Backend& backend_;
  const Head& head_;
  int common_rows_;
  std::vector<int> common_runs_;
  RequestRuns request_runs_;
  std::vector<int> runs_;
  std::vector<RunRange> runs_of_row_;
  std::vector<Candidate> best_;
  Rows logits_;
  std::unique_ptr<Buffer> corrected_;
  std::unique_ptr<Buffer> successor_;
  std::vector<float> on_host_;
  std::vector<float> transition_on_host_;
};

}  // namespace brinco

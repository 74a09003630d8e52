#pragma once

#include <algorithm>
#include <array>
#include <cstdint>

#include "data/batching.h"
#include "proto/job.pb.h"

namespace oarlock::data {

// What happens after each step. Every role works it out alike from the job, so none has to ask.
class Timetable {
 public:
  Timetable(const proto::Job& job, int64_t rows, int parts = 1)
      : batching_{rows, job.train().batch_size(), parts},
        last_step_(job.train().has_steps() ? job.train().steps()
                                           : job.train().epochs() * batching_.steps_per_epoch()),
        eval_every_(job.train().eval_every() > 0 ? job.train().eval_every()
                                                 : batching_.steps_per_epoch()),
        save_periods_{job.checkpoint().every_steps(), job.checkpoint().keep_every_steps(),
                      job.checkpoint().keep_best().empty() ? 0 : eval_every_} {}

  const Batching& batching() const { return batching_; }
  int64_t last_step() const { return last_step_; }

  bool EndsAt(int64_t step) const { return step >= last_step_; }
  bool EvaluatesAt(int64_t step) const {
    return EndsAt(step) || (step > 0 && step % eval_every_ == 0);
  }
  // Whether a save falls due after any step in (after, upto].
  bool SavesWithin(int64_t after, int64_t upto) const {
    return EndsAt(upto) || std::ranges::any_of(save_periods_, [&](int64_t period) {
             return period > 0 && upto / period > after / period;
           });
  }

 private:
  Batching batching_;
  int64_t last_step_;
  int64_t eval_every_;
  // What is to be kept must first be saved.
  std::array<int64_t, 3> save_periods_;
};

}  // namespace oarlock::data

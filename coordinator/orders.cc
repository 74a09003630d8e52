#include "coordinator/orders.h"

#include <algorithm>

#include "base/random.h"

namespace oarlock::coordinator {

uint64_t Fingerprint(const Run& run, const proto::Placement& placement) {
  const std::string all =
      run.job.SerializeAsString() + run.data.SerializeAsString() + placement.SerializeAsString();
  return StreamKey(0, all) | 1;
}

std::vector<proto::Load> MakeLoads(const Run& run, const proto::Placement& placement,
                                   const std::vector<Member>& pservers,
                                   const std::optional<Agreement>& agreement,
                                   const std::string& host) {
  proto::Load load;
  if (agreement) {
    load.set_step(agreement->step);
    *load.mutable_catch_up() = agreement->catch_up;
  } else if (run.checkpoint) {
    load.set_step(run.checkpoint->step);
    load.set_source(run.checkpoint->path);
    for (const proto::Variable& variable : run.variables) {
      proto::Origin& origin = *load.add_origins();
      origin.set_tensor(variable.name());
      origin.set_slots(true);
    }
  } else {
    load.set_source(run.start.path);
    load.mutable_origins()->Assign(run.start.origins.begin(), run.start.origins.end());
  }
  if (!agreement) *load.mutable_placement() = placement;

  const data::Timetable timetable = run.timetable();
  load.set_fingerprint(Fingerprint(run, placement));
  load.set_micro_batches(run.record.arithmetic().micro_batches());
  load.set_seed(run.job.seed());
  load.set_total_steps(timetable.last_step());
  load.set_clipping(run.job.optimizer().clip_norm() > 0);
  load.set_saves_midway(!timetable.EndsAt(load.step() + 1) &&
                        (run.job.checkpoint().every_seconds() > 0 ||
                         timetable.SavesWithin(load.step(), timetable.last_step() - 1)));
  load.set_output_folder(run.folder);
  load.set_witness_file(RecordPath(run.folder));
  load.set_witness_text(RecordText(run.record));
  load.set_host(host);

  std::vector<proto::Load> loads(pservers.size(), load);
  for (size_t index = 0; index < pservers.size(); ++index) {
    loads[index].set_index(static_cast<int>(index));
    loads[index].set_threads(ShareOfCpus(pservers[index], pservers));
  }
  return loads;
}

std::vector<proto::Assign> MakeAssigns(const Run& run, const proto::Placement& placement,
                                       const std::vector<Member>& pservers, int trainers,
                                       int64_t step, bool evaluate_first) {
  proto::Assign assign;
  *assign.mutable_job() = run.job;
  *assign.mutable_data() = run.data;
  *assign.mutable_placement() = placement;
  *assign.mutable_arithmetic() = run.record.arithmetic();
  for (const Member& pserver : pservers) assign.add_pservers(pserver.join.address());
  assign.set_step(step);
  assign.set_evaluate_first(evaluate_first);

  std::vector<proto::Assign> assigns(trainers, assign);
  const int parts = assign.arithmetic().micro_batches();
  const int working = std::min(trainers, parts);
  for (int index = 0; index < working; ++index) {
    assigns[index].set_first_part(parts * index / working);
    assigns[index].set_end_part(parts * (index + 1) / working);
  }
  return assigns;
}

}  // namespace oarlock::coordinator

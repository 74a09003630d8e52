#include "coordinator/roster.h"

#include <algorithm>
#include <limits>

namespace oarlock::coordinator {

std::string Member::Name() const {
  return is_trainer()
             ? fmt::format("the trainer with process id {} on {}", join.process_id(), join.host())
             : fmt::format("the pserver at {}", join.address());
}

const Member* Roster::Find(rpc::LinkId link) const {
  const auto found = std::ranges::find(members_, link, &Member::link);
  return found == members_.end() ? nullptr : &*found;
}

void Roster::Remove(rpc::LinkId link) {
  std::erase_if(members_, [&](const Member& member) { return member.link == link; });
}

std::vector<Member> Roster::OfRole(proto::Join::Role role) const {
  std::vector<Member> found;
  std::ranges::copy_if(members_, std::back_inserter(found),
                       [&](const Member& member) { return member.join.role() == role; });
  return found;
}

int ShareOfCpus(const Member& member, const std::vector<Member>& peers) {
  const auto neighbours = std::ranges::count_if(
      peers, [&](const Member& peer) { return peer.join.host() == member.join.host(); });
  return std::max<int>(1, member.join.cpus() / neighbours);
}

proto::Arithmetic ChooseArithmetic(const proto::Job& job, proto::Arithmetic recorded,
                                   std::vector<Member> trainers) {
  proto::Arithmetic chosen = std::move(recorded);
  if (job.train().micro_batches() > 0) chosen.set_micro_batches(job.train().micro_batches());
  if (chosen.micro_batches() == 0) chosen.set_micro_batches(static_cast<int>(trainers.size()));
  trainers.resize(std::min<size_t>(trainers.size(), chosen.micro_batches()));

  if (job.train().threads() > 0) chosen.set_threads(job.train().threads());
  if (chosen.threads() == 0) {
    chosen.set_threads(std::numeric_limits<int>::max());
    for (const Member& trainer : trainers) {
      chosen.set_threads(std::min(chosen.threads(), ShareOfCpus(trainer, trainers)));
    }
  }
  if (chosen.device().empty()) {
    chosen.set_device(trainers[0].join.device());
    chosen.set_instruction_set(trainers[0].join.instruction_set());
    chosen.set_build(trainers[0].join.build());
  }
  return chosen;
}

std::string DescribeDeparture(const proto::Arithmetic& recorded, const proto::Arithmetic& chosen,
                              const Member& trainer) {
  const auto text = [](const proto::Arithmetic& counts, const auto& machine) {
    return fmt::format("{} micro-batches of {} threads on {} ({}) with Oarlock {}",
                       counts.micro_batches(), counts.threads(), machine.device(),
                       machine.instruction_set(), machine.build());
  };
  const std::string before = text(recorded, recorded);
  const std::string now = text(chosen, trainer.join);
  return before == now ? "" : fmt::format("it began as {}, and goes on as {}", before, now);
}

}  // namespace oarlock::coordinator

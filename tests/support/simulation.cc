#include "tests/support/simulation.h"

#include <algorithm>

#include "coordinator/coordinator.h"
#include "job/job.h"
#include "pserver/role.h"
#include "tests/support/status.h"
#include "trainer/role.h"

namespace oarlock::testing {

Simulation::Simulation(proto::Job job, std::string folder, ClusterShape shape)
    : job_(std::move(job)),
      folder_(std::move(folder)),
      shape_(shape),
      random_(shape.seed),
      network_([this] { return now_; }, [this](size_t links) { return random_() % (links + 1); }),
      processes_(1 + shape.pservers + shape.trainers) {
  for (size_t process = 0; process < size(); ++process) Start(process);
}

void Simulation::Kill(size_t process) {
  processes_[process].background.clear();
  processes_[process].role.reset();
  processes_[process].transport.reset();
}

void Simulation::Start(size_t process) {
  Process& started = processes_[process];
  started.transport = network_.MakeTransport();
  const rpc::Environment environment = {
      .transport = *started.transport,
      .storage = LocalStorage(),
      .now = [this] { return now_; },
      .background = [&started](rpc::Task task) { started.background.push_back(std::move(task)); },
      .patience = absl::Seconds(30),
      .host = "simulated",
      .process_id = ++started_};
  if (process == kCoordinator) {
    Unwrap(started.transport->Listen("coordinator"));
    started.role = std::make_unique<coordinator::Coordinator>(
        environment, Unwrap(coordinator::OpenRun(LocalStorage(), job_, folder_)),
        coordinator::Options{shape_.trainers, shape_.pservers});
  } else if (process <= shape_.pservers) {
    const std::string address =
        Unwrap(started.transport->Listen(fmt::format("pserver-{}", process)));
    started.role = pserver::MakeRole(environment, "coordinator", address);
  } else {
    started.role = trainer::MakeRole(environment, "coordinator",
                                     Unwrap(kernels::OpenDevice(kernels::DeviceChoice::kCpu)));
  }
}

void Simulation::Turn() {
  now_ += absl::Milliseconds(1);
  Process& process = processes_[random_() % size()];
  if (process.role == nullptr) return;
  // Saves are slow, so that steps overtake them.
  if (!process.background.empty() && random_() % 40 == 0) {
    process.background.front()();
    process.background.pop_front();
  }
  process.role->Turn(absl::ZeroDuration());
}

bool Simulation::RunFor(int64_t turns) {
  const auto ended = [&] { return processes_[kCoordinator].role && role(kCoordinator).ending(); };
  for (; turns > 0 && !ended(); --turns) Turn();
  return ended();
}

rpc::Ending Simulation::RunToEnd() {
  constexpr int64_t kTenMinutes = 600'000;
  if (!RunFor(kTenMinutes)) return {absl::DeadlineExceededError("the simulated job hangs")};
  rpc::Ending ending = *role(kCoordinator).ending();
  Kill(kCoordinator);
  const auto gone = [](const Process& each) { return !each.role || each.role->ending(); };
  for (int64_t turn = 0; !std::ranges::all_of(processes_, gone); ++turn) {
    if (turn == kTenMinutes) return {absl::DeadlineExceededError("a member outlives the job")};
    Turn();
  }
  return ending;
}

Status Simulate(const std::string& job_file, const std::vector<std::string>& overrides,
                const std::string& folder, ClusterShape shape) {
  ASSIGN_OR_RETURN(proto::Job job, job::Load(job_file, overrides));
  RETURN_IF_ERROR(coordinator::OpenRun(LocalStorage(), job, folder).status());
  return Simulation(std::move(job), folder, shape).RunToEnd().status;
}

}  // namespace oarlock::testing

#include "launch/supervisor.h"

#include <sys/wait.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <span>

#include "base/log.h"
#include "launch/process.h"

namespace oarlock::launch {
namespace {

using Clock = std::chrono::steady_clock;
using std::chrono::milliseconds;

constexpr int kBadInput = 2;
constexpr int kMostDeathsWithoutProgress = 10;
// Members exit when the coordinator tells them, so in that order or nearly.
constexpr milliseconds kExitGrace(2000);
// Some wrappers pass one Ctrl-C on to a process that has already had it from the terminal.
constexpr milliseconds kEcho(300);

struct Child {
  ChildSpec spec;
  pid_t pid = 0;
  // While it is not running: how it ended, and when to act on that.
  int status = 0;
  Clock::time_point due;
  int deaths = 0;
  std::uintmax_t progress = 0;
};

class Supervisor {
 public:
  Supervisor(const ChildSpec& coordinator, const std::vector<ChildSpec>& members,
             std::string progress_file)
      : children_{{coordinator}}, progress_file_(std::move(progress_file)) {
    for (const ChildSpec& member : members) children_.push_back({member});
    sigemptyset(&signals_);
    sigaddset(&signals_, SIGCHLD);
    std::signal(SIGCHLD, SIG_DFL);
    std::signal(SIGPIPE, SIG_IGN);
    for (const int number : kStopSignals) {
      const bool under_nohup = number == SIGHUP && std::signal(SIGHUP, SIG_IGN) == SIG_IGN;
      if (under_nohup) continue;
      std::signal(number, SIG_DFL);
      sigaddset(&signals_, number);
    }
    sigprocmask(SIG_BLOCK, &signals_, nullptr);
  }

  ~Supervisor() {
    for (const Child& child : children_) {
      if (child.pid != 0) kill(child.pid, SIGKILL);
    }
    for (const Child& child : children_) {
      if (child.pid != 0) waitpid(child.pid, nullptr, 0);
    }
  }

  StatusOr<int> Run() {
    for (Child& child : children_) {
      ASSIGN_OR_RETURN(child.pid, Spawn(child.spec));
    }
    Child& coordinator = children_[0];
    Status failure;
    while (Wait()) {
      if (coordinator.pid == 0 && WIFEXITED(coordinator.status)) {
        const int status = WEXITSTATUS(coordinator.status);
        if (status == 0) AwaitMembers();
        if (status == ExitStatusOfSignal(stop_signal_)) RETURN_IF_ERROR(failure);
        return status;
      }
      if (coordinator.pid == 0) {  // Even a job that is stopping needs one, to save.
        RETURN_IF_ERROR(Restart(coordinator));
        if (stop_signal_ != 0) kill(coordinator.pid, stop_signal_);
      }
      for (Child& member : std::span(children_).subspan(1)) {
        if (member.pid != 0 || stop_signal_ != 0 || Clock::now() < member.due) continue;
        failure = Restart(member);
        if (!failure.ok()) Stop(SIGTERM);
      }
    }
    return ExitStatusOfSignal(stop_signal_);
  }

 private:
  // Waits a moment for a signal, and collects the children that have ended. Returns false if the
  // user will wait no longer.
  bool Wait() {
    constexpr timespec kMoment = {.tv_nsec = 100'000'000};
    const int number = sigtimedwait(&signals_, nullptr, &kMoment);
    if (number > 0 && number != SIGCHLD) {
      if (stop_signal_ == 0) {
        Stop(number);
      } else if (number == SIGINT && Clock::now() - stopped_at_ > kEcho) {
        LogWarning("interrupted again: not waiting for the save");
        return false;
      }
    }
    for (Child& child : children_) {
      if (child.pid == 0 || waitpid(child.pid, &child.status, WNOHANG) <= 0) continue;
      child.pid = 0;
      const bool at_once = !WIFEXITED(child.status) || WEXITSTATUS(child.status) == kBadInput;
      child.due = Clock::now() + (at_once ? milliseconds(0) : kExitGrace);
    }
    return true;
  }

  void Stop(int signal) {
    stop_signal_ = signal;
    stopped_at_ = Clock::now();
    if (children_[0].pid != 0) kill(children_[0].pid, signal);
  }

  void AwaitMembers() {
    const Clock::time_point deadline = Clock::now() + kExitGrace;
    while (std::ranges::any_of(children_, &Child::pid) && Clock::now() < deadline && Wait()) {
    }
  }

  Status Restart(Child& child) {
    const bool exited = WIFEXITED(child.status);
    if (exited && WEXITSTATUS(child.status) == kBadInput) {
      return BadInput("{}", LastWords(child.spec));
    }
    const std::string how = exited ? fmt::format("exit status {}", WEXITSTATUS(child.status))
                                   : strsignal(WTERMSIG(child.status));
    std::error_code absent;
    const std::uintmax_t progress = std::filesystem::file_size(progress_file_, absent);
    child.deaths = std::exchange(child.progress, progress) == progress ? child.deaths + 1 : 1;
    if ((exited && WEXITSTATUS(child.status) == 1) || child.deaths >= kMostDeathsWithoutProgress) {
      return Error(StatusCode::kAborted, "{} {} ({}); its log ends: {}", child.spec.name,
                   child.deaths > 1 ? "keeps dying" : "failed", how, LastWords(child.spec));
    }
    LogWarning("{} ended ({}); starting it again", child.spec.name, how);
    ASSIGN_OR_RETURN(child.pid, Spawn(child.spec));
    return OkStatus();
  }

  // The coordinator is first.
  std::vector<Child> children_;
  const std::string progress_file_;
  sigset_t signals_{};
  int stop_signal_ = 0;
  Clock::time_point stopped_at_;
};

}  // namespace

StatusOr<int> Supervise(const ChildSpec& coordinator, const std::vector<ChildSpec>& members,
                        const std::string& progress_file) {
  return Supervisor(coordinator, members, progress_file).Run();
}

}  // namespace oarlock::launch

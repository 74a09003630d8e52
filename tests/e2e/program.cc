#include "tests/e2e/program.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <csignal>
#include <nlohmann/json.hpp>
#include <sstream>
#include <thread>

#include "base/status.h"

namespace oarlock::testing {

Running::Running(const Strings& arguments, const std::string& terminal) {
  std::vector<const char*> argv = {OARLOCK_PROGRAM};
  for (const std::string& argument : arguments) argv.push_back(argument.c_str());
  argv.push_back(nullptr);
  const std::string out = streams_ / "out";
  const std::string err = terminal.empty() ? streams_ / "err" : terminal;
  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  posix_spawn_file_actions_addopen(&actions, 1, out.c_str(), O_WRONLY | O_CREAT, 0600);
  posix_spawn_file_actions_addopen(&actions, 2, err.c_str(), O_WRONLY | O_CREAT | O_NOCTTY, 0600);
  // A launcher that is killed cannot remove its sockets.
  std::string temporary = "TMPDIR=" + streams_.path();
  std::vector<char*> variables = {temporary.data()};
  for (char** variable = environ; *variable != nullptr; ++variable) variables.push_back(*variable);
  variables.push_back(nullptr);
  OARLOCK_CHECK(posix_spawn(&pid_, OARLOCK_PROGRAM, &actions, nullptr,
                            const_cast<char* const*>(argv.data()), variables.data()) == 0);
  posix_spawn_file_actions_destroy(&actions);
}

Running::~Running() {
  if (pid_ == 0) return;
  kill(pid_, SIGKILL);
  waitpid(pid_, nullptr, 0);
}

std::vector<pid_t> Running::Children(const std::string& role) const {
  std::vector<pid_t> children;
  std::istringstream listed(ReadFile(fmt::format("/proc/{0}/task/{0}/children", pid_)));
  for (pid_t child = 0; listed >> child;) {
    const std::string command = ReadFile(fmt::format("/proc/{}/cmdline", child));
    if (command.starts_with(fmt::format("oarlock{}{}", '\0', role))) children.push_back(child);
  }
  return children;
}

Result Running::Wait() {
  int status = 0;
  waitpid(std::exchange(pid_, 0), &status, 0);
  return {WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status),
          ReadFile(streams_ / "out"), ReadFile(streams_ / "err")};
}

Strings operator+(Strings first, const Strings& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

bool Eventually(const std::function<bool()>& condition) {
  for (int attempt = 0; attempt < 6000; ++attempt) {
    if (condition()) return true;
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
  }
  return false;
}

bool IsAlive(pid_t pid) {
  const std::string state = ReadFile(fmt::format("/proc/{}/stat", pid));
  return !state.empty() && state.find(") Z ") == std::string::npos;
}

int64_t LastLoggedStep(const std::string& out) {
  const nlohmann::json lines = ReadJsonLines(out + "/metrics.jsonl");
  return lines.empty() ? 0 : lines.back()["step"].get<int64_t>();
}

::testing::AssertionResult Succeeded(const Result& result) {
  if (result.status == 0) return ::testing::AssertionSuccess();
  return ::testing::AssertionFailure() << "exit status " << result.status << "\n" << result.err;
}

::testing::AssertionResult Refused(const Result& result, const Strings& fragments) {
  const auto said = [&](const std::string& text) { return result.err.find(text) != text.npos; };
  if (result.status == 2 && result.out.empty() && std::ranges::count(result.err, '\n') == 1 &&
      std::ranges::all_of(fragments, said)) {
    return ::testing::AssertionSuccess();
  }
  return ::testing::AssertionFailure() << "exit status " << result.status << "\n" << result.err;
}

}  // namespace oarlock::testing

#include "launch/child.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <unistd.h>

#include <csignal>
#include <fstream>

#include "base/descriptor.h"

namespace oarlock::launch {

StatusOr<pid_t> Spawn(const ChildSpec& spec) {
  // The link leads to this very build, even if the file has since been replaced.
  constexpr const char* kProgram = "/proc/self/exe";
  std::vector<const char*> argv = {"oarlock"};
  for (const std::string& argument : spec.arguments) argv.push_back(argument.c_str());
  argv.push_back(nullptr);
  Descriptor log;
  if (!spec.shares_output) {
    log = Descriptor(open(spec.log.c_str(), O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC, 0666));
    if (!log.valid()) return SystemError(spec.log);
  }

  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child < 0) return SystemError("starting " + spec.name);
  if (child > 0) return child;

  prctl(PR_SET_PDEATHSIG, SIGKILL);
  if (getppid() != parent) _exit(1);
  setpgid(0, 0);
  std::signal(SIGTTOU, SIG_IGN);  // It writes to the terminal from the background.
  if (log.valid()) {
    dup2(log.get(), STDOUT_FILENO);
    dup2(log.get(), STDERR_FILENO);
  }
  execv(kProgram, const_cast<char* const*>(argv.data()));
  _exit(1);
}

std::string LastWords(const ChildSpec& spec) {
  constexpr std::string_view kMark = " error: ";
  std::ifstream log(spec.log);
  std::string last;
  for (std::string line; std::getline(log, line);) last = line;
  const size_t mark = last.find(kMark);
  return mark == std::string::npos ? last : last.substr(mark + kMark.size());
}

}  // namespace oarlock::launch

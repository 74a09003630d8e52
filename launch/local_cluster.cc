#include "launch/local_cluster.h"

#include <netinet/in.h>
#include <sys/socket.h>

#include <cstdlib>
#include <filesystem>

#include "base/descriptor.h"
#include "base/storage.h"
#include "launch/supervisor.h"
#include "rpc/credentials.h"

namespace oarlock::launch {
namespace {

namespace fs = std::filesystem;
using Arguments = std::vector<std::string>;

// For sockets and keys. Only this user can enter it.
class PrivateFolder {
 public:
  ~PrivateFolder() {
    std::error_code ignored;
    if (!path_.empty()) fs::remove_all(path_, ignored);
  }

  Status Make() {
    // A socket's path has room for about a hundred bytes.
    constexpr size_t kLongestParent = 60;
    std::error_code error;
    fs::path parent = fs::temp_directory_path(error);
    if (error || parent.is_relative() || parent.string().size() > kLongestParent) parent = "/tmp";
    std::string pattern = parent / "oarlock-XXXXXX";
    if (mkdtemp(pattern.data()) == nullptr) return SystemError(pattern);
    path_ = pattern;
    return OkStatus();
  }

  std::string operator/(const std::string& name) const { return path_ / name; }

 private:
  fs::path path_;
};

// The coordinator keeps its address across restarts, so it cannot be left to pick one.
StatusOr<std::string> FreeLoopbackAddress() {
  const Descriptor probe(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0));
  sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* generic = reinterpret_cast<sockaddr*>(&address);
  socklen_t length = sizeof(address);
  if (bind(probe.get(), generic, length) != 0 || getsockname(probe.get(), generic, &length) != 0) {
    return SystemError("finding a free port");
  }
  return fmt::format("127.0.0.1:{}", ntohs(address.sin_port));
}

}  // namespace

StatusOr<int> RunLocalCluster(const LocalCluster& cluster) {
  PrivateFolder folder;
  RETURN_IF_ERROR(folder.Make());
  ASSIGN_OR_RETURN(const std::string address,
                   cluster.tcp ? FreeLoopbackAddress() : "unix:" + folder / "coordinator");
  RETURN_IF_ERROR(LocalStorage().WriteAll(folder / "job", cluster.resolved_job));
  Arguments common = cluster.common_arguments;
  if (cluster.tcp && cluster.insecure) {
    common.emplace_back("--insecure");
  } else if (cluster.tcp) {
    RETURN_IF_ERROR(rpc::WriteCredentials(folder / "credentials"));
    common.insert(common.end(), {"--credentials", folder / "credentials"});
  }
  const auto command = [&](Arguments start, const Arguments& rest) {
    start.insert(start.end(), common.begin(), common.end());
    start.insert(start.end(), rest.begin(), rest.end());
    return start;
  };

  const fs::path logs = fs::path(cluster.output_folder) / "logs";
  if (std::error_code error; !fs::create_directories(logs, error) && error) {
    return BadInput("{}: {}", logs.string(), error.message());
  }
  std::vector<ChildSpec> members;
  const auto add = [&](const std::string& role, int index, const auto& arguments_for) {
    const std::string name = fmt::format("{}-{}", role, index);
    members.push_back({name, command({role, "--coordinator", address}, arguments_for(name)),
                       logs / (name + ".log")});
  };
  for (int index = 0; index < cluster.pservers; ++index) {
    add("pserver", index, [&](const std::string& name) {
      return Arguments{"--listen", cluster.tcp ? "127.0.0.1:0" : "unix:" + folder / name};
    });
  }
  for (int index = 0; index < cluster.trainers; ++index) {
    add("trainer", index, [&](const std::string&) { return cluster.trainer_arguments; });
  }
  // An idle OpenMP thread spins for milliseconds by default, on a core that a pserver needs.
  setenv("GOMP_SPINCOUNT", "10000", /*replace=*/0);

  const ChildSpec coordinator = {
      .name = "coordinator",
      .arguments = command(
          {"coordinator", "--out", cluster.output_folder, "--listen", address, "--trainers",
           std::to_string(cluster.trainers), "--pservers", std::to_string(cluster.pservers)},
          {"--resolved", folder / "job", "--", cluster.job_file}),
      .log = logs / "coordinator.log",
      .shares_output = true};
  return Supervise(coordinator, members, cluster.output_folder + "/metrics.jsonl");
}

}  // namespace oarlock::launch

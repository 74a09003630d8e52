#include <nlohmann/json.hpp>

#include "cli/flags.h"
#include "coordinator/run.h"

namespace oarlock::cli {
namespace {

// A job that is running is already listening.
constexpr absl::Duration kPatience = absl::Seconds(2);

struct Flags {
  std::string where;
  rpc::GrpcOptions grpc;
  bool json = false;
};

// Takes from an output folder's record whatever the user has not given.
StatusOr<std::string> FindCoordinator(Flags& flags, proto::SaveRequest& request) {
  const bool is_folder = LocalStorage().Find(flags.where) == Storage::Entry::kFolder;
  if (!is_folder && flags.where.find(':') != std::string::npos) return flags.where;
  const StatusOr<proto::RunRecord> record = coordinator::ReadRecord(LocalStorage(), flags.where);
  if (absl::IsNotFound(record.status()))
    return BadInput("{}: no job has started to train there", flags.where);
  RETURN_IF_ERROR(record.status());
  request.set_run_id(record->id());
  if (flags.grpc.credentials.empty() && !flags.grpc.insecure) {
    flags.grpc.credentials = record->contact().credentials();
    flags.grpc.insecure = record->contact().insecure();
  }
  return record->contact().address();
}

StatusOr<proto::SaveReply> Call(const std::string& address, const rpc::GrpcOptions& options,
                                rpc::Message request) {
  ASSIGN_OR_RETURN(const auto transport, rpc::MakeGrpcTransport(options));
  transport->Send(transport->Connect(address, kPatience), std::move(request));
  std::optional<rpc::Event> event;
  while (!event) event = transport->Receive(kPatience);  // A silent coordinator's link closes.
  if (const auto* closed = std::get_if<rpc::Closed>(&*event)) return closed->reason;
  const proto::Envelope& reply = std::get<rpc::Received>(*event).message.header;
  if (reply.has_save_reply()) return reply.save_reply();
  return absl::AbortedError(reply.outcome().message());
}

StatusOr<int> Save(Flags& flags) {
  rpc::Message request;
  ASSIGN_OR_RETURN(const std::string address,
                   FindCoordinator(flags, *request.header.mutable_save_request()));
  if (address == flags.where) RETURN_IF_ERROR(rpc::CheckAddress(address, flags.grpc));
  const StatusOr<proto::SaveReply> reply = Call(address, flags.grpc, std::move(request));
  if (!reply.ok()) {
    return Error(StatusCode::kUnavailable, "{}: no running job saved: {}", flags.where,
                 MessageOf(reply.status()));
  }
  const nlohmann::ordered_json report = {{"step", reply->step()}, {"path", reply->path()}};
  fmt::print("{}\n", flags.json ? report.dump(2) : reply->path());
  return 0;
}

}  // namespace

Command SaveCommand() {
  auto flags = std::make_shared<Flags>();
  return {
      "save", "Have a running job save now, and print the checkpoint's path once it exists",
      Arguments{{"WHERE", &flags->where, "Its output folder, or its coordinator's address", true},
                {"--json", &flags->json, "Print JSON"}} +
          SecurityArguments(flags->grpc),
      [flags] { return Save(*flags); }};
}

}  // namespace oarlock::cli

#pragma once

#include <string>
#include <vector>

#include "proto/services.pb.h"
#include "rpc/transport.h"

namespace oarlock::coordinator {

struct Member {
  rpc::LinkId link;
  proto::Join join;

  bool is_trainer() const { return join.role() == proto::Join::TRAINER; }
  // "the trainer with process id 4711 on node-3".
  std::string Name() const;
};

// The processes that have joined, oldest first.
class Roster {
 public:
  const std::vector<Member>& members() const { return members_; }
  std::vector<Member> Trainers() const { return OfRole(proto::Join::TRAINER); }
  std::vector<Member> Pservers() const { return OfRole(proto::Join::PSERVER); }
  // Null if the link is not a member's.
  const Member* Find(rpc::LinkId link) const;

  void Add(Member member) { members_.push_back(std::move(member)); }
  void Remove(rpc::LinkId link);

 private:
  std::vector<Member> OfRole(proto::Join::Role role) const;

  std::vector<Member> members_;
};

// A member's CPUs, shared evenly with those of `peers` that are on its host.
int ShareOfCpus(const Member& member, const std::vector<Member>& peers);

// What the job's bits depend on: the job's own settings first, then what `recorded` has, and for
// the rest what these trainers offer.
proto::Arithmetic ChooseArithmetic(const proto::Job& job, proto::Arithmetic recorded,
                                   std::vector<Member> trainers);

// Why results would not be bit-comparable with those made under `recorded`; empty if they would.
std::string DescribeDeparture(const proto::Arithmetic& recorded, const proto::Arithmetic& chosen,
                              const Member& trainer);

}  // namespace oarlock::coordinator

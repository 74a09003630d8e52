#include "pserver/placement.h"

#include <algorithm>
#include <numeric>

#include "checkpoint/writer.h"
#include "kernels/reduction.h"

namespace oarlock::pserver {

proto::Placement Place(const std::vector<proto::Variable>& variables, int pservers) {
  proto::Placement placement;
  placement.set_pservers(pservers);
  for (const proto::Variable& variable : variables) {
    if (!checkpoint::IsSaved(variable)) continue;
    const bool table = variable.kind() == proto::Variable::TABLE;
    *(table ? placement.add_tables() : placement.add_variables()) = variable;
  }
  const auto elements = [&](int index) {
    return ElementCount(ShapeOf(placement.variables(index)));
  };
  std::vector<int> order(placement.variables_size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), elements);

  const auto weight = [&](int index) { return 1 + placement.variables(index).slots_size(); };
  int64_t total = 0;
  for (const int index : order) total += elements(index) * weight(index);
  const int64_t share = CeilDiv(total, pservers);

  // Largest first, each to the emptiest pserver, and cut only where it would overfill that one: a
  // trainer on the same host uses a whole variable in place, but has to copy pieces together.
  std::vector<int64_t> loads(pservers);
  std::vector<std::vector<proto::Piece>> pieces(order.size());
  for (const int index : order) {
    const int64_t size = elements(index);
    const bool divisible = placement.variables(index).kind() == proto::Variable::PARAMETER;
    for (int64_t begin = 0; begin < size;) {
      const auto emptiest = std::ranges::min_element(loads);
      const int64_t room = std::max<int64_t>(CeilDiv(share - *emptiest, weight(index)), 1);
      proto::Piece& piece = pieces[index].emplace_back();
      piece.set_variable(index);
      piece.set_pserver(static_cast<int>(emptiest - loads.begin()));
      piece.set_begin(begin);
      piece.set_end(begin =
                        divisible ? std::min(size, begin + RoundUp(room, kChunkElements)) : size);
      *emptiest += SizeOf(piece) * weight(index);
    }
  }
  for (const std::vector<proto::Piece>& of_variable : pieces) {
    placement.mutable_pieces()->Add(of_variable.begin(), of_variable.end());
  }
  return placement;
}

void Combine(const proto::Variable& variable, const float* left, const float* right, int64_t floats,
             float* result) {
  if (variable.has_tracking()) {
    kernels::MergeMoments(left, right, floats / 3, result);
  } else {
    kernels::Add(left, right, floats, result);
  }
}

}  // namespace oarlock::pserver

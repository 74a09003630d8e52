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
    if (checkpoint::IsSaved(variable)) *placement.add_variables() = variable;
  }
  const auto elements = [&](int index) {
    return ElementCount(ShapeOf(placement.variables(index)));
  };
  std::vector<int> order(placement.variables_size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), elements);

  // A large parameter goes to every pserver in even runs, so that all share each transfer.
  std::vector<int64_t> loads(pservers);
  std::vector<int> emptiest(pservers);
  std::vector<std::vector<proto::Piece>> pieces(order.size());
  for (const int index : order) {
    const proto::Variable& variable = placement.variables(index);
    const int64_t size = elements(index);
    const int64_t chunks =
        variable.kind() == proto::Variable::PARAMETER ? CeilDiv(size, kChunkElements) : 1;
    const int64_t runs = std::min<int64_t>(chunks, pservers);
    std::iota(emptiest.begin(), emptiest.end(), 0);
    std::ranges::stable_sort(emptiest, {}, [&](int pserver) { return loads[pserver]; });
    for (int64_t run = 0, begin = 0; run < runs; ++run) {
      const int64_t length = (chunks / runs + (run < chunks % runs ? 1 : 0)) * kChunkElements;
      proto::Piece& piece = pieces[index].emplace_back();
      piece.set_variable(index);
      piece.set_pserver(emptiest[run]);
      piece.set_begin(begin);
      piece.set_end(begin = run + 1 == runs ? size : begin + length);
      loads[piece.pserver()] += SizeOf(piece) * (1 + variable.slots_size());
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

#pragma once

#include <memory>
#include <vector>

#include "data/dataset.h"
#include "data/order.h"
#include "data/table_chain.h"

namespace oarlock::data {

// `chains` hold the same examples, at least one, row for row; between them they hold the wanted
// inputs of `data`. Only a set for `training` is shuffled and augmented.
StatusOr<std::unique_ptr<Dataset>> MakeDataset(const proto::Data& data,
                                               std::vector<TableChain> chains, const Subset& subset,
                                               bool training, uint64_t seed);

}  // namespace oarlock::data

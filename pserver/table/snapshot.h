#pragma once

#include <memory>

#include "pserver/table/contents.h"
#include "pserver/table/table.h"

namespace oarlock::pserver {

// Freezes every map, until the snapshot has written it or is destroyed.
std::shared_ptr<Table::Snapshot> CutSnapshot(std::shared_ptr<TableContents> table);

}  // namespace oarlock::pserver

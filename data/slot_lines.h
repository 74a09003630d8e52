// Lines of words that fill slots: Paddle's three styles, and LIBSVM, whose slots are `label`, `qid`
// and `features`.
#pragma once

#include <memory>
#include <string>

#include "data/table_chain.h"
#include "data/text_file.h"

namespace oarlock::data {

StatusOr<std::unique_ptr<TextFile>> OpenSlotLines(const std::string& path, const Recipe& recipe);

// A misspelt slot would read as always empty. So this warns of wanted slots that no line of the
// files has, and refuses an input that has no others.
Status CheckSlotsOccur(const TableChain& chain);

// Bad input if one of its files has none of the slots that the features want.
Status CheckEachFileHasSlots(const TableChain& chain);

}  // namespace oarlock::data

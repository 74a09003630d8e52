#include "pserver/table/contents.h"

#include <utility>

#include "base/shape.h"
#include "checkpoint/table.h"

namespace oarlock::pserver {
namespace {

std::vector<float> InitialSlots(const TableContents& table) {
  std::vector<float> slots;
  for (int slot = 0; slot < table.variable.slots_size(); ++slot) {
    slots.insert(slots.end(), table.SlotWidth(slot), table.variable.slots(slot).initial_value());
  }
  return slots;
}

}  // namespace

BucketMaps::BucketMaps(BucketRange buckets, RowFormat format, Arenas& arenas)
    : first_(buckets.begin) {
  for (int bucket = buckets.begin; bucket < buckets.end; ++bucket) {
    maps_.push_back(std::make_unique<RowMap>(bucket, format, arenas));
  }
}

TableContents::TableContents(proto::Variable table, BucketRange range)
    : variable(std::move(table)),
      buckets(range),
      dim(ElementCount(ShapeOf(variable))),
      initial_slots(InitialSlots(*this)),
      row_words(dim + std::ssize(initial_slots)),
      rows(buckets, {row_words, checkpoint::Evicts(variable)}, arenas),
      sightings(checkpoint::Admits(variable) ? buckets : BucketRange{0, 0},
                {Row::kSightingsWords, true}, arenas) {
  OARLOCK_CHECK(dim > 0);
}

}  // namespace oarlock::pserver

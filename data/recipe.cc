#include "data/recipe.h"

#include <numeric>

#include "data/columns.h"

namespace oarlock::data {
namespace {

Slice::Kind KindOf(const Recipe& recipe, const proto::Input& input) {
  if (!IsIds(input)) return Slice::NUMBERS;
  if (!input.weights().empty()) return Slice::WEIGHTED_LISTS;
  return recipe.HasSlotLines() || !input.split().empty() ? Slice::LISTS : Slice::IDS;
}

StatusOr<Selection> SelectOne(const Recipe& recipe, const proto::Input& input,
                              const Shape& row_shape, const ColumnFinder& find) {
  Selection selection{&input, KindOf(recipe, input)};
  ASSIGN_OR_RETURN(std::vector<Column> found, find(input.columns()));
  std::vector<int32_t>& columns = selection.columns;
  for (const Column& column : found) columns.push_back(column.index);
  if (IsIds(input)) {
    selection.named = std::move(found);
    for (const proto::Input::Cross& cross : input.cross()) {
      ASSIGN_OR_RETURN(selection.crosses.emplace_back(), find(cross.columns()));
    }
    selection.shape = {std::ssize(columns) + input.cross_size()};
    return selection;
  }
  selection.shape = {std::ssize(columns)};
  if (input.columns().empty()) {
    columns.resize(ElementCount(row_shape));
    std::iota(columns.begin(), columns.end(), 0);
    selection.shape = row_shape;
  }
  if (!input.shape().empty()) selection.shape = ShapeOf(input);
  ASSIGN_OR_RETURN(const int64_t elements, CheckedElements(selection.shape));
  // A slot may hold several numbers.
  if (recipe.HasSlotLines() ? elements % std::ssize(columns) == 0 : elements == columns.size()) {
    return selection;
  }
  return BadInput("its shape {} holds {} numbers, but it has {} columns",
                  ShapeText(selection.shape), elements, columns.size());
}

}  // namespace

std::vector<const Texts*> ColumnLists(const proto::Input& input) {
  std::vector<const Texts*> lists = {&input.columns()};
  for (const proto::Input::Cross& cross : input.cross()) lists.push_back(&cross.columns());
  return lists;
}

bool NamesColumns(const proto::Input& input) {
  return std::ranges::any_of(
      ColumnLists(input), [](const Texts* texts) { return std::ranges::any_of(*texts, IsByName); });
}

std::vector<const proto::Input*> Recipe::Wanted() const {
  std::vector<const proto::Input*> wanted;
  for (const proto::Input& input : data.inputs()) {
    if (!drop_labels || !IsLabel(input)) wanted.push_back(&input);
  }
  return wanted;
}

bool Recipe::HasSlotLines() const {
  return data.format() == proto::Data::LIBSVM || data.format() == proto::Data::SLOTS;
}

std::string Recipe::Fingerprint() const {
  // Clears what is known not to matter, so that a new key counts until it is listed here.
  proto::Data kept = data;
  kept.clear_location();
  kept.clear_train();
  kept.clear_eval();
  kept.clear_holdout();
  kept.clear_shuffle();
  kept.clear_cache();
  for (proto::Input& input : *kept.mutable_inputs()) {
    input.clear_location();
    input.clear_name();
    input.clear_mean();
    input.clear_std();
    input.clear_crop();
    input.clear_flip();
  }
  std::string text = fmt::format("{} {} {} {}", drop_labels, full_width, kept.ByteSizeLong(),
                                 kept.SerializeAsString());
  for (const std::string& name : names) text += fmt::format("{} {}", name.size(), name);
  return text;
}

StatusOr<std::vector<Selection>> SelectWith(const Recipe& recipe, const Shape& row_shape,
                                            const ColumnFinder& find) {
  std::vector<Selection> selections;
  int64_t total = 0;
  for (const proto::Input* input : recipe.Wanted()) {
    StatusOr<Selection> selection = SelectOne(recipe, *input, row_shape, find);
    RETURN_IF_ERROR(WithContext(selection.status(), fmt::format("input '{}'", input->name())));
    RETURN_IF_ERROR(CheckedElements({total += ElementCount(selection->shape)}).status());
    selections.push_back(*std::move(selection));
  }
  return selections;
}

StatusOr<int64_t> CheckedElements(const Shape& shape) {
  int64_t count = 1;
  for (const int64_t size : shape) {
    if (size < 1 || size > kMostRowElements / count) {
      return BadInput("an example has the shape {}, but must hold from 1 to {} numbers",
                      ShapeText(shape), kMostRowElements);
    }
    count *= size;
  }
  return count;
}

}  // namespace oarlock::data

#include "data/slot_lines.h"

#include <absl/strings/str_join.h>
#include <fmt/format.h>

#include <atomic>
#include <charconv>
#include <deque>
#include <set>

#include "base/log.h"
#include "base/suggest.h"
#include "data/cell_reader.h"
#include "data/columns.h"
#include "data/row_encoder.h"

namespace oarlock::data {
namespace {

using Words = RowEncoder::Words;

constexpr size_t kNone = std::string_view::npos;
const std::vector<std::string> kLibsvmSlots = {"label", "qid", "features"};

enum class Style { kLibsvm, kSlotValue, kValueSlot, kCounted };

Style StyleOf(const proto::Data& data) {
  if (data.format() == proto::Data::LIBSVM) return Style::kLibsvm;
  if (data.style() == "counted") return Style::kCounted;
  return data.style() == "slot:value" ? Style::kSlotValue : Style::kValueSlot;
}

void SplitWords(std::string_view line, Words& words) {
  words.clear();
  const auto is_blank = [](char letter) {
    return letter == ' ' || letter == '\t' || letter == '\r';
  };
  for (const char *at = line.data(), *end = at + line.size(); at != end;) {
    const char* start = std::find_if_not(at, end, is_blank);
    at = std::find_if(start, end, is_blank);
    if (at != start) words.emplace_back(start, at);
  }
}

struct Line {
  // In its chunk.
  size_t offset = 0;
  Words words;
  // The words of each slot, without the slot's name.
  std::vector<Words> slots;
};

// What is wrong with one of a line's words.
struct WordFault {
  size_t word;
  std::string complaint;
};

std::optional<WordFault> DealLibsvm(Line& line) {
  for (size_t i = 0; i < line.words.size(); ++i) {
    const std::string_view word = line.words[i];
    if (i == 0 && word.find(':') == kNone) {
      line.slots[0].push_back(word);
    } else if (word.starts_with("qid:")) {
      line.slots[1].push_back(word.substr(4));
    } else {
      line.slots[2].push_back(word);
    }
  }
  return {};
}

// Sets `count` to the number of the line's slots, and adds to `line.slots` if there are more.
std::optional<WordFault> DealCounted(Line& line, size_t& count) {
  const Words& words = line.words;
  count = 0;
  for (size_t i = 0; i < words.size(); ++count) {
    size_t size = 0;
    const char* begin = words[i].data();
    const char* end = begin + words[i].size();
    if (const auto read = std::from_chars(begin, end, size);
        read.ptr != end || read.ec != std::errc()) {
      return WordFault{
          i, fmt::format("slot {} must start with a count, not {}", count, Quote(words[i]))};
    }
    if (size >= words.size() - i) {
      return WordFault{i, fmt::format("slot {} counts {} values, but the line ends after {}", count,
                                      size, words.size() - i - 1)};
    }
    if (count == line.slots.size()) line.slots.emplace_back();
    line.slots[count].assign(words.begin() + i + 1, words.begin() + i + 1 + size);
    i += 1 + size;
  }
  return {};
}

class SlotFile final : public TextFile {
 public:
  SlotFile(Recipe recipe, ChunkReader chunks)
      : recipe_(std::move(recipe)), style_(StyleOf(recipe_.data)), chunks_(std::move(chunks)) {}

  Status Start() {
    if (chunks_.pending().text.find_first_not_of(" \t\r\n") == kNone) return OkStatus();
    if (style_ == Style::kCounted) RETURN_IF_ERROR(CountSlots());
    if (style_ == Style::kLibsvm) {
      for (const std::string& name : kLibsvmSlots) Register(name);
      for (proto::Input& input : *recipe_.data.mutable_inputs()) {
        if (std::ranges::count(input.columns(), "features") > 0) input.set_weights(":");
      }
    }
    if (style_ != Style::kCounted && recipe_.names.empty()) recipe_.names = {"label"};
    auto selections = SelectWith(recipe_, {}, [&](const Texts& texts) { return Find(texts); });
    RETURN_IF_ERROR(WithContext(selections.status(), chunks_.path()));
    selections_ = *std::move(selections);
    encoder_.emplace(recipe_.data, selections_);
    return OkStatus();
  }

  const std::vector<Selection>& selections() const override { return selections_; }
  ChunkReader& chunks() override { return chunks_; }

  Status Parse(const Chunk& chunk, RowBuffer& rows) const override {
    return ForEachLine(chunk, [&](const Line& line) {
      for (size_t i = 0; i < slots_.size(); ++i) {
        if (!line.slots[i].empty() && !slots_[i].seen) slots_[i].seen = true;
      }
      const std::optional<RowEncoder::Fault> fault = encoder_->Add(line.slots, rows);
      if (!fault) return OkStatus();
      return BadInput("{}: slot '{}' {}", PlaceOf(chunk, line, fault->text),
                      slots_[fault->column].name, fault->complaint);
    });
  }

  std::vector<std::string> Unseen(int slice) const override {
    std::vector<std::string> names;
    for (const int32_t column : selections_[slice].columns) {
      if (!slots_[column].seen && style_ != Style::kCounted) names.push_back(slots_[column].name);
    }
    return names;
  }

  StatusOr<std::string> Place(const Chunk& chunk, int64_t& row, int slice,
                              int64_t element) const override {
    const Selection& selection = selections_[slice];
    const int64_t each = ElementCount(selection.shape) / std::ssize(selection.columns);
    std::string place;
    RETURN_IF_ERROR(ForEachLine(chunk, [&](const Line& line) {
      const Words& words = line.slots[selection.columns[element / each]];
      if (row-- == 0) {
        place = PlaceOf(chunk, line,
                        element % each < words.size() ? words[element % each] : std::string_view());
      }
      return OkStatus();
    }));
    return place;
  }

  StatusOr<std::vector<Column>> Find(const Texts& texts) override {
    if (counted_) return counted_->Find(texts);
    ASSIGN_OR_RETURN(const std::vector<std::string> names, ExpandNames(texts));
    std::vector<Column> columns;
    for (const std::string& name : names) {
      if (style_ == Style::kLibsvm && !by_name_.contains(name)) {
        return BadInput("libsvm data has no column '{}'{}", name, Suggestion(name, kLibsvmSlots));
      }
      columns.push_back({Register(name), name});
    }
    return columns;
  }

  Status Copy(const Chunk& chunk, const std::vector<Column>& columns,
              std::vector<std::string>& cells) const override {
    return ForEachLine(chunk, [&](const Line& line) {
      for (const Column& column : columns) {
        cells.push_back(fmt::format("{}", fmt::join(line.slots[column.index], " ")));
      }
      return OkStatus();
    });
  }

 private:
  struct Slot {
    std::string name;
    mutable std::atomic<bool> seen = false;
  };

  int32_t Register(const std::string& name) {
    if (const auto found = by_name_.find(name); found != by_name_.end()) return found->second;
    const auto index = static_cast<int32_t>(slots_.size());
    by_name_.emplace(slots_.emplace_back(name).name, index);
    return index;
  }

  // From the first line.
  Status CountSlots() {
    const Chunk& top = chunks_.pending();
    Line line;
    size_t width = 0;
    ReadLine(top, line);
    if (const std::optional<WordFault> fault = DealCounted(line, width)) {
      return Refuse(top, line, *fault);
    }
    counted_.emplace(recipe_, width, recipe_.names);
    const std::vector<std::string> names = counted_->FileNames();
    if (!names.empty() && names.size() != width) {
      return Refuse(top, line,
                    {0, fmt::format("this line has {} slots, but 'names' has {}", width,
                                    recipe_.names.size())});
    }
    for (size_t i = 0; i < width; ++i)
      slots_.emplace_back(names.empty() ? std::to_string(i) : names[i]);
    return OkStatus();
  }

  // Finds the first line with words from `line.offset` on, and returns where the one after starts.
  size_t ReadLine(const Chunk& chunk, Line& line) const {
    const std::string_view text = chunk.text;
    line.words.clear();
    for (size_t end = 0; line.offset < text.size(); line.offset = end + 1) {
      end = std::min(text.find(chunks_.newline(), line.offset), text.size());
      const std::string_view whole = text.substr(line.offset, end - line.offset);
      SplitWords(style_ == Style::kLibsvm ? whole.substr(0, whole.find('#')) : whole, line.words);
      if (!line.words.empty()) return end + 1;
    }
    return text.size();
  }

  template <typename Visit>
  Status ForEachLine(const Chunk& chunk, Visit visit) const {
    Line line{.slots = std::vector<Words>(slots_.size())};
    while (true) {
      const size_t next = ReadLine(chunk, line);
      if (line.words.empty()) return OkStatus();
      if (const std::optional<WordFault> fault = Deal(line)) return Refuse(chunk, line, *fault);
      RETURN_IF_ERROR(visit(line));
      line.offset = next;
    }
  }

  std::optional<WordFault> Deal(Line& line) const {
    for (Words& words : line.slots) words.clear();
    if (style_ == Style::kLibsvm) return DealLibsvm(line);
    if (style_ != Style::kCounted) return DealNamed(line);
    size_t count = 0;
    std::optional<WordFault> fault = DealCounted(line, count);
    if (fault || count == slots_.size()) return fault;
    return WordFault{
        line.words.size() - 1,
        fmt::format("this line has {} slots, but the first has {}", count, slots_.size())};
  }

  std::optional<WordFault> DealNamed(Line& line) const {
    const auto give = [&](std::string_view name, std::string_view value) {
      const auto found = by_name_.find(name);
      if (found != by_name_.end()) line.slots[found->second].push_back(value);
    };
    const Words& words = line.words;
    const std::vector<std::string>& names = recipe_.names;
    size_t i = 0;
    while (i < std::min(words.size(), names.size()) && words[i].find(':') == kNone) ++i;
    // A line to predict for that is short of these words lacks the labels among them.
    for (size_t name = 0, word = 0; word < i && name < names.size(); ++name) {
      const bool lacked = recipe_.drop_labels && i < names.size() && IsLabelSlot(names[name]);
      if (!lacked) give(names[name], words[word++]);
    }
    for (; i < words.size(); ++i) {
      const bool slot_first = style_ == Style::kSlotValue;
      const size_t colon = slot_first ? words[i].find(':') : words[i].rfind(':');
      if (colon == kNone) {
        return WordFault{i, fmt::format("{} is not {}; 'names' names the words that start a line",
                                        Quote(words[i]), recipe_.data.style())};
      }
      const std::string_view before = words[i].substr(0, colon);
      const std::string_view after = words[i].substr(colon + 1);
      slot_first ? give(before, after) : give(after, before);
    }
    return {};
  }

  bool IsLabelSlot(const std::string& name) const {
    return std::ranges::any_of(recipe_.data.inputs(), [&](const proto::Input& input) {
      return IsLabel(input) && std::ranges::count(input.columns(), name) > 0;
    });
  }

  // The column counts words. `part` is within one, or points nowhere for the first.
  std::string PlaceOf(const Chunk& chunk, const Line& line, std::string_view part) const {
    const char* position = part.data();
    const auto started = [&](std::string_view word) { return word.data() <= position; };
    return fmt::format("{}:{}:{}", chunks_.path(), chunk.LineOf(line.offset, chunks_.newline()),
                       position == nullptr ? 1 : std::ranges::count_if(line.words, started));
  }

  Status Refuse(const Chunk& chunk, const Line& line, const WordFault& fault) const {
    return BadInput("{}: {}", PlaceOf(chunk, line, line.words[fault.word]), fault.complaint);
  }

  Recipe recipe_;
  Style style_;
  ChunkReader chunks_;
  // In a counted line, all; otherwise those that are asked for. They never move.
  std::deque<Slot> slots_;
  std::unordered_map<std::string_view, int32_t> by_name_;
  std::optional<ColumnMap> counted_;
  std::vector<Selection> selections_;
  std::optional<RowEncoder> encoder_;
};

}  // namespace

StatusOr<std::unique_ptr<TextFile>> OpenSlotLines(const std::string& path, const Recipe& recipe) {
  ASSIGN_OR_RETURN(ChunkReader chunks, ChunkReader::Open(path, recipe.data.skip_lines()));
  auto file = std::make_unique<SlotFile>(recipe, std::move(chunks));
  RETURN_IF_ERROR(file->Start());
  return file;
}

Status CheckEachFileHasSlots(const TableChain& chain) {
  for (const auto& table : chain.tables()) {
    bool has_any = false;
    for (int slice = 0; slice < std::ssize(chain.inputs()) && !has_any; ++slice) {
      const proto::Input& input = chain.inputs()[slice];
      const int unseen = table->index().slices(slice).unseen_size();
      has_any = !IsLabel(input) &&
                (unseen == 0 ||
                 unseen < ExpandNames(input.columns()).value_or(std::vector<std::string>()).size());
    }
    if (!has_any) {
      return BadInput(
          "{}: no line has a slot that the inputs want; check the file against 'format', 'style' "
          "and 'columns'",
          table->path());
    }
  }
  return OkStatus();
}

Status CheckSlotsOccur(const TableChain& chain) {
  for (int slice = 0; slice < std::ssize(chain.inputs()); ++slice) {
    const Texts& first = chain.tables().front()->index().slices(slice).unseen();
    std::vector<std::string> unseen(first.begin(), first.end());
    for (size_t i = 1; i < chain.tables().size() && !unseen.empty(); ++i) {
      const Texts& texts = chain.tables()[i]->index().slices(slice).unseen();
      const std::set<std::string> others(texts.begin(), texts.end());
      std::erase_if(unseen, [&](const std::string& name) { return !others.contains(name); });
    }
    if (unseen.empty()) continue;
    const proto::Input& input = chain.inputs()[slice];
    const std::string what =
        fmt::format("{}: input '{}': no line of the training files has the slot {:.200}",
                    input.location(), input.name(), absl::StrJoin(unseen, ", or "));
    ASSIGN_OR_RETURN(const std::vector<std::string> wanted, ExpandNames(input.columns()));
    if (unseen.size() == wanted.size()) return BadInput("{}; check 'columns' and 'style'", what);
    LogWarning("{}", what);
  }
  return OkStatus();
}

}  // namespace oarlock::data

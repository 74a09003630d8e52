#include "data/text_file.h"

#include "base/threads.h"
#include "data/csv.h"
#include "data/slot_lines.h"

namespace oarlock::data {
namespace {

StatusOr<std::unique_ptr<TextFile>> OpenText(const std::string& path, const Recipe& recipe) {
  return recipe.HasSlotLines() ? OpenSlotLines(path, recipe) : OpenCsv(path, recipe);
}

struct Piece {
  Chunk chunk;
  RowBuffer rows;
  Status status;
};

class CarriedText final : public CarriedColumns {
 public:
  CarriedText(std::vector<std::string> paths, Recipe recipe,
              const std::vector<std::string>& columns)
      : paths_(std::move(paths)),
        recipe_(std::move(recipe)),
        texts_(columns.begin(), columns.end()) {}

  const std::vector<std::string>& names() const override { return names_; }

  Status Next(std::vector<std::string>& cells) override {
    cells.resize(names_.size());
    if (cells.empty()) return OkStatus();
    while (next_cell_ == cells_.size()) {
      cells_.clear();
      next_cell_ = 0;
      RETURN_IF_ERROR(file_->chunks().Next(chunk_));
      RETURN_IF_ERROR(chunk_.text.empty() ? OpenNext() : file_->Copy(chunk_, columns_, cells_));
    }
    for (std::string& cell : cells) cell = std::move(cells_[next_cell_++]);
    return OkStatus();
  }

  // Passes over files with no records.
  Status OpenNext() {
    do {
      if (next_path_ == paths_.size()) return BadInput("{}: has no more examples", paths_.back());
      ASSIGN_OR_RETURN(file_, OpenText(paths_[next_path_++], recipe_));
    } while (file_->selections().empty());
    const std::string& path = paths_[next_path_ - 1];
    StatusOr<std::vector<Column>> columns = file_->Find(texts_);
    RETURN_IF_ERROR(WithContext(columns.status(), path));
    columns_ = *std::move(columns);
    if (names_.empty()) {
      for (const Column& column : columns_) names_.push_back(column.name);
    }
    if (columns_.size() == names_.size()) return OkStatus();
    return BadInput("{}: has {} columns to carry, but the files before it have {}", path,
                    columns_.size(), names_.size());
  }

 private:
  std::vector<std::string> paths_;
  Recipe recipe_;
  Texts texts_;
  std::vector<std::string> names_;
  size_t next_path_ = 0;
  std::unique_ptr<TextFile> file_;
  std::vector<Column> columns_;
  Chunk chunk_;
  std::vector<std::string> cells_;
  size_t next_cell_ = 0;
};

}  // namespace

Status ParseText(const std::string& path, const Recipe& recipe, int threads, BlockWriter& writer) {
  ASSIGN_OR_RETURN(const std::unique_ptr<TextFile> file, OpenText(path, recipe));
  if (file->selections().empty()) return OkStatus();
  writer.SetLayout(DType::kFloat32, file->selections());

  // Three sets of pieces take turns: one is read while one is parsed and one is written. A fault
  // travels with its piece, so the first in the file is the one that is reported.
  const int pieces = threads == 1 ? 1 : 4 * threads;
  std::vector<Piece> reading(pieces);
  std::vector<Piece> parsing(pieces);
  std::vector<Piece> writing(pieces);
  Status status;
  bool ended = false;
  const auto read = [&] {
    for (Piece& piece : reading) {
      piece.chunk.text.clear();
      piece.status = ended ? OkStatus() : file->chunks().Next(piece.chunk);
      ended = piece.chunk.text.empty();
    }
  };
  const auto write = [&] {
    for (const Piece& piece : writing) {
      status.Update(piece.status);
      if (status.ok()) status = writer.Append(piece.rows);
    }
  };
  ThreadPool pool(threads);
  for (int rounds_after_end = 0; rounds_after_end < 3 && status.ok();) {
    pool.ParallelFor(2 + pieces, [&](int64_t task) {
      if (task < 2) return task == 0 ? read() : write();
      Piece& piece = parsing[task - 2];
      piece.rows.Clear();
      piece.status.Update(file->Parse(piece.chunk, piece.rows));
    });
    std::swap(writing, parsing);
    std::swap(parsing, reading);
    if (ended) ++rounds_after_end;
  }
  for (int slice = 0; slice < std::ssize(file->selections()); ++slice) {
    writer.SetUnseen(slice, file->Unseen(slice));
  }
  return status;
}

StatusOr<std::string> TextPlace(const std::string& path, const Recipe& recipe, int64_t row,
                                int slice, int64_t element) {
  ASSIGN_OR_RETURN(const std::unique_ptr<TextFile> file, OpenText(path, recipe));
  std::string place;
  for (Chunk chunk; place.empty();) {
    RETURN_IF_ERROR(file->chunks().Next(chunk));
    if (chunk.text.empty()) return BadInput("{}: has changed", path);
    ASSIGN_OR_RETURN(place, file->Place(chunk, row, slice, element));
  }
  return place;
}

StatusOr<std::unique_ptr<CarriedColumns>> CarryText(std::vector<std::string> paths, Recipe recipe,
                                                    const std::vector<std::string>& columns) {
  auto carried = std::make_unique<CarriedText>(std::move(paths), std::move(recipe), columns);
  RETURN_IF_ERROR(carried->OpenNext());
  return carried;
}

}  // namespace oarlock::data

// What the text formats share: parsing in parallel, finding a place, and carrying columns through.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "data/block_file.h"
#include "data/dataset.h"
#include "data/recipe.h"
#include "data/row_buffer.h"
#include "data/text_chunks.h"

namespace oarlock::data {

// A file, positioned at its first example. The const methods are safe from several threads.
class TextFile {
 public:
  virtual ~TextFile() = default;

  // None in a file with no records.
  virtual const std::vector<Selection>& selections() const = 0;
  virtual ChunkReader& chunks() = 0;

  virtual Status Parse(const Chunk& chunk, RowBuffer& rows) const = 0;
  // Once all is parsed: the slots of this slice that no line mentioned.
  virtual std::vector<std::string> Unseen(int /*slice*/) const { return {}; }

  // Counts `row` down by the chunk's examples. If it is one of them, returns "file:line:column" for
  // one of its numbers; otherwise nothing.
  virtual StatusOr<std::string> Place(const Chunk& chunk, int64_t& row, int slice,
                                      int64_t element) const = 0;

  // Named as the file names them, if it does.
  virtual StatusOr<std::vector<Column>> Find(const Texts& texts) = 0;
  // Adds the text of these columns, example after example.
  virtual Status Copy(const Chunk& chunk, const std::vector<Column>& columns,
                      std::vector<std::string>& cells) const = 0;
};

Status ParseText(const std::string& path, const Recipe& recipe, int threads, BlockWriter& writer);

// "file:line:column" of one number of a parsed row, found by reading the file again.
StatusOr<std::string> TextPlace(const std::string& path, const Recipe& recipe, int64_t row,
                                int slice, int64_t element);

StatusOr<std::unique_ptr<CarriedColumns>> CarryText(std::vector<std::string> paths, Recipe recipe,
                                                    const std::vector<std::string>& columns);

}  // namespace oarlock::data

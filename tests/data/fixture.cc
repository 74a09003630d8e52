#include "tests/data/fixture.h"

#include <isa-l/igzip_lib.h>

#include <algorithm>
#include <filesystem>
#include <numeric>

#include "job/job.h"

namespace oarlock::data {

proto::Data DataTest::Section(const std::string& keys) {
  const std::string job = "data: {cache: cache, " + keys +
                          "}\nmodel: relu\nloss: mse\noptimizer: sgd\ntrain: {batch_size: 1}\n";
  return Unwrap(job::Load(folder_.Write("job.yaml", job))).data();
}

std::vector<std::string> DataTest::CacheEntries() const {
  std::vector<std::string> paths;
  for (const auto& entry : std::filesystem::directory_iterator(folder_ / "cache")) {
    paths.push_back(entry.path());
  }
  return paths;
}

Floats ReadField(Dataset& dataset, int field, const Range& range) {
  Floats values(range.rows * ElementCount(dataset.fields()[field].shape), NAN);
  std::vector<float*> tensors(dataset.fields().size());
  tensors[field] = values.data();
  EXPECT_OK(dataset.Read(range, tensors));
  return values;
}

Floats ReadField(Dataset& dataset, int field, int64_t epoch) {
  return ReadField(dataset, field, {epoch, 0, dataset.rows()});
}

IdBatch ReadIds(Dataset& dataset, int field, const Range& range) {
  // What an earlier batch left must go.
  IdBatch batch{{7, 8}, {9}, {1}};
  std::vector<IdBatch*> batches(dataset.fields().size());
  batches[field] = &batch;
  EXPECT_OK(dataset.Read(range, std::vector<float*>(batches.size()), batches));
  EXPECT_EQ(batch.offsets.size(), range.rows * dataset.fields()[field].shape[0] + 1);
  EXPECT_EQ(batch.offsets.back(), batch.ids.size());
  EXPECT_EQ(batch.values.size(), dataset.fields()[field].has_values ? batch.ids.size() : 0);
  return batch;
}

Lists ReadLists(Dataset& dataset, int field) {
  const IdBatch batch = ReadIds(dataset, field, {0, 0, dataset.rows()});
  Lists lists;
  for (size_t i = 1; i < batch.offsets.size(); ++i) {
    lists.emplace_back(batch.ids.begin() + batch.offsets[i - 1],
                       batch.ids.begin() + batch.offsets[i]);
  }
  return lists;
}

Grid ReadCarried(StatusOr<std::unique_ptr<CarriedColumns>> opened, int rows) {
  const auto carried = Unwrap(std::move(opened));
  Grid grid = {carried->names()};
  for (int row = 0; row < rows; ++row) EXPECT_OK(carried->Next(grid.emplace_back()));
  return grid;
}

Floats Counting(int64_t count) {
  Floats values(count);
  std::iota(values.begin(), values.end(), 0);
  return values;
}

Floats Sorted(Floats values) {
  std::ranges::sort(values);
  return values;
}

std::string Gzip(const std::string& bytes) {
  std::string input = bytes;
  std::string output(2 * bytes.size() + 1024, '\0');
  const auto stream = std::make_unique<isal_zstream>();
  isal_deflate_stateless_init(stream.get());
  stream->gzip_flag = IGZIP_GZIP;
  stream->end_of_stream = 1;
  stream->next_in = reinterpret_cast<uint8_t*>(input.data());
  stream->avail_in = input.size();
  stream->next_out = reinterpret_cast<uint8_t*>(output.data());
  stream->avail_out = output.size();
  EXPECT_EQ(isal_deflate_stateless(stream.get()), COMP_OK);
  output.resize(stream->total_out);
  return output;
}

std::string Idx(char type, const Shape& shape, const std::string& elements) {
  return std::string{0, 0, type, static_cast<char>(shape.size())} +
         Elements<uint32_t>({shape.begin(), shape.end()}, true) + elements;
}

std::string Npy(const std::string& type, const std::string& shape, const std::string& elements,
                bool fortran_order, int version) {
  const std::string header =
      fmt::format("{{'descr': '{}', 'fortran_order': {}, 'shape': {}, }}  \n", type,
                  fortran_order ? "True" : "False", shape);
  const Floats length = {static_cast<float>(header.size())};
  return "\x93NUMPY" + std::string{static_cast<char>(version), 0} +
         (version == 1 ? Elements<uint16_t>(length) : Elements<uint32_t>(length)) + header +
         elements;
}

}  // namespace oarlock::data

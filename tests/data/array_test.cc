#include <cmath>
#include <filesystem>
#include <numeric>
#include <set>

#include "tests/data/fixture.h"

namespace oarlock::data {
namespace {

class ArrayTest : public DataTest {
 protected:
  Opened InOrder(const std::string& keys) { return Train("shuffle: false, " + keys); }

  Opened OpenNpy(const std::string& contents, const std::string& inputs = "x: {}") {
    folder_.Write("a.npy", contents);
    return InOrder("format: npy, train: a.npy, inputs: {" + inputs + "}");
  }

  Opened OpenIdx(const std::string& images, const std::string& labels) {
    folder_.Write("a-images-idx3-ubyte", images);
    folder_.Write("a-labels-idx1-ubyte.gz", Gzip(labels));
    return InOrder("format: idx, train: a-images-idx3-ubyte");
  }

  const std::string images_ = Idx(8, {2, 1, 2}, Elements<uint8_t>({0, 51, 102, 255}));
  const std::string labels_ = Idx(8, {2}, "\x07\x09");
};

TEST_F(ArrayTest, IdxFilesCanBeNamedInAnyWay) {
  ASSERT_OK(OpenIdx(images_, labels_));
  folder_.Write("x", images_);
  folder_.Write("y", labels_);
  for (const std::string train :
       {"a-images-idx3-ubyte", "a-*", "[y, x]", "{files: x, labels: y}"}) {
    const auto dataset = Unwrap(InOrder("format: idx, train: " + train));
    EXPECT_EQ(dataset->fields()[0].name, "image");
    EXPECT_THAT(dataset->fields()[0].shape, ElementsAre(1, 1, 2));
    EXPECT_THAT(ReadField(*dataset, 0), ElementsAre(0, 0.2F, 0.4F, 1));
    EXPECT_TRUE(dataset->fields()[1].is_label);
    EXPECT_THAT(ReadField(*dataset, 1), ElementsAre(7, 9));
    EXPECT_TRUE(IsBadInput(dataset->RequireClasses("label", 9), ": row 1: input 'label' is 9"));
  }
  EXPECT_TRUE(IsBadInput(InOrder("format: idx, train: x"), "no labels beside"));
  EXPECT_TRUE(IsBadInput(InOrder("format: idx, train: y"), "holds labels"));
  EXPECT_EQ(Unwrap(OpenUnlabelled(Section("format: idx, train: none"), folder_ / "x"))->rows(), 2);
}

TEST_F(ArrayTest, ReadsEveryIdxType) {
  const Floats values = {-100, 3};
  for (const auto& [type, bytes] : std::vector<std::pair<char, std::string>>{
           {0x09, Elements<int8_t>(values)},
           {0x0B, Elements<int16_t>(values, true)},
           {0x0C, Elements<int32_t>(values, true)},
           {0x0D, Elements<float>(values, true)},
           {0x0E, Elements<double>(values, true)},
       }) {
    EXPECT_EQ(ReadField(OpenIdx(Idx(type, {2, 1}, bytes), labels_), 0), values);
  }
}

TEST_F(ArrayTest, RefusesBrokenIdxFiles) {
  EXPECT_TRUE(IsBadInput(OpenIdx(images_.substr(0, 19), labels_), "ubyte: is cut short in row 1"));
  EXPECT_TRUE(IsBadInput(OpenIdx(images_.substr(0, 9), labels_), "inside its header"));
  EXPECT_TRUE(IsBadInput(OpenIdx(images_ + "x", labels_), "goes on at byte 20"));
  EXPECT_TRUE(IsBadInput(OpenIdx("<html>", labels_), "not an idx file"));
  EXPECT_TRUE(IsBadInput(OpenIdx(images_, Idx(8, {1}, "\x07")), "has 1 labels", "2 examples"));
  EXPECT_TRUE(
      IsBadInput(OpenIdx(Idx(8, {1, 1 << 30, 1 << 30, 1 << 30}, ""), labels_), "must hold"));
}

TEST_F(ArrayTest, ReadsFashionMnistAsPublished) {
  const std::string files = "/usr/share/datasets/fashion-mnist/";
  if (!std::filesystem::exists(files)) GTEST_SKIP() << "install dataset-fashion-mnist";
  const auto dataset = Unwrap(InOrder("format: idx, train: " + files + "t10k-*"));
  EXPECT_THAT(dataset->fields()[0].shape, ElementsAre(1, 28, 28));
  EXPECT_OK(dataset->RequireClasses("label", 10));
  EXPECT_THAT(ReadField(*dataset, 1, {0, 0, 5}), ElementsAre(9, 2, 1, 1, 6));
  const Floats pixels = ReadField(*dataset, 0);
  EXPECT_NEAR(std::accumulate(pixels.begin(), pixels.end(), 0.0) / (10000 * 784), 0.2868, 1e-4);
  EXPECT_LT(
      std::filesystem::file_size(std::ranges::max(
          CacheEntries(), {}, [](const auto& path) { return std::filesystem::file_size(path); })),
      10000 * 790);
}

TEST_F(ArrayTest, NormalisesEachChannelOfCifar) {
  const std::string row =
      "\x03" + std::string(1024, 0) + std::string(1024, 51) + std::string(1024, '\xff');
  const std::string keys =
      "format: cifar, train: a.bin, inputs: {image: {mean: [0.5, 0.1, 0], std: [0.25, 0.1, 2]}}";
  folder_.Write("a.bin", row + row);
  const auto dataset = Unwrap(Train(keys));
  EXPECT_THAT(dataset->fields()[0].shape, ElementsAre(3, 32, 32));
  EXPECT_THAT(ReadField(*dataset, 1), ElementsAre(3, 3));
  const Floats pixels = ReadField(*dataset, 0);
  for (size_t i = 0; i < pixels.size(); ++i) {
    ASSERT_NEAR(pixels[i], (Floats{-2, 1, 0.5})[i / 1024 % 3], 1e-6);
  }
  EXPECT_TRUE(IsBadInput(Train("format: cifar, train: a.bin, inputs: {image: {mean: [1, 2]}}"),
                         "job.yaml:1:", "one for each of the 3"));
  folder_.Write("a.bin", row + "x");
  EXPECT_TRUE(IsBadInput(Train(keys), "a.bin: is cut short in row 1"));
}

// The image of the test below, moved over zeros, perhaps mirrored, and then normalised.
Floats Cropped(int down, int right, bool mirror) {
  Floats image;
  for (int i = 0; i < 2 * 3 * 5; ++i) {
    const int y = i / 5 % 3 + down;
    const int x = (mirror ? 4 - i % 5 : i % 5) + right;
    image.push_back((y < 0 || y >= 3 || x < 0 || x >= 5 ? 0 : i / 15 * 15 + y * 5 + x) - 1);
  }
  return image;
}

TEST_F(ArrayTest, CropsAndFlipsOnlyForTrainingAndByEpochAndExample) {
  std::string images;
  for (int i = 0; i < 400; ++i) images += Elements<uint8_t>(Counting(30));
  folder_.Write("a.npy", Npy("|u1", "(400, 2, 3, 5)", images));
  const proto::Data data = Section(
      "format: npy, train: a.npy, eval: a.npy, inputs: {x: {crop: 1, flip: true, mean: 1}}");
  const auto training = Unwrap(OpenTraining(data, 1));
  const Floats all = ReadField(*training, 0);
  std::set<Floats> seen;
  for (int row = 0; row < 400; ++row) {
    const Floats image = ReadField(*training, 0, {0, row, 1});
    ASSERT_TRUE(std::equal(image.begin(), image.end(), &all[row * 30]));
    seen.insert(image);
  }
  std::set<Floats> possible;
  for (int i = 0; i < 18; ++i) possible.insert(Cropped(i % 3 - 1, i / 3 % 3 - 1, i >= 9));
  EXPECT_EQ(seen, possible);
  EXPECT_NE(Sorted(ReadField(*training, 0, 1)), Sorted(all));
  const auto evaluation = Unwrap(OpenEvaluation(data, 1));
  for (int row = 0; row < 9; ++row) {
    EXPECT_EQ(ReadField(*evaluation, 0, {0, row, 1}), Cropped(0, 0, false));
  }
  EXPECT_TRUE(IsBadInput(OpenNpy(Npy("|u1", "(1, 1)", "a"), "x: {flip: true}"), "height, width"));
}

TEST_F(ArrayTest, ReadsNpyOfEveryTypeByteOrderAndVersion) {
  const Floats values = {0, 1};
  int files = 0;
  for (const auto& [type, bytes] : std::vector<std::pair<std::string, std::string>>{
           {"|b1", Elements<bool>(values)},
           {"|i1", Elements<int8_t>(values)},
           {">u2", Elements<uint16_t>(values, true)},
           {"<i4", Elements<int32_t>(values)},
           {">i8", Elements<int64_t>(values, true)},
           {"<u8", Elements<uint64_t>(values)},
           {"<f2", Elements<uint16_t>({0, 0x3C00})},
           {">f4", Elements<float>(values, true)},
           {"<f8", Elements<double>(values)},
       }) {
    EXPECT_EQ(ReadField(OpenNpy(Npy(type, "(2,)", bytes, false, 1 + files++ % 3)), 0), values)
        << type;
  }
}

TEST_F(ArrayTest, ReadsNpyInFortranOrder) {
  const std::string file =
      Npy("<i2", "(2, 2, 3)", Elements<int16_t>({0, 6, 3, 9, 1, 7, 4, 10, 2, 8, 5, 11}), true);
  EXPECT_EQ(ReadField(OpenNpy(file), 0), Counting(12));
  EXPECT_TRUE(IsBadInput(OpenNpy(file.substr(0, file.size() - 1)), "cut short"));
  EXPECT_TRUE(IsBadInput(OpenNpy(Gzip(file)), "gunzip"));
}

TEST_F(ArrayTest, NpyLabelsAreColumnsOrAFileOfTheirOwn) {
  const std::string matrix = Npy("<f4", "(2, 4)", Elements<float>({1, 2, NAN, 3, 4, 5, 6, 7}));
  const auto picked = Unwrap(OpenNpy(matrix, "x: {columns: [3, 0]}, label: {columns: 1}"));
  EXPECT_THAT(ReadField(*picked, 0), ElementsAre(3, 1, 7, 4));
  EXPECT_THAT(ReadField(*picked, 1), ElementsAre(2, 5));
  EXPECT_TRUE(IsBadInput(OpenNpy(matrix), "a.npy: row 0, column 2:", "not nan"));
  EXPECT_THROW(Section("format: npy, train: a.npy, inputs: {x: {}, label: {columns: 1}}"),
               std::runtime_error);
  folder_.Write("y.npy", Npy("<i8", "(2, 2)", Elements<int64_t>({8, 9, 10, 11})));
  const auto apart = Unwrap(InOrder(
      "format: npy, train: {files: a.npy, labels: y.npy}, inputs: {label: , x: {missing: 9}}"));
  EXPECT_THAT(ReadField(*apart, 0), ElementsAre(8, 9, 10, 11));
  EXPECT_THAT(ReadField(*apart, 1), ElementsAre(1, 2, 9, 3, 4, 5, 6, 7));
}

TEST_F(ArrayTest, RefusesNpyFilesThatHoldNoPlainArray) {
  EXPECT_TRUE(IsBadInput(OpenNpy(Npy("|O", "(1,)", "x")), "the type '|O'"));
  EXPECT_TRUE(IsBadInput(OpenNpy(Npy("<f4", "()", "1234")), "1 to 32 axes"));
  EXPECT_TRUE(IsBadInput(OpenNpy(Npy("<f4", "(1,)", "1234", false, 4)), "version 4"));
  EXPECT_TRUE(IsBadInput(OpenNpy("PK\x03\x04 and so on"), "unzip"));
  for (const bool fortran : {false, true}) {
    EXPECT_TRUE(
        IsBadInput(OpenNpy(Npy("<f8", "(9223372036854775807, 3)", "", fortran)), "cut short"));
  }
  folder_.Write("b1.npy", Npy("|u1", "(0,)", ""));
  folder_.Write("b2.npy", Npy("|u1", "(1, 2)", "ab"));
  folder_.Write("b3.npy", Npy("|u1", "(1, 3)", "abc"));
  EXPECT_TRUE(
      IsBadInput(Train("format: npy, train: b*, inputs: {x: {}}"), "b3.npy", "[3] here", "b2.npy"));
}

TEST_F(ArrayTest, SyntheticDataFollowsFromTheSeed) {
  const proto::Data data = Section(
      "format: synthetic, examples: 2000, eval_examples: 50, shuffle: false, "
      "inputs: {x: {shape: [3, 7, 7]}, label: {type: label, classes: 10}}");
  const auto dataset = Unwrap(OpenTraining(data, 1));
  const Floats x = ReadField(*dataset, 0);
  EXPECT_NEAR(std::inner_product(x.begin(), x.end(), x.begin(), 0.0) / (2000 * 147), 1, 0.02);
  const Floats labels = ReadField(*dataset, 1);
  EXPECT_THAT(std::set(labels.begin(), labels.end()), ElementsAreArray(Counting(10)));
  EXPECT_OK(dataset->RequireClasses("label", 10));
  EXPECT_TRUE(IsBadInput(dataset->RequireClasses("label", 9), "job.yaml:1: synthetic row"));
  EXPECT_EQ(ReadField(OpenTraining(data, 1), 0), x);
  EXPECT_NE(ReadField(OpenTraining(data, 2), 0), x);
  EXPECT_NE(DescribeChange(dataset->identity(), Unwrap(OpenTraining(data, 2))->identity()), "");
  EXPECT_NE(ReadField(OpenEvaluation(data, 1), 0), ReadField(*dataset, 0, {0, 0, 50}));
  EXPECT_TRUE(IsBadInput(Train("format: synthetic, examples: 1e10, inputs: {x: {}}"), "limit"));
}

}  // namespace
}  // namespace oarlock::data

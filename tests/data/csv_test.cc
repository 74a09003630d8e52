#include <cmath>
#include <filesystem>
#include <random>

#include "tests/data/fixture.h"

namespace oarlock::data {
namespace {

const std::string kNamed = "inputs: {x: {columns: [a, b]}, label: {columns: y}}";
const std::string kNumbered = "inputs: {x: {columns: 0..1}, label: {columns: 2}}";

class CsvTest : public DataTest {
 protected:
  proto::Data Job(const std::string& keys) {
    return Section("format: csv, shuffle: false, train: a.csv, " + keys);
  }
  Opened Open(const std::string& text, const std::string& keys = kNamed) {
    folder_.Write("a.csv", text);
    return OpenTraining(Job(keys), 1);
  }
};

TEST_F(CsvTest, ReadsTheSameNumbersHoweverTheFileWasSaved) {
  const std::string plain = "a,b,y\n1,-2.5,0\n30,0,1\n";
  const proto::DataIdentity identity = Unwrap(Open(plain))->identity();
  for (const std::string& text : std::vector<std::string>{
           "\xef\xbb\xbf" + plain,
           "a,b,y\r\n1,-2.5,0\r\n30,0,1\r\n",
           "a,b,y\r1,-2.5,0\r30,0,1\r",
           "\n \n,,\na,b,y\n\n1,-2.5,0\n  \n,,\n30,0,1",
           "A;B;Y\n1;-2.5;0\n30;;1\n",
           "a\tb\ty\n1\t-2.5\t0\n30\t\t1\n",
           "a|b|y|\n1|-2.5|0|\n30|0|1\n",
           " a , \"b\" ,y\n +1 ,\" -25e-1\" ,False\n3E1,\"\",TRUE\n",
           "y,\"n,o\",b,a\n0,\"x,\"\"\n,y\",-2.5,1\n1,5'11\",0,30\n",
           Gzip(plain),
           Gzip(plain.substr(0, 9)) + Gzip("") + Gzip(plain.substr(9)) + std::string(9, '\0'),
       }) {
    const auto dataset = Unwrap(Open(text));
    EXPECT_THAT(ReadField(*dataset, 0), ElementsAre(1, -2.5, 30, 0)) << text;
    EXPECT_THAT(ReadField(*dataset, 1), ElementsAre(0, 1)) << text;
    EXPECT_EQ(DescribeChange(identity, dataset->identity()), "") << text;
  }
}

TEST_F(CsvTest, TakesOptionsForWhatItCannotTell) {
  const auto read = [&](const std::string& text, const std::string& keys) {
    return ReadField(Open(text, keys), 0);
  };
  EXPECT_THAT(read("a;b;y\n1,5;2;0\n", "decimal: ',', " + kNamed), ElementsAre(1.5, 2));
  EXPECT_THAT(read("Title\n\na,b,y\n1,2,0\n", "skip_lines: 1, " + kNamed), ElementsAre(1, 2));
  EXPECT_THAT(read("  1   2 0 \n3 4  1\n", "separator: ' ', " + kNumbered),
              ElementsAre(1, 2, 3, 4));
  EXPECT_THAT(read("0,1,2\n3,4,1\n", "header: true, " + kNumbered), ElementsAre(3, 4));
  EXPECT_THAT(read("NA,\n", "na_values: NA, inputs: {x: {columns: 0..1, missing: -1}}"),
              ElementsAre(-1, -1));
}

TEST_F(CsvTest, NumberedColumnsNeedNoHeaderOrSeparator) {
  EXPECT_THAT(ReadField(Open("1,2,0\n", kNumbered), 0), ElementsAre(1, 2));
  EXPECT_THAT(ReadField(Open("a;b;y\n1;2;0\n", kNumbered), 0), ElementsAre(1, 2));
  EXPECT_THAT(ReadField(Open("1\t2\t0\tone, two, three, four, five\n", kNumbered), 0),
              ElementsAre(1, 2));
}

TEST_F(CsvTest, RangesCountNamesOrPositions) {
  const auto dataset = Unwrap(Open("I2,age,I1,height,I3\n1,2,3,4,-5\n", R"(inputs: {
      z: {columns: I1..I3, transform: log1p},
      y: {columns: [age..height, 0], shape: [1, 4, 1]},
      label: {columns: 3..4, mean: [1, -1], std: 2}})"));
  EXPECT_EQ(dataset->fields()[0].name, "z");
  EXPECT_THAT(ReadField(*dataset, 0), ElementsAre(std::log(4.0F), std::log(2.0F), 0));
  EXPECT_THAT(dataset->fields()[1].shape, ElementsAre(1, 4, 1));
  EXPECT_THAT(ReadField(*dataset, 1), ElementsAre(2, 3, 4, 1));
  EXPECT_THAT(ReadField(*dataset, 2), ElementsAre(1.5, -2));
}

TEST_F(CsvTest, NamesTheLineAndColumnOfAFault) {
  for (const auto& [row, message] : std::vector<std::pair<std::string, std::string>>{
           {"1,2", "a.csv:4:3: this row has 2 cells, but the header has 3"},
           {"1,2,0,4", "a.csv:4:4: this row has 4 cells"},
           {"1,2x,0", "a.csv:4:2: column 'b' needs a finite number, not '2x'"},
           {"nan,2,0", "a.csv:4:1: column 'a' needs a finite"},
           {"1,1e39,0", "a.csv:4:2: column 'b' needs a finite"},
           {"1,\"2,5\",0", "decimal"},
           {"1,2,", "a.csv:4:3: column 'y' is a label, and is empty"},
           {"1,\"2,0", "a.csv:4:2: this quote is never closed"},
           {"1,\"2\"3,0", "a.csv:4:2: text follows the closing quote"},
       }) {
    EXPECT_TRUE(IsBadInput(Open("a,b,y\n\n1,2,0\n" + row + "\n1,2,0\n"), message));
  }
}

TEST_F(CsvTest, NamesAColumnThatIsNotThere) {
  EXPECT_TRUE(IsBadInput(Open("a;bb;y\n"), "a.csv:1:", "no column 'b'; did you mean"));
  EXPECT_TRUE(IsBadInput(Open("a,b,b,y\n"), "two columns are named 'b'"));
  EXPECT_TRUE(IsBadInput(Open("1,2\n", kNumbered), "no column 2: there are 2"));
  EXPECT_TRUE(IsBadInput(Open("1,2,3\n", "header: false, " + kNamed), "no header names"));
  EXPECT_TRUE(IsBadInput(Open("1,2\n", "inputs: {x: {columns: 1..0}}"), "backwards"));
  EXPECT_TRUE(IsBadInput(Open("1,2\n", "inputs: {x: {columns: 0..1, shape: 3}}"), "holds 3"));
  EXPECT_TRUE(IsBadInput(Open("a,b,y\n"), "holds no examples"));
  EXPECT_TRUE(IsBadInput(Open(std::string("\xff\xfe"
                                          "a\0,\0",
                                          6)),
                         "not UTF-8"));
}

TEST_F(CsvTest, FindsDamageInGzipData) {
  std::string packed = Gzip("a,b,y\n1,2,0\n");
  EXPECT_TRUE(IsBadInput(Open(packed.substr(0, packed.size() - 2)), "a.csv", "cut short"));
  EXPECT_TRUE(IsBadInput(Open(packed + "this is not another member"), "a.csv", "damaged"));
  packed[packed.size() - 6] ^= 1;
  EXPECT_TRUE(IsBadInput(Open(packed), "a.csv", "wrong checksum"));
}

TEST_F(CsvTest, ALargeFileWithLineEndsInQuotesKeepsItsOrderAndItsLines) {
  constexpr int kRows = 120000;
  std::mt19937 random(1);
  const std::vector<std::string> notes = {"plain", "\"a\n1,2,3,4\n\"", "2\" nail",
                                          " \"\"\"\n\"\"\"", std::string(400, 'x')};
  std::string text = "a,note,b,y\n";
  for (int row = 0; row < kRows; ++row)
    text += fmt::format("0,{},0,{}\n", notes[random() % 5], row);
  ASSERT_GT(text.size(), 10 << 20);
  const auto dataset = Unwrap(Open(text));
  EXPECT_EQ(ReadField(*dataset, 1), Counting(kRows));
  const int64_t lines = std::ranges::count(text, '\n');
  EXPECT_TRUE(
      IsBadInput(dataset->RequireClasses("label", kRows - 1), fmt::format(":{}:4:", lines)));
  EXPECT_TRUE(
      IsBadInput(Open(Gzip(text + "0,,x,0\n" + text)), fmt::format("a.csv:{}:3:", lines + 1)));
}

TEST_F(CsvTest, EvaluationFilesMayLackTheHeader) {
  folder_.Write("a.csv", "y,b,a\n0,1,2\n");
  folder_.Write("b.csv", "1;3;4\n");
  EXPECT_THAT(
      ReadField(OpenEvaluation(Job("eval: {files: b.csv, header: false}, " + kNamed), 1), 0),
      ElementsAre(4, 3));
  EXPECT_EQ(Unwrap(OpenEvaluation(Job(kNamed), 1)), nullptr);
}

TEST_F(CsvTest, FilesToPredictForMayLackTheLabels) {
  const auto read = [&](const std::string& text, const std::string& keys) {
    const auto dataset = Unwrap(OpenUnlabelled(Job(keys), folder_.Write("new.csv", text)));
    EXPECT_EQ(dataset->fields().size(), 1);
    return ReadField(*dataset, 0);
  };
  EXPECT_THAT(read("b,a\n1,2\n,\n", kNamed), ElementsAre(2, 1, 0, 0));
  EXPECT_THAT(read("a,b,y\n1,2,?\n", kNamed), ElementsAre(1, 2));
  const std::string label_first = "inputs: {label: {columns: 0}, x: {columns: 1..2}}";
  EXPECT_THAT(read("9,1,2\n", label_first), ElementsAre(1, 2));
  EXPECT_THAT(read("1,2\n", label_first), ElementsAre(1, 2));
}

TEST_F(CsvTest, ChecksLabelsAndReadsSignsAsBinary) {
  const auto labels = [&](const std::string& first, const std::string& second) {
    return Unwrap(Open("a,b,y\n0,1," + first + "\n\n0,1," + second + "\n"));
  };
  EXPECT_OK(labels("0", "9")->RequireClasses("label", 10));
  EXPECT_TRUE(
      IsBadInput(labels("0", "10")->RequireClasses("label", 10), "a.csv:4:3:", "is 10", "0 to 9"));
  EXPECT_TRUE(IsBadInput(labels("0.5", "1")->RequireClasses("label", 10), "a.csv:2:3:", "is 0.5"));
  EXPECT_TRUE(IsBadInput(labels("0", "-1")->RequireBinary("label"), "a.csv:4:3:", "is -1"));
  EXPECT_TRUE(IsBadInput(labels("-1", "2")->RequireBinary("label"), "a.csv:4:3:", "is 2"));
  EXPECT_OK(labels("0.25", "1")->RequireBinary("label"));
  EXPECT_OK(labels("7", "7")->RequireBinary("x"));
  const auto signs = labels("-1", "+1");
  EXPECT_THAT(ReadField(*signs, 1), ElementsAre(-1, 1));
  EXPECT_OK(signs->RequireBinary("label"));
  EXPECT_THAT(ReadField(*signs, 1), ElementsAre(0, 1));
}

TEST_F(CsvTest, GlobsAreSortedAndListsKeepTheirOrder) {
  std::filesystem::create_directories(folder_ / "run[1]/day-folder");
  folder_.Write("run[1]/day-2", "2\n");
  folder_.Write("run[1]/day-2.gz", Gzip("2\n"));
  folder_.Write("run[1]/day-1", "1\n");
  folder_.Write("run[1]/day-0", "");
  folder_.Write("z", "0\n");
  const std::string keys = "format: csv, shuffle: false, inputs: {x: {columns: 0}}, train: ";
  EXPECT_THAT(ReadField(Train(keys + "[z, 'run[1]/day-*']"), 0), ElementsAre(0, 1, 2));
  EXPECT_TRUE(
      IsBadInput(Train(keys + "[z, night-*]"), "job.yaml:1:", "no file matches", "night-*"));
  EXPECT_TRUE(IsBadInput(Train(keys + "y"), "/y: No such file"));
  EXPECT_TRUE(IsBadInput(Train(keys + "'run[1]'"), "is a folder"));
}

TEST_F(CsvTest, AnyTextIsReadOrIsBadInput) {
  std::mt19937 random(1);
  const std::string letters = "12,,,\n\n\r\" ;.-a";
  std::vector<std::string> paths;
  for (int i = 0; i < 300; ++i) {
    std::string text(random() % 16, ' ');
    for (char& letter : text) letter = letters[random() % letters.size()];
    paths.push_back(folder_.Write(std::to_string(i), text));
  }
  const proto::Data data = Job(kNumbered);
  for (const std::string& path : paths) {
    Opened dataset = OpenUnlabelled(data, path);
    if (!dataset.ok()) {
      EXPECT_TRUE(IsBadInput(dataset, path));
      continue;
    }
    for (const float value : ReadField(**dataset, 0)) EXPECT_TRUE(std::isfinite(value)) << path;
  }
}

}  // namespace
}  // namespace oarlock::data

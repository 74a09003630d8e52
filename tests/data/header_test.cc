#include "tests/data/fixture.h"

namespace oarlock::data {
namespace {

const std::string kInputs =
    "inputs: {x: {columns: I1..I2}, ids: {columns: C1..C2, type: id}, label: {columns: label}}";
const std::string kNames = "names: [label, I1..I2, C1..C2], " + kInputs;
const std::string kNumbered =
    "inputs: {x: {columns: 1..2}, ids: {columns: 3..4, type: id}, label: {columns: 0}}";
const std::string kHeader = "label,I1,I2,C1,C2\n";
const std::string kRows = "1,,-3,a,\n0,5,6,b,c\n";

class HeaderTest : public DataTest {
 protected:
  proto::Data Job(const std::string& keys) {
    return Section("format: csv, shuffle: false, train: a.csv, " + keys);
  }
  Opened Open(const std::string& text, const std::string& keys) {
    folder_.Write("a.csv", text);
    return OpenTraining(Job(keys), 1);
  }
  void ExpectLikeClean(const std::string& text, const std::string& keys) {
    const proto::DataIdentity clean = Unwrap(Open(kHeader + kRows, keys))->identity();
    EXPECT_EQ(clean.rows(), 2);
    EXPECT_EQ(DescribeChange(clean, Unwrap(Open(text, keys))->identity()), "") << text << keys;
  }
};

TEST_F(HeaderTest, TitlesAndHabitsOfSavingChangeNoRow) {
  const std::string plain = kHeader + kRows;
  for (const std::string& keys : {kInputs, kNames, kNumbered}) {
    for (const std::string& text : {
             "Clicks in May\n\n" + plain,
             "Clicks,,,,\n,,,,\n" + plain,
             kHeader + "1,,-3\u00a0,\u00a0 a,\n0,5,6,b,c\u00a0\n",
             std::string("\xef\xbb\xbfsep=;\r\nLABEL; i1; i2; c1; c2\r\n1; ; -3; a ; "
                         "\r\n\r\n0;5;6;\"b\";c"),
         }) {
      ExpectLikeClean(text, keys);
    }
  }
  ExpectLikeClean("Clicks\nMade on,2 May\n" + plain, kInputs);
}

TEST_F(HeaderTest, NamesServeFilesWithAnyHeaderOrNone) {
  for (const std::string& text : {
           kRows,
           "|1x3 Cross validator\n" + kRows,
           "label,I1,I2,first,second\n" + kRows,
           "v,w,x,y,z\n" + kRows,
           std::string("1\t\t-3\ta\t\n0\t5\t6\tb\tc\n"),
           std::string("C2,C1,extra,I2,I1,label\n,a,9,-3,,1\nc,b,9,6,5,0\n"),
       }) {
    ExpectLikeClean(text, kNames);
  }
  ExpectLikeClean("Clicks,,,,\nv,w,x,y,z\n" + kRows, kNames);
  ExpectLikeClean(kRows, kNumbered);
  EXPECT_EQ(ReadLists(Open(kRows, kNames), 1), ReadLists(Open(kHeader + kRows, kInputs), 1));
}

TEST_F(HeaderTest, WhatIsAmbiguousOrShortIsRefusedWithItsCause) {
  EXPECT_TRUE(IsBadInput(Open(kRows, kInputs), "a.csv:1:", "'names'"));
  EXPECT_TRUE(
      IsBadInput(Open("1,2,3,a\n" + kRows, kNames), "a.csv:1:", "4 columns, but 'names' has 5"));
  EXPECT_TRUE(IsBadInput(Open("1\n" + kRows, kNames), "a.csv:1:", "one cell"));
  EXPECT_TRUE(IsBadInput(Open("1,2,3,a,b,c\n", kNames), "a.csv:1:6:", "'names' has 5"));
  EXPECT_TRUE(IsBadInput(Open("1,x,3,a,b\n" + kRows, kNames), "a.csv:1:2:", "'header'"));
  EXPECT_TRUE(IsBadInput(Open("y,I2,I1,C1,C2\n" + kRows, kNames), "elsewhere than 'names'"));
  EXPECT_TRUE(IsBadInput(Open(kRows, "header: true, " + kNames), "reads as an example"));
  EXPECT_TRUE(IsBadInput(Open(kHeader + kRows + kHeader, kNames), "a.csv:4:2:"));
  EXPECT_TRUE(IsBadInput(Open("1,,3,a,b\n" + kHeader + kRows, kNames), "a.csv:2:2:"));
  EXPECT_TRUE(IsBadInput(Open(kRows + "Total\n", kNames), "a.csv:3:2:"));
  EXPECT_TRUE(IsBadInput(Open("a,b\n", "inputs: {x: {columns: 0..1, type: id}}"), "set 'header'"));
  EXPECT_TRUE(
      IsBadInput(Open(kRows, "names: I1..I9999999, " + kInputs), "job.yaml:1:", "more than"));
}

TEST_F(HeaderTest, AFileToPredictForMayLackTheLabelAndCarryColumns) {
  const Lists ids = ReadLists(Open(kRows, kNames), 1);
  for (const std::string& text : {kRows, kHeader + kRows, std::string("\t-3\ta\t\n5\t6\tb\tc\n"),
                                  std::string("i1,i2,C1,C2\n,-3,\"a\",\n\n5,6,b,c\n")}) {
    const std::string path = folder_.Write("new.csv", text);
    const auto dataset = Unwrap(OpenUnlabelled(Job(kNames), path));
    EXPECT_THAT(ReadField(*dataset, 0), ElementsAre(0, -3, 5, 6));
    EXPECT_EQ(ReadLists(*dataset, 1), ids);
    EXPECT_EQ(ReadCarried(OpenCarried(Job(kNames), path, {"c1..c2"}), 2),
              (Grid{{"C1", "C2"}, {"a", ""}, {"b", "c"}}));
  }
  const std::string path = folder_.Write("new.csv", ",,,\n1,2,a,b\n");
  EXPECT_EQ(Unwrap(OpenUnlabelled(Job(kNames), path))->rows(), 2);
  const std::string mixed =
      "names: [label, a, b, c, d], inputs: {x: {columns: 1..2}, label: {columns: label}}";
  EXPECT_EQ(Unwrap(OpenUnlabelled(Job(mixed), path))->rows(), 2);
  EXPECT_TRUE(IsBadInput(OpenCarried(Job(kNames), path, {"label"}), "new.csv", "no column label"));
  EXPECT_EQ(ReadCarried(OpenCarried(Job(kNumbered), path, {"3"}), 2), (Grid{{"3"}, {""}, {"a"}}));
}

TEST_F(HeaderTest, CarriedColumnsGoOnFromFileToFile) {
  folder_.Write("new-0", "");
  folder_.Write("new-1", "key,I1,I2,C1,C2\n\"a,\"\"\",1,2,x,y\n");
  folder_.Write("new-2", Gzip("I1,I2,C1,C2,Key\n1,2,x,y,007\n"));
  EXPECT_EQ(ReadCarried(OpenCarried(Job(kInputs), folder_ / "new-*", {"key"}), 2),
            (Grid{{"key"}, {"a,\""}, {"007"}}));
}

TEST_F(HeaderTest, ALineOverTheLimitIsRefused) {
  EXPECT_TRUE(IsBadInput(Open(kRows + std::string(65 << 20, 'x'), kNames), "a.csv:3:", "64 MiB"));
}

}  // namespace
}  // namespace oarlock::data

#include <random>

#include "tests/data/fixture.h"

namespace oarlock::data {
namespace {

const std::string kLibsvm = "format: libsvm";
const std::string kInputs =
    "inputs: {ids: {columns: s1..s2, type: raw_id}, x: {columns: dense, shape: 2}, label: "
    "{columns: label}}";
const std::string kSlotValue = "format: slots, style: 'slot:value', " + kInputs;
const std::string kValueSlot = "format: slots, style: 'value:slot', " + kInputs;
const std::string kCounted =
    "format: slots, style: counted, names: [label, dense, s1..s2], " + kInputs;

class SlotLinesTest : public DataTest {
 protected:
  proto::Data Job(const std::string& keys) { return Section("shuffle: false, train: a, " + keys); }
  Opened Open(const std::string& text, const std::string& keys) {
    folder_.Write("a", text);
    return OpenTraining(Job(keys), 1);
  }
};

TEST_F(SlotLinesTest, LibsvmHasCommentsQueriesAndSignedLabels) {
  const std::string text = "\xef\xbb\xbf# top\r\n+1 qid:4 3:1  11:-.5 # 9:9\r\n\r\n-1\r\n-1\t0:2 ";
  const auto dataset = Unwrap(Open(Gzip(text), kLibsvm));
  EXPECT_EQ(dataset->fields()[0].name, "features");
  EXPECT_EQ(ReadLists(*dataset, 0), (Lists{{3, 11}, {}, {0}}));
  EXPECT_THAT(ReadIds(*dataset, 0, {0, 0, 3}).values, ElementsAre(1, -0.5, 2));
  EXPECT_TRUE(IsBadInput(dataset->RequireClasses("label", 2), "a:4:1:", "is -1"));
  EXPECT_OK(dataset->RequireBinary("label"));
  EXPECT_THAT(ReadField(*dataset, 1), ElementsAre(1, 0, 0));
  EXPECT_EQ(ReadLists(Open(text, kLibsvm + ", inputs: {query: {columns: qid}}"), 0),
            (Lists{{4}, {}, {}}));
}

TEST_F(SlotLinesTest, TheThreeStylesGiveTheSameRows) {
  const auto dataset =
      Unwrap(Open("label:1 s2:7 dense:0.5 other:x dense:3 s2:8\nlabel:0 s1:18446744073709551615\n",
                  kSlotValue));
  EXPECT_EQ(ReadLists(*dataset, 0), (Lists{{}, {7, 8}, {UINT64_MAX}, {}}));
  EXPECT_THAT(ReadField(*dataset, 1), ElementsAre(0.5, 3, 0, 0));
  for (const auto& [text, keys] : {std::pair("1 7:s2 8:s2 .5:dense 3:dense\n0 -1:s1", kValueSlot),
                                   {"1 1 2 0.5 3 0 2 7 8\n1 0 0 1 -1 0\n", kCounted}}) {
    EXPECT_EQ(DescribeChange(dataset->identity(), Unwrap(Open(text, keys))->identity()), "");
  }
}

TEST_F(SlotLinesTest, SlotsHashAsColumnsOfTheSameNameDo) {
  const std::string inputs = ", inputs: {x: {columns: C1, type: id}}";
  EXPECT_EQ(ReadLists(Open("C1:a:b\n", "format: slots, style: 'slot:value'" + inputs), 0),
            ReadLists(Open("c1\na:b\n", "format: csv" + inputs), 0));
}

TEST_F(SlotLinesTest, NamesTheLineAndWordOfAFault) {
  for (const auto& [keys, text, message] : std::vector<std::array<std::string, 3>>{
           {kLibsvm, "1 1:1\n1 2:1 3\n", "a:2:3: slot 'features' needs entries such as"},
           {kLibsvm, "1 1:1\n1 x:1\n", "a:2:2: slot 'features' needs a whole number"},
           {kLibsvm, "1 1:nan\n", "a:1:2: slot 'features' needs a finite"},
           {kLibsvm, "1:1\n", "a:1:1: slot 'label' is a label, and is empty"},
           {kLibsvm, "1,2 1:1\n", "a:1:1: slot 'label' needs a finite number"},
           {kLibsvm, "# only\n", "holds no examples"},
           {kSlotValue, "1 s1:1 dense:1\n", "a:1:3: slot 'dense' has 1 numbers"},
           {kSlotValue, "1 s1:1 oops\n", "a:1:3: 'oops' is not slot:value"},
           {kSlotValue, "1 7:s1\n", "job.yaml:1: input 'ids': no line"},
           {kCounted, "1 1 0 0 0\n1 1 0 0 3 7\n", "a:2:5: slot 3 counts 3 values"},
           {kCounted, "1 1 0 0 0\n1 1 0 0\n", "a:2:4: this line has 3 slots"},
           {kCounted, "1 1 0 0 0 0\n", "a:1:1: this line has 5 slots, but 'names' has 4"},
           {kCounted, "1 1 0.5\n", "a:1:3: slot 1 must start with a count"},
       }) {
    EXPECT_TRUE(IsBadInput(Open(text, keys), message));
  }
}

TEST_F(SlotLinesTest, FilesToPredictForMayLackTheLabelsAndCarrySlots) {
  for (const auto& [keys, text, slot] : std::vector<std::array<std::string, 3>>{
           {kLibsvm, "qid:k 5:1\n", "qid"},
           {kValueSlot, "k:key 5:s1\n", "key"},
           {"format: slots, style: 'value:slot', names: [label, key], " + kInputs, "k 5:s1\n",
            "key"},
           {"format: slots, style: counted, names: [label, key, dense, s1..s2], " + kInputs,
            "1 k 0 1 5 0\n", "key"},
       }) {
    const std::string path = folder_.Write("new", text);
    EXPECT_THAT(ReadLists(OpenUnlabelled(Job(keys), path), 0)[0], ElementsAre(5)) << keys;
    EXPECT_EQ(ReadCarried(OpenCarried(Job(keys), path, {slot}), 1), (Grid{{slot}, {"k"}}));
  }
}

TEST_F(SlotLinesTest, AnyTextIsReadOrIsBadInput) {
  std::mt19937 random(1);
  const std::vector<std::string> pieces = {"0",  "1",     "2",  " ",  " ", " ", ":",
                                           "s1", "dense", "\n", "\r", "#", "\""};
  std::vector<std::string> paths;
  for (int i = 0; i < 200; ++i) {
    std::string text;
    for (size_t count = random() % 14; count > 0; --count) text += pieces[random() % pieces.size()];
    paths.push_back(folder_.Write(std::to_string(i), text));
  }
  for (const std::string& keys : {kLibsvm, kSlotValue, kValueSlot, kCounted}) {
    const proto::Data data = Job(keys);
    for (const std::string& path : paths) {
      Opened dataset = OpenUnlabelled(data, path);
      EXPECT_TRUE(dataset.ok() ? !ReadLists(**dataset, 0).empty() : IsBadInput(dataset, path));
    }
  }
}

}  // namespace
}  // namespace oarlock::data

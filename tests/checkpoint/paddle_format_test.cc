// Finding a Paddle model's files, reading them, and refusing those that lie.
#include <cmath>
#include <nlohmann/json.hpp>

#include "tests/checkpoint/paddle_fixture.h"

namespace oarlock::checkpoint::paddle {
namespace {

using ::testing::ElementsAre;
using testing::Fails;
using ::testing::HasSubstr;
using testing::IsBadInput;
using ::testing::Key;
using ::testing::Pair;
using testing::Unwrap;

using PaddleFormatTest = PaddleTest;

constexpr auto kCombined = proto::CheckpointPolicy::COMBINED;
constexpr auto kPerVariable = proto::CheckpointPolicy::PER_VARIABLE;

TEST_F(PaddleFormatTest, AFolderImportsIntoBothLayoutsWithItsNamesAndShapes) {
  const Shape large = {3, kChunkElements - 7};
  Saved("fc_0.w_0", large, 5);
  Saved("fc_0.w_0_velocity_0", large, 9);
  Saved("scalar", {});
  Saved("empty", {0, 4});
  Write("@LR_DECAY_COUNTER@", TensorFile(kInt64, {1}, Raw<int64_t>({41})));
  for (const auto layout : {kCombined, kPerVariable}) {
    const std::string target = out_ / std::to_string(layout);
    ASSERT_OK(ImportModel(LocalStorage(), {model_.path()}, target, layout));
    EXPECT_EQ(std::filesystem::is_directory(target), layout == kPerVariable);
    const auto reader = Unwrap(Open(LocalStorage(), target));
    EXPECT_THAT(reader->tensors(),
                ElementsAre(Pair("empty", Shape{0, 4}), Pair("fc_0.w_0", large),
                            Pair("fc_0.w_0/momentum_buffer", large), Pair("scalar", Shape{})));
    EXPECT_EQ(ValuesOf(*reader, "fc_0.w_0"), Counting(ElementCount(large), 5));
    EXPECT_EQ(ValuesOf(*reader, "fc_0.w_0/momentum_buffer"), Counting(ElementCount(large), 9));
    EXPECT_EQ(reader->manifest()->step(), 42);
    EXPECT_TRUE(VariablesOf(*reader).at("fc_0.w_0").inputs_first());
  }
}

TEST_F(PaddleFormatTest, ACombinedFileIsInOrderOfNameAndHasNoHandles) {
  Write("__model__",
        Block(OfKind("feed", kFeedKind) + Weight("conv2_x", {2}) + OfKind("client", kRawKind) +
              Weight("conv1_x", {2}) + Weight("activation", {-1, 2}, kFloat32, false) +
              OfKind("fetch", kFetchKind) + OfKind("rows", kReaderKind)) +
            Block(Weight("conv10_x", {-1}) + Weight("conv1_x", {2})));
  Write("__params__", FloatFile({2}, 10) + FloatFile({2}, 20) + FloatFile({2}, 30));
  const Import import = Opened();
  EXPECT_THAT(ValuesOf(*import.reader, "conv10_x"), ElementsAre(10, 11));
  EXPECT_THAT(ValuesOf(*import.reader, "conv1_x"), ElementsAre(20, 21));
  EXPECT_THAT(ValuesOf(*import.reader, "conv2_x"), ElementsAre(30, 31));
  EXPECT_THAT(import.left_out,
              ElementsAre(Pair("client", HasSubstr("RAW")), Pair("feed", HasSubstr("feed")),
                          Pair("fetch", HasSubstr("fetch")), Pair("rows", HasSubstr("reader"))));
}

TEST_F(PaddleFormatTest, ACombinedFileThatDisagreesWithItsProgramIsRefused) {
  Write("model", Block(Weight("a", {16, 3, 3, 3}) + Weight("b", {1})));
  const std::string a = FloatFile({16, 3, 3, 3});
  const std::string b = FloatFile({1});
  Write("params", b + a);
  EXPECT_TRUE(
      IsBadInput(TryOpen(), "params", "'a' is F32 [16, 3, 3, 3] in the program", "F32 [1]"));
  Write("params", a + TensorFile(kInt32, {1}, "1234"));
  EXPECT_TRUE(IsBadInput(TryOpen(), "tensor 2 of 2", "'b'", "I32 [1] in the file"));
  Write("params", a);
  EXPECT_TRUE(IsBadInput(TryOpen(), "ends after 1 tensors, but the program has 2"));
  Write("params", a + b + b);
  EXPECT_TRUE(IsBadInput(TryOpen(), "28 bytes follow"));
}

TEST_F(PaddleFormatTest, ACombinedFileNeedsItsProgramUnderAnyName) {
  const std::string weights = Write("weights", FloatFile({2}) + FloatFile({3}));
  EXPECT_TRUE(IsBadInput(TryOpen(), "weights: is a combined file", "--program"));
  const std::string graph = Write("graph", Block(Weight("a", {2}) + Weight("b", {3})));
  EXPECT_TRUE(IsBadInput(OpenModel(LocalStorage(), {graph}), "variable 'a'", "--params"));
  for (const Source& source :
       {Source{model_.path(), graph, weights}, {graph, "", weights}, {weights, graph}}) {
    EXPECT_THAT(Unwrap(OpenModel(LocalStorage(), source)).origins, ElementsAre(Key("a"), Key("b")));
  }
  Write("params", FloatFile({2}));
  EXPECT_TRUE(IsBadInput(TryOpen(), "params: is a combined file", "no program"));
}

TEST_F(PaddleFormatTest, APdmodelPairsOnlyWithItsOwnPdiparams) {
  const std::string program = Block(Weight("w", {1}));
  const std::string first = Write("first.pdmodel", program);
  Write("second.pdiparams", FloatFile({1}, 2));
  EXPECT_TRUE(IsBadInput(TryOpen(), "first.pdmodel", "--params"));
  const std::string params = Write("first.pdiparams", FloatFile({1}, 1));
  EXPECT_THAT(ValuesOf(*Opened().reader, "w"), ElementsAre(1));
  EXPECT_THAT(Opened().left_out, ElementsAre(Key("second.pdiparams")));
  const std::string second = Write("second.pdmodel", program);
  EXPECT_TRUE(IsBadInput(TryOpen(), first, second));
  for (const auto& [path, value] : {std::pair(first, 1), {params, 1}, {second, 2}}) {
    EXPECT_THAT(ValuesOf(*Unwrap(OpenModel(LocalStorage(), {path})).reader, "w"),
                ElementsAre(value));
  }
}

TEST_F(PaddleFormatTest, OtherFloatsAreConvertedAndIntegersAreListed) {
  Write("__model__",
        Block(Weight("half", {2}) + Weight("wide", {1}, kFloat64) + Weight("count", {1}, kInt32)));
  Write("half", TensorFile(kFloat16, {2}, Raw<uint16_t>({0x3c00, 0xc100})));
  Write("wide", TensorFile(kFloat64, {1}, Raw<double>({0.25})));
  Write("count", TensorFile(kInt32, {1}, Raw<int32_t>({7})));
  EXPECT_THAT(Opened().left_out, ElementsAre(Pair("count", HasSubstr("I32"))));
  for (const auto layout : {kCombined, kPerVariable}) {
    const std::string target = out_ / std::to_string(layout);
    ASSERT_OK(ImportModel(LocalStorage(), {model_.path()}, target, layout));
    const auto reader = Unwrap(Open(LocalStorage(), target));
    EXPECT_THAT(ValuesOf(*reader, "half"), ElementsAre(1, -2.5));
    EXPECT_THAT(ValuesOf(*reader, "wide"), ElementsAre(0.25));
  }
}

TEST_F(PaddleFormatTest, SequenceOffsetsAndPackedShapesAreRead) {
  const std::string packed = "\x08\x05\x12\x02\x01\x02";
  Write("w", Raw<uint32_t>({0}) + Raw<uint64_t>({1, 16, 0, 1}) + Raw<uint32_t>({0, 6}) + packed +
                 Raw<float>({3, 4}));
  const Import import = Opened();
  EXPECT_EQ(import.reader->tensors().at("w"), (Shape{1, 2}));
  EXPECT_THAT(ValuesOf(*import.reader, "w"), ElementsAre(3, 4));
}

TEST_F(PaddleFormatTest, AHeaderThatLiesIsRefusedWithItsFile) {
  const std::string version = Raw<uint32_t>({0});
  const std::pair<std::string, const char*> cases[] = {
      {version + Raw<uint64_t>({UINT64_MAX}), "LoD levels"},
      {version + Raw<uint64_t>({1, UINT64_MAX - 8}), "a LoD level at byte 20"},
      {version + Raw<uint64_t>({0}) + Raw<uint32_t>({1, 0}), "version at byte 12 is 1"},
      {version + Raw<uint64_t>({0}) + Raw<int32_t>({0, -1}), "descriptor's length"},
      {version + Raw<uint64_t>({0}) + Raw<int32_t>({0, 0}), "does not give a type"},
      {TensorFile(kDenseKind, {1}, "1234"), "7 is no known element type"},
      {TensorFile(kFloat32, {-1, -1}, "1234"), "no fixed shape"},
      {TensorFile(kFloat32, {int64_t{1} << 62, 4}, ""), "the limit is"},
      {TensorFile(kFloat32, {int64_t{1} << 40}, "1234"), "cut short"},
      {TensorFile(kFloat32, Shape(33, 1), "1234"), "33 dimensions"},
      {FloatFile({2}) + "x", "1 bytes follow"}};
  for (const auto& [bytes, reason] : cases) {
    const std::string path = Write("w", bytes);
    EXPECT_TRUE(IsBadInput(TryOpen(), path, reason));
  }
}

TEST_F(PaddleFormatTest, EveryCutOfATensorOrAProgramIsRefused) {
  const std::string tensor = FloatFile({2, 3});
  for (size_t size = 0; size < tensor.size(); ++size) {
    const std::string path = Write("w", tensor.substr(0, size));
    EXPECT_TRUE(IsBadInput(TryOpen(), path, "cut short")) << size;
  }
  const std::string program = Block(Saved("w", {2, 3}));
  for (size_t size = 0; size < program.size(); ++size) {
    Write("__model__", program.substr(0, size));
    EXPECT_TRUE(IsBadInput(TryOpen(), "__model__: is not a Paddle program")) << size;
  }
}

TEST_F(PaddleFormatTest, AProgramCannotNameAFileOutsideItsFolder) {
  const std::string outside = Write("x", FloatFile({1}));
  const std::string program = Write("inner/__model__", Block(Saved("inner/w", {1})));
  for (const std::string& name :
       std::vector<std::string>{"../x", "a/../../x", outside, std::string("w\0x", 3)}) {
    Write("inner/__model__", Block(Weight(name, {1})));
    EXPECT_TRUE(IsBadInput(OpenModel(LocalStorage(), {program}), "outside the model's folder"));
  }
  Write("__model__", Block(Weight("inner/w", {1})));
  EXPECT_THAT(Opened().origins, ElementsAre(Key("inner/w"), Key("x")));
  EXPECT_THAT(Opened().left_out, ElementsAre());
}

TEST_F(PaddleFormatTest, AFileThatDisagreesWithTheProgramOrIsMissingIsNamed) {
  Write("__model__", Block(Weight("w", {2, 3})));
  EXPECT_TRUE(IsBadInput(TryOpen(), "has the variable 'w'", "no file of that name"));
  Saved("w", {3, 2});
  EXPECT_TRUE(IsBadInput(TryOpen(), "[2, 3] in the program", "[3, 2] in the file"));
}

TEST_F(PaddleFormatTest, FormsThatCannotBeImportedAreRefusedByName) {
  EXPECT_TRUE(IsBadInput(TryOpen(), "holds no Paddle weights"));
  EXPECT_TRUE(IsBadInput(OpenModel(LocalStorage(), {model_ / "absent"}), "does not exist"));
  Write("table", Raw<uint32_t>({0}) + Raw<int64_t>({2, 3, 90, 100}) +
                     InnerTensor(kFloat32, {2, 1}, Raw<float>({1, 2})));
  EXPECT_TRUE(IsBadInput(TryOpen(), "table: is a SelectedRows"));
  Write("__model__", Block(OfKind("table", kSelectedRowsKind)));
  EXPECT_TRUE(IsBadInput(TryOpen(), "'table' is a SelectedRows"));
  Write("__lookup_table__/table_0", "");
  EXPECT_TRUE(IsBadInput(TryOpen(), "__lookup_table__", "SelectedRows"));
  const std::string pickle = Write("final.pdparams", "\x80\x02}.");
  EXPECT_TRUE(IsBadInput(TryOpen(), pickle, "pickle"));
  EXPECT_TRUE(IsBadInput(OpenModel(LocalStorage(), {pickle}), pickle, "pickle"));
  Write("three/net.json", "{}");
  Write("three/net.pdiparams", FloatFile({1}));
  EXPECT_TRUE(IsBadInput(OpenModel(LocalStorage(), {model_ / "three"}), "net.json", "Paddle 3"));
}

TEST_F(PaddleFormatTest, AValueThatIsNotFiniteLeavesNoCheckpoint) {
  Saved("a", {4});
  Write("w", TensorFile(kFloat32, {2}, Raw<float>({1, NAN})));
  for (const auto layout : {kCombined, kPerVariable}) {
    EXPECT_TRUE(Fails(ImportModel(LocalStorage(), {model_.path()}, out_ / "target", layout),
                      StatusCode::kDataLoss, "element 1 of 'w'"));
    EXPECT_FALSE(Open(LocalStorage(), out_ / "target").ok());
  }
}

TEST_F(PaddleFormatTest, TheReportAccountsForEveryFile) {
  Saved("fc_0.w_0", {2, 2});
  Saved("fc_0.w_0_velocity_0", {2, 2});
  Saved("moment1_3", {2});
  Write("read\nme", "Trained on digits.");
  Write("_SUCCESS", "");
  Write("logs/0", "");
  const Report report = Unwrap(ImportModel(LocalStorage(), {model_.path()}, out_ / "a", kCombined));
  for (const char* part : {"3 tensors at step 0; 3 left out", "[2, 2], stored as [in, out]",
                           "from fc_0.w_0_velocity_0", "of which parameter", "read\\nme"}) {
    EXPECT_THAT(report.text, HasSubstr(part));
  }
  const auto json = nlohmann::json::parse(report.json);
  EXPECT_EQ(json["tensors"][0]["orientation"], "inputs_first");
  EXPECT_EQ(json["tensors"][1], R"({"name": "fc_0.w_0/momentum_buffer", "kind": "slot",
      "type": "F32", "shape": [2, 2], "from": "fc_0.w_0_velocity_0"})"_json);
  EXPECT_EQ(json["left_out"][2]["name"], "read\nme");
}

}  // namespace
}  // namespace oarlock::checkpoint::paddle

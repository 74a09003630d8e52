#include "checkpoint/paddle/program.h"

#include <algorithm>

#include "checkpoint/safetensors.h"
#include "proto/paddle.pb.h"

namespace oarlock::checkpoint::paddle {
namespace {

using proto::paddle::Op;

enum Kind { kDense = 7, kSelectedRows = 8, kFeed = 9, kFetch = 10, kReader = 15, kRaw = 17 };

// An op that computes left * right. A weight on the right is [in, out] unless it is transposed.
struct Product {
  std::string_view op;
  std::string_view left;
  std::string_view right;
  std::string_view transpose_left;
  std::string_view transpose_right;
};
constexpr Product kProducts[] = {{"mul", "X", "Y"},
                                 {"fc", "Input", "W"},
                                 {"matmul", "X", "Y", "transpose_X", "transpose_Y"},
                                 {"matmul_v2", "X", "Y", "trans_x", "trans_y"}};

bool IsAnyOf(const Op& op, std::initializer_list<std::string_view> types) {
  return std::ranges::find(types, op.type()) != types.end();
}

std::string WhyLeftOut(int kind) {
  switch (kind) {
    case kFeed:
      return "a feed variable, which holds no state";
    case kFetch:
      return "a fetch variable, which holds no state";
    case kReader:
      return "a reader, which holds no state";
    case kRaw:
      return "a RAW variable: a handle, such as an RPC client, which holds no state";
    default:
      return fmt::format("a variable of Paddle's kind {}, which is not a dense tensor", kind);
  }
}

Status Declare(const proto::paddle::Variable& variable, Program& program) {
  const std::string& name = variable.name();
  if (!variable.type().has_kind()) {
    return BadInput("'{:.200}' has no type; a program from before Paddle 1.0 must be saved again",
                    name);
  }
  if (!variable.persistable()) return OkStatus();
  if (name.empty()) return BadInput("a variable has no name");
  RETURN_IF_ERROR(CheckTensor(name, {}));
  const int kind = variable.type().kind();
  if (kind == kSelectedRows) {
    return BadInput("'{}' is a SelectedRows table, which cannot be imported yet", name);
  }
  if (kind != kDense) {
    program.left_out.emplace(name, WhyLeftOut(kind));
    return OkStatus();
  }
  const proto::paddle::Tensor& tensor = variable.type().dense().tensor();
  if (!tensor.has_element_type() || tensor.shape_size() > kMostDimensions) {
    return BadInput("'{}' needs an element type and at most {} dimensions", name, kMostDimensions);
  }
  const StatusOr<ElementType> type = FindElementType(tensor.element_type());
  RETURN_IF_ERROR(WithContext(type.status(), name));
  program.tensors.emplace(name, Declaration{*type, ShapeOf(tensor)});
  return OkStatus();
}

// Null unless the op has exactly one variable in this role.
const std::string* Input(const Op& op, std::string_view role) {
  const auto found = std::ranges::find(op.inputs(), role, &Op::Input::role);
  return found != op.inputs().end() && found->variables_size() == 1 ? &found->variables(0)
                                                                    : nullptr;
}

// Null unless that variable is saved, too.
Declaration* SavedInput(const Op& op, std::string_view role, Program& program) {
  const std::string* name = Input(op, role);
  const auto found = name != nullptr ? program.tensors.find(*name) : program.tensors.end();
  return found != program.tensors.end() ? &found->second : nullptr;
}

const Op::Attribute& Attribute(const Op& op, std::string_view name) {
  const auto found = std::ranges::find(op.attributes(), name, &Op::Attribute::name);
  return found != op.attributes().end() ? *found : Op::Attribute::default_instance();
}

void Orient(Declaration* matrix, Orientation seen) {
  if (matrix == nullptr) return;
  matrix->orientation = matrix->orientation.value_or(seen) == seen ? seen : Orientation::kUnknown;
}

void NoteProduct(const Op& op, const Product& product, Program& program) {
  Declaration* left = SavedInput(op, product.left, program);
  Declaration* right = SavedInput(op, product.right, program);
  const auto orientation = [&](bool inputs_first) {
    if (left != nullptr && right != nullptr) return Orientation::kUnknown;  // Neither is the input.
    return inputs_first ? Orientation::kInputsFirst : Orientation::kAsInPyTorch;
  };
  Orient(left, orientation(Attribute(op, product.transpose_left).flag()));
  Orient(right, orientation(!Attribute(op, product.transpose_right).flag()));
}

void NoteOptimizer(const Op& op, const std::string& parameter, Program& program) {
  for (const Op::Input& input : op.inputs()) {
    if (input.variables_size() != 1 || !program.tensors.contains(input.variables(0))) continue;
    program.optimizer_inputs[input.variables(0)].insert({parameter, op.type(), input.role()});
  }
  // A tensor overrides the attribute.
  const float beta2 = Attribute(op, "beta2").number();
  if (beta2 > 0 && beta2 < 1 && Input(op, "Beta2Tensor") == nullptr) {
    program.beta2[parameter] = beta2;
  }
}

void NoteUses(const Op& op, Program& program) {
  if (const auto* product = std::ranges::find(kProducts, op.type(), &Product::op);
      product != std::end(kProducts)) {
    NoteProduct(op, *product, program);
  } else if (IsAnyOf(op, {"lookup_table", "lookup_table_v2", "fused_embedding_seq_pool"})) {
    Orient(SavedInput(op, "W", program), Orientation::kAsInPyTorch);
  } else if (IsAnyOf(op, {"batch_norm", "sync_batch_norm", "inplace_abn"})) {
    for (const char* role : {"Mean", "Variance"}) {
      if (Declaration* moment = SavedInput(op, role, program)) moment->statistic = true;
    }
  } else if (SavedInput(op, "Param", program) != nullptr) {
    NoteOptimizer(op, *Input(op, "Param"), program);
  }
}

}  // namespace

StatusOr<Program> ParseProgram(std::string_view bytes) {
  proto::paddle::Program message;
  if (!message.ParseFromArray(bytes.data(), bytes.size()) || message.blocks().empty()) {
    return BadInput("is not a Paddle program, or is damaged; give a .pdmodel or __model__ file");
  }
  Program program;
  for (const auto& block : message.blocks()) {
    for (const auto& variable : block.variables()) RETURN_IF_ERROR(Declare(variable, program));
  }
  for (const auto& block : message.blocks()) {
    for (const Op& op : block.ops()) NoteUses(op, program);
  }
  return program;
}

}  // namespace oarlock::checkpoint::paddle

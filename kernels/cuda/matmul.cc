// Matrix products on cuBLASLt. It is column-major, and a row-major matrix read that way is its own
// transpose, so it is asked for y' = b' a'.
#include <algorithm>
#include <numeric>
#include <vector>

#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/runtime.h"

namespace oarlock::kernels::cuda {
namespace {

// What NVIDIA advises for Hopper. A plan asks only for what its algorithm uses.
constexpr uint64_t kMostWorkspaceBytes = uint64_t{32} << 20;

// Some algorithms put the batch on an axis of the grid that ends at 65,535. A power of two keeps
// each piece of a longer batch aligned.
constexpr int64_t kMostBatch = 1 << 15;

// One call of cublasLtMatmul: a whole product, or a piece of a batch.
class Product {
 public:
  static StatusOr<Product> Make(const KernelSpec& spec, cublasLtHandle_t blas, int64_t first,
                                int32_t batch, bool adds_bias) {
    Product product;
    product.blas_ = blas;
    ASSIGN_OR_RETURN(product.left_, MakeOperand(spec.inputs[1], first, batch));
    ASSIGN_OR_RETURN(product.right_, MakeOperand(spec.inputs[0], first, batch));
    ASSIGN_OR_RETURN(product.result_, MakeOperand(spec.outputs[0], first, batch));
    RETURN_IF_ERROR(product.Describe(spec.attributes, adds_bias));
    RETURN_IF_ERROR(product.ChooseAlgorithm());
    return product;
  }

  size_t workspace_bytes() const { return choice_.workspaceSize; }

  // `bias` is null unless the product was made to add one.
  Status Run(const KernelArguments& arguments, const float* bias, cudaStream_t stream) const {
    if (bias != nullptr) RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias));
    const float one = 1;
    const float zero = 0;
    float* y = arguments.outputs[0] + result_.offset;
    return OARLOCK_CUDA_CALL(
        cublasLtMatmul, blas_, operation_.get(), &one, arguments.inputs[1] + left_.offset,
        left_.layout.get(), arguments.inputs[0] + right_.offset, right_.layout.get(), &zero, y,
        result_.layout.get(), y, result_.layout.get(), &choice_.algo,
        workspace_bytes() == 0 ? nullptr : arguments.workspace, workspace_bytes(), stream);
  }

 private:
  struct Operand {
    Owned<cublasLtMatrixLayout_t> layout;
    int64_t offset = 0;
    // Of every matrix in the batch, in bytes.
    uint32_t alignment = kAlignment;
  };

  static StatusOr<Operand> MakeOperand(const Shape& shape, int64_t first, int32_t batch) {
    const int64_t rows = shape[shape.size() - 2];
    const int64_t columns = shape.back();
    const int64_t stride = rows * columns;
    Operand operand = {.offset = first * stride};
    ASSIGN_OR_RETURN(
        operand.layout,
        Own(cublasLtMatrixLayoutDestroy, "cublasLtMatrixLayoutCreate", [&](auto* layout) {
          return cublasLtMatrixLayoutCreate(layout, CUDA_R_32F, columns, rows, columns);
        }));
    if (batch == 1) return operand;
    const auto set = [&](cublasLtMatrixLayoutAttribute_t name, auto value) {
      return OARLOCK_CUDA_CALL(cublasLtMatrixLayoutSetAttribute, operand.layout.get(), name, &value,
                               sizeof(value));
    };
    RETURN_IF_ERROR(set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, batch));
    RETURN_IF_ERROR(set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, stride));
    operand.alignment = std::gcd(kAlignment, stride * sizeof(float));
    return operand;
  }

  template <typename Value>
  Status Set(cublasLtMatmulDescAttributes_t name, Value value) const {
    return OARLOCK_CUDA_CALL(cublasLtMatmulDescSetAttribute, operation_.get(), name,
                             static_cast<const void*>(&value), sizeof(Value));
  }

  Status Describe(const Attributes& attributes, bool adds_bias) {
    // TF32 would need CUBLAS_COMPUTE_32F_FAST_TF32.
    ASSIGN_OR_RETURN(
        operation_, Own(cublasLtMatmulDescDestroy, "cublasLtMatmulDescCreate", [](auto* operation) {
          return cublasLtMatmulDescCreate(operation, CUBLAS_COMPUTE_32F, CUDA_R_32F);
        }));
    const auto transposition = [&](std::string_view flag) {
      return attributes.Flag(flag) ? CUBLAS_OP_T : CUBLAS_OP_N;
    };
    RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_TRANSA, transposition("transpose_b")));
    RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_TRANSB, transposition("transpose_a")));
    if (!adds_bias) return OkStatus();
    RETURN_IF_ERROR(Set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS));
    // The heuristics take the bias's alignment from its address, which they never follow.
    return Set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, uintptr_t{kAlignment});
  }

  // By heuristics alone: timing could choose differently in another process.
  Status ChooseAlgorithm() {
    ASSIGN_OR_RETURN(const auto preference,
                     Own(cublasLtMatmulPreferenceDestroy, "cublasLtMatmulPreferenceCreate",
                         cublasLtMatmulPreferenceCreate));
    const auto prefer = [&](cublasLtMatmulPreferenceAttributes_t name, auto value) {
      return OARLOCK_CUDA_CALL(cublasLtMatmulPreferenceSetAttribute, preference.get(), name, &value,
                               sizeof(value));
    };
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, kMostWorkspaceBytes));
    // A split sum is finished by a second kernel, never by blocks adding to the output.
    RETURN_IF_ERROR(prefer(
        CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
        uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE | CUBLASLT_REDUCTION_SCHEME_OUTPUT_TYPE}));
    // Untold, the heuristics assume 256 bytes.
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, left_.alignment));
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, right_.alignment));
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, result_.alignment));
    RETURN_IF_ERROR(prefer(CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, result_.alignment));
    int found = 0;
    RETURN_IF_ERROR(OARLOCK_CUDA_CALL(cublasLtMatmulAlgoGetHeuristic, blas_, operation_.get(),
                                      left_.layout.get(), right_.layout.get(), result_.layout.get(),
                                      result_.layout.get(), preference.get(), 1, &choice_, &found));
    return Check(found == 0 ? CUBLAS_STATUS_NOT_SUPPORTED : choice_.state,
                 "choosing a cuBLASLt algorithm");
  }

  cublasLtHandle_t blas_ = nullptr;
  Operand left_;
  Operand right_;
  Operand result_;
  Owned<cublasLtMatmulDesc_t> operation_;
  cublasLtMatmulHeuristicResult_t choice_ = {};
};

StatusOr<Plan> PlanProducts(const KernelSpec& spec, cublasLtHandle_t blas, bool bias_in_epilogue) {
  const Shape& shape = spec.outputs[0];
  const int64_t batch = shape.size() == 3 ? shape[0] : 1;
  Plan plan;
  std::vector<Product> products;
  for (int64_t first = 0; first < batch; first += kMostBatch) {
    ASSIGN_OR_RETURN(
        Product product,
        Product::Make(spec, blas, first, std::min(kMostBatch, batch - first), bias_in_epilogue));
    plan.workspace_bytes = std::max(plan.workspace_bytes, product.workspace_bytes());
    products.push_back(std::move(product));
  }
  const Matrix matrix = MatrixOf(shape);
  const bool relu = spec.attributes.Flag("relu");
  const size_t inputs = spec.inputs.size();
  plan.run = [=](const KernelArguments& arguments, cudaStream_t stream) {
    const float* bias = OptionalInput(arguments, inputs, 2);
    for (const Product& product : products) {
      RETURN_IF_ERROR(product.Run(arguments, bias_in_epilogue ? bias : nullptr, stream));
    }
    if (!bias_in_epilogue) AddBiasAndRelu(matrix, bias, relu, arguments.outputs[0], stream);
    return OkStatus();
  };
  return plan;
}

// cuBLASLt's ReLU is a maximum with zero, which is not promised to keep a NaN. So a ReLU takes a
// pass of its own, in which the bias costs nothing. That pass also serves where no algorithm has
// the bias epilogue.
StatusOr<Plan> PlanMatmul(const KernelSpec& spec, const Libraries& libraries) {
  if (spec.inputs.size() == 3 && !spec.attributes.Flag("relu")) {
    if (StatusOr<Plan> fused = PlanProducts(spec, libraries.blas, true); fused.ok()) return fused;
  }
  return PlanProducts(spec, libraries.blas, false);
}

}  // namespace

PlanTable MatmulPlans() { return {{"matmul", PlanMatmul}}; }

}  // namespace oarlock::kernels::cuda

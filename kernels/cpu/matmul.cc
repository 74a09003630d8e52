#include <utility>

#include "kernels/cpu/kernel.h"
#include "kernels/cpu/onednn.h"

namespace oarlock::kernels {
namespace {

Layout MatrixLayout(Shape shape, bool transposed) {
  const size_t rank = shape.size();
  if (!transposed) return FloatLayout(shape, rank == 2 ? Format::ab : Format::abc);
  std::swap(shape[rank - 2], shape[rank - 1]);
  return FloatLayout(shape, rank == 2 ? Format::ba : Format::acb);
}

Plan Matmul(const KernelSpec& spec, int threads) {
  Plan plan;
  const bool biased = spec.inputs.size() == 3;
  std::vector<int> roles = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  if (biased) roles.push_back(DNNL_ARG_BIAS);
  const Primitive product(
      Describe<dnnl::matmul>(MatrixLayout(spec.inputs[0], spec.attributes.Flag("transpose_a")),
                             MatrixLayout(spec.inputs[1], spec.attributes.Flag("transpose_b")),
                             biased ? MatrixLayout({1, spec.inputs[2][0]}, false) : Layout(),
                             MatrixLayout(spec.outputs[0], false)),
      roles, plan);
  plan.run = [=](const KernelArguments& arguments) {
    product.Run(arguments, {arguments.inputs[0], arguments.inputs[1], arguments.outputs[0],
                            biased ? arguments.inputs[2] : nullptr});
  };
  return WithRelu(std::move(plan), spec, threads);
}

}  // namespace

KernelTable MatmulKernels() { return {{"matmul", Matmul}}; }

}  // namespace oarlock::kernels

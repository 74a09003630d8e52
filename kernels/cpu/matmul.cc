// Matrix products on oneDNN's matmul, which takes weights as they are stored. Its inner product
// loses more to reordering them on every step than it gains, and its sgemm allocates as it runs.
#include <utility>

#include "kernels/cpu/kernel.h"
#include "kernels/cpu/onednn.h"

namespace oarlock::kernels {
namespace {

constexpr int64_t kSliceDepth = 256;

Layout MatrixLayout(Shape shape, bool transposed) {
  const size_t rank = shape.size();
  if (!transposed) return FloatLayout(shape, rank == 2 ? Format::ab : Format::abc);
  std::swap(shape[rank - 2], shape[rank - 1]);
  return FloatLayout(shape, rank == 2 ? Format::ba : Format::acb);
}

Plan WholeProduct(const KernelSpec& spec) {
  Plan plan;
  const bool biased = spec.inputs.size() == 3;
  std::vector<int> roles = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
  if (biased) roles.push_back(DNNL_ARG_BIAS);
  const Primitive product(
      Describe<dnnl::matmul>(CallersScratch(),
                             MatrixLayout(spec.inputs[0], spec.attributes.Flag("transpose_a")),
                             MatrixLayout(spec.inputs[1], spec.attributes.Flag("transpose_b")),
                             biased ? MatrixLayout({1, spec.inputs[2][0]}, false) : Layout(),
                             MatrixLayout(spec.outputs[0], false)),
      roles, plan);
  plan.run = [=](const KernelArguments& arguments) {
    product.Run(arguments, {arguments.inputs[0], arguments.inputs[1], arguments.outputs[0],
                            biased ? arguments.inputs[2] : nullptr});
  };
  return plan;
}

// A wide layer's input gradient: few rows, by weights too large for the cache. oneDNN walks down
// their columns, which defeats the prefetcher unless it is given a few of their rows at a time.
bool SuitsSlices(const KernelSpec& spec) {
  const Shape& b = spec.inputs[1];
  return spec.inputs.size() == 2 && b.size() == 2 && !spec.attributes.Flag("transpose_a") &&
         !spec.attributes.Flag("transpose_b") && spec.inputs[0][0] <= 256 && b[0] > kSliceDepth &&
         b[1] >= 1024;
}

Plan SlicedProduct(const KernelSpec& spec) {
  Plan plan;
  const int64_t rows = spec.inputs[0][0];
  const int64_t depth = spec.inputs[1][0];
  const int64_t columns = spec.inputs[1][1];
  const auto slice = [&](int64_t slice_depth, const dnnl::primitive_attr& attributes) {
    return Primitive(
        Describe<dnnl::matmul>(attributes, FloatLayout({rows, slice_depth}, Shape{depth, 1}),
                               MatrixLayout({slice_depth, columns}, false),
                               MatrixLayout({rows, columns}, false)),
        {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST}, plan);
  };
  dnnl::post_ops sum;
  sum.append_sum();
  dnnl::primitive_attr adding = CallersScratch();
  adding.set_post_ops(sum);
  const int64_t first_depth = (depth - 1) % kSliceDepth + 1;
  const Primitive first = slice(first_depth, CallersScratch());
  const Primitive next = slice(kSliceDepth, adding);
  plan.run = [=](const KernelArguments& arguments) {
    const float* a = arguments.inputs[0];
    const float* b = arguments.inputs[1];
    first.Run(arguments, {a, b, arguments.outputs[0]});
    for (int64_t done = first_depth; done < depth; done += kSliceDepth) {
      next.Run(arguments, {a + done, b + done * columns, arguments.outputs[0]});
    }
  };
  return plan;
}

Plan Matmul(const KernelSpec& spec, int threads) {
  return WithRelu(SuitsSlices(spec) ? SlicedProduct(spec) : WholeProduct(spec), spec, threads);
}

}  // namespace

KernelTable MatmulKernels() { return {{"matmul", Matmul}}; }

}  // namespace oarlock::kernels

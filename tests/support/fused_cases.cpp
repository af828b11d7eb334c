#include "support/fused_cases.h"

#include "core/compute.h"
#include "support/tensors.h"

namespace keel::test {

void expect_the_reference(const ops::FusedExample& example, c10::Device device, c10::ScalarType precision) {
  // Of the largest value. In 16 bits, three roundings: a saved output, a gradient between two stages, and the result.
  const double tolerance = precision == at::kFloat ? 3e-6 : (precision == at::kHalf ? 3 * 0x1p-11 : 3 * 0x1p-8);
  const ops::Tensors expected = example.results(ops::run_composed, at::kCPU, at::kDouble);
  const ops::Tensors composed =
      example.results(ops::run_composed, at::kCPU, precision == at::kHalf ? at::kFloat : precision);
  const ops::Tensors actual = example.results(ops::run_fused, device, precision);
  ASSERT_EQ(actual.size(), expected.size());
  for (std::size_t i = 0; i < actual.size(); ++i) {
    SCOPED_TRACE(testing::Message() << "result " << i << " in " << precision_name(precision));
    EXPECT_TRUE(is_near(actual[i], expected[i], tolerance));
    EXPECT_TRUE(precision == at::kHalf || actual[i].scalar_type() == composed[i].scalar_type());
  }
}

void expect_the_reference(ops::Fused op, const ops::FusedExample::Shape& shape, c10::Device device,
                          c10::ScalarType precision) {
  int variant = 0;
  for (const ops::FusedExample& example : ops::fused_examples(op, shape)) {
    SCOPED_TRACE(testing::Message() << "variant " << variant++ << " at width " << shape.width);
    expect_the_reference(example, device, precision);
  }
}

}  // namespace keel::test

#include "dist/scaled_sum.h"

#include "dist/links.h"

namespace keel::dist {

void scaled_sum(const Group& group, const at::Tensor& tensor, double factor) {
  const Links& links = *group.links();
  std::vector buffer{tensor};
  links.activity->enter(Phase::kAllReduce);
  links.activity->begin_collective();
  links.talk([&] { links.device->allreduce(buffer, {.reduceOp = c10d::makeNCCLPreMulSum(factor)})->wait(); });
}

}  // namespace keel::dist

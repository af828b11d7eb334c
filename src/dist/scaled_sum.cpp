#include "dist/scaled_sum.h"

#include "dist/links.h"

namespace keel::dist {

void scaled_sum(const Group& group, const at::Tensor& tensor, double factor) {
  const Links& links = *group.links();
  std::vector buffer{tensor};
  c10d::AllreduceOptions options;
  options.reduceOp.op_ = c10d::ReduceOp::PREMUL_SUM;  // later LibTorch releases rename makeNCCLPreMulSum
  options.reduceOp.supplement_ = c10::make_intrusive<c10d::NCCLPreMulSumSupplement>(factor);
  links.activity->enter(Phase::kAllReduce);
  links.activity->begin_collective();
  links.talk([&] { links.device->allreduce(buffer, options)->wait(); });
}

}  // namespace keel::dist

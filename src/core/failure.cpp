#include "core/failure.h"

#include <c10/util/Exception.h>

#include "core/device.h"
#include "core/log.h"
#include "core/text.h"

namespace keel {

Failure explain(const std::exception& error) {
  if (const auto* relayed = dynamic_cast<const RelayedError*>(&error)) return relayed->failure();
  if (const auto* own = dynamic_cast<const Error*>(&error)) {
    return {own->cause(), own->fix(), dynamic_cast<const InputError*>(own) != nullptr ? kBadInput : kFailed};
  }
  const std::string line = first_line_of(error);
  const bool on_gpu = line.starts_with("CUDA") || line.starts_with("cuDNN");
  if (is_out_of_memory(error)) {
    return {
        on_gpu ? "out of memory on the GPU." : "out of memory.",
        fmt::format("Lower train.micro_batch or raise train.recompute, which keep the batch and the rate, and run the "
                    "same command again. Failing that, lower model.image_size or model.width.{}",
                    on_gpu ? " nvidia-smi shows what else holds its memory." : "")};
  }
  if (on_gpu) {
    return {.cause = fmt::format("the GPU failed: {}.", line),
            .fix =
                "Run keel doctor, and report its output. The same command resumes a run. CUDA_LAUNCH_BLOCKING=1 "
                "finds the kernel at fault, and launch.kernels=recurrent avoids the chunked ones.",
            .is_transient = true};
  }
  const auto* from_libtorch = dynamic_cast<const c10::Error*>(&error);
  return {fmt::format("unexpected failure: {}",
                      from_libtorch != nullptr ? from_libtorch->what_without_backtrace() : error.what()),
          "This is a fault in Keel. Please report it, with the command and the log."};
}

int report(const Failure& failure) {
  if (failure.status > kStopped) {
    log::info("{} {}", failure.cause, failure.fix);
  } else {
    log::error(failure.cause, failure.fix);
  }
  return failure.status;
}

}  // namespace keel

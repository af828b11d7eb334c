#include "bench/doctor.h"

#include <spdlog/fmt/fmt.h>

#include "core/text.h"
#include "tools/commands.h"

namespace keel::tools {

int doctor(const Arguments& arguments) {
  const config::Config config = arguments.config();
  std::int64_t problems = 0;
  const auto show = [&](const Json& row) {
    const bool ok = row.at("ok");
    if (!ok && row.at("subject") != "choice") ++problems;  // a choice fails only with its kernels
    print(arguments.json ? to_line(row) + "\n"
                         : fmt::format("{:7} {}{}\n", row.at("subject").get<std::string>(),
                                       ok ? "" : "PROBLEM: ", printable(row.at("text").get<std::string>())));
  };
  show({{"subject", "keel"}, {"ok", true}, {"text", KEEL_VERSION}});
  bench::examine_machine(config, show);
  if (problems == 0) return 0;
  throw Error(fmt::format("the check found {}.", count_of(problems, "problem")),
              "Follow any advice above. If a kernel could not be checked, see that the GPU is free. If one fails, "
              "please report the whole output.");
}

}  // namespace keel::tools

#include <spdlog/fmt/fmt.h>

#include "bench/bench.h"
#include "core/failure.h"
#include "core/text.h"
#include "dist/launch/job.h"
#include "tools/commands.h"

namespace keel::tools {

int doctor(const Arguments& arguments) {
  std::int64_t problems = 0;
  const auto show = [&](const Json& row) {
    const bool ok = row.at("ok");
    if (!ok && row.at("subject") != "choice") ++problems;  // a choice fails only with its kernels
    print(arguments.json ? to_line(row) + "\n"
                         : fmt::format("{:7} {}{}\n", row.at("subject").get<std::string>(),
                                       ok ? "" : "PROBLEM: ", printable(row.at("text").get<std::string>())));
  };
  std::optional<config::Config> read;  // once, so that its warnings come once
  const auto configure = [&] { return read ? *read : read.emplace(arguments.config()); };
  const dist::Job all_reduce{.name = "doctor",
                             .demand = {.command = arguments.command, .ranks_on_cpu = 2},
                             .needs_backends = true,
                             .configure = configure,
                             .work = [&](const config::Config& config, const dist::Group& group) {
                               const Json row = bench::examine_all_reduce(group, config.settings().launch.timeout);
                               if (group.is_main_rank()) show(row);
                               return 0;
                             }};
  if (dist::is_rank()) return dist::run_job(all_reduce);

  const config::Config config = configure();
  show({{"subject", "keel"}, {"ok", true}, {"text", KEEL_VERSION}});
  bench::examine_machine(config, show);
  try {
    dist::run_job(all_reduce);
  } catch (const Error& error) {
    if (explain(error).status > kStopped) throw;
    show({{"subject", "ranks"}, {"ok", false}, {"text", error.cause() + " " + error.fix()}});
  }
  bench::examine_memory(config, show);
  if (problems == 0) return 0;
  throw Error(fmt::format("the check found {}.", count_of(problems, "problem")),
              "Follow any advice above. If a kernel could not be checked, see that the GPU is free. If one fails, "
              "please report the whole output.");
}

}  // namespace keel::tools

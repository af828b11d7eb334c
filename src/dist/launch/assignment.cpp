#include "dist/launch/assignment.h"

#include <spdlog/fmt/fmt.h>
#include <sys/socket.h>
#include <unistd.h>

#include <fstream>

#include "config/value.h"
#include "core/json.h"
#include "core/random.h"
#include "core/text.h"

namespace keel::dist {

NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Address, host, port)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Rendezvous, store, id, restarts)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Assignment, rank, world_size, on_one_machine, rendezvous, machine, gpu, crash_record,
                                   note)

namespace {

/// Each argument has a variable of its own, since JSON cannot hold a path that is not UTF-8.
std::string argument_variable(std::size_t index) { return fmt::format("{}_ARGUMENT_{}", kAssignmentVariable, index); }

/// An empty variable counts as unset.
struct Variables {
  [[nodiscard]] std::string text(const std::string& name) const { return all.contains(name) ? all.at(name) : ""; }
  [[nodiscard]] bool has(const std::string& name) const { return !text(name).empty(); }
  /// The first name if that variable is set, and otherwise the second.
  [[nodiscard]] const char* either(const char* name, const char* other) const { return has(name) ? name : other; }

  [[nodiscard]] int number(const std::string& name, int least, int most) const {
    const std::int64_t value = config::parse_integer(text(name)).value_or(-1);
    if (value >= least && value <= most) return static_cast<int>(value);
    throw InputError(
        fmt::format("the variable {} is {}, not a whole number from {} to {}.", name, excerpt(text(name)), least, most),
        "Correct it, or unset the launcher's variables to let Keel start the ranks itself.");
  }

  /// Takes the names of a launcher's variables.
  [[nodiscard]] Assignment read(Launcher launcher, const char* rank, const char* world_size, const char* local_rank,
                                const char* local_world_size) const {
    constexpr int kMostRanks = 1 << 20;
    const int count = number(world_size, 1, kMostRanks);
    return {.launcher = launcher,
            .rank = number(rank, 0, count - 1),
            .world_size = count,
            .local_rank = has(local_rank) ? number(local_rank, 0, count - 1) : 0,
            .on_one_machine = count == 1 || text(local_world_size) == text(world_size)};
  }

  const Environment& all;
};

Assignment from_keel(const Environment& environment) {
  try {
    const nlohmann::json fields = parse_json(environment.at(kAssignmentVariable));
    Assignment own = fields;
    while (own.arguments.size() < fields.at("arguments")) {
      own.arguments.push_back(environment.at(argument_variable(own.arguments.size())));
    }
    return own;
  } catch (const std::exception&) {
    throw InputError(fmt::format("the variable {} is set, but not by Keel's launcher.", kAssignmentVariable),
                     "Unset it. The keys launch.ranks and launch.node_rank set the ranks.");
  }
}

/// Hydra gives a job no name. But its process on the machine has made each rank's socket, even behind a script.
std::string job_of_hydra(const Variables& env) {
  const auto descriptor = static_cast<int>(config::parse_integer(env.text("PMI_FD")).value_or(-1));
  ucred maker{};
  socklen_t size = sizeof(maker);
  return getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &maker, &size) == 0 ? std::to_string(maker.pid) : "";
}

}  // namespace

Environment own_environment() {
  Environment environment;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view text = *entry;
    const std::size_t equals = text.find('=');
    if (equals != std::string_view::npos) environment.emplace(text.substr(0, equals), text.substr(equals + 1));
  }
  if (environment.contains("SLURM_PTY_PORT") && !std::ifstream("/dev/tty")) environment.erase("SLURM_PTY_PORT");
  return environment;
}

std::vector<std::string> to_variables(const Assignment& assignment) {
  nlohmann::json fields = assignment;
  fields["arguments"] = assignment.arguments.size();
  std::vector variables{fmt::format("{}={}", kAssignmentVariable, to_line(fields))};
  for (std::size_t i = 0; i < assignment.arguments.size(); ++i) {
    variables.push_back(fmt::format("{}={}", argument_variable(i), assignment.arguments[i]));
  }
  return variables;
}

// A launcher that runs under another inherits its variables, so the innermost comes first.
std::optional<Assignment> read_assignment(const Environment& environment) {
  using enum Launcher;
  const Variables env{environment};
  if (env.has(kAssignmentVariable)) return from_keel(environment);
  if (env.has("RANK") && env.has("WORLD_SIZE")) {
    Assignment own = env.read(kTorchrun, "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE");
    if (own.world_size > 1 || env.has("LOCAL_RANK")) return own;  // some clusters set the two for a whole machine
  }
  if (env.has("OMPI_COMM_WORLD_RANK")) {
    Assignment own = env.read(kMpirun, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK",
                              "OMPI_COMM_WORLD_LOCAL_SIZE");
    own.job = env.text("PMIX_NAMESPACE") + env.text("OMPI_MCA_ess_base_jobid");
    return own;
  }
  if (env.has("PMI_RANK") && env.has("MPI_LOCALRANKID")) {  // Hydra, the launcher of MPICH, Intel MPI and MVAPICH
    Assignment own = env.read(kPmi, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS");
    if (own.on_one_machine) own.job = job_of_hydra(env);
    return own;
  }
  // The shells of sbatch and srun --pty have a task's variables too, but are alone.
  const bool is_shell = env.has("SLURM_PTY_PORT") || (env.has("SLURM_JOB_ID") && !env.has("SLURM_STEP_ID"));
  const char* tasks = env.either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS");
  if (!is_shell && env.has("SLURM_PROCID") && env.has(tasks)) {
    Assignment own = env.read(kSrun, "SLURM_PROCID", tasks, "SLURM_LOCALID", "");
    own.on_one_machine = env.text(env.either("SLURM_STEP_NUM_NODES", "SLURM_NNODES")) == "1";
    own.job = env.text("SLURM_JOB_ID") + "." + env.text("SLURM_STEP_ID");
    if (own.world_size > 1) return own;  // an only task takes all of its GPUs
  }
  if (env.has("PMI_RANK") && env.has("PMI_SIZE")) {  // another PMI launcher, which need not give the local rank
    Assignment own = env.read(kPmi, "PMI_RANK", "PMI_SIZE", env.either("PMI_LOCAL_RANK", "PMI_RANK"), "PMI_LOCAL_SIZE");
    own.job = env.text("PMI_JOBID");
    if (own.world_size > 1) return own;  // srun sets them for its only task too
  }
  return std::nullopt;
}

bool leaves_ranks_to_keel(const Assignment& assignment, const LaunchSettings& launch) {
  return launch.standalone || (launch.node_rank && launch.nodes > 1 && assignment.world_size <= launch.nodes);
}

Address master_of(const config::Config& config) {
  const std::optional<std::string>& master = config.settings().launch.master;
  if (const auto address = Address::parse(master.value_or(""))) return *address;
  throw config.error({.key = "launch.master",
                      .cause = master ? fmt::format("is {}, not HOST:PORT.", excerpt(*master))
                                      : "is not set, and the job has several machines.",
                      .fix = "Give every machine the first one's address and a free port, as in "
                             "launch.master=10.0.0.1:29500."});
}

RendezvousEndpoint rendezvous_endpoint(const Assignment& assignment, const config::Config& config,
                                       const Environment& environment) {
  const Variables env{environment};
  // A run's config.yaml may name the master of an earlier job.
  const config::Origin* origin = config.origin("launch.master");
  const bool is_typed =
      config.settings().launch.master && origin != nullptr && origin->kind != config::Origin::Kind::kFile;
  const bool is_served =
      assignment.launcher == Launcher::kTorchrun && env.text("TORCHELASTIC_USE_AGENT_STORE") == "True";
  if (is_typed && !is_served) return {master_of(config)};
  if (env.has("MASTER_ADDR") && env.has("MASTER_PORT")) {
    const std::string host = assignment.on_one_machine && !is_served ? kLoopback : env.text("MASTER_ADDR");
    return {Address{host, env.number("MASTER_PORT", 1, 65535)}, is_served};
  }
  const bool may_be_on_one_machine = assignment.launcher == Launcher::kPmi && !env.has("MPI_LOCALNRANKS") &&
                                     !env.has("PMI_LOCAL_SIZE") && !config.settings().launch.master;
  if (assignment.on_one_machine || may_be_on_one_machine) return {};
  if (assignment.launcher == Launcher::kSrun && env.has("SLURM_STEP_NODELIST")) {
    constexpr int kFirstPort = 20000, kPorts = 10000;  // below those that Linux hands out itself
    const auto port = static_cast<int>(kFirstPort + (hash_text(0, assignment.job) % kPorts));
    return {Address{first_host_of(env.text("SLURM_STEP_NODELIST")), port}};
  }
  return {master_of(config)};
}

std::string first_host_of(const std::string& list) {
  std::string host;
  bool in_brackets = false, past_first = false;
  for (const char c : list) {
    if (c == ',' && !in_brackets) break;
    if (c == '[' || c == ']') {
      in_brackets = c == '[';
      past_first = false;
    } else if (in_brackets && (c == ',' || c == '-')) {
      past_first = true;
    } else if (!past_first) {
      host += c;
    }
  }
  return host;
}

}  // namespace keel::dist

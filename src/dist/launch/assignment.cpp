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
namespace {

/// One each, since JSON cannot hold a path that is not UTF-8.
std::string argument_variable(std::size_t index) { return fmt::format("{}_ARGUMENT_{}", kAssignmentVariable, index); }

/// An empty variable counts as unset.
class Variables {
 public:
  explicit Variables(const Environment& environment) : environment_(environment) {}

  [[nodiscard]] std::string text(const std::string& name) const {
    return environment_.contains(name) ? environment_.at(name) : "";
  }
  [[nodiscard]] bool has(const std::string& name) const { return !text(name).empty(); }

  [[nodiscard]] int number(const std::string& name, int least, int most) const {
    const std::int64_t value = config::parse_integer(text(name)).value_or(-1);
    if (value >= least && value <= most) return static_cast<int>(value);
    throw InputError(
        fmt::format("the variable {} is {}, not a whole number from {} to {}.", name, excerpt(text(name)), least, most),
        "Correct it, or unset the launcher's variables to let Keel start the ranks itself.");
  }

  [[nodiscard]] Assignment place(Starter starter, const std::string& rank, const std::string& size,
                                 const std::string& local_rank) const {
    constexpr int kMostRanks = 1 << 20;
    const int count = number(size, 1, kMostRanks);
    return {.starter = starter,
            .rank = number(rank, 0, count - 1),
            .size = count,
            .local_rank = has(local_rank) ? number(local_rank, 0, count - 1) : 0};
  }

 private:
  const Environment& environment_;
};

Assignment from_keel(const Environment& environment) {
  try {
    const nlohmann::json fields = parse_json(environment.at(kAssignmentVariable));
    Assignment own{.rank = fields.at("rank"),
                   .size = fields.at("size"),
                   .on_one_machine = fields.at("on_one_machine"),
                   .store = {fields.at("host"), fields.at("port")},
                   .session = fields.at("session"),
                   .restarts = fields.at("restarts"),
                   .machine = fields.at("machine"),
                   .gpu = fields.at("gpu"),
                   .crash_record = fields.at("blackbox"),
                   .note = fields.at("note")};
    while (own.arguments.size() < fields.at("arguments")) {
      own.arguments.push_back(environment.at(argument_variable(own.arguments.size())));
    }
    return own;
  } catch (const std::exception&) {
    throw InputError(fmt::format("the variable {} is set, but not by Keel's launcher.", kAssignmentVariable),
                     "Unset it. The keys launch.ranks and launch.node_rank set the ranks.");
  }
}

std::optional<Assignment> from_torchrun(const Variables& variables) {
  if (!variables.has("RANK") || !variables.has("WORLD_SIZE")) return std::nullopt;
  Assignment own = variables.place(Starter::kTorchrun, "RANK", "WORLD_SIZE", "LOCAL_RANK");
  if (own.size == 1 && !variables.has("LOCAL_RANK")) return std::nullopt;  // as clusters set them for a whole machine
  own.on_one_machine = own.size == 1 || variables.text("LOCAL_WORLD_SIZE") == variables.text("WORLD_SIZE");
  return own;
}

std::optional<Assignment> from_mpirun(const Variables& variables) {
  if (!variables.has("OMPI_COMM_WORLD_RANK")) return std::nullopt;
  Assignment own =
      variables.place(Starter::kMpirun, "OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK");
  own.on_one_machine = variables.text("OMPI_COMM_WORLD_LOCAL_SIZE") == variables.text("OMPI_COMM_WORLD_SIZE");
  own.job = variables.text("PMIX_NAMESPACE") + variables.text("OMPI_MCA_ess_base_jobid");
  return own;
}

/// Hydra gives a job no name. But its process on the machine has made each rank's socket, even behind a script.
std::string job_of_hydra(const Variables& variables) {
  const auto descriptor = static_cast<int>(config::parse_integer(variables.text("PMI_FD")).value_or(-1));
  ucred maker{};
  socklen_t size = sizeof(maker);
  return getsockopt(descriptor, SOL_SOCKET, SO_PEERCRED, &maker, &size) == 0 ? std::to_string(maker.pid) : "";
}

/// Hydra is the launcher of MPICH, Intel MPI and MVAPICH.
std::optional<Assignment> from_hydra(const Variables& variables) {
  if (!variables.has("PMI_RANK") || !variables.has("MPI_LOCALRANKID")) return std::nullopt;
  Assignment own = variables.place(Starter::kPmi, "PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID");
  own.on_one_machine = own.size == 1 || variables.text("MPI_LOCALNRANKS") == variables.text("PMI_SIZE");
  if (own.on_one_machine) own.job = job_of_hydra(variables);
  return own;
}

std::optional<Assignment> from_srun(const Variables& variables) {
  // The shells of sbatch and srun --pty have a task's variables too, but are alone.
  const bool is_shell =
      variables.has("SLURM_PTY_PORT") || (variables.has("SLURM_JOB_ID") && !variables.has("SLURM_STEP_ID"));
  const char* size = variables.has("SLURM_STEP_NUM_TASKS") ? "SLURM_STEP_NUM_TASKS" : "SLURM_NTASKS";
  if (is_shell || !variables.has("SLURM_PROCID") || !variables.has(size)) return std::nullopt;
  Assignment own = variables.place(Starter::kSrun, "SLURM_PROCID", size, "SLURM_LOCALID");
  if (own.size == 1) return std::nullopt;  // one task with all of its GPUs
  own.on_one_machine =
      variables.text(variables.has("SLURM_STEP_NUM_NODES") ? "SLURM_STEP_NUM_NODES" : "SLURM_NNODES") == "1";
  own.job = variables.text("SLURM_JOB_ID") + "." + variables.text("SLURM_STEP_ID");
  return own;
}

/// Any other launcher with PMI, which need not say how the ranks lie on the machines.
std::optional<Assignment> from_pmi(const Variables& variables) {
  if (!variables.has("PMI_RANK") || !variables.has("PMI_SIZE")) return std::nullopt;
  Assignment own = variables.place(Starter::kPmi, "PMI_RANK", "PMI_SIZE",
                                   variables.has("PMI_LOCAL_RANK") ? "PMI_LOCAL_RANK" : "PMI_RANK");
  if (own.size == 1) return std::nullopt;  // as srun sets them for its only task
  own.on_one_machine = variables.text("PMI_LOCAL_SIZE") == variables.text("PMI_SIZE");
  own.job = variables.text("PMI_JOBID");
  return own;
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
  const Json fields{{"rank", assignment.rank},       {"size", assignment.size},
                    {"host", assignment.store.host}, {"port", assignment.store.port},
                    {"session", assignment.session}, {"restarts", assignment.restarts},
                    {"machine", assignment.machine}, {"on_one_machine", assignment.on_one_machine},
                    {"gpu", assignment.gpu},         {"blackbox", assignment.crash_record},
                    {"note", assignment.note},       {"arguments", assignment.arguments.size()}};
  std::vector variables{fmt::format("{}={}", kAssignmentVariable, to_line(fields))};
  for (std::size_t i = 0; i < assignment.arguments.size(); ++i) {
    variables.push_back(fmt::format("{}={}", argument_variable(i), assignment.arguments[i]));
  }
  return variables;
}

// A launcher that runs under another inherits its variables, so the innermost comes first.
std::optional<Assignment> read_assignment(const Environment& environment) {
  const Variables variables(environment);
  if (variables.has(kAssignmentVariable)) return from_keel(environment);
  for (const auto read : {from_torchrun, from_mpirun, from_hydra, from_srun, from_pmi}) {
    if (auto assignment = read(variables)) return assignment;
  }
  return std::nullopt;
}

bool leaves_ranks_to_keel(const Assignment& assignment, const LaunchSettings& launch) {
  return launch.standalone || (launch.node_rank && launch.nodes > 1 && assignment.size <= launch.nodes);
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

MeetingPlace meeting_place(const Assignment& assignment, const config::Config& config, const Environment& environment) {
  const Variables variables(environment);
  // A run's config.yaml may name the master of an earlier job.
  const config::Origin* origin = config.origin("launch.master");
  const bool is_typed =
      config.settings().launch.master && origin != nullptr && origin->kind != config::Origin::Kind::kFile;
  const bool is_served =
      assignment.starter == Starter::kTorchrun && variables.text("TORCHELASTIC_USE_AGENT_STORE") == "True";
  if (is_typed && !is_served) return {master_of(config)};
  if (variables.has("MASTER_ADDR") && variables.has("MASTER_PORT")) {
    const std::string host = assignment.on_one_machine && !is_served ? kLoopback : variables.text("MASTER_ADDR");
    return {Address{host, variables.number("MASTER_PORT", 1, 65535)}, is_served};
  }
  const bool may_be_on_one_machine = assignment.starter == Starter::kPmi && !variables.has("MPI_LOCALNRANKS") &&
                                     !variables.has("PMI_LOCAL_SIZE") && !config.settings().launch.master;
  if (assignment.on_one_machine || may_be_on_one_machine) return {};
  if (assignment.starter == Starter::kSrun && variables.has("SLURM_STEP_NODELIST")) {
    constexpr int kFirstPort = 20000, kPorts = 10000;  // below those that Linux hands out itself
    const auto port = static_cast<int>(kFirstPort + (hash_text(0, assignment.job) % kPorts));
    return {Address{first_host_of(variables.text("SLURM_STEP_NODELIST")), port}};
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

// A process's rank and world size, read from the environment variables of the launcher that started it.
#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "dist/launch/rendezvous.h"

namespace keel::dist {

/// Set in the ranks that Keel's launcher starts.
inline constexpr const char* kAssignmentVariable = "KEEL_RANK";

using Environment = std::map<std::string, std::string>;

/// Without SLURM_PTY_PORT if this process has no terminal, since it is then only handed down from a shell that has.
Environment own_environment();

/// kMpirun is Open MPI's. kPmi is the mpiexec of MPICH, Intel MPI and their like.
enum class Launcher : std::uint8_t { kKeel, kTorchrun, kMpirun, kSrun, kPmi };

struct Assignment {
  Launcher launcher = Launcher::kKeel;
  int rank = 0;
  int world_size = 1;
  int local_rank = 0;
  bool on_one_machine = true;
  /// Tells the job from others on the machine.
  std::string job;
  /// Keel's launcher has joined it already. A rank of another launcher joins it itself.
  Rendezvous rendezvous;

  // Only Keel's launcher sets the rest.
  int machine = 0;
  /// Among the visible GPUs; -1 is the CPU.
  int gpu = -1;
  int crash_record = -1;
  /// The arguments of run_command_line, which a program's own `main` may have made up.
  std::vector<std::string> arguments;
  /// The last Failure::note_for_restart of the job.
  std::string note;
};

/// The variables by which Keel's launcher hands an assignment to a rank, as NAME=VALUE.
std::vector<std::string> to_variables(const Assignment& assignment);

/// Empty unless a launcher started this process as a rank. Throws InputError for variables that make no sense.
std::optional<Assignment> read_assignment(const Environment& environment);

/// Whether Keel starts the ranks all the same: under launch.standalone, or where another launcher has started one
/// process on each machine.
bool leaves_ranks_to_keel(const Assignment& assignment, const LaunchSettings& launch);

/// launch.master. Throws InputError if it is unset or no address.
Address master_of(const config::Config& config);

/// Where the ranks of another launcher find the store.
struct RendezvousEndpoint {
  /// Empty on one machine, if rank 0 may take any free port.
  std::optional<Address> address;
  /// Whether that launcher serves the store. Otherwise rank 0 does.
  bool is_served = false;
};

/// Throws InputError.
RendezvousEndpoint rendezvous_endpoint(const Assignment& assignment, const config::Config& config,
                                       const Environment& environment);

/// The first of a SLURM list, such as gpu03 of "gpu[03-06,09],login".
std::string first_host_of(const std::string& list);

}  // namespace keel::dist

// Runs a command's work on as many ranks as its settings, or another launcher, ask for.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "dist/group.h"

namespace keel::dist {

struct Job {
  /// Such as "train". All ranks must have the same.
  std::string name;
  RankRequest demand;
  /// Whether even a single rank is started by the launcher, and so has backends.
  bool needs_backends = false;
  /// Not called in the ranks of Keel's launcher, which get its result.
  std::function<config::Config()> configure;
  /// Optional: what the work is on. Tasks of srun or mpirun that all differ in it are separate jobs.
  std::function<std::string(const config::Config&)> subject;
  /// Runs in every rank, and returns the exit status: 0, or that of a stop signal.
  std::function<int(const config::Config&, Group&)> work;
};

/// This process does the work alone, or starts ranks and supervises them, or is one. Returns the exit status, or
/// throws the job's first failure. A rank of Keel's own launcher does not return, nor does one whose job has failed.
int run_job(const Job& job);

/// Whether a launcher, Keel's or another, has started this process as a rank.
bool is_rank();

/// In a rank of Keel's own launcher: the words of the command that started it.
std::optional<std::vector<std::string>> launchers_arguments();

}  // namespace keel::dist

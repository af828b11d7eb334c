// What rank 0 writes as a run goes on: metrics, checkpoints and the final weights.
#pragma once

#include <future>
#include <optional>
#include <string>
#include <vector>

#include "dist/group.h"
#include "eval/metrics.h"
#include "io/event_file.h"
#include "memory/usage.h"
#include "run/run_folder.h"

namespace keel::run {

enum class IsBest : bool { kNo, kYes };

struct EvalRow {
  std::int64_t step = 0;
  std::int64_t epoch = 0;
  eval::Score score;
  std::optional<eval::Score> ema;

  /// The row as it stands in metrics.jsonl.
  [[nodiscard]] std::string to_json() const;
};

class RunWriter {
 public:
  /// The folder has begun. `about` describes the run to its checkpoints. The caller keeps `progress` up to date.
  RunWriter(const RunFolder& folder, const io::Description& about, const std::optional<Checkpoint>& resumed,
            const Progress& progress, const dist::Group& group);

  /// Appends a row of training, with the time, to metrics.jsonl and to its copy for TensorBoard.
  void write(Json row);
  /// Also writes each class's results, if the score has them.
  void write(const EvalRow& row, const std::vector<std::string>& class_names);

  /// Later checkpoints record this plan, and are written as it says.
  void set_plan(const memory::MemoryPlan& plan);
  /// Waits for the checkpoint before, and writes one of this progress unless there is one: in the background, from a
  /// copy on the host, if the plan has memory for that.
  void save_checkpoint(const NamedTensors& state, IsBest is_best = IsBest::kNo);
  // Both throw the Error of a checkpoint that could not be written. The first does not wait for it.
  void check_saving();
  void finish_saving();
  /// Writes model.safetensors under the newest checkpoint's description, unless it holds the weights of a later step.
  void save_model(const NamedTensors& weights) const;
  /// For a run that this process has finished and saved. If it keeps a single checkpoint, which is the one that
  /// resumes, an earlier best one loses its optimiser's state.
  void shrink_best() const;

  /// The evaluation of the weights as they are, if they have had one.
  [[nodiscard]] std::optional<EvalRow> evaluation() const;
  /// Whether the last that these weights computed was not finite.
  [[nodiscard]] bool diverged() const;
  /// The error for such a run, whose weights have not changed since `step`, with the way out that its checkpoints
  /// allow.
  [[nodiscard]] Error divergence_since(std::int64_t step, const std::string& cause);

 private:
  /// Drops the rows that the run will write again, and a last line that was cut off. Returns the rows that stay.
  std::string trim_metrics();
  void append(const std::string& line);

  const RunFolder& folder_;
  const dist::Group& group_;
  const Progress& progress_;
  /// The last evaluation in metrics.jsonl, which an earlier process may have written.
  std::optional<EvalRow> last_evaluation_;
  io::EventFile events_;
  File metrics_;
  /// The descriptions of the next checkpoint and of the newest.
  Checkpoint next_, newest_;
  std::optional<Progress> saved_;
  bool has_saved_ = false;
  bool saves_in_background_ = false;
  std::future<void> saving_;
};

}  // namespace keel::run

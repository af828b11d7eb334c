#include "run/run_folder.h"

#include <algorithm>
#include <system_error>

#include "config/stored.h"
#include "core/log.h"
#include "core/text.h"
#include "io/mistakes.h"

namespace keel::run {
namespace {

constexpr const char* kChooseAnother = "Choose another folder with output=FOLDER.";

/// Before the first step, a folder that cannot be written is bad input.
void before_any_work(const std::function<void()>& write) {
  try {
    write();
  } catch (const InputError&) {
    throw;
  } catch (const Error& error) {
    throw InputError(error.cause(), error.fix() + " The key output sets the run folder.");
  }
}

/// Whether a run without a checkpoint has written the folder. Other programs leave a .lock too, and a config.yaml.
bool has_begun(const io::RunFiles& files) {
  return path_exists(files.lock()) && path_exists(files.config()) &&
         File::open_to_read(files.config()).read_start(64).starts_with("output: ");
}

/// What the folder holds under the names that a run writes to. An empty folder is nothing to lose.
std::vector<std::string> names_in_the_way(const io::RunFiles& files) {
  const std::vector<fs::path> written{files.config(),
                                      files.metrics(),
                                      files.model(),
                                      files.log(),
                                      files.checkpoints(),
                                      files.rank_log(0).parent_path(),
                                      files.folder() / "per_class.json",
                                      files.folder() / io::kMistakesName,
                                      files.folder() / "trace.json"};
  std::vector<std::string> names;
  for (const fs::directory_entry& entry : list_folder(files.folder())) {
    const std::string name = entry.path().filename().string();
    const bool holds_events = name.starts_with("events.out.tfevents.") && name.ends_with(".keel");
    if (!holds_events && std::ranges::count(written, entry.path()) == 0) continue;
    if (!is_folder(entry) || !list_folder(entry).empty()) names.push_back(name);
  }
  return names;
}

bool has_weights_of(const io::KeelFile& model, const io::KeelFile& checkpoint) {
  const NamedTensors names = checkpoint.meta_tensors(io::kModelPrefix);
  return std::ranges::all_of(model.meta_tensors(), [&](const auto& item) {
    return names.contains(item.first) &&
           model.read_one(item.first).equal(checkpoint.read_one(std::string(io::kModelPrefix) + item.first));
  });
}

InputError would_go_back(const io::RunFiles& files, const std::string& why) {
  return {fmt::format("going on would replace {} by older weights: {}.", files.model().string(), why),
          fmt::format("Use the weights as they are, or train on from them in another output with model.weights={}. To "
                      "go back all the same, move that file away.",
                      shell_word(files.model().string()))};
}

}  // namespace

RunFolder::RunFolder(const fs::path& folder) : files_(folder) {
  if (path_exists(folder) && !is_folder(folder)) {
    throw InputError(fmt::format("the output {} is a file.", folder.string()), kChooseAnother);
  }
  const bool has_checkpoints = !files_.list_checkpoints().empty() || path_exists(files_.best());
  if (has_checkpoints || path_exists(files_.lock())) before_any_work([&] { lock(); });
  if (has_checkpoints || !is_folder(folder)) return;
  if (path_exists(files_.model())) {
    throw InputError(
        fmt::format("a new run would overwrite {}, and there is no checkpoint to resume.", files_.model().string()),
        kChooseAnother);
  }
  if (const auto names = names_in_the_way(files_); !names.empty() && !has_begun(files_)) {
    throw InputError(
        fmt::format("a new run would overwrite {} in {}, which is no run folder.", list_some(names), folder.string()),
        kChooseAnother);
  }
}

void RunFolder::lock() {
  File& file = lock_.emplace(File::open_to_append(files_.lock()));
  if (!file.try_lock()) {
    throw InputError(fmt::format("the run folder {} is in use by another process.", files_.folder().string()),
                     fmt::format("Wait for it or stop it; train.log has its pid. {}", kChooseAnother));
  }
}

std::optional<Checkpoint> RunFolder::read_latest() {
  std::vector<fs::path> candidates = files_.list_checkpoints();
  if (path_exists(files_.best())) candidates.push_back(files_.best());
  std::optional<Checkpoint> latest;
  damaged_ = io::read_first_whole(candidates, [&](const io::KeelFile& checkpoint) {
    checkpoint.verify();
    latest = {.file = checkpoint.path(),
              .about = checkpoint.description(),
              .progress = Progress::from_json(checkpoint.description().progress, checkpoint.path().string())};
  });
  if (!latest) {
    if (path_exists(files_.metrics())) log::warn("the run has no checkpoint yet, so it starts again");
    return latest;
  }
  latest->settings = config::from_stored(latest->about.settings, latest->file.string());
  if (!path_exists(files_.model())) return latest;
  try {
    const io::KeelFile model(files_.model());
    const std::string& stored = model.description().settings;
    const std::int64_t step = latest->progress.step;
    model_step_ = stored.empty() ? 0 : config::from_stored(stored, model.path().string()).train.steps.value_or(0);
    if (latest->file != files_.best()) return latest;
    const io::KeelFile best(latest->file);
    // With its optimiser's state, it leads to the same weights again.
    if (!damaged_.empty() && !best.meta_tensors(io::kOptimizerPrefix).empty()) return latest;
    if (model_step_ > 0 ? model_step_ <= step : has_weights_of(model, best)) return latest;
    throw would_go_back(files_, fmt::format("the only checkpoint that is left is the best one, of step {}", step));
  } catch (const io::DamagedFile& error) {  // which is nothing to lose
    log::info("{} The run will write it again.", error.cause());
  }
  return latest;
}

void RunFolder::check_last_step(std::int64_t step) const {
  if (step >= model_step_) return;
  throw would_go_back(files_, fmt::format("it is of step {}, and this run ends at step {}", model_step_, step));
}

void RunFolder::begin(const Settings& settings) {
  before_any_work([&] {
    make_folder(files_.checkpoints());
    if (!lock_) {
      lock();
      if (!files_.list_checkpoints().empty()) {
        throw InputError(fmt::format("another process has just trained in {}.", files_.folder().string()),
                         "Run the command again to resume its run.");
      }
    }
    write_file(files_.config(), config::to_yaml(settings, /*left_out=*/"launch.node_rank"));
    File::open_to_append(files_.log());
    const AtomicFile can_be_written(files_.best());
  });
  log::copy_to(files_.log());

  std::error_code ignored;
  for (const fs::path& file : damaged_) fs::rename(file, file.string() + ".damaged", ignored);
  for (const auto& entry : list_folder(files_.checkpoints())) {  // what a killed run was writing
    if (entry.path().string().ends_with(fmt::format(".safetensors{}", AtomicFile::kSuffix))) fs::remove(entry, ignored);
  }
}

}  // namespace keel::run

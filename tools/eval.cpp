#include <system_error>

#include "core/json.h"
#include "core/log.h"
#include "core/result_tables.h"
#include "dist/launch/job.h"
#include "eval/trained_model.h"
#include "report/class_tables.h"
#include "tools/commands.h"
#include "tools/output_file.h"

namespace keel::tools {
namespace {

/// A data set's labels may be in a .csv file too.
void check_class_table(std::string_view flag, const fs::path& file, const fs::path& example) {
  check_output_file(flag, file, example);
  if (!path_exists(file) || File::open_to_read(file).size() == 0 || is_result_table(file)) return;
  throw InputError(
      fmt::format("{} is {}, which keel eval did not write, and which would be lost.", flag, file.string()),
      "Give another name, or remove that file.");
}

void check_class_tables(const Arguments& arguments) {
  if (arguments.per_class) check_class_table("--per-class", *arguments.per_class, "classes.csv");
  if (arguments.confusion) check_class_table("--confusion", *arguments.confusion, "confusion.csv");
  if (!arguments.per_class || !arguments.confusion) return;
  std::error_code ignored;
  const auto resolved = [&](const std::string& file) { return fs::weakly_canonical(fs::absolute(file), ignored); };
  if (resolved(*arguments.per_class) != resolved(*arguments.confusion)) return;
  throw InputError(fmt::format("--per-class and --confusion are both {}.", *arguments.confusion),
                   "Give each a file of its own.");
}

void write_class_tables(const Arguments& arguments, const eval::Score& score, const std::vector<std::string>& names) {
  if (arguments.per_class) {
    write_file(*arguments.per_class, reports::per_class_csv(io::results_by_class(score.confusion, names)));
    log::info("wrote each class's accuracy to {}", *arguments.per_class);
  }
  if (arguments.confusion) {
    write_file(*arguments.confusion, reports::confusion_csv(score.confusion, names));
    const bool is_list = std::ssize(names) > reports::kMostClassesInSquare;
    log::info("wrote the confusion matrix to {}{}", *arguments.confusion,
              is_list ? ", as a list of its cells, since there are too many classes for a square" : "");
  }
}

}  // namespace

int eval(const Arguments& arguments) {
  const auto weights = [&] { return arguments.operands(1, 1, "WEIGHTS").front(); };
  const auto configure = [&] {
    weights();
    return config::Config({}, arguments.overrides());
  };
  const auto work = [&](const config::Config& config, const dist::Group& group) {
    using enum eval::TrainedModel::Head;
    const bool by_class = arguments.per_class || arguments.confusion;
    if (group.is_main_rank()) check_class_tables(arguments);
    eval::TrainedModel model(weights(), {.best = arguments.best, .ema = arguments.ema},
                             arguments.knn || arguments.linear ? kOptional : kRequired, config, group);
    const eval::Score score = model.evaluate({.knn = arguments.knn,
                                              .linear = arguments.linear,
                                              .needs_confusion = by_class,
                                              .by_order = arguments.by_order});
    if (!group.is_main_rank()) return 0;
    print((arguments.json ? to_line(score.to_json()) : score.text()) + "\n");
    if (by_class) write_class_tables(arguments, score, model.class_names());
    return 0;
  };
  return dist::run_job({.name = "eval",
                        .demand = {.command = arguments.command},
                        .configure = configure,
                        .subject = [&](const auto& /*config*/) { return to_line(arguments.words); },
                        .work = work});
}

}  // namespace keel::tools

#include <map>
#include <system_error>

#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "dist/launch/job.h"
#include "eval/trained_model.h"
#include "report/class_tables.h"
#include "report/image_tables.h"
#include "tools/commands.h"
#include "tools/output_file.h"

namespace keel::tools {
namespace {

struct TableFile {
  std::string flag, file, example;
};

std::vector<TableFile> table_files(const Arguments& arguments) {
  std::vector<TableFile> files;
  if (arguments.table) files.push_back({"--out", *arguments.table, "images.csv"});
  if (arguments.per_class) files.push_back({"--per-class", *arguments.per_class, "classes.csv"});
  if (arguments.confusion) files.push_back({"--confusion", *arguments.confusion, "confusion.csv"});
  return files;
}

void check_table_files(const std::vector<TableFile>& files) {
  std::map<fs::path, std::string> flags;
  for (const auto& [flag, file, example] : files) {
    check_table_file(flag, file, example);
    std::error_code ignored;
    const auto [taken, is_new] = flags.emplace(fs::weakly_canonical(fs::absolute(file), ignored), flag);
    if (is_new) continue;
    throw InputError(fmt::format("{} and {} are both {}.", taken->second, flag, file), "Give each a file of its own.");
  }
}

void write_image_table(const std::string& file, const eval::Score& score, const eval::TrainedModel& model) {
  reports::ImageTable table(model.class_names(), model.settings().model.multi_label);
  for (const io::Prediction& row : score.predictions) table.add(model.scored_images()->name(row.image), row);
  reports::write_csv(file, table.csv());
  log::info("wrote the true and the predicted class of {} to {}", count_of(table.rows(), "image"), file);
}

void write_class_tables(const Arguments& arguments, const eval::Score& score, const std::vector<std::string>& names) {
  if (arguments.per_class) {
    reports::write_csv(*arguments.per_class, score.labels.empty()
                                                 ? reports::per_class_csv(io::results_by_class(score.confusion, names))
                                                 : reports::per_label_csv(score.labels, names));
    log::info("wrote the scores of each class to {}", *arguments.per_class);
  }
  if (arguments.confusion) {
    reports::write_csv(*arguments.confusion, reports::confusion_csv(score.confusion, names));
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
    const std::vector<TableFile> tables = table_files(arguments);
    if (group.is_main_rank()) check_table_files(tables);
    eval::TrainedModel model(weights(), {.best = arguments.best, .ema = arguments.ema},
                             arguments.knn || arguments.linear ? kOptional : kRequired, config, group);
    if (const auto& labels = model.settings().data.labels; labels && group.is_main_rank()) {
      for (const TableFile& table : tables) refuse_to_replace(table.flag, table.file, *labels);
    }
    if (arguments.confusion && model.settings().model.multi_label) {
      throw InputError("--confusion needs one label for each image, and the weights give several labels.",
                       "Use --per-class, or --out for each image's labels.");
    }
    const eval::Score score = model.evaluate({.knn = arguments.knn,
                                              .linear = arguments.linear,
                                              .needs_confusion = !tables.empty(),
                                              .by_order = arguments.by_order,
                                              .threshold = model.threshold(arguments.threshold)});
    if (!group.is_main_rank()) return 0;
    print((arguments.json ? to_line(score.to_json()) : score.text()) + "\n");
    if (arguments.table) write_image_table(*arguments.table, score, model);
    write_class_tables(arguments, score, model.class_names());
    return 0;
  };
  return dist::run_job({.name = "eval",
                        .demand = {.command = arguments.command},
                        .configure = configure,
                        .subject = [&](const auto& /*config*/) { return to_line(arguments.words); },
                        .work = work});
}

}  // namespace keel::tools

#include <spdlog/fmt/fmt.h>
#include <spdlog/fmt/ranges.h>

#include <algorithm>
#include <span>

#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "data/dataset/image_files.h"
#include "eval/trained_model.h"
#include "report/csv.h"
#include "report/image_tables.h"
#include "tools/commands.h"
#include "tools/output_file.h"

namespace keel::tools {
namespace {

/// Both lists begin with the likeliest class.
struct RankedClasses {
  std::vector<io::ScoredClass> top;
  /// With several labels for an image, the classes that reach the threshold.
  std::optional<std::vector<io::ScoredClass>> labels;
};

/// There is a `threshold` if an image may have several labels.
RankedClasses rank_classes(const at::Tensor& logits, std::int64_t top, std::optional<double> threshold) {
  const at::Tensor probabilities = threshold ? logits.to(at::kDouble).sigmoid() : logits.softmax(0, at::kDouble);
  const at::Tensor order = logits.argsort(/*stable=*/true, 0, /*descending=*/true);
  RankedClasses ranked;
  std::vector<io::ScoredClass> labels;
  for (const std::int64_t index : std::span(order.const_data_ptr<std::int64_t>(), order.numel())) {
    const io::ScoredClass one{.index = index, .probability = probabilities.const_data_ptr<double>()[index]};
    if (std::ssize(ranked.top) < top) ranked.top.push_back(one);
    if (threshold && one.probability >= *threshold) labels.push_back(one);
  }
  if (threshold) ranked.labels = std::move(labels);
  return ranked;
}

Json prediction(const std::vector<std::string>& classes, const std::string& image, const RankedClasses& ranked) {
  const auto named = [&](const std::vector<io::ScoredClass>& some) {
    Json list = Json::array();
    for (const auto& [index, probability] : some) {
      list.push_back({{"index", index}, {"label", io::name_of_class(classes, index)}, {"probability", probability}});
    }
    return list;
  };
  Json row{{"image", image}, {"top", named(ranked.top)}};
  if (ranked.labels) row["labels"] = named(*ranked.labels);
  return row;
}

std::string as_text(const Json& row, double threshold) {
  std::string text = printable(row["image"].get<std::string>()) + "\n";
  const Json& guesses = row[row.contains("labels") ? "labels" : "top"];
  if (guesses.empty()) text += fmt::format("  no label reaches {:g}%\n", 100 * threshold);
  for (const Json& guess : guesses) {
    text += fmt::format("  {:6.2f}%  {}\n", 100 * guess["probability"].get<double>(),
                        printable(guess["label"].get<std::string>()));
  }
  if (row.contains("logits")) {
    text += fmt::format("  logits: {}\n", fmt::join(row["logits"].get<std::vector<float>>(), " "));
  }
  return text;
}

void check_prediction_table(const Arguments& arguments, const std::vector<std::string>& operands) {
  if (arguments.logits && !arguments.json) {
    throw InputError("--logits has no effect, since the table of --out holds probabilities.",
                     "Leave it out, or add --json to have the logits printed as well.");
  }
  const std::string table = arguments.table.value_or("");
  check_table_file("--out", table, "predictions.csv");
  for (const std::string& operand : operands) refuse_to_replace("--out", table, operand);
}

void add_to_table(reports::ImageTable& table, const std::string& image, const RankedClasses& ranked) {
  std::vector<io::ScoredClass> predicted = ranked.labels.value_or(std::vector<io::ScoredClass>());
  std::ranges::sort(predicted, {}, &io::ScoredClass::index);
  table.add(image, ranked.top, predicted);
}

}  // namespace

int predict(const Arguments& arguments) {
  const std::vector<std::string> operands = arguments.operands(2, arguments.words.size(), "WEIGHTS IMAGE|FOLDER...");
  const config::Config overrides({}, arguments.overrides());
  if (arguments.table) check_prediction_table(arguments, operands);
  const dist::Group alone(dist::first_device(overrides));
  const auto images = data::open_inputs({operands.begin() + 1, operands.end()}, overrides);
  eval::TrainedModel model(operands.front(), {.best = arguments.best, .ema = arguments.ema},
                           eval::TrainedModel::Head::kRequired, overrides, alone);
  const std::vector<std::string> classes = model.class_names();
  const Settings& settings = model.settings();
  if (arguments.table && settings.data.labels) refuse_to_replace("--out", *arguments.table, *settings.data.labels);
  const double threshold = model.threshold(arguments.threshold);
  reports::ImageTable table(classes, settings.model.multi_label);
  const std::int64_t damaged = model.run(images, eval::logits_pass, [&](std::int64_t index, const at::Tensor& logits) {
    const RankedClasses ranked =
        rank_classes(logits, arguments.top, settings.model.multi_label ? std::optional(threshold) : std::nullopt);
    if (arguments.table) add_to_table(table, images->name(index), ranked);
    if (arguments.table && !arguments.json) return;
    Json row = prediction(classes, images->name(index), ranked);
    if (arguments.logits) {
      row["logits"] = std::vector(logits.data_ptr<float>(), logits.data_ptr<float>() + logits.numel());
    }
    print(arguments.json ? to_line(row) + "\n" : as_text(row, threshold));
  });
  if (arguments.table) {
    reports::write_csv(*arguments.table, table.csv());
    log::info("wrote the predictions for {} to {}", count_of(table.rows(), "image"), *arguments.table);
  }
  if (damaged > 0) throw eval::images_unread(damaged, images->size());
  return 0;
}

}  // namespace keel::tools

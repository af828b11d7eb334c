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

Json prediction(const std::vector<std::string>& classes, const std::string& image, const at::Tensor& logits,
                const Arguments& arguments) {
  const at::Tensor probabilities = logits.softmax(0, at::kDouble);
  const at::Tensor ranked = logits.argsort(/*stable=*/true, 0, /*descending=*/true);
  Json row{{"image", image}, {"top", Json::array()}};
  for (std::int64_t rank = 0; rank < std::min(arguments.top, logits.size(0)); ++rank) {
    const auto index = ranked[rank].item<std::int64_t>();
    row["top"].push_back({{"index", index},
                          {"label", io::name_of_class(classes, index)},
                          {"probability", probabilities[index].item<double>()}});
  }
  if (arguments.logits) {
    row["logits"] = std::vector(logits.data_ptr<float>(), logits.data_ptr<float>() + logits.numel());
  }
  return row;
}

std::string as_text(const Json& row) {
  std::string text = printable(row["image"].get<std::string>()) + "\n";
  for (const Json& guess : row["top"]) {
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
  check_table_file("--out", *arguments.table, "predictions.csv");
  for (const std::string& operand : operands) refuse_to_replace("--out", *arguments.table, operand);
}

void add_to_table(reports::ImageTable& table, const std::string& image, const at::Tensor& logits, bool multi_label,
                  const Arguments& arguments) {
  const at::Tensor probabilities = multi_label ? logits.to(at::kDouble).sigmoid() : logits.softmax(0, at::kDouble);
  const at::Tensor ranked = logits.argsort(/*stable=*/true, 0, /*descending=*/true);
  std::vector<io::ScoredClass> top, predicted;
  for (const std::int64_t index : std::span(ranked.const_data_ptr<std::int64_t>(), ranked.numel())) {
    const io::ScoredClass one{.index = index, .probability = probabilities.const_data_ptr<double>()[index]};
    if (std::ssize(top) < arguments.top) top.push_back(one);
    if (multi_label && one.probability >= 0.5) predicted.push_back(one);
  }
  std::ranges::sort(predicted, {}, &io::ScoredClass::index);
  table.add(image, top, predicted);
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
  reports::ImageTable table(classes, settings.model.multi_label);
  const std::int64_t damaged = model.run(images, eval::logits_pass, [&](std::int64_t index, const at::Tensor& logits) {
    if (arguments.table) add_to_table(table, images->name(index), logits, settings.model.multi_label, arguments);
    if (arguments.table && !arguments.json) return;
    const Json row = prediction(classes, images->name(index), logits, arguments);
    print(arguments.json ? to_line(row) + "\n" : as_text(row));
  });
  if (arguments.table) {
    reports::write_csv(*arguments.table, table.csv());
    log::info("wrote the predictions for {} to {}", count_of(table.rows(), "image"), *arguments.table);
  }
  if (damaged > 0) throw eval::images_unread(damaged, images->size());
  return 0;
}

}  // namespace keel::tools

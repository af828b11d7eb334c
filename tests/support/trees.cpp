#include "support/trees.h"

#include "core/random.h"
#include "core/text.h"
#include "support/images.h"

namespace keel::test {

DataTree::DataTree() {
  folder.write("small.yaml",
               "model: {arch: vit, image_size: 8, patch_size: 8, width: 32, depth: 1}\n"
               "data: {root: set}\n"
               "schedule: {warmup_epochs: 0}\n"
               "train: {steps: 1, batch_size: 2, ema_decay: null}\n"
               "launch: {threads: 1}\n");
}

std::string DataTree::image_for(const std::string& name) {
  return encoded(noise_image({.height = 8, .width = 8}, hash_text(0, name)), ".png");
}

Words DataTree::expanded(const std::string& patterns) {
  Words words = split(patterns, ' ');
  for (std::size_t i = 0; i < words.size();) {
    const std::string word = words[i];
    const std::size_t open = word.find('{');
    if (open == std::string::npos) {
      ++i;
      continue;
    }
    const std::size_t close = word.find('}', open);
    Words choices = split(word.substr(open + 1, close - open - 1), ',');
    for (std::string& choice : choices) choice.insert(0, word, 0, open).append(word, close + 1);
    words.insert(words.erase(words.begin() + static_cast<std::ptrdiff_t>(i)), choices.begin(), choices.end());
  }
  for (std::string& word : words) std::ranges::replace(word, '~', ' ');
  return words;
}

std::string DataTree::lines(const std::string& patterns) {
  std::string text;
  for (const std::string& word : expanded(patterns)) text += word + "\n";
  return text;
}

void DataTree::add_images(const std::string& patterns) const {
  for (const std::string& name : expanded(patterns)) add_file(name, image_for(name));
}

std::string DataTree::train_once(const Words& settings) {
  std::string output = "run" + std::to_string(++runs_);
  train(output, settings);
  return output;
}

Balance DataTree::balance(const Words& settings) {
  train_once(settings);
  Balance found;
  for (const nlohmann::json& report : json_lines(keel(Words{"data", "check", "small.yaml", "--json"} + settings).out)) {
    for (const nlohmann::json& row : report.at("balance")) {
      found[row.at("class").get<std::string>()] = {row.at("train_images"), row.at("val_images")};
    }
  }
  return found;
}

std::map<std::string, std::int64_t> DataTree::held_out_classes(const Words& settings) {
  std::map<std::string, std::int64_t> totals;
  for (const auto& [name, sides] : balance(settings)) {
    EXPECT_TRUE(sides.first > 0 && sides.second > 0) << name;
    totals[name] = sides.first + sides.second;
  }
  return totals;
}

testing::AssertionResult DataTree::stops_with(const Words& parts, const Words& settings) const {
  const Exit exit = keel(training("stopped") + settings);
  if (path_exists(run("stopped").config())) return testing::AssertionFailure() << "the run began\n" << exit;
  return fails_with(exit, 2, parts);
}

}  // namespace keel::test

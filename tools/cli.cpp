// The command line's grammar, and the one place where errors are printed.
#include "keel/cli.h"

#include <c10/util/Exception.h>
#include <spdlog/fmt/ranges.h>

#include <CLI/CLI.hpp>
#include <algorithm>
#include <csignal>
#include <cstdlib>
#include <exception>
#include <functional>
#include <map>

#include "config/keys.h"
#include "core/failure.h"
#include "core/system/host_memory.h"
#include "core/system/signals.h"
#include "core/text.h"
#include "dist/launch/job.h"
#include "ops/kernel_check.h"
#include "tools/commands.h"
#include "tools/completion.h"
#include "tools/used_keys.h"
#include "tools/version.h"

namespace keel {
namespace {

using tools::Arguments;

class CommandLine {
 public:
  CommandLine() {
    app_.set_version_flag("--version", tools::version_text);
    app_.footer(fmt::format(
        "CONFIG is a YAML file, a run folder or a preset: {}.\n"
        "WEIGHTS is a run folder, a checkpoint, a .safetensors or .pth file, a Hugging Face folder or hf:OWNER/NAME.\n"
        "A command takes KEY=VALUE for the keys that it uses; `keel config --keys` lists the keys.",
        fmt::join(config::preset_names(), ", ")));

    for (CLI::App* command :
         {&add(app_, "train", "Train a classifier; the same command again resumes it", "[CONFIG]", tools::train),
          &add(app_, "distill", "Train a student from distill.teacher, and resume likewise", "[CONFIG]",
               tools::distill)}) {
      command->add_flag("--allow-changes", arguments_.allow_changes, "Resume although settings or data have changed");
      command->add_flag("--profile", arguments_.profile,
                        "Print where the time of a few updates goes, and write a trace");
      choose_weights(*command);
    }
    add(app_, "compare", "Train five families of backbones at a like size, and report on them", "[CONFIG]",
        tools::compare)
        .add_flag("--allow-changes", arguments_.allow_changes, "Resume although settings or data have changed");
    CLI::App& eval = add(app_, "eval", "Accuracy on the validation images of data.root", "WEIGHTS", tools::eval);
    choose_weights(eval);
    choose_threshold(eval);
    eval.add_flag("--knn", arguments_.knn, "Also by the nearest training images; needs no head");
    eval.add_flag("--linear", arguments_.linear, "Also by linear heads, trained on the frozen backbone");
    eval.add_flag("--by-order", arguments_.by_order,
                  "The first outputs of a head without class names are the data's classes, in their order");
    eval.add_option_function<std::string>(
        "--per-class", [this](const std::string& file) { arguments_.per_class = file; },
        "A .csv file to write each class's accuracy to");
    eval.add_option_function<std::string>(
        "--confusion", [this](const std::string& file) { arguments_.confusion = file; },
        "A .csv file to write the confusion matrix to");
    eval.add_option_function<std::string>(
        "--out", [this](const std::string& file) { arguments_.table = file; },
        "A .csv file to write each image's true and predicted class to");
    CLI::App& page = add(app_, "report", "Write one page that compares runs", "RUN...", tools::write_report);
    page.add_option("--out", arguments_.out, "The .html file to write")->required();
    page.add_flag("--no-pictures", arguments_.no_pictures, "Leave out the mistaken images and their names");
    CLI::App& embed =
        add(app_, "embed", "Write the classifier's input, a row per image", "WEIGHTS IMAGE|FOLDER...", tools::embed);
    choose_weights(embed);
    embed.add_option("--out", arguments_.out, "The .npy file to write")->required();
    CLI::App& predict = add(app_, "predict", "Classify images", "WEIGHTS IMAGE|FOLDER...", tools::predict);
    choose_weights(predict);
    choose_threshold(predict);
    predict.add_option("--top", arguments_.top, "Classes to show per image")
        ->check(CLI::Range(1, 10'000'000))
        ->capture_default_str();
    predict.add_flag("--logits", arguments_.logits, "Also print all logits");
    predict.add_option_function<std::string>(
        "--out", [this](const std::string& file) { arguments_.table = file; },
        "A .csv file to write the predictions to, in place of printing them");
    CLI::App& to_file =
        add(app_, "export", "Write weights for PyTorch, timm or transformers", "WEIGHTS", tools::export_weights);
    choose_weights(to_file);
    to_file.add_option("--out", arguments_.out, "The .safetensors or .pth file, or a ViT's model folder, to write")
        ->required();
    to_file.add_option("--for", arguments_.library, "The library whose classes open the folder; by default timm")
        ->check(CLI::IsMember({"timm", "transformers"}));
    add(app_, "config", "Print the resolved settings", "[CONFIG]", tools::show_config)
        .add_flag("--keys", arguments_.keys, "Describe every key instead");
    add(app_, "plan", "The memory that a run will need, without running it", "[CONFIG]", tools::plan);
    add(app_, "doctor", "Check this machine: driver, GPUs, kernels and all-reduce", "[CONFIG]", tools::doctor);

    add(app_, "completion", "Print a script that completes commands, flags, presets and keys", "bash|zsh|fish",
        [this](const Arguments& arguments) { return tools::completion(app_, arguments); });

    CLI::App& data = add_data_commands();
    CLI::App& bench = *app_.add_subcommand("bench", "Measure speed on this machine");
    for (CLI::App* command :
         {&add(bench, "wkv", "The WKV operators, beside a matrix product or a copy", "[CONFIG]", tools::bench_wkv),
          &add(bench, "step", "A whole training step", "[CONFIG]", tools::bench_step),
          &add(bench, "loader", "Reading, decoding and augmenting data.root", "[CONFIG]", tools::bench_loader),
          &add(bench, "fused", "The fused operators and the update, beside a copy", "[CONFIG]", tools::bench_fused)}) {
      command
          ->add_option("--repeats", arguments_.repeats, "Rounds, of which the best counts; more help on a busy machine")
          ->check(CLI::Range(1, 10'000));
    }
    CLI::App& step = *bench.get_subcommand("step");
    CLI::Option* profile =
        step.add_flag("--profile", arguments_.profile, "Also print where the time goes, and write a trace");
    step.add_option("--trace", arguments_.trace, "The file of that trace")->needs(profile)->capture_default_str();
    for (const char* name : {"train", "config", "plan"}) add_flags_of_new_vrwkv(*app_.get_subcommand(name));
    // One command at most, so that a folder named like another is still an argument.
    for (CLI::App* parent : {&app_, &data, &bench}) parent->require_subcommand(0, 1)->allow_extras();
  }

  int run(std::vector<std::string> command) {
    arguments_.command = command;
    arguments_.flags.take_opts(command);
    try {
      app_.parse(std::vector(command.rbegin(), command.rend() - 1));  // CLI11 reads from the back
    } catch (const CLI::Success& request) {
      return app_.exit(request);
    } catch (const CLI::ParseError& error) {
      refuse_unknown_flag();
      throw InputError(fmt::format("{}.", error.what()), "Add --help to see the command's arguments.");
    }
    const CLI::App* chosen = &app_;
    while (!actions_.contains(chosen)) {
      if (chosen->get_subcommands().empty() || !chosen->remaining().empty()) refuse_command(*chosen);
      chosen = chosen->get_subcommands().front();
    }
    const CLI::App* parent = chosen->get_parent();
    const std::string name = (parent == &app_ ? "" : parent->get_name() + " ") + chosen->get_name();
    if (!dist::launchers_arguments()) tools::refuse_unused_keys(name, arguments_);
    return actions_.at(chosen)(arguments_);
  }

 private:
  using Action = std::function<int(const Arguments&)>;

  CLI::App& add(CLI::App& parent, const std::string& name, const std::string& help, const std::string& operands,
                Action action) {
    CLI::App& command = *parent.add_subcommand(name, help)->subcommand_fallthrough(false);
    command
        .add_option_function<std::vector<std::string>>(
            "ARGUMENTS", [this](const auto& words) { arguments_.words = words; }, operands + " [KEY=VALUE...]")
        ->type_name("");
    command.add_flag("--json", arguments_.json, "Print one JSON object per line");
    actions_[&command] = std::move(action);
    return command;
  }

  CLI::App& add_data_commands() {
    CLI::App& data = *app_.add_subcommand("data", "Check, pack or look at a data set");
    add(data, "check", "Decode every image, and list the problems and the class balance", "[CONFIG]",
        tools::data_check);
    CLI::App& pack =
        add(data, "pack", "Write WebDataset shards, which suit network disks", "[CONFIG]", tools::data_pack);
    pack.add_option("--out", arguments_.out, "The folder for the shards")->required();
    CLI::Option* shrink =
        pack.add_option("--shorter-side", arguments_.shorter_side, "Shrink larger images to this many pixels")
            ->check(CLI::Range(1, 16'384));
    pack.add_option("--quality", arguments_.quality, "JPEG quality of the images that are shrunk")
        ->check(CLI::Range(1, 100))
        ->needs(shrink)
        ->capture_default_str();
    CLI::App& preview =
        add(data, "preview", "Draw a sheet of augmented training samples", "[CONFIG]", tools::data_preview);
    preview.add_option("--out", arguments_.out, "The PNG file to write")->required();
    preview.add_option("--image", arguments_.image, "Draw this file instead, as evaluation sees it");
    return data;
  }

  void choose_threshold(CLI::App& command) {
    const auto take = [this](double threshold) {
      const bool is_probability = threshold > 0 && threshold < 1;  // which NaN is not
      if (!is_probability) throw CLI::ValidationError("--threshold", "must be above 0 and below 1");
      arguments_.threshold = threshold;
    };
    command.add_option_function<double>("--threshold", take,
                                        "With several labels: the probability that predicts a class; by default 0.5");
  }

  void choose_weights(CLI::App& command) {
    command.add_flag("--best", arguments_.best, "Take a run's best checkpoint, not its last");
    command.add_flag("--ema", arguments_.ema, "Take the moving average of the weights");
  }

  void add_flags_of_new_vrwkv(CLI::App& command) {
    for (const new_vrwkv::Flag& flag : new_vrwkv::all_flags()) {
      const auto set = [this, flag](std::string_view value) {
        arguments_.flags.values[std::string(flag.name)] = value;
      };
      const std::string help(flag.help);
      CLI::Option* option = flag.takes.empty() ? command.add_flag_callback(
                                                     flag.spellings(), [set, flag] { set(flag.sets); }, help)
                                               : command.add_option_function<std::string>(flag.spellings(), set, help)
                                                     ->type_name(std::string(flag.takes));
      option->multi_option_policy(CLI::MultiOptionPolicy::TakeLast)->group(help.empty() ? "" : "As in new-vrwkv");
    }
  }

  /// Returns if there is none.
  void refuse_unknown_flag() const {
    const CLI::App* command = &app_;
    while (!command->get_subcommands().empty()) command = command->get_subcommands().front();
    for (const std::string& word : command->remaining()) {
      if (word.starts_with('-') && word != "--") refuse_flag(*command, word.substr(0, word.find('=')));
    }
  }

  [[noreturn]] static void refuse_flag(const CLI::App& command, const std::string& flag) {
    std::vector<std::string> names;
    for (const CLI::Option* option : command.get_options()) {
      for (const std::string& name : option->get_lnames()) names.push_back("--" + name);
    }
    std::string ending = flag.substr(std::min(flag.find_first_not_of('-'), flag.size()));
    std::ranges::replace(ending, '-', '_');
    std::vector<std::string> keys;
    for (const config::Key& key : config::all_keys()) {
      if (("." + key.name).ends_with("." + ending)) keys.push_back(key.name + "=VALUE");
    }
    throw InputError(
        fmt::format("{} has no flag {}.", command.get_name(), excerpt(flag)),
        (keys.empty() ? did_you_mean(flag, names) : fmt::format("Did you mean {}? ", fmt::join(keys, " or "))) +
            "Add --help to see the command's arguments.");
  }

  [[noreturn]] static void refuse_command(const CLI::App& parent) {
    std::vector<std::string> names;
    for (const CLI::App* command : parent.get_subcommands({})) names.push_back(command->get_name());
    const std::string fix = fmt::format("Use one of {}; --help describes them.", fmt::join(names, ", "));
    if (parent.remaining().empty()) throw InputError("a command is missing.", fix);
    const std::string word = parent.remaining().front();
    if (word.starts_with('-')) refuse_flag(parent, word);
    throw InputError(fmt::format("{} is not a command.", excerpt(word)), did_you_mean(word, names) + fix);
  }

  CLI::App app_{"Trains and distils vision backbones: ViT, VMamba, VRWKV4, VRWKV6 and VRWKV7.", "keel"};
  Arguments arguments_;
  std::map<const CLI::App*, Action> actions_;
};

/// After a fault on a GPU, LibTorch throws from the destructors of tensors that other streams have used.
void report_faults_in_destructors() {
  static const std::terminate_handler kUsual = std::set_terminate([] {
    try {
      if (std::current_exception()) throw;
    } catch (const c10::AcceleratorError& error) {
      std::_Exit(report(explain(error)));
    } catch (...) {
      kUsual();
    }
    kUsual();
  });
}

}  // namespace

int run_command_line(int argc, const char* const* argv) {
  ops::serve_kernel_check();
  report_faults_in_destructors();
  use_host_allocator();
  std::signal(SIGXFSZ, SIG_IGN);  // a write past the limit then fails with an error, as on a full disk
  int status = 0;
  try {
    std::vector<std::string> command(argv, argv + argc);
    if (command.empty()) command.emplace_back("keel");
    status = CommandLine().run(dist::launchers_arguments().value_or(command));
  } catch (const std::exception& failure) {
    status = report(explain(failure));
  }
  die_if_stopped(status);
  return status;
}

}  // namespace keel

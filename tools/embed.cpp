#include <limits>

#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "data/folders.h"
#include "io/npy.h"
#include "tools/commands.h"
#include "train/trained_model.h"

namespace keel::tools {
namespace {

/// A damaged image keeps its row, filled with NaN, so that the rows stay in step with the files.
class EmbeddingsFile {
 public:
  EmbeddingsFile(const fs::path& path, std::int64_t rows, std::int64_t columns)
      : file_(path, rows, columns), blank_(columns, std::numeric_limits<float>::quiet_NaN()) {}

  void skip_to(std::int64_t index) {
    for (; next_ < index; ++next_) file_.add(blank_);
  }

  void add(std::int64_t index, const at::Tensor& row) {
    skip_to(index);
    file_.add({row.const_data_ptr<float>(), blank_.size()});
    ++next_;
  }

 private:
  io::NpyWriter file_;
  std::vector<float> blank_;
  std::int64_t next_ = 0;
};

void check_embeddings_file(const fs::path& out) {
  if (lowercase(out.extension().string()) != ".npy") {
    throw InputError(fmt::format("--out is {}, which does not end in .npy.", excerpt(out.string())),
                     "Give a name such as features.npy.");
  }
  if (is_folder(out)) throw InputError(fmt::format("--out is {}, a folder.", out.string()), "Give a file's name.");
  try {
    const AtomicFile can_be_written(out);
  } catch (const Error& error) {
    throw InputError(error.cause(), error.fix());
  }
}

}  // namespace

int embed(const Arguments& arguments) {
  const std::vector<std::string> operands = arguments.operands(2, arguments.words.size(), "WEIGHTS IMAGE|FOLDER...");
  const config::Config overrides({}, arguments.overrides());
  check_embeddings_file(arguments.out);
  const dist::Group alone(dist::first_device(overrides));
  const std::vector<std::string> files = data::find_images({operands.begin() + 1, operands.end()});
  train::TrainedModel model(operands.front(), {.best = arguments.best, .ema = arguments.ema},
                            train::TrainedModel::Head::kOptional, overrides, alone);
  std::optional<EmbeddingsFile> out;
  const std::int64_t damaged =
      model.run(files, train::TrainedModel::Output::kEmbedding, [&](std::int64_t index, const at::Tensor& row) {
        if (!out) out.emplace(arguments.out, std::ssize(files), row.numel());
        out->add(index, row);
        if (arguments.json) print(to_line({{"row", index}, {"image", files[index]}}) + "\n");
      });
  if (out) out->skip_to(std::ssize(files));
  log::info("wrote {} to {}{}", count_of(std::ssize(files), "row"), arguments.out,
            damaged > 0 ? ", with NaN for the damaged images" : "");
  if (damaged > 0) throw train::images_unread(damaged, std::ssize(files));
  return 0;
}

}  // namespace keel::tools

#include <limits>

#include "core/json.h"
#include "core/log.h"
#include "core/text.h"
#include "data/dataset/image_files.h"
#include "eval/trained_model.h"
#include "io/npy.h"
#include "tools/commands.h"
#include "tools/output_file.h"

namespace keel::tools {
namespace {

/// A damaged image keeps its row, filled with NaN, so that the rows stay in step with the files.
class EmbeddingsFile {
 public:
  EmbeddingsFile(const Arguments& arguments, const data::Source& images, std::int64_t columns)
      : file_(arguments.out, images.size(), columns),
        images_(images),
        lists_rows_(arguments.json),
        blank_(columns, std::numeric_limits<float>::quiet_NaN()) {}

  void skip_to(std::int64_t index) {
    while (next_ < index) write(blank_, /*is_damaged=*/true);
  }

  void add(std::int64_t index, const at::Tensor& row) {
    skip_to(index);
    write({row.const_data_ptr<float>(), blank_.size()}, /*is_damaged=*/false);
  }

 private:
  void write(std::span<const float> row, bool is_damaged) {
    file_.add(row);
    if (lists_rows_) print(to_line({{"row", next_}, {"image", images_.name(next_)}, {"damaged", is_damaged}}) + "\n");
    ++next_;
  }

  io::NpyWriter file_;
  const data::Source& images_;
  bool lists_rows_;
  std::vector<float> blank_;
  std::int64_t next_ = 0;
};

}  // namespace

int embed(const Arguments& arguments) {
  const std::vector<std::string> operands = arguments.operands(2, arguments.words.size(), "WEIGHTS IMAGE|FOLDER...");
  const config::Config overrides({}, arguments.overrides());
  check_output_file("--out", arguments.out, "features.npy");
  const dist::Group alone(dist::first_device(overrides));
  const auto images = data::open_inputs({operands.begin() + 1, operands.end()}, overrides);
  eval::TrainedModel model(operands.front(), {.best = arguments.best, .ema = arguments.ema},
                           eval::TrainedModel::Head::kOptional, overrides, alone);
  std::optional<EmbeddingsFile> out;
  const std::int64_t damaged = model.run(images, eval::embeddings_pass, [&](std::int64_t index, const at::Tensor& row) {
    if (!out) out.emplace(arguments, *images, row.numel());
    out->add(index, row);
  });
  if (out) out->skip_to(images->size());
  log::info("wrote {} to {}{}", count_of(images->size(), "row"), arguments.out,
            damaged > 0 ? ", with NaN for the damaged images" : "");
  if (damaged > 0) throw eval::images_unread(damaged, images->size());
  return 0;
}

}  // namespace keel::tools

// What other trainers write beside their weights. Any part of it may be absent, or of the wrong type.
#pragma once

#include <string>
#include <vector>

#include "keel/weights.h"
#include "weights/families/entries.h"

namespace keel::weights {

class Notes {
 public:
  /// Throws InputError.
  explicit Notes(const Weights& weights);

  [[nodiscard]] bool are_of_timm() const;
  [[nodiscard]] bool are_of_proteus() const;
  /// Whether they are the flags of DeiT, MAE or Proteus, whose code knows only ImageNet's mean and std.
  [[nodiscard]] bool imply_imagenet_normalisation() const;
  /// Whether the file is a .pth of a Keel whose exports had no description.
  [[nodiscard]] bool are_of_plain_export() const { return is_plain_export_; }
  /// In quotes. Empty if they give none.
  [[nodiscard]] std::string model_name() const;

  /// Throws InputError if they describe a model that Keel does not have, or hold an entry that it does not know. The
  /// config.json of a backbone that is not built in is its own affair.
  void read_into(Findings& findings, bool is_built_in) const;

  /// Empty unless they name each of that many classes.
  [[nodiscard]] std::vector<std::string> class_names(std::int64_t classes) const;

 private:
  std::string file_;
  /// The two files of a model's folder, new-vrwkv's settings, and the flags of timm, DeiT, MAE or Proteus.
  Note model_, processor_, config_, args_;
  bool is_plain_export_;
};

}  // namespace keel::weights

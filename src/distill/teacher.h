// The frozen model of a distillation.
#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "config/config.h"
#include "dist/group.h"
#include "distill/masks.h"
#include "keel/backbone.h"
#include "weights/pretrained.h"

namespace keel::distill {

class Teacher {
 public:
  /// Rank 0 reads distill.teacher, and tells the others what it is. Requires settings that make a student.
  /// A resumed run gives the fingerprint that it has, and keeps what was assumed of that teacher. Throws InputError.
  Teacher(const config::Config& config, const dist::Group& group, const std::string& taught_by = "");

  /// Its model settings, with the size at which it sees the images, and without classes if it has no head.
  [[nodiscard]] const ModelSettings& shape() const { return own_.model; }
  /// The same, when the student gets images of that size. A teacher of logits keeps the size that it was trained on.
  [[nodiscard]] ModelSettings shape_for(ImageSize images) const;
  [[nodiscard]] const std::vector<std::string>& class_names() const { return class_names_; }
  /// This changes with its weights, architecture and normalisation, but not with the form or the place of their file.
  [[nodiscard]] const std::string& fingerprint() const { return fingerprint_; }
  /// Draws that student's masks, on the grid on which the two are compared.
  [[nodiscard]] Masker masker(const Settings& student) const;

  /// Builds it on the group's device. All ranks call it.
  void load(const dist::Group& group);

  // Both take the images as the student gets them, and keep nothing for backward.
  [[nodiscard]] Backbone::Tokens tokens(const at::Tensor& images) const;
  [[nodiscard]] at::Tensor logits(const at::Tensor& images) const;

 private:
  [[nodiscard]] at::Tensor preprocess(const at::Tensor& images) const;

  Settings student_;
  Settings own_;
  std::vector<std::string> class_names_;
  std::string fingerprint_;
  std::optional<weights::Pretrained> pretrained_;  // in rank 0, until it is loaded
  std::shared_ptr<Backbone> model_;
  at::Tensor scale_, shift_;  // [3, 1, 1], or undefined if both normalise alike
};

/// The tokens of the model's last layer. Throws InputError if the backbone gives none. `role` is "student" or
/// "teacher".
Backbone::Tokens last_tokens(Backbone& model, const Backbone::Input& input, std::string_view role);

}  // namespace keel::distill

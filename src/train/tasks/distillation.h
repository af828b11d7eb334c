// The two tasks that learn from a teacher. docs/distillation.md has their formulas.
#pragma once

#include "train/tasks/task.h"

namespace keel::train {

/// The targets are the teacher's tokens, and the student has no head. Its metric is kNN accuracy.
std::unique_ptr<Task> make_feature_distillation(std::unique_ptr<Teacher> teacher);

/// The targets are the teacher's logits, and under distill.label_weight the labels too. The student is scored by kNN,
/// and before that by its head if the images are labelled with the teacher's classes.
std::unique_ptr<Task> make_logit_distillation(std::unique_ptr<Teacher> teacher);

/// Summed over the images. Without a temperature, the mean squared error over the classes. With one, its square times
/// the Kullback-Leibler divergence of the student's softened probabilities from the teacher's.
at::Tensor logit_error(const at::Tensor& logits, const at::Tensor& taught, std::optional<double> temperature);

}  // namespace keel::train

// The two tasks that learn from a teacher. docs/distillation.md has their formulas.
#pragma once

#include "train/tasks/task.h"

namespace keel::train {

/// The task of distill.method.
std::unique_ptr<Task> make_distillation(const Settings& settings, std::unique_ptr<distill::Teacher> teacher);

/// Summed over the images. Without a temperature, the mean squared error over the classes. With one, its square times
/// the Kullback-Leibler divergence of the student's softened probabilities from the teacher's.
at::Tensor logit_error(const at::Tensor& logits, const at::Tensor& taught, std::optional<double> temperature);

}  // namespace keel::train

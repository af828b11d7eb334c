// What is known of weights that came without Keel's settings, and what is not.
#pragma once

#include <string>
#include <vector>

#include "keel/settings.h"

namespace keel::weights {

/// Settings that Keel will not guess: the weights cannot be used until the user has given them all.
struct Question {
  std::vector<std::string> keys;
  /// Why, as a clause.
  std::string cause;
  /// What to add, such as "data.fit=crop or data.fit=stretch".
  std::string answer;
};

struct Recognised {
  /// Such as "Hugging Face's ViT".
  std::string family;
  /// The architecture and the preprocessing.
  Settings settings;
  /// The keys whose values the weights' notes have given.
  std::vector<std::string> stated;
  /// What is taken from the family's conventions, in words.
  std::vector<std::string> assumptions;
  std::vector<Question> questions;
};

}  // namespace keel::weights

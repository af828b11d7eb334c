// Data sets in miniature, written path by path, and what the program makes of them.
#pragma once

#include <map>
#include <string>
#include <utility>

#include "support/archives.h"
#include "support/workspace.h"

namespace keel::test {

/// By class, its training images and its validation images.
using Balance = std::map<std::string, std::pair<std::int64_t, std::int64_t>>;

/// The data set is in set/.
class DataTree : public Workbench {
 protected:
  DataTree();

  /// A small image that no other name gives.
  static std::string image_for(const std::string& name);
  /// The words of a text such as "{train,val}/{a,b}/1.jpg x.jpg", as a shell expands them.
  static Words expanded(const std::string& patterns);
  /// A line for each word of `patterns`, in which a tilde stands for a space.
  static std::string lines(const std::string& patterns);

  void add_images(const std::string& patterns) const;
  void add_file(const std::string& name, const std::string& text = "") const { folder.write("set/" + name, text); }

  /// Trains for one update into a new run folder, which it returns, and fails the test if that fails.
  std::string train_once(const Words& settings = {});
  /// What `keel data check` counts, after training has taken the same data.
  Balance balance(const Words& settings = {});
  /// The images of each class, which has some on both sides.
  std::map<std::string, std::int64_t> held_out_classes(const Words& settings = {});
  /// Whether training stops before any work, with all these words.
  testing::AssertionResult stops_with(const Words& parts, const Words& settings = {}) const;

 private:
  int runs_ = 0;
};

}  // namespace keel::test

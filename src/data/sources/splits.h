// Decides which of the listed images are for training and which for validation, from the folders and the label files
// that are there, and has each split labelled. What could be read in several ways is refused, never guessed.
#pragma once

#include "data/sources/file_list.h"
#include "data/sources/options.h"

namespace keel::data {

/// The indices of the training images and of the validation images of `root`, whose files are `list`. A data set
/// without splits is all training images. `beside` are the label files outside it. Throws InputError for what concerns
/// both splits, and stores the error of one split in its index.
std::vector<Index> index_splits(const fs::path& root, const FileList& list, const std::vector<std::string>& beside,
                                const LayoutOptions& options, Dependencies& dependencies);

/// Throws the error that is stored in the index, with its type, if there is one.
void throw_stored_error(const Index& index);

}  // namespace keel::data

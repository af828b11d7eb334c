// Labels that come as Hugging Face's metadata files, or as the .json members of WebDataset samples. JSON objects are
// read as the rows of a table whose columns are their keys, so all the rules of label files hold for them too.
#pragma once

#include "data/sources/labels/label_file.h"
#include "data/sources/options.h"

namespace keel::data {

/// As LabelFile::read, and a .jsonl file has an object on each line.
LabelFile read_label_file(const std::string& path, std::string_view bytes, const std::optional<std::string>& column);

/// Makes one file of the metadata.csv and metadata.jsonl files in the folders of each split, whose paths start from
/// their own folders. `root` is that of their FileList.
void join_metadata_files(std::vector<LabelFile>& files, const std::string& root);

/// The images in their order, with the labels in their KEY.json members. None if no image has such a member. Throws
/// NoLabels if no key is plainly that of the class, and InputError for other faults.
std::optional<Index> index_by_json_members(const FileSubset& images, const LayoutOptions& options);

}  // namespace keel::data

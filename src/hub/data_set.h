// Downloads a data set from the Hugging Face hub.
#pragma once

#include <functional>
#include <map>

#include "hub/options.h"

namespace keel::hub {

/// The sizes of a repository's files, by their paths.
using FileSizes = std::map<std::string, std::int64_t>;
/// Returns the paths of the files that are wanted.
using FileChooser = std::function<std::vector<std::string>(const FileSizes&)>;

/// The folder in the cache that has all the chosen files, after downloading what it lacks. If the hub fails, it returns
/// a commit that was fetched before, with a warning. Of several processes that call it at once, one downloads and the
/// others wait. Throws InputError.
fs::path fetch_data_set(const HubName& name, const HubSettings& settings, const FileChooser& choose);

}  // namespace keel::hub

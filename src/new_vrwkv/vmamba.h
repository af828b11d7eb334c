// The keys under MODEL.VSSM that only VMamba reads, as the options of model.arch=vmamba.
#pragma once

#include <string>

#include "new_vrwkv/translation.h"

namespace keel::new_vrwkv {

/// Throws InputError for a value that makes a model which Keel does not have.
void translate_vmamba(const Given& given, config::Assignments& native);

/// Whether the given forward type is the vanilla one, and that does not read the key.
bool is_ignored_by_vanilla(const Given& given, const std::string& key);

}  // namespace keel::new_vrwkv

// The one walk over the declarations of keel/settings.h, for code that needs each setting's type.
#pragma once

#include <string>

#include "keel/settings.h"

namespace keel::config {

/// Calls visit(dotted name, value, help, rule) for each setting.
template <class AnySettings>
void for_each_field(AnySettings& settings, const auto& visit) {
  const auto visit_section = [&](const std::string& prefix, auto& section) {
    section.fields(section, [&](const char* name, auto& value, const char* help, const Rule& rule) {
      visit(prefix + name, value, help, rule);
    });
  };
  visit_section("", settings);
  Settings::sections(settings,
                     [&](const char* name, auto& section) { visit_section(std::string(name) + ".", section); });
}

}  // namespace keel::config

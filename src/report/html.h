// The report's style sheet, and the pieces of HTML that its charts and tables share.
#pragma once

#include <cstddef>
#include <string>
#include <string_view>

namespace keel::reports {

/// For an element's content or a quoted attribute. Control characters and stray bytes become \xNN.
std::string html_text(std::string_view text);

/// The CSS classes that give the run at that place its colour and its dashes.
std::string css_classes_of_run(std::size_t place);

/// A sample of the run's line, to go before its name.
std::string swatch_of_run(std::size_t place);

/// The page's CSS, which follows the system's choice of light or dark.
std::string style_sheet(std::size_t runs);

}  // namespace keel::reports

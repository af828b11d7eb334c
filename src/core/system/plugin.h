// Plugins are parts of Keel that are loaded on first use, because their libraries would slow down every start.
// keel_plugin in cmake/Layers.cmake builds them.
#pragma once

#include <string>

namespace keel {

/// The address of `symbol` in libkeel_NAME.so, which lies beside Keel's own library and then stays loaded. Throws Error
/// if that cannot be loaded.
[[nodiscard]] void* plugin_symbol(const std::string& name, const char* symbol);

/// One of a plugin's `extern "C"` functions. Any thread may ask.
template <class Function>
[[nodiscard]] Function* plugin_function(const std::string& name, const char* symbol) {
  return reinterpret_cast<Function*>(plugin_symbol(name, symbol));
}

}  // namespace keel

#include "core/system/plugin.h"

#include <dlfcn.h>

#include <filesystem>

#include "keel/error.h"

namespace keel {

void* plugin_symbol(const std::string& name, const char* symbol) {
  Dl_info own{};
  ::dladdr(reinterpret_cast<void*>(&plugin_symbol), &own);
  const auto file = std::filesystem::path(own.dli_fname).replace_filename("libkeel_" + name + ".so");
  void* plugin = ::dlopen(file.c_str(), RTLD_LAZY | RTLD_LOCAL);
  void* address = plugin != nullptr ? ::dlsym(plugin, symbol) : nullptr;
  if (address != nullptr) return address;
  const char* cause = ::dlerror();
  throw Error("cannot load Keel's " + name + " plugin: " + (cause != nullptr ? cause : symbol) + ".",
              "Build or install Keel again, which puts " + file.filename().string() + " beside libkeel.so.");
}

}  // namespace keel

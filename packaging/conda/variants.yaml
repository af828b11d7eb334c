# rattler-build reads this file by itself. `--variant cuda=13.0` asks for a CUDA build.
cuda: [none]
c_compiler_version: ["14"]
cxx_compiler_version: ["14"]
c_stdlib: [sysroot]
c_stdlib_version: ["2.28"]

# For rattler-build. docs/installing.md has the commands; the releases of the libraries follow scripts/packages/.
context:
  version: 0.1.0
  flavour: ${{ "cpu" if cuda == "none" else "cuda" ~ (cuda | replace(".", "")) }}

package:
  name: keel
  version: ${{ version }}

source:
  path: ../..

build:
  number: 0
  string: ${{ flavour }}_h${{ hash }}_0
  skip: not linux
  script:
    file: build.sh
    env:
      KEEL_CUDA: ${{ "OFF" if cuda == "none" else "ON" }}

requirements:
  build:
    - ${{ compiler("c") }}
    - ${{ compiler("cxx") }}
    - ${{ stdlib("c") }}
    - cmake >=3.25
    - ninja
    - git
    - if: cuda != "none"
      then:
        - cuda-nvcc_${{ target_platform }} ${{ cuda }}.*
  host:
    - libtorch 2.10.* ${{ flavour }}_mkl*
    - libopencv 4.13.* headless*
    - libjpeg-turbo
    - libpng
    - libheif 1.19.*
    - libavif 1.4.*
    - libjxl 0.11.*
    - openjpeg 2.5.*
    - libarchive 3.8.*
    - libparquet 24.* *_cpu
    - libarrow 24.* *_cpu
    - libutf8proc
    - icu
    - libhwy 1.4.*
    - yaml-cpp 0.8.*
    - spdlog 1.17.*
    - fmt
    - cli11 2.*
    - nlohmann_json 3.*
    - zlib
    - libcurl
    - openssl 3.*
    - if: cuda != "none"
      then:
        - cuda-version ${{ cuda }}.*
        - cuda-cudart-dev
        - cuda-nvrtc-dev
        - libcublas-dev
        - libcusolver-dev
        - libcusparse-dev
        - nccl 2.29.*
        - cutlass 4.3.*
  run:
    # The libraries' own exports name a release, but not its build.
    - libtorch * ${{ flavour }}_mkl*
    - libopencv * headless*

tests:
  - script:
      - keel --version | grep -x "keel ${{ version }}"
      - keel train quickstart data.root=synthetic model.depth=1 train.steps=2 launch.devices=cpu
  - package_contents:
      files:
        - lib/cmake/keel/keelConfig.cmake
        - lib/libkeel_parquet.so
        - share/bash-completion/completions/keel
        - share/keel/presets/quickstart.yaml
      include:
        - keel/backbone.h

about:
  summary: Trains and distils vision backbones (ViT, VMamba and VRWKV) in C++
  license: Apache-2.0
  license_file: LICENSE

cmake_minimum_required(VERSION 3.25)
project(staged_backbone LANGUAGES C CXX)

find_package(keel 0.1 REQUIRED)

add_executable(staged_backbone main.cpp moving_average.cpp)
target_link_libraries(staged_backbone PRIVATE keel::keel)

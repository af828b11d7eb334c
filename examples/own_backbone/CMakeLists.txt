cmake_minimum_required(VERSION 3.25)
project(own_backbone LANGUAGES C CXX)

find_package(keel 0.1 REQUIRED)

add_executable(own_backbone main.cpp)
target_link_libraries(own_backbone PRIVATE keel::keel)

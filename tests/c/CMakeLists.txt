# A user's project around a bundle's c folder, with the test-only VART runner.
cmake_minimum_required(VERSION 3.16)
project(exercise C CXX)
add_subdirectory(${BUNDLE}/c offload)
add_executable(exercise exercise.c)
target_link_libraries(exercise offload)
add_library(vart-dpu-runner SHARED ../vart_plugin/plugin.cpp)
target_compile_features(vart-dpu-runner PRIVATE cxx_std_17)
target_link_libraries(vart-dpu-runner vart-runner xir glog)

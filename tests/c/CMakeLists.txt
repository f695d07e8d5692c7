# A user's project around a bundle's c folder.
cmake_minimum_required(VERSION 3.16)
project(exercise C CXX)
add_subdirectory(${BUNDLE}/c offload)
add_executable(exercise exercise.c)
target_link_libraries(exercise offload)
add_executable(regions regions.c)
target_link_libraries(regions offload)

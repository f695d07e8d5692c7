# On a board, with its SDK's environment, or at a desk:  cmake -S c -B build && cmake --build build
# In your own project:  add_subdirectory(BUNDLE/c offload)  and  target_link_libraries(yours offload)
cmake_minimum_required(VERSION 3.16)
project(offload C CXX)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release)
endif()

# A bundle carries TVM's runtime for a board. On a PC, use the one that pip installed with vitis-offload.
if(CMAKE_SYSTEM_PROCESSOR MATCHES "aarch64|arm64|cortexa")
  get_filename_component(runtime ../runtime ABSOLUTE)
  set(tvm_folders ${runtime} ${runtime}/tvm_ffi/lib)
else()
  execute_process(COMMAND python3 -c "import sys; print(*sys.path, sep=';', end='')" OUTPUT_VARIABLE packages)
  foreach(folder IN LISTS packages)
    list(APPEND tvm_folders ${folder}/tvm/lib ${folder}/tvm_ffi/lib)
  endforeach()
endif()
find_library(OFFLOAD_TVM_RUNTIME tvm_runtime PATHS ${tvm_folders} NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
find_library(OFFLOAD_TVM_FFI tvm_ffi PATHS ${tvm_folders} NO_DEFAULT_PATH NO_CMAKE_FIND_ROOT_PATH)
if(NOT OFFLOAD_TVM_RUNTIME OR NOT OFFLOAD_TVM_FFI)
  message(FATAL_ERROR "TVM's runtime is missing. For a board, run `offload finish` on the bundle. "
                      "For a PC, put the python3 that has vitis-offload first on the PATH.")
endif()
find_package(Threads REQUIRED)

file(GLOB_RECURSE sources src/*.cpp)
add_library(offload STATIC ${sources})
set_target_properties(offload PROPERTIES CXX_STANDARD 17 CXX_STANDARD_REQUIRED ON POSITION_INDEPENDENT_CODE ON)
target_include_directories(offload PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_include_directories(offload PRIVATE src)
target_include_directories(offload SYSTEM PRIVATE third_party)
# Fused multiply-adds would round otherwise than Python does.
target_compile_options(offload PRIVATE -Wall -Wextra -ffp-contract=off)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64")
  target_compile_options(offload PRIVATE -mssse3)
endif()
target_link_libraries(offload PRIVATE ${OFFLOAD_TVM_RUNTIME} ${OFFLOAD_TVM_FFI} m Threads::Threads ${CMAKE_DL_LIBS})

# Whatever is built for a board needs VART, so that a board never simulates.
execute_process(COMMAND grep -qs xlnx /proc/device-tree/compatible RESULT_VARIABLE not_a_zynq)
if(CMAKE_CROSSCOMPILING OR not_a_zynq EQUAL 0)
  set(for_a_board ON)
endif()
option(OFFLOAD_VART "Run the subgraphs through VART, and not in Python" ${for_a_board})
if(OFFLOAD_VART)
  target_link_libraries(offload PRIVATE vart-runner xir glog)
else()
  list(FILTER sources EXCLUDE REGEX "/src/board/[a-z]+.cpp$")
  set_target_properties(offload PROPERTIES SOURCES "${sources};src/board/desk.cpp")
  find_program(OFFLOAD_PYTHON python3)
  target_compile_definitions(offload PRIVATE "OFFLOAD_DESK=\"${OFFLOAD_PYTHON}\"")
  message(STATUS "offload: this is no board, so ${OFFLOAD_PYTHON} will answer for the DPU")
endif()

# Only the bundle's code calls TVM's runtime, so the linker must be told to keep it. A program looks for the two
# libraries beside itself and where they were at this build, and only then on LD_LIBRARY_PATH, which may hold an old TVM.
target_link_options(offload INTERFACE "LINKER:--no-as-needed,--disable-new-dtags,-rpath,$ORIGIN")

add_executable(offload_example example.c)
set_target_properties(offload_example PROPERTIES OUTPUT_NAME example C_STANDARD 99 C_EXTENSIONS OFF)
target_compile_options(offload_example PRIVATE -Wall -Wextra -pedantic)
target_link_libraries(offload_example offload)

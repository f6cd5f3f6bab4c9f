# Written by neurodeploy. Use add_subdirectory, and link neurodeploy::@name@.
# Under Zephyr, add this folder to EXTRA_ZEPHYR_MODULES instead.
cmake_minimum_required(VERSION 3.13...3.31)

if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
  project(networks C)
  enable_testing()
  set(on_its_own TRUE)
elseif(NOT COMMAND zephyr_sources)
  enable_language(C) # The project may have only C++.
endif()

foreach(name @networks@)
  if(COMMAND zephyr_sources)
    zephyr_sources(${name}.c)
    zephyr_include_directories(.)
  else()
    add_library(neurodeploy_${name} STATIC ${name}.c)
    add_library(neurodeploy::${name} ALIAS neurodeploy_${name})
    target_include_directories(neurodeploy_${name} PUBLIC .)
    target_compile_features(neurodeploy_${name} PRIVATE c_std_99)
  endif()
  if(on_its_own)
    add_executable(${name}_test selftest/${name}_test.c)
    target_link_libraries(${name}_test neurodeploy::${name})
    add_test(NAME ${name} COMMAND ${name}_test)
  endif()
endforeach()

cmake_minimum_required(VERSION 3.22)
project(pulsepack_example LANGUAGES CXX)

find_package(pulsepack 0.2 REQUIRED)
add_executable(example main.cc)
target_link_libraries(example PRIVATE pulsepack::pulsepack)

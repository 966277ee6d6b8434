cmake_minimum_required(VERSION 3.24)
project(snapshot LANGUAGES CXX)

find_package(hsifast REQUIRED)
add_executable(snapshot snapshot.cpp)
target_link_libraries(snapshot PRIVATE hsifast::hsifast)

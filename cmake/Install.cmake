# `cmake --install` gives the library and its public headers, for find_package(hsifast).
include(GNUInstallDirs)

foreach(header core/dispersion.h core/dtype.h core/portable.h core/tensor.h core/view.h
    cassi/cassi.h cp/cp.h shear/shear.h svd/svd.h)
  # Installed, they name each other through the package's own folder.
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS csrc/${header})
  file(READ csrc/${header} text)
  string(REPLACE "#include \"" "#include \"hsifast/" text "${text}")
  file(WRITE ${PROJECT_BINARY_DIR}/include/hsifast/${header} "${text}")
endforeach()
install(DIRECTORY ${PROJECT_BINARY_DIR}/include/ TYPE INCLUDE)

target_compile_features(hsifast PUBLIC cxx_std_17)
set(dependencies "include(CMakeFindDependencyMacro)\n")
if(OpenMP_CXX_FOUND)
  string(APPEND dependencies "find_dependency(OpenMP COMPONENTS CXX)\n")
endif()
get_target_property(has_cuda hsifast_settings HAS_CUDA)
if(has_cuda)
  string(APPEND dependencies "find_dependency(CUDAToolkit)\n")
  target_link_libraries(hsifast INTERFACE $<INSTALL_INTERFACE:CUDA::cudart_static>)
endif()

set(package_folder ${CMAKE_INSTALL_LIBDIR}/cmake/hsifast)
install(TARGETS hsifast EXPORT hsifastTargets INCLUDES DESTINATION ${CMAKE_INSTALL_INCLUDEDIR})
install(EXPORT hsifastTargets NAMESPACE hsifast:: DESTINATION ${package_folder})
file(WRITE ${PROJECT_BINARY_DIR}/hsifastConfig.cmake
  "${dependencies}include(\${CMAKE_CURRENT_LIST_DIR}/hsifastTargets.cmake)\n")
install(FILES ${PROJECT_BINARY_DIR}/hsifastConfig.cmake DESTINATION ${package_folder})

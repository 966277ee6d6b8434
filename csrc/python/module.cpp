// hsifast._native. Its functions take the arguments of the C++ ones, in the same order.
#include "cassi/cassi.h"
#include "cp/cp.h"
#include "cpu/levels.h"
#include "cpu/pages.h"
#include "cuda/devices.h"
#include "python/casters.h"
#include "scores/scores.h"
#include "shear/shear.h"
#include "svd/svd.h"
#include "tv/tv.h"

namespace pybind11::detail {

template <>
struct type_caster<hsifast::cassi::StepGradients> {
  PYBIND11_TYPE_CASTER(hsifast::cassi::StepGradients, const_name("StepGradients"));

  bool load(handle source, bool) {
    using T = hsifast::OptionalTensor;
    return hsifast::python::load_tuple<std::tuple<T, T, T, T, T, T, T, T, T>>(
        source, [&](const auto&... members) { value = {members...}; });
  }
};

template <>
struct type_caster<hsifast::tv::Parameters> {
  PYBIND11_TYPE_CASTER(hsifast::tv::Parameters, const_name("tuple[weight, blend, next_blend]"));

  bool load(handle source, bool) {
    return hsifast::python::load_tuple<std::tuple<float, float, float>>(
        source, [&](auto... members) { value = {members...}; });
  }
};

template <>
struct type_caster<hsifast::cp::Weights> {
  PYBIND11_TYPE_CASTER(hsifast::cp::Weights, const_name("Weights"));

  bool load(handle source, bool) {
    using T = hsifast::Tensor;
    using Optional = hsifast::OptionalTensor;
    return hsifast::python::load_tuple<std::tuple<T, T, T, T, Optional, Optional>>(
        source, [&](const auto&... members) { value = {members...}; });
  }
};

template <>
struct type_caster<hsifast::svd::Factors> {
  PYBIND11_TYPE_CASTER(hsifast::svd::Factors, const_name("Factors"));

  bool load(handle source, bool) {
    using T = hsifast::OptionalTensor;
    return hsifast::python::load_tuple<std::tuple<T, T, T, T>>(
        source, [&](const auto&... members) { value = {members...}; });
  }
};

template <>
struct type_caster<hsifast::svd::Given> {
  PYBIND11_TYPE_CASTER(hsifast::svd::Given, const_name("tuple[vectors, values]"));

  bool load(handle source, bool) {
    return hsifast::python::load_tuple<std::pair<hsifast::Tensor, hsifast::Tensor>>(
        source, [&](const auto&... members) { value = {members...}; });
  }
};

}  // namespace pybind11::detail

PYBIND11_MODULE(_native, module) {
  using namespace hsifast;
  const python::WithoutGil without_gil;

  module.def("cassi_forward", cassi::forward, without_gil);
  module.def("cassi_adjoint", cassi::adjoint, without_gil);
  module.def("cassi_mask_gradient", cassi::mask_gradient, without_gil);
  module.def("cassi_project", cassi::project, without_gil);
  module.def("cassi_project_backward", cassi::project_backward, without_gil);
  module.def("cassi_hqs_step", cassi::hqs_step, without_gil);
  module.def("cassi_hqs_step_backward", cassi::hqs_step_backward, without_gil);
  module.def("shear", shear::shear, without_gil);
  module.def("unshear", shear::unshear, without_gil);
  module.def("cp_scratch_size", cp::scratch_size);
  module.def("cp_forward", cp::forward, without_gil);
  module.def("cp_backward", cp::backward, without_gil);
  module.def("svd_scratch_size", svd::scratch_size);
  module.def("svd_gram", svd::gram, without_gil);
  module.def("svd_forward", svd::forward, without_gil);
  module.def("svd_backward", svd::backward, without_gil);
  module.attr("svd_most_bands") = svd::kMostBands;
  module.def("tv_step", tv::step, without_gil);
  module.def("row_sums", scores::row_sums, without_gil);
  module.def("spectrum_sums", scores::spectrum_sums, without_gil);

  module.def("map_huge_pages", cpu::map_huge_pages, without_gil);
  module.def("cpu_level", cpu::level_name);
  module.def("set_cpu_level", cpu::set_level);
  module.def("built_cpu_levels", cpu::built_levels);
  module.def("runnable_cpu_levels", cpu::runnable_levels);
  module.attr("has_threads") = static_cast<bool>(HSIFAST_THREADS);
  module.attr("has_cuda") = cuda::kBuilt;
#if HSIFAST_CUDA
  module.def("cuda_obstacle", cuda::obstacle);
  module.def("cuda_build", cuda::build_description);
#endif
}

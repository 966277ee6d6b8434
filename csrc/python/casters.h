// How Python's arguments become C++'s: a DLPack capsule is a Tensor, and tuples are the rest.
#pragma once

#include <dlpack.h>
#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include <algorithm>

#include "core/checks.h"
#include "core/dispersion.h"

namespace hsifast::python {

inline DType to_dtype(DLDataType type) {
  if (type.lanes == 1 && type.code == kDLFloat) {
    if (type.bits == 16) return DType::kFloat16;
    if (type.bits == 32) return DType::kFloat32;
    if (type.bits == 64) return DType::kFloat64;
  }
  if (type.lanes == 1 && type.code == kDLBfloat && type.bits == 16) return DType::kBFloat16;
  reject("tensors must be float16, bfloat16, float32 or float64");
}

inline Device to_device(DLDevice device) {
  if (device.device_type == kDLCPU || device.device_type == kDLCUDAHost) return {Device::kCpu, 0};
  if (device.device_type == kDLCUDA) return {Device::kCuda, device.device_id};
  reject("tensors must be on the CPU or on a CUDA device");
}

inline Tensor to_tensor(const DLTensor& from) {
  if (from.ndim > kMaxRank) reject("tensors have at most four dimensions");
  Tensor to;
  to.data = from.data ? static_cast<char*>(from.data) + from.byte_offset : nullptr;
  to.dtype = to_dtype(from.dtype);
  to.device = to_device(from.device);
  to.shape.rank = from.ndim;
  Index dense_stride = 1;
  for (int axis = from.ndim - 1; axis >= 0; --axis) {
    to.shape.extents[axis] = from.shape[axis];
    to.strides[axis] = from.strides ? from.strides[axis] : dense_stride;
    dense_stride *= from.shape[axis];
  }
  return to;
}

inline Tensor as_batch_of_one(const Tensor& sample) {
  if (sample.shape.rank == kMaxRank) reject("tensors have at most four dimensions");
  Tensor batch{sample.data, sample.dtype, sample.device, {sample.shape.rank + 1, {1}}};
  std::copy_n(sample.shape.extents.begin(), sample.shape.rank, batch.shape.extents.begin() + 1);
  std::copy_n(sample.strides.begin(), sample.shape.rank, batch.strides.begin() + 1);
  return batch;
}

template <class Tuple, class Use>
bool load_tuple(pybind11::handle source, const Use& use) {
  pybind11::detail::make_caster<Tuple> caster;
  if (!caster.load(source, true)) return false;
  std::apply(use, static_cast<Tuple>(std::move(caster)));
  return true;
}

// Kernels run without the interpreter's lock. The call's arguments keep the capsules alive.
using WithoutGil = pybind11::call_guard<pybind11::gil_scoped_release>;

}  // namespace hsifast::python

namespace pybind11::detail {

// The capsule is only borrowed: its own destructor releases the tensor. A capsule in a tuple of
// one is a sample, and gains a batch axis.
template <>
struct type_caster<hsifast::Tensor> {
  PYBIND11_TYPE_CASTER(hsifast::Tensor, const_name("dltensor"));

  bool load(handle source, bool) {
    const bool sample = PyTuple_Check(source.ptr()) && PyTuple_GET_SIZE(source.ptr()) == 1;
    if (sample) source = PyTuple_GET_ITEM(source.ptr(), 0);
    if (!PyCapsule_IsValid(source.ptr(), "dltensor")) return false;
    const void* managed = PyCapsule_GetPointer(source.ptr(), "dltensor");
    value = hsifast::python::to_tensor(static_cast<const DLManagedTensor*>(managed)->dl_tensor);
    if (sample) value = hsifast::python::as_batch_of_one(value);
    return true;
  }
};

template <>
struct type_caster<hsifast::Dispersion> {
  PYBIND11_TYPE_CASTER(hsifast::Dispersion, const_name("tuple[step, dim]"));

  bool load(handle source, bool) {
    return hsifast::python::load_tuple<std::pair<hsifast::Index, int>>(
        source, [&](hsifast::Index step, int dim) { value = {step, dim}; });
  }
};

template <>
struct type_caster<hsifast::Context> {
  PYBIND11_TYPE_CASTER(hsifast::Context, const_name("tuple[threads, stream]"));

  bool load(handle source, bool) {
    return hsifast::python::load_tuple<std::pair<int, std::uintptr_t>>(
        source, [&](int threads, std::uintptr_t stream) {
          if (threads < 1) hsifast::reject("the thread count must be at least 1");
          value = {threads, reinterpret_cast<void*>(stream)};
        });
  }
};

}  // namespace pybind11::detail

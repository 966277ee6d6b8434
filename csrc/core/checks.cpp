#include "core/checks.h"

#include <stdexcept>

namespace hsifast {
namespace {

std::string describe(DType dtype) {
  constexpr const char* kNames[] = {"float16", "bfloat16", "float32", "float64"};
  return kNames[static_cast<int>(dtype)];
}

std::string describe(Device device) {
  return device.kind == Device::kCpu ? "cpu" : "cuda:" + std::to_string(device.index);
}

void check_memory(const char* name, const Tensor& tensor, DType dtype) {
  if (tensor.dtype != dtype) {
    reject(name + (" is " + describe(tensor.dtype)) + ", but must be " + describe(dtype));
  }
  if (tensor.shape.size() == 0) return;
  if (!tensor.data) reject(name + std::string(" has no memory behind it"));
  if (reinterpret_cast<std::uintptr_t>(tensor.data) % element_bytes(dtype) != 0) {
    reject(name + std::string(" is not aligned to its element size"));
  }
}

}  // namespace

std::string describe(const Shape& shape) {
  std::string text = "(";
  for (int axis = 0; axis < shape.rank; ++axis) {
    text += (axis ? ", " : "") + std::to_string(shape[axis]);
  }
  return text + ")";
}

void reject(const std::string& message) { throw std::invalid_argument(message); }

Checks::Checks(const char* name, const Tensor& cube) : cube_name_(name), cube_(cube) {
  if (cube.shape.rank != 4) {
    reject(name + (" has shape " + describe(cube.shape)) + ", but must be (N, C, H, W)");
  }
}

View Checks::exact(const char* name, const OptionalTensor& tensor, const Shape& shape,
                   DType dtype) const {
  return view(name, tensor, shape, dtype, false);
}

View Checks::broadcast(const char* name, const OptionalTensor& tensor, const Shape& shape,
                       DType dtype) const {
  return view(name, tensor, shape, dtype, true);
}

View Checks::contiguous(const char* name, const Tensor& tensor, const Shape& shape,
                        DType dtype) const {
  const View checked = exact(name, tensor, shape, dtype);
  if (shape.size() == 0) return checked;
  Index stride = 1;
  for (int axis = shape.rank - 1; axis >= 0; stride *= shape[axis--]) {
    if (shape[axis] > 1 && tensor.strides[axis] != stride) {
      reject(name + std::string(" must be contiguous"));
    }
  }
  return checked;
}

View Checks::like_cube(const char* name, const OptionalTensor& tensor) const {
  return exact(name, tensor, cube_.shape, cube_.dtype);
}

Coefficient Checks::coefficient(const char* name, const Tensor& tensor) const {
  const Index count = tensor.shape.size();
  if (tensor.shape.rank > 1 || (count != 1 && count != cube_.shape[0])) {
    reject(name + (" has shape " + describe(tensor.shape)) + ", but must hold one value, or one " +
           "for each sample of " + cube_name_ + " " + describe(cube_.shape));
  }
  check_memory(name, tensor, accumulator(cube_.dtype));
  const Coefficient in_memory{tensor.data, count == 1 ? 0 : tensor.strides[0]};
  if (count == 1 && tensor.device.kind == Device::kCpu) {
    const bool wide = tensor.dtype == DType::kFloat64;
    return {nullptr, 0, wide ? in_memory.at<double>(0) : in_memory.at<float>(0)};
  }
  check_device(name, tensor);
  return in_memory;
}

View Checks::view(const char* name, const OptionalTensor& tensor, const Shape& shape, DType dtype,
                  bool may_broadcast) const {
  if (!tensor) return {};
  const int missing = shape.rank - tensor->shape.rank;
  bool fits = may_broadcast ? missing >= 0 : missing == 0;
  Index strides[kMaxRank] = {};
  for (int axis = 0; fits && axis < tensor->shape.rank; ++axis) {
    const Index extent = tensor->shape[axis];
    fits = extent == shape[missing + axis] || (may_broadcast && extent == 1);
    strides[missing + axis] = extent == 1 ? 0 : tensor->strides[axis];
  }
  if (!fits) {
    reject(name + (" has shape " + describe(tensor->shape)) + ", but must " +
           (may_broadcast ? "broadcast to " : "be ") + describe(shape) + " to go with " +
           cube_name_ + " " + describe(cube_.shape));
  }
  check_device(name, *tensor);
  check_memory(name, *tensor, dtype);
  const Index band = shape.rank == 4 ? strides[1] : 0;
  const Index row = shape.rank > 1 ? strides[shape.rank - 2] : 0;
  // A single column is contiguous, whatever its stride.
  const Index column = shape[shape.rank - 1] == 1 ? 1 : strides[shape.rank - 1];
  return {tensor->data, dtype, strides[0], band, row, column};
}

void Checks::check_device(const char* name, const Tensor& tensor) const {
  if (tensor.device.kind != cube_.device.kind || tensor.device.index != cube_.device.index) {
    reject(name + (" is on " + describe(tensor.device)) + ", but " + cube_name_ + " is on " +
           describe(cube_.device));
  }
}

}  // namespace hsifast

#include "c_api/values.h"

#include <algorithm>

#include "c_api/boundary.h"
#include "tensors/names.h"

namespace pulsepack::c_api {
namespace {

TensorView view_from(const pulsepack_tensor& tensor) {
  if (tensor.rank != 0) required(tensor.shape, "a tensor's shape");
  return {.name = required(tensor.name, "a tensor's name"),
          .dtype = required(tensor.dtype, "a tensor's dtype"),
          .shape = {tensor.shape, tensor.shape + tensor.rank},
          .data = tensor.data,
          .size = tensor.size,
          .writable = tensor.read_only == 0};
}

}  // namespace

const TensorViews& views_in(const pulsepack_tensors* tensors, std::string_view name) {
  return required(tensors, name)->views;
}

pulsepack_digests digests_for_c(const Digests& digests) {
  pulsepack_digests out;
  std::ranges::copy(digests.weights.bytes, out.weights);
  std::ranges::copy(digests.checkpoint.bytes, out.checkpoint);
  return out;
}

}  // namespace pulsepack::c_api

using namespace pulsepack;
using namespace pulsepack::c_api;

pulsepack_status pulsepack_tensors_new(const pulsepack_tensor* list, size_t count,
                                       pulsepack_tensors** tensors) {
  return hand_out(tensors, "tensors", [&] {
    TensorViews views;
    for (const pulsepack_tensor& tensor : std::span(required(list, "list"), count))
      views.push_back(view_from(tensor));
    check_views(views);
    return new pulsepack_tensors{std::move(views)};
  });
}

pulsepack_status pulsepack_tensors_count(const pulsepack_tensors* tensors, size_t* count) {
  return guarded([&] { *required(count, "count") = views_in(tensors).size(); });
}

pulsepack_status pulsepack_tensors_get(const pulsepack_tensors* tensors, size_t index,
                                       pulsepack_tensor* tensor) {
  return guarded([&] {
    if (index >= views_in(tensors).size()) fail(ErrorClass::usage, "there is no tensor number {}", index);
    const TensorView& view = tensors->views[index];
    *required(tensor, "tensor") = {.name = view.name.c_str(),
                                   .dtype = view.dtype.c_str(),
                                   .shape = view.shape.data(),
                                   .rank = view.shape.size(),
                                   .data = const_cast<void*>(view.data),
                                   .size = view.size,
                                   .read_only = view.writable ? 0 : 1};
  });
}

void pulsepack_tensors_free(pulsepack_tensors* tensors) { delete tensors; }

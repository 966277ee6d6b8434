#include "cp/cp.h"

#include "core/checks.h"
#include "core/dispatch.h"
#include "cp/separable.h"
#include "cp/stages.h"

namespace hsifast::cp {
namespace {

Layout layout_of(const Tensor& map, const Weights& weights) {
  const Shape& shape = map.shape;
  if (shape.rank != 4 || shape[1] < 1 || shape[2] < 1 || shape[3] < 1) {
    reject("x has shape " + describe(shape) + ", but must be (N, C, H, W), with only N empty");
  }
  const bool module = weights.fusion_weight.has_value();
  const Index blocks = module ? weights.channel_weight.shape[0] : 1;
  if (module != weights.fusion_bias.has_value() || blocks % 2 != 1) {
    reject("the weights must be one block, or an odd number with a fusion weight and bias");
  }
  return {shape[0], shape[1], shape[2], shape[3], blocks, module};
}

// Everything about a call that follows from its leading map and the shapes of its weights.
template <class A>
class Call : public Checks {
 public:
  Call(const Tensor& map, const Weights& weights, bool backward)
      : Checks("x", map), map_(map), lead_(like_cube("x", map)) {
    static_cast<Layout&>(v_) = layout_of(map, weights);
    v_.weights = parameters(weights);

    // A GPU wants hundreds of blocks. A CPU's bands must fit its cache, and its chunks cost a sum.
    const bool gpu = runs_on_cuda(map.device);
    const Separable<A> shape = pooling();
    band_rows_ = gpu ? kGpuBandRows : greater(4, 16384 / shape.columns / 4 * 4);
    const Index bands = shape.slabs * ceil_div(shape.rows, band_rows_);
    const Index wanted = gpu ? 256 : lesser(32, ceil_div(map.shape.size(), 1 << 18));
    v_.chunks = lesser(bands, greater(1, ceil_div(wanted, greater(v_.samples, 1))));
    partial_size_ = backward ? v_.factor_size() : v_.profile();
    backward_ = backward;
  }

  const Vectors<A>& vectors() const { return v_; }

  // Returns the scratch's length.
  Index share_out(A* scratch) {
    Index used = 0;
    const auto take = [&](Index count) {
      A* const part = scratch ? scratch + used : nullptr;
      used += round_up(count, 16);
      return part;
    };
    const Index n = backward_ ? v_.samples : 0;
    v_.partials = take(v_.samples * v_.chunks * partial_size_);
    v_.folded = take(v_.module * v_.core_size() * v_.rank() * v_.channels);
    v_.grad_gates = take(n * v_.blocks * v_.profile());
    v_.grad_factors = v_.module ? take(n * v_.factor_size()) : v_.grad_gates;
    v_.grad_means = take(n * v_.profile());
    v_.overlaps = take(n * 3);
    return used;
  }

  void attach(const Tensor& state, const Tensor& scratch, const std::optional<Weights>& gradients) {
    v_.states = wide("state", state, {2, {v_.samples, v_.state_size()}});
    share_out(wide("scratch", scratch, {1, {share_out(nullptr)}}));
    if (gradients) v_.gradients = parameters(*gradients);
  }

  Separable<A> pooling() const { return separable(1, 1, 1, nullptr); }
  Separable<A> attention() const {
    const A* const factors = v_.states ? v_.states + v_.factors() : nullptr;
    const int rank = static_cast<int>(v_.rank());
    return v_.module ? separable(rank + 1, 3, 3 * rank + 1, factors) : separable(1, 1, 1, factors);
  }

  Contract<A> contract(const Separable<A>& f, View first, View second) const {
    return {v_.samples, f,         slabs(first), slabs(second),
            band_rows_, v_.chunks, v_.partials,  partial_size_};
  }
  Expand<A> expand(const Separable<A>& f, View scale, View out, const A* shift) const {
    const int slab = lead_.bands_last();
    return {v_.samples,
            f,
            slabs(scale),
            slabs(out),
            shift,
            v_.start(slab),
            v_.start(slab + 1),
            v_.start((slab + 2) % 3)};
  }

  template <class Job>
  void run(const Job& job, const Context& context) const {
    dispatch(job, map_.device, context);
  }

 private:
  A* wide(const char* name, const Tensor& tensor, const Shape& shape) const {
    return contiguous(name, tensor, shape, accumulator(map_.dtype)).template as<A>();
  }

  Parameters<A> parameters(const Weights& w) const {
    const Index b = v_.blocks, c = v_.channels;
    if (w.fusion_weight.has_value() != v_.module || w.fusion_bias.has_value() != v_.module) {
      reject("the gradients must match the weights");
    }
    const auto of_blocks = [&](const Shape& one) {
      return v_.module ? Shape{one.rank + 1, {b, one[0], one[1]}} : one;
    };
    return {wide("channel_weight", w.channel_weight, of_blocks({2, {c, c}})),
            wide("channel_bias", w.channel_bias, of_blocks({1, {c}})),
            wide("spatial_weight", w.spatial_weight, of_blocks({1, {2}})),
            wide("spatial_bias", w.spatial_bias, of_blocks({1, {2}})),
            v_.module ? wide("fusion_weight", *w.fusion_weight, {4, {c, v_.rank() * c, 3, 3}})
                      : nullptr,
            v_.module ? wide("fusion_bias", *w.fusion_bias, {1, {c}}) : nullptr};
  }

  View slabs(View map) const {
    if (!lead_.bands_last()) return map;
    return {map.data, map.dtype, map.sample, map.row, map.column, map.band};
  }

  Separable<A> separable(Index terms, int taps, int products, const A* factors) const {
    const Index c = v_.channels, core = taps * taps * c, stride = v_.state_size();
    const Index h = v_.height + taps - 1, rows = terms * core;
    const Index w = v_.width + taps - 1, columns = rows + terms * h;
    if (lead_.bands_last()) {
      return {v_.height,
              v_.width,
              c,
              products,
              taps,
              {rows, h, 0, 1},
              {columns, w, 1, 0},
              {0, core, c, taps * c},
              factors,
              stride};
    }
    return {c,
            v_.height,
            v_.width,
            products,
            taps,
            {0, core, taps * c, c},
            {rows, h, 1, 0},
            {columns, w, 0, 1},
            factors,
            stride};
  }

  Tensor map_;
  View lead_;
  Vectors<A> v_{};
  Index band_rows_, partial_size_;
  bool backward_;
};

}  // namespace

Index scratch_size(const Tensor& x, const Weights& weights, bool backward) {
  Index size = 0;
  with_accumulator_type(
      x.dtype, [&](auto a) { size = Call<decltype(a)>(x, weights, backward).share_out(nullptr); });
  return size;
}

void forward(const Tensor& x, const Weights& weights, const Tensor& out, const Tensor& state,
             const Tensor& scratch, const Context& context) {
  with_accumulator_type(x.dtype, [&](auto a) {
    using A = decltype(a);
    Call<A> call(x, weights, false);
    call.attach(state, scratch, {});
    const Vectors<A>& v = call.vectors();
    const View in = call.like_cube("x", x), to = call.like_cube("out", out);
    if (v.samples == 0) return;
    call.run(call.contract(call.pooling(), in, {}), context);
    call.run(Chain<A>{v}, context);
    if (v.module) call.run(Factorise<A>{v}, context);
    call.run(call.expand(call.attention(), v.module ? in : View{}, to, nullptr), context);
  });
}

void backward(const Tensor& grad, const Tensor& x, const Weights& weights, const Tensor& state,
              const OptionalTensor& grad_x, const std::optional<Weights>& grad_weights,
              const Tensor& scratch, const Context& context) {
  with_accumulator_type(x.dtype, [&](auto a) {
    using A = decltype(a);
    Call<A> call(x, weights, true);
    call.attach(state, scratch, grad_weights);
    const Vectors<A>& v = call.vectors();
    const View from = call.like_cube("grad", grad), to = call.like_cube("grad_x", grad_x);
    if (v.samples > 0) {
      call.run(call.contract(call.attention(), from, v.module ? call.like_cube("x", x) : View{}),
               context);
      call.run(SumChunks<A>{v}, context);
      if (v.module) call.run(FactoriseBackward<A>{v}, context);
      call.run(ChainBackward<A>{v}, context);
    }
    if (grad_weights) call.run(WeightGradients<A>{v}, context);
    if (!to) return;
    // A single block depends on its input through the poolings alone.
    Separable<A> direct = call.attention();
    if (!v.module) direct.products = 0;
    call.run(call.expand(direct, v.module ? from : View{}, to, v.grad_means), context);
  });
}

}  // namespace hsifast::cp

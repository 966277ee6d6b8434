#include "svd/svd.h"

#include <initializer_list>

#include "core/checks.h"
#include "core/dispatch.h"
#include "svd/passes.h"
#include "svd/stages.h"

namespace hsifast::svd {
namespace {

double epsilon(DType dtype) {
  constexpr double kEpsilons[] = {0x1p-10, 0x1p-7, 0x1p-23, 0x1p-52};
  return kEpsilons[static_cast<int>(dtype)];
}

bool is_lowrank(const Factors& factors) {
  if (factors.lowrank && (factors.basis || factors.values || factors.coeffs)) {
    reject("a call has either factors or a low-rank cube");
  }
  return factors.lowrank.has_value();
}

// Everything about a call that follows from the shapes of its cube and its state.
template <class A>
class Call : public Checks {
 public:
  Call(const Tensor& x, const Tensor& state, bool backward, bool lowrank)
      : Checks("x", x), x_(x), lead_(like_cube("x", x)), backward_(backward), lowrank_(lowrank) {
    const Index samples = x.shape[0], bands = x.shape[1];
    pixels_ = x.shape[2] * x.shape[3];
    sizes_ = {samples, bands, state.shape[1] - bands - State::kExtraRows, nullptr};
    if (sizes_.rank < 1 || sizes_.rank > lesser(bands, pixels_)) {
      reject("state has shape " + describe(state.shape) + ", which fits no rank of x " +
             describe(x.shape));
    }
    sizes_.states = wide("state", state, {3, {samples, sizes_.state_rows(), sizes_.pitch()}});

    // The count follows from the shape alone, so that threads do not change the sums. Each chunk
    // costs a matrix, and must earn it.
    const Index tiles = ceil_div(bands, 64), blocks = samples * tiles * (tiles + 1) / 2;
    const Index wanted = runs_on_cuda(x.device) ? ceil_div(512, greater(blocks, 1))
                                                : ceil_div(64, greater(samples, 1));
    const Index least_pixels = runs_on_cuda(x.device) ? 128 : greater(2048, 16 * bands);
    while (2 * chunks_ <= lesser(wanted, pixels_ / least_pixels)) chunks_ *= 2;
  }

  // Returns the scratch's length.
  Index share_out(double* scratch) {
    Index used = 0;
    const auto take = [&](auto*& part, Index count) {
      part = scratch ? reinterpret_cast<std::decay_t<decltype(part)>>(scratch + used) : nullptr;
      used += round_up(count * sizeof(*part), 64) / sizeof(double);
    };
    const Index n = sizes_.samples, bands = sizes_.bands, rank = sizes_.rank;
    const Index terms = backward_ ? 2 * rank : rank;
    const Index rows = backward_ ? (1 + lowrank_) * rank : chunks_ > 1 ? bands : 0;
    const bool gpu = runs_on_cuda(x_.device);
    take(partials_, n * chunks_ * rows * sizes_.pitch());
    take(energies_, backward_ ? n * chunks_ * rank * rank : 0);
    take(down_, n * terms * bands);
    take(up_, backward_ || lowrank_ ? n * terms * bands : 0);
    take(gain_, n);
    take(images_, backward_ && lowrank_ ? n * rank * pixels_ : 0);
    take(spare_, gpu && (backward_ || lowrank_) ? mix_blocks(n, pixels_) * kMixThreads * terms : 0);
    const bool cramped = gpu && sizes_.room() * sizeof(double) > cuda::kLeastSharedBytes;
    take(sizes_.spare_room, cramped ? n * sizes_.room() : 0);
    return used;
  }

  // Says whether there is any work.
  bool attach(const Tensor& scratch, const Context& context) {
    context_ = context;
    share_out(wide("scratch", scratch, {1, {share_out(nullptr)}}));
    return sizes_.samples > 0;
  }

  void gram() const {
    const Index bands = sizes_.bands, pitch = sizes_.pitch();
    if (chunks_ == 1) {
      return multiply(lead_, bands, {}, bands, sizes_.states, sizes_.state_rows() * pitch, pitch);
    }
    multiply(lead_, bands, {}, bands, partials_, chunks_ * bands * pitch, pitch);
    run(SumChunks{sizes_, partials_, chunks_});
  }

  void forward(const std::optional<Given>& given, const Factors& out) const {
    const Index n = sizes_.samples, bands = sizes_.bands, rank = sizes_.rank;
    const View image = lowrank_ ? like_cube("lowrank", out.lowrank) : coeffs(out);
    Decompose<A> stage{sizes_, nullptr, nullptr, basis(out), nullptr, down_, nullptr};
    if (lowrank_) stage.up = up_;
    if (out.values) {
      stage.values = contiguous("values", *out.values, {2, {n, rank}}, kSums).template as<A>();
    }
    if (given) {
      stage.given_vectors = wide("the given vectors", given->vectors, {3, {n, bands, bands}});
      stage.given_values = wide("the given values", given->values, {2, {n, bands}});
    } else {
      gram();
    }
    run(stage);
    if (image) mix(lead_, rank, {}, stage.up, image);
  }

  void backward(const Factors& grad, const Tensor& grad_x) const {
    const Index n = sizes_.samples, bands = sizes_.bands, rank = sizes_.rank;
    const Index pitch = sizes_.pitch(), products = chunks_ * rank * pitch;
    const View out = like_cube("grad_x", grad_x), cube = like_cube("lowrank", grad.lowrank);
    const View values = exact("values", grad.values, {2, {n, rank}}, kSums), of_basis = basis(grad);
    View of_coeffs = coeffs(grad);
    Index product_chunks = of_coeffs ? chunks_ : 0, energy_chunks = product_chunks;
    if (lowrank_) {
      // gU = gY Bt, and then gB = Ut gY takes the place of B.
      of_coeffs = own_images();
      product_chunks = 2 * chunks_;
      run(RoundBasis<A>{sizes_, down_});
      mix(lead_, rank, {}, nullptr, of_coeffs);
      multiply(of_coeffs, rank, cube, bands, partials_ + products, 2 * products, pitch);
      mix(cube, rank, {}, nullptr, of_coeffs);
    } else if (of_coeffs) {
      multiply(of_coeffs, rank, {}, rank, energies_, chunks_ * rank * rank, rank);
    }
    if (of_coeffs) {
      multiply(of_coeffs, rank, lead_, bands, partials_, (1 + lowrank_) * products, pitch);
    }
    run(Differentiate<A>{sizes_, of_basis, values, partials_, energies_, product_chunks,
                         energy_chunks, lowrank_, double(pixels_), epsilon(x_.dtype), down_, up_,
                         gain_});
    mix(lead_, 2 * rank, of_coeffs, up_, out);
  }

 private:
  static constexpr DType kSums = sizeof(A) == 8 ? DType::kFloat64 : DType::kFloat32;

  double* wide(const char* name, const Tensor& tensor, const Shape& shape) const {
    return contiguous(name, tensor, shape, DType::kFloat64).template as<double>();
  }
  View basis(const Factors& f) const {
    return exact("basis", f.basis, {3, {sizes_.samples, sizes_.bands, sizes_.rank}}, x_.dtype);
  }
  View coeffs(const Factors& f) const {
    const Shape shape{4, {sizes_.samples, sizes_.rank, x_.shape[2], x_.shape[3]}};
    return exact("coeffs", f.coeffs, shape, x_.dtype);
  }
  bool runs_down_columns() const { return std::abs(lead_.row) < std::abs(lead_.column); }
  View own_images() const {
    const bool down = runs_down_columns();
    const Index row = down ? 1 : x_.shape[3], column = down ? x_.shape[2] : 1;
    return {images_, kSums, sizes_.rank * pixels_, pixels_, row, column};
  }

  // Turns the views so that pixels run along the memory of x, in one long row if all allow it.
  Pixels arrange(std::initializer_list<View*> views) const {
    const bool turn = x_.shape[3] == 1 || (x_.shape[2] > 1 && runs_down_columns());
    const Index width = x_.shape[turn ? 2 : 3];
    bool joined = true;
    for (View* view : views) {
      if (turn) *view = view->transposed();
      joined = joined && (!*view || view->row == width * view->column);
    }
    return {pixels_, joined ? pixels_ : width};
  }

  // With no `right`, it is the lower triangle of left times its transpose.
  void multiply(View left, Index rows, View right, Index columns, double* out, Index sample_stride,
                Index pitch) const {
    const bool symmetric = !right;
    if (symmetric) right = left;
    const Pixels pixels = arrange({&left, &right});
    run(Product{sizes_.samples, pixels, left, right, rows, columns, symmetric, chunks_, out,
                sample_stride, rows * pitch, pitch});
  }

  void mix(View in, Index terms, View extra, const A* up, View out) const {
    const Pixels pixels = arrange({&in, &extra, &out});
    run(Mix<A>{sizes_.samples, pixels, in, extra, out, sizes_.bands, terms, extra ? sizes_.rank : 0,
               down_, up, gain_, spare_});
  }

  template <class Job>
  void run(const Job& job) const {
    dispatch(job, x_.device, context_);
  }

  Tensor x_;
  View lead_;
  bool backward_, lowrank_;
  Context context_;
  Sizes sizes_{};
  Index pixels_, chunks_ = 1;
  double *partials_ = nullptr, *energies_ = nullptr;
  A *down_ = nullptr, *up_ = nullptr, *gain_ = nullptr, *images_ = nullptr, *spare_ = nullptr;
};

template <class Body>
void with_call(const Tensor& x, const Tensor& state, bool backward, bool lowrank,
               const Body& body) {
  with_accumulator_type(x.dtype, [&](auto a) {
    Call<decltype(a)> call(x, state, backward, lowrank);
    body(call);
  });
}

}  // namespace

Index scratch_size(const Tensor& x, const Tensor& state, bool backward, bool lowrank) {
  Index size = 0;
  with_call(x, state, backward, lowrank, [&](auto& call) { size = call.share_out(nullptr); });
  return size;
}

void gram(const Tensor& x, const Tensor& state, const Tensor& scratch, const Context& context) {
  with_call(x, state, false, false, [&](auto& call) {
    if (call.attach(scratch, context)) call.gram();
  });
}

void forward(const Tensor& x, const std::optional<Given>& given, const Factors& out,
             const Tensor& state, const Tensor& scratch, const Context& context) {
  with_call(x, state, false, is_lowrank(out), [&](auto& call) {
    if (call.attach(scratch, context)) call.forward(given, out);
  });
}

void backward(const Tensor& x, const Tensor& state, const Factors& grad, const Tensor& grad_x,
              const Tensor& scratch, const Context& context) {
  with_call(x, state, true, is_lowrank(grad), [&](auto& call) {
    if (call.attach(scratch, context)) call.backward(grad, grad_x);
  });
}

}  // namespace hsifast::svd

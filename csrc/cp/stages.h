// All the work between the two passes. It is on vectors, and written once for both devices: a stage
// is a set of independent items, and each runs on a Team.
#pragma once

#include <cmath>

#include "core/portable.h"

namespace hsifast::cp {

constexpr int kKernelArea = 9;

// Sizes and offsets. A "profile" is one value for each channel, then each row, then each column.
struct Layout {
  Index samples, channels, height, width;
  Index blocks;
  bool module;

  HSIFAST_INLINE Index rank() const { return (blocks + 1) / 2; }
  HSIFAST_INLINE Index profile() const { return channels + height + width; }
  HSIFAST_INLINE Index length(int axis) const {
    return axis == 0 ? channels : axis == 1 ? height : width;
  }
  HSIFAST_INLINE Index start(int axis) const {
    return axis == 0 ? 0 : axis == 1 ? channels : channels + height;
  }
  // The elements that one value along this axis is the mean of.
  HSIFAST_INLINE Index pooled(int axis) const {
    return length((axis + 1) % 3) * length((axis + 2) % 3);
  }

  // A module's factors: cores (terms, 3, 3, C), then rows (terms, H + 2) and columns (terms, W + 2)
  // with zeros at both ends. The bias is one more term, whose rows and columns are all ones. A
  // single block's factors are its gates.
  HSIFAST_INLINE Index core_size() const { return kKernelArea * channels; }
  HSIFAST_INLINE Index padded(int axis, Index term) const {
    const Index terms = rank() + 1, rows = terms * core_size();
    return axis == 1 ? rows + term * (height + 2)
                     : rows + terms * (height + 2) + term * (width + 2);
  }
  HSIFAST_INLINE Index factor_size() const { return module ? padded(2, rank() + 1) : profile(); }

  // A sample's state: each block's pooled input and gates, the gates' three means, and the factors.
  HSIFAST_INLINE Index means(Index block) const { return 2 * block * profile(); }
  HSIFAST_INLINE Index gates(Index block) const { return means(block) + profile(); }
  HSIFAST_INLINE Index gate_means(Index block) const { return means(blocks) + 3 * block; }
  HSIFAST_INLINE Index factors() const { return module ? gate_means(blocks) : gates(0); }
  HSIFAST_INLINE Index state_size() const {
    return gate_means(blocks) + (module ? factor_size() : 0);
  }
};

template <class A>
struct Parameters {
  A *channel_weight, *channel_bias, *spatial_weight, *spatial_bias, *fusion_weight, *fusion_bias;
};

// The memory of one call.
template <class A>
struct Vectors : Layout {
  Parameters<A> weights, gradients;
  A* states;
  Index chunks;
  A* partials;      // (N, chunks, a profile in the forward pass and the factors in the backward)
  A* folded;        // (r, C, 3, 3, C): the fusion weights of each term, by input channel
  A* grad_factors;  // (N, factors)
  A* grad_gates;    // (N, B, profile). Ends as the gradient of the sigmoids' arguments.
  A* grad_means;    // (N, profile). Ends as what the poolings add to the gradient of each element.
  A* overlaps;      // (N, 3)

  HSIFAST_INLINE A* state(Index n) const { return states + n * state_size(); }
  HSIFAST_INLINE A* grad_gate(Index n, Index block) const {
    return grad_gates + (n * blocks + block) * profile();
  }
  HSIFAST_INLINE Index fusion_index(Index out, Index term, Index in, Index tap) const {
    return ((out * rank() + term) * channels + in) * kKernelArea + tap;
  }

  // The convolution sees running sums of the terms, so a term meets the weights of all from it on.
  // That is also a transpose. An item takes a block small enough to use all of each cache line.
  static constexpr Index kFoldTaps = 64, kFoldOutputs = 16;

  HSIFAST_INLINE Index fold_items() const {
    return module ? ceil_div(core_size(), kFoldTaps) * ceil_div(channels, kFoldOutputs) : 0;
  }
  template <class Team>
  HSIFAST_INLINE void fold(const Team& team, Index item) const {
    const Index across = ceil_div(channels, kFoldOutputs), size = core_size();
    const Index top = item / across * kFoldTaps, left = item % across * kFoldOutputs;
    const Index taps = lesser(kFoldTaps, size - top),
                outputs = lesser(kFoldOutputs, channels - left);
    const Index pitch = channels, next = channels * size, stride = fusion_index(1, 0, 0, 0);
    for (Index term = rank() - 1; term >= 0; --term) {
      A* const to = folded + term * next + top * pitch + left;
      const A* const from = weights.fusion_weight + fusion_index(left, term, 0, top);
      if (term == rank() - 1) {
        team.each(taps, outputs,
                  [&](Index i, Index o) { to[i * pitch + o] = from[o * stride + i]; });
      } else {
        team.each(taps, outputs, [&](Index i, Index o) {
          to[i * pitch + o] = from[o * stride + i] + to[i * pitch + o + next];
        });
      }
    }
  }
};

HSIFAST_INLINE float sigmoid(float x) { return 1 / (1 + expf(-x)); }
HSIFAST_INLINE double sigmoid(double x) { return 1 / (1 + exp(-x)); }

// An up block's tensor is taken from the residual, and a down block's is added to it.
HSIFAST_INLINE int sign_of(Index block) { return block % 2 ? 1 : -1; }

// From the poolings to every block's gates. Further items fold the weights meanwhile.
template <class A>
struct Chain : Vectors<A> {
  HSIFAST_INLINE Index items() const { return this->samples + this->fold_items(); }

  template <class Team>
  HSIFAST_INLINE void operator()(const Team& team, Index n) const {
    const Vectors<A>& v = *this;
    if (n >= v.samples) return v.fold(team, n - v.samples);
    A* const state = v.state(n);
    const Index size = v.profile();
    const A* const partials = v.partials + n * v.chunks * size;
    team.column_sums(
        v.chunks, size, [&](Index chunk, Index i) { return partials[chunk * size + i]; },
        [&](Index i, A total) {
          state[i] = total / v.pooled(i < v.start(1) ? 0 : i < v.start(2) ? 1 : 2);
        });

    for (Index b = 0; b < v.blocks; ++b) {
      const A* const means = state + v.means(b);
      A *const gates = state + v.gates(b), *const gate_means = state + v.gate_means(b);
      const A* const matrix = v.weights.channel_weight + b * v.channels * v.channels;
      team.row_sums(
          v.channels, v.channels,
          [&](Index o, Index c) { return matrix[o * v.channels + c] * means[c]; },
          [&](Index o, A total) { gates[o] = total + v.weights.channel_bias[b * v.channels + o]; });
      team.each(size, [&](Index i) {
        const Index k = 2 * b + (i >= v.start(2));
        gates[i] = sigmoid(i < v.channels ? gates[i]
                                          : v.weights.spatial_weight[k] * means[i] +
                                                v.weights.spatial_bias[k]);
      });
      for (int axis = 0; axis < 3; ++axis) {
        team.row_sums(
            1, v.length(axis), [&](Index, Index i) { return gates[v.start(axis) + i]; },
            [&](Index, A total) { gate_means[axis] = total / v.length(axis); });
      }
      // Pooled along two axes, a rank-1 tensor is one factor times the means of the others.
      for (int axis = 0; axis < 3 && b + 1 < v.blocks; ++axis) {
        const A scale = sign_of(b) * gate_means[(axis + 1) % 3] * gate_means[(axis + 2) % 3];
        const Index start = v.start(axis);
        A* const next = state + v.means(b + 1) + start;
        team.each(v.length(axis),
                  [&](Index i) { next[i] = means[start + i] + scale * gates[start + i]; });
      }
    }
  }
};

// A module's factors, from the gates of its up blocks. An item is one tap of one term.
template <class A>
struct Factorise : Vectors<A> {
  HSIFAST_INLINE Index items() const { return (this->rank() + 1) * kKernelArea * this->samples; }

  template <class Team>
  HSIFAST_INLINE void operator()(const Team& team, Index item) const {
    const Vectors<A>& v = *this;
    const Index n = item % v.samples, part = item / v.samples;
    const Index term = part / kKernelArea, tap = part % kKernelArea;
    const bool bias = term == v.rank();
    const A* const gates = v.state(n) + v.gates(bias ? 0 : 2 * term);
    A *const factors = v.state(n) + v.factors(), *const core = factors + part * v.channels;
    if (bias) {
      team.each(v.channels, [&](Index o) { core[o] = tap == 0 ? v.weights.fusion_bias[o] : 0; });
    } else {
      const Index stride = v.core_size();
      const A* const folded = v.folded + term * v.channels * stride + tap * v.channels;
      team.column_sums(
          v.channels, v.channels,
          [&](Index c, Index o) { return gates[c] * folded[c * stride + o]; },
          [&](Index o, A total) { core[o] = total; });
    }
    if (tap != 1 && tap != 2) return;
    const int axis = static_cast<int>(tap);  // these two items also pad the rows and the columns
    team.each(v.length(axis) + 2, [&](Index i) {
      const A gate = inside(i - 1, v.length(axis)) ? gates[v.start(axis) + i - 1] : 0;
      factors[v.padded(axis, term) + i] = bias ? 1 : gate;
    });
  }
};

// The backward stages follow, in the order in which they run.

// Adds up the chunks' gradients of the factors. Further items fold the weights meanwhile.
template <class A>
struct SumChunks : Vectors<A> {
  static constexpr Index kPiece = 256;

  HSIFAST_INLINE Index pieces() const { return ceil_div(this->factor_size(), kPiece); }
  HSIFAST_INLINE Index items() const { return this->samples * pieces() + this->fold_items(); }

  template <class Team>
  HSIFAST_INLINE void operator()(const Team& team, Index item) const {
    const Vectors<A>& v = *this;
    if (item >= v.samples * pieces()) return v.fold(team, item - v.samples * pieces());
    const Index n = item / pieces(), first = item % pieces() * kPiece, size = v.factor_size();
    const A* const from = v.partials + n * v.chunks * size + first;
    A* const to = v.grad_factors + n * size + first;
    team.column_sums(
        v.chunks, lesser(kPiece, size - first),
        [&](Index chunk, Index i) { return from[chunk * size + i]; },
        [&](Index i, A total) { to[i] = total; });
  }
};

template <class A>
struct FactoriseBackward : Vectors<A> {
  HSIFAST_INLINE Index items() const { return this->rank() * this->samples; }

  template <class Team>
  HSIFAST_INLINE void operator()(const Team& team, Index item) const {
    const Vectors<A>& v = *this;
    const Index n = item % v.samples, term = item / v.samples, size = v.core_size();
    const A* const grad_factors = v.grad_factors + n * v.factor_size();
    const A *const grad_core = grad_factors + term * size, *const folded =
                                                               v.folded + term * v.channels * size;
    A* const grad_gates = v.grad_gate(n, 2 * term);
    team.row_sums(
        v.channels, size, [&](Index c, Index i) { return folded[c * size + i] * grad_core[i]; },
        [&](Index c, A total) { grad_gates[c] = total; });
    for (int axis = 1; axis < 3; ++axis) {
      const A* const unpadded = grad_factors + v.padded(axis, term) + 1;
      team.each(v.length(axis), [&](Index i) { grad_gates[v.start(axis) + i] = unpadded[i]; });
    }
  }
};

template <class A>
struct ChainBackward : Vectors<A> {
  HSIFAST_INLINE Index items() const { return this->samples; }

  template <class Team>
  HSIFAST_INLINE void operator()(const Team& team, Index n) const {
    const Vectors<A>& v = *this;
    A *const grad_means = v.grad_means + n * v.profile(), *const overlaps = v.overlaps + 3 * n;
    team.each(v.profile(), [&](Index i) { grad_means[i] = 0; });

    for (Index b = v.blocks - 1; b >= 0; --b) {
      const A *const gates = v.state(n) + v.gates(b), *const gate_means =
                                                          v.state(n) + v.gate_means(b);
      A* const grad = v.grad_gate(n, b);
      for (int axis = 0; axis < 3; ++axis) {
        const Index start = v.start(axis);
        team.row_sums(
            1, v.length(axis),
            [&](Index, Index i) { return grad_means[start + i] * gates[start + i]; },
            [&](Index, A total) { overlaps[axis] = total; });
      }
      for (int axis = 0; axis < 3; ++axis) {
        const int second = (axis + 1) % 3, third = (axis + 2) % 3;
        const A scale = sign_of(b) * gate_means[second] * gate_means[third];
        const A through_mean =
            sign_of(b) *
            (overlaps[second] * gate_means[third] + overlaps[third] * gate_means[second]) /
            v.length(axis);
        const A slope = axis == 0 ? 0 : v.weights.spatial_weight[2 * b + axis - 1];
        const Index start = v.start(axis);
        const bool in_output = b % 2 == 0;
        team.each(v.length(axis), [&](Index k) {
          const Index i = start + k;
          const A grad_gate = (in_output ? grad[i] : 0) + scale * grad_means[i] + through_mean;
          grad[i] = grad_gate * gates[i] * (1 - gates[i]);
          if (axis > 0) grad_means[i] += slope * grad[i];
        });
      }
      const A* const matrix = v.weights.channel_weight + b * v.channels * v.channels;
      team.column_sums(
          v.channels, v.channels,
          [&](Index o, Index c) { return grad[o] * matrix[o * v.channels + c]; },
          [&](Index c, A total) { grad_means[c] += total; });
    }
    for (int axis = 0; axis < 3; ++axis) {
      const A count = v.pooled(axis);
      team.each(v.length(axis), [&](Index i) { grad_means[v.start(axis) + i] /= count; });
    }
  }
};

// Sums every weight's gradient over the samples.
template <class A>
struct WeightGradients : Vectors<A> {
  HSIFAST_INLINE Index block_items() const { return this->blocks * (this->channels + 1); }
  HSIFAST_INLINE Index items() const {
    return block_items() + this->module * (this->core_size() + 1);
  }

  template <class Team>
  HSIFAST_INLINE void operator()(const Team& team, Index item) const {
    if (item >= block_items()) return fusion(team, item - block_items());
    const Vectors<A>& v = *this;
    const Index b = item / (v.channels + 1), o = item % (v.channels + 1);
    const Index grad_stride = v.blocks * v.profile(), state_stride = v.state_size();
    const auto grad = [&, first = b * v.profile()](Index n, Index i) {
      return v.grad_gates[first + n * grad_stride + i];
    };
    const auto mean = [&, first = v.means(b)](Index n, Index i) {
      return v.states[first + n * state_stride + i];
    };
    if (o < v.channels) {
      A* const row = v.gradients.channel_weight + (b * v.channels + o) * v.channels;
      return team.column_sums(
          v.samples, v.channels, [&](Index n, Index c) { return grad(n, o) * mean(n, c); },
          [&](Index c, A total) { row[c] = total; });
    }
    team.column_sums(v.samples, v.channels, grad, [&](Index c, A total) {
      v.gradients.channel_bias[b * v.channels + c] = total;
    });
    // The rows are the weight's and the bias's gradients, each for the height and the width.
    team.row_sums(
        4, v.samples,
        [&](Index row, Index n) {
          const int axis = 1 + row % 2;
          A total = 0;
          for (Index i = v.start(axis); i < v.start(axis) + v.length(axis); ++i) {
            total += row < 2 ? grad(n, i) * mean(n, i) : grad(n, i);
          }
          return total;
        },
        [&](Index row, A total) {
          A* const pair = row < 2 ? v.gradients.spatial_weight : v.gradients.spatial_bias;
          pair[2 * b + row % 2] = total;
        });
  }

 private:
  template <class Team>
  HSIFAST_INLINE void fusion(const Team& team, Index item) const {
    const Vectors<A>& v = *this;
    const Index factor_stride = v.factor_size(), state_stride = v.state_size();
    if (item == v.core_size()) {
      const Index core = v.rank() * v.core_size();
      return team.column_sums(
          v.samples, v.channels,
          [&](Index n, Index o) { return v.grad_factors[n * factor_stride + core + o]; },
          [&](Index o, A total) { v.gradients.fusion_bias[o] = total; });
    }
    // Along the input channels, the writes stay within a few KB.
    const Index o = item / kKernelArea, tap = item % kKernelArea, previous = v.core_size();
    for (Index term = 0; term < v.rank(); ++term) {
      const Index gates = v.gates(2 * term), core = term * v.core_size() + tap * v.channels + o;
      A* const to = v.gradients.fusion_weight + v.fusion_index(o, term, 0, tap);
      team.column_sums(
          v.samples, v.channels,
          [&](Index n, Index in) {
            return v.states[n * state_stride + gates + in] *
                   v.grad_factors[n * factor_stride + core];
          },
          [&](Index in, A total) {
            to[in * kKernelArea] = total + (term ? to[in * kKernelArea - previous] : 0);
          });
    }
  }
};

#define HSIFAST_FOR_EACH_STAGE(DO, A) \
  DO(Chain<A>)                        \
  DO(Factorise<A>)                    \
  DO(SumChunks<A>)                    \
  DO(FactoriseBackward<A>)            \
  DO(ChainBackward<A>)                \
  DO(WeightGradients<A>)

}  // namespace hsifast::cp

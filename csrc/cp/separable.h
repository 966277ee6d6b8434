// The two passes over a feature map, and the arithmetic of them that both devices share.
//
// A sample is a stack of slabs, each a matrix whose columns run along memory: (C, H, W) for a
// contiguous map and (H, W, C) for a channels-last one. Either way, the attention is
//
//   attention[s, p, l] = sum over j of  outer[j][p] * inner_s[j][l]
//   inner_s[j][l]      = sum over t of  weight[j, t][s] * table[j, t][l]
//
// where j is a rank-1 term with one tap of the convolution, and t is a tap along the other axis.
// Outer, weight and table are views of the sample's factors.
#pragma once

#include "core/view.h"

namespace hsifast::cp {

// Where one of the three lies among the factors. Its own index has stride 1.
struct Operand {
  Index origin, term, tap, other_tap;

  HSIFAST_INLINE Index at(Index i, Index a, Index t = 0) const {
    return origin + i * term + a * tap + t * other_tap;
  }
};

template <class A>
struct Separable {
  Index slabs, rows, columns;
  int products, taps;  // j = i * taps + a, for term i and tap a
  Operand weight, outer, table;
  const A* factors;  // null stands for ones
  Index sample_stride;

  HSIFAST_INLINE A factor(Index n, Index index) const {
    return factors ? factors[n * sample_stride + index] : A{1};
  }
  HSIFAST_INLINE Index outer_index(int j) const { return outer.at(j / taps, j % taps); }

  // inner_s[j], as a function of the column.
  HSIFAST_INLINE auto inner(Index n, Index s, int j) const {
    const Index w = weight.at(j / taps, j % taps) + s, first = table.at(j / taps, j % taps);
    const A* const row = factors ? factors + n * sample_stride + first : nullptr;
    const Index next = table.other_tap;
    const bool three = taps == 3;
    const A w0 = factor(n, w), w1 = three ? factor(n, w + weight.other_tap) : 0;
    const A w2 = three ? factor(n, w + 2 * weight.other_tap) : 0;
    return [=](Index l) {
      if (!row) return A{1};
      return three ? w0 * row[l] + w1 * row[l + next] + w2 * row[l + 2 * next] : w0 * row[l];
    };
  }
};

// The maps are views of (sample, slab, row, column).

// out = scale * attention + shift[s] + shift[p] + shift[l]
template <class A>
struct Expand {
  Index samples;
  Separable<A> attention;
  View scale, out;                            // a null scale is ones
  const A* shift;                             // (N, C + H + W), or null
  Index slab_shift, row_shift, column_shift;  // where each axis starts in that

  HSIFAST_INLINE A shift_at(Index n, Index index) const {
    const Index size = attention.slabs + attention.rows + attention.columns;
    return shift ? shift[n * size + index] : A{0};
  }
};

constexpr int kGpuBandRows = 64;

// The gradient of the factors for the sum of first * second * attention. For factors that are all
// ones, that is the three poolings. Each chunk of a sample sums into its own copy of the gradient,
// so that the result does not depend on which thread or block takes it.
template <class A>
struct Contract {
  Index samples;
  Separable<A> attention;
  View first, second;  // a null second is ones
  Index band_rows;     // a band is this many rows of one slab
  Index chunks;        // of consecutive bands, in a sample
  A* partials;         // (N, chunks, size)
  Index size;

  HSIFAST_INLINE Index bands_per_slab() const { return ceil_div(attention.rows, band_rows); }
  HSIFAST_INLINE Index first_band(Index chunk) const {
    return attention.slabs * bands_per_slab() * chunk / chunks;
  }
};

// A part of one slab, and the gradients of outer[j] and inner[j] from it for a range of j.
template <class A>
struct Patch {
  Index sample, slab, top, rows, left, columns;
  int first_product, products;  // the first is a term's first
  const A *grad_outer, *grad_inner;
  Index outer_product_stride, outer_row_stride, inner_stride;
};

// Different taps of a term overlap among the factors, so they take turns in both of these.

// The outer factor is the same in every slab, so its gradient may be a sum over several.
template <class A, class Team>
HSIFAST_INLINE void add_to_outer(const Team& team, const Separable<A>& f, const Patch<A>& patch,
                                 A* gradient) {
  const Index first_term = patch.first_product / f.taps;
  for (int a = 0; a < f.taps; ++a) {
    team.each(ceil_div(patch.products - a, f.taps), patch.rows, [&](Index i, Index p) {
      gradient[f.outer.at(first_term + i, a) + patch.top + p] +=
          patch.grad_outer[(i * f.taps + a) * patch.outer_product_stride +
                           p * patch.outer_row_stride];
    });
  }
}

template <class A, class Team>
HSIFAST_INLINE void add_to_inner(const Team& team, const Separable<A>& f, const Patch<A>& patch,
                                 A* gradient) {
  const Index n = patch.sample, first_term = patch.first_product / f.taps;
  for (int a = 0; a < f.taps; ++a) {
    const Index terms = ceil_div(patch.products - a, f.taps);
    for (int t = 0; t < f.taps; ++t) {
      const auto inner = [&](Index i, Index l) {
        return patch.grad_inner[(i * f.taps + a) * patch.inner_stride + l];
      };
      const auto weight = [&](Index i) { return f.weight.at(first_term + i, a, t) + patch.slab; };
      const auto table = [&](Index i, Index l) {
        return f.table.at(first_term + i, a, t) + patch.left + l;
      };
      team.row_sums(
          terms, patch.columns,
          [&](Index i, Index l) { return inner(i, l) * f.factor(n, table(i, l)); },
          [&](Index i, A total) { gradient[weight(i)] += total; });
      team.each(terms, patch.columns, [&](Index i, Index l) {
        gradient[table(i, l)] += inner(i, l) * f.factor(n, weight(i));
      });
    }
  }
}

}  // namespace hsifast::cp

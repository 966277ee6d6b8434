// A symmetric matrix in tridiagonal form, and what the SVD does with one. Written once for both
// devices, as work for a team. Everything is float64, and scaled to a norm of about 1.
#pragma once

#include <cmath>

#include "core/portable.h"

namespace hsifast::svd {

constexpr double kEpsilon = 0x1p-52;

// Loops run over whole groups of this many, so that a CPU needs no scalar tail.
constexpr Index kGroup = 4;

// Rows of `size` values, then zeros up to the pitch. There is at least one zero.
struct Rows {
  double* data;
  Index size;

  HSIFAST_INLINE static constexpr Index pitch_of(Index size) { return round_up(size + 1, kGroup); }
  HSIFAST_INLINE Index pitch() const { return pitch_of(size); }
  HSIFAST_INLINE double* operator[](Index row) const { return data + row * pitch(); }
};

// G = H T Ht. H is the product of the reflections I - scales[m] v vt, with v in reflectors[m][:m].
struct Tridiagonal {
  Rows reflectors;
  double *scales, *diagonal, *beside;  // beside[i] joins i and i + 1
};

// Householder's reduction of the full matrix that `reflectors` holds at first.
template <class Team>
HSIFAST_INLINE void reduce(const Team& team, const Tridiagonal t, double* image) {
  const Rows g = t.reflectors;
  team.each(g.pitch(), [&](Index j) { t.scales[j] = t.diagonal[j] = t.beside[j] = 0; });
  for (Index m = g.size - 1; m > 0; --m) {
    double* const v = g[m];
    const double last = v[m - 1], own = v[m];
    const double rest = team.sum(m - 1, [&](Index j) { return v[j] * v[j]; });
    const bool negligible = rest < 1e-40;
    const double norm = sqrt(rest + last * last), kept = negligible ? last : -copysign(norm, last);
    const double scale = negligible ? 0 : 1 / (norm * (norm + fabs(last)));
    const Index padded = round_up(m, kGroup);
    team.each(1, [&](Index) {
      t.diagonal[m] = own, t.beside[m - 1] = kept, t.scales[m] = scale;
      v[m - 1] = last - kept;
      for (Index j = m; j < padded; ++j) v[j] = 0;
    });
    if (negligible) continue;
    team.column_sums(
        m, padded, [&](Index i, Index j) { return g[i][j] * v[i]; },
        [&](Index j, double total) { image[j] = scale * total; });
    const double along = scale * team.sum(padded, [&](Index j) { return image[j] * v[j]; });
    team.each(m, padded, [&](Index i, Index j) {
      g[i][j] = g[i][j] - v[i] * image[j] - (image[i] - along * v[i]) * v[j];
    });
  }
  team.each(1, [&](Index) { t.diagonal[0] = g[0][0]; });
}

// Multiplies each of `count` vectors by H, or by its transpose.
template <class Team>
HSIFAST_INLINE void reflect(const Team& team, const Tridiagonal t, bool transposed,
                            const Rows vectors, Index count, double* dots) {
  for (Index turn = 2; turn < vectors.size; ++turn) {
    const Index m = transposed ? vectors.size + 1 - turn : turn, padded = round_up(m, kGroup);
    const double *const v = t.reflectors[m], scale = t.scales[m];
    team.row_sums(
        count, padded, [&](Index k, Index j) { return vectors[k][j] * v[j]; },
        [&](Index k, double total) { dots[k] = scale * total; });
    team.each(count, padded, [&](Index k, Index j) { vectors[k][j] -= dots[k] * v[j]; });
  }
}

constexpr Index kMostProbes = 256;

// The `count` largest eigenvalues of a T that has none below zero or above `bound`. Each round
// counts the negative pivots at several points of each one's interval. `probes` holds
// kMostProbes + count + kGroup values.
template <class Team>
HSIFAST_INLINE void multisect(const Team& team, const Tridiagonal t, double bound, Index count,
                              double* values, double* squares, double* probes) {
  const Index size = t.reflectors.size;
  const int points = static_cast<int>(greater(1, lesser(team.lanes(), kMostProbes) / count));
  const Index lanes = round_up(count * points, kGroup);
  // With no square at zero, a zero pivot gives an infinity that the next step undoes.
  team.each(size, [&](Index i) { squares[i] = t.beside[i] * t.beside[i] + 1e-100; });
  team.each(count, [&](Index k) { values[k] = 0; });
  team.each(lanes, [&](Index lane) { probes[lane] = bound; });
  for (double width = bound; width > kEpsilon / 2;) {
    width /= points + 1;
    team.each(count, [&](Index k) {
      for (int p = 0; p < points; ++p) probes[k * points + p] = values[k] + (p + 1) * width;
    });
    team.march(
        size, lanes, [&](Index, double& owed, double& below) { owed = below = 0; },
        [&](Index i, Index lane, double& owed, double& below) {
          const double pivot = t.diagonal[i] - probes[lane] - owed;
          below += 0.5 - copysign(0.5, pivot);
          owed = squares[i] / pivot;
        },
        [&](Index lane, double, double below) { probes[lane] = below; });
    team.each(count, [&](Index k) {
      int passed = 0;
      for (int p = 0; p < points; ++p) passed += probes[k * points + p] < size - k;
      values[k] += passed * width;
    });
  }
}

// T - shift I = P L U for several shifts side by side. Each array is (size, lanes).
struct Shifted {
  Index lanes;
  double *inverse_pivots, *multipliers, *above, *swapped, *halfway;

  static constexpr Index kArrays = 5;

  HSIFAST_INLINE Shifted(Index lanes, Index size, double* memory)
      : lanes(lanes),
        inverse_pivots(memory),
        multipliers(memory + size * lanes),
        above(memory + 2 * size * lanes),
        swapped(memory + 3 * size * lanes),
        halfway(memory + 4 * size * lanes) {}
};

// A shift is an eigenvalue, so pivots are kept from falling below `least`.
template <class Team>
HSIFAST_INLINE void factorise(const Team& team, const Tridiagonal t, const double* shifts,
                              double least, const Shifted f) {
  team.march(
      t.reflectors.size, f.lanes,
      [&](Index k, double& own, double& right) {
        own = t.diagonal[0] - shifts[k], right = t.beside[0];
      },
      [&](Index i, Index k, double& own, double& right) {
        const double under = t.beside[i], next = t.diagonal[i + 1] - shifts[k];
        // Weights of 0 and 1 pick exactly, and leave the loop without branches.
        const double swap = 0.5 - copysign(0.5, fabs(own) - fabs(under)), stay = 1 - swap;
        const double pivot = swap * under + stay * own, above = swap * next + stay * right;
        const double size = fabs(pivot),
                     inverse = copysign(1 / (size < least ? least : size), pivot);
        const double multiplier = (swap * own + stay * under) * inverse;
        own = swap * right + stay * next - multiplier * above;
        right = (stay - multiplier * swap) * t.beside[i + 1];
        const Index at = i * f.lanes + k;
        f.inverse_pivots[at] = inverse, f.multipliers[at] = multiplier;
        f.above[at] = above, f.swapped[at] = swap;
      },
      [](Index, double, double) {});
}

// Replaces vector k with (T - shift_k I)^-1 times it.
template <class Team>
HSIFAST_INLINE void solve(const Team& team, const Tridiagonal t, const Shifted f,
                          const Rows vectors) {
  const auto nothing = [](Index, double, double) {};
  team.march(
      vectors.size, f.lanes, [&](Index k, double& own, double&) { own = vectors[k][0]; },
      [&](Index i, Index k, double& own, double&) {
        const Index at = i * f.lanes + k;
        const double next = vectors[k][i + 1], swap = f.swapped[at], stay = 1 - swap;
        const double done = swap * next + stay * own;
        own = swap * own + stay * next - f.multipliers[at] * done;
        f.halfway[at] = done;
      },
      nothing);
  team.march(
      vectors.size, f.lanes, [](Index, double& next, double& after) { next = after = 0; },
      [&](Index step, Index k, double& next, double& after) {
        const Index i = vectors.size - 1 - step, at = i * f.lanes + k;
        const double known = f.swapped[at] * t.beside[i + 1] * after + f.above[at] * next;
        after = next;
        vectors[k][i] = next = (f.halfway[at] - known) * f.inverse_pivots[at];
      },
      nothing);
}

// Modified Gram-Schmidt.
template <class Team>
HSIFAST_INLINE void orthonormalise(const Team& team, const Rows vectors, Index count,
                                   double* dots) {
  const Index padded = round_up(vectors.size, kGroup);
  for (Index k = 0; k < count; ++k) {
    double* const v = vectors[k];
    team.row_sums(
        count - k, padded, [&](Index i, Index j) { return vectors[k + i][j] * v[j]; },
        [&](Index i, double total) { dots[i] = total; });
    const double inverse = 1 / (dots[0] + 1e-300), shrink = sqrt(inverse);
    team.each(count - k - 1, padded,
              [&](Index i, Index j) { vectors[k + 1 + i][j] -= dots[i + 1] * inverse * v[j]; });
    team.each(padded, [&](Index j) { v[j] *= shrink; });
  }
}

// In (-1, 1), and unrelated from one argument to the next.
HSIFAST_INLINE double scramble(Index k, Index j) {
  auto bits = static_cast<std::uint32_t>(k * 1021 + j + 1) * 0x9e3779b1u;
  bits = (bits ^ bits >> 15) * 0x85ebca6bu;
  bits = (bits ^ bits >> 13) * 0xc2b2ae35u;
  return static_cast<std::int32_t>(bits ^ bits >> 16) * 0x1p-31;
}

// T's eigenvectors, by inverse iteration. Vectors of tied values start apart, and are kept so.
template <class Team>
HSIFAST_INLINE void iterate_inversely(const Team& team, const Tridiagonal t, const Shifted f,
                                      const Rows vectors, Index count, double* dots) {
  team.each(f.lanes, vectors.pitch(), [&](Index k, Index j) { vectors[k][j] = 0; });
  team.each(count, vectors.size, [&](Index k, Index j) { vectors[k][j] = scramble(k, j); });
  for (int pass = 0; pass < 6; ++pass) {
    if (pass % 2 == 0) solve(team, t, f, vectors);
    orthonormalise(team, vectors, count, dots);
  }
}

}  // namespace hsifast::svd

// The work on each sample's small matrices, between the passes over the cube. A stage is called
// with a team, an item, and room of its own.
#pragma once

#include "core/view.h"
#include "svd/tridiagonal.h"

namespace hsifast::svd {

// One sample's part of the state. G and its eigenvalues are divided by the square of unit().
struct State {
  Rows rows;
  Index rank;

  static constexpr Index kExtraRows = 5;

  HSIFAST_INLINE Rows basis() const { return {rows[rows.size], rows.size}; }
  HSIFAST_INLINE double* extra(Index row) const { return rows[rows.size + rank + row]; }
  HSIFAST_INLINE Tridiagonal tridiagonal() const { return {rows, extra(0), extra(1), extra(2)}; }
  HSIFAST_INLINE double* eigenvalues() const { return extra(3); }  // rank + 1 of them
  HSIFAST_INLINE double& unit() const { return extra(4)[0]; }
  // Whether the rows are all the eigenvectors, in place of reflectors. T is then diagonal.
  HSIFAST_INLINE double& is_dense() const { return extra(4)[1]; }
};

struct Sizes {
  Index samples, bands, rank;
  double* states;
  double* spare_room = nullptr;  // for a GPU whose shared memory is too small

  HSIFAST_INLINE Index pitch() const { return Rows::pitch_of(bands); }
  HSIFAST_INLINE Index state_rows() const { return bands + rank + State::kExtraRows; }
  HSIFAST_INLINE State state(Index n) const {
    return {{states + n * state_rows() * pitch(), bands}, rank};
  }
  HSIFAST_INLINE Index lanes() const { return round_up(rank, kGroup); }
  HSIFAST_INLINE Index items() const { return samples; }
  HSIFAST_INLINE Index room() const {
    return (lanes() + 5) * pitch() + Shifted::kArrays * bands * lanes() + rank * rank +
           kMostProbes + 2 * lanes() + 2 * kGroup;
  }
  // What a stage can use beyond room(), where there is faster memory than the state's.
  HSIFAST_INLINE Index optional_room() const { return 0; }
};

struct Room {
  Rows vectors;
  double *line, *values, *tridiagonal, *dots, *probes, *square;
  Shifted shifted;

  HSIFAST_INLINE Room(const Sizes& s, double* memory)
      : vectors{memory, s.bands},
        line(vectors[s.lanes()]),
        values(line + s.pitch()),
        tridiagonal(values + s.pitch()),
        dots(tridiagonal + 3 * s.pitch()),
        probes(dots + s.lanes()),
        square(probes + kMostProbes + s.lanes() + 2 * kGroup),
        shifted(s.lanes(), s.bands, square + s.rank * s.rank) {}
};

// Adds up the chunks of the Gram matrix, a row an item.
struct SumChunks : Sizes {
  const double* partials;
  Index chunks;

  HSIFAST_INLINE Index items() const { return samples * bands; }
  HSIFAST_INLINE Index room() const { return 0; }

  template <class Team>
  HSIFAST_INLINE void operator()(const Team& team, Index item, double*, double*) const {
    const Index n = item / bands, i = item % bands, chunk_stride = bands * pitch();
    const double* const first = partials + n * chunks * chunk_stride + i * pitch();
    double* const row = state(n).rows[i];
    team.column_sums(
        chunks, i + 1, [&](Index chunk, Index j) { return first[chunk * chunk_stride + j]; },
        [&](Index j, double total) { row[j] = total; });
  }
};

// Fills the state, and from it the small results and the matrices of a Mix. Any may be absent.
template <class A>
struct Decompose : Sizes {
  const double *given_vectors, *given_values;
  View basis;  // sample, row and column
  A *values, *down, *up;

  HSIFAST_INLINE Index optional_room() const { return given_vectors ? 0 : bands * pitch(); }

  template <class Team>
  HSIFAST_INLINE void operator()(const Team& team, Index n, double* memory, double* fast) const {
    const State s = state(n);
    const Room room(*this, memory);
    team.each(State::kExtraRows * pitch(), [&](Index j) { s.extra(0)[j] = 0; });
    given_vectors ? adopt(team, n, room) : find(team, s, room, fast);

    const Rows u = s.basis();
    team.march(
        bands, rank, [](Index, double& largest, double&) { largest = 0; },
        [&](Index c, Index k, double& largest, double&) {
          const double entry = room.vectors[k][c];
          largest = fabs(entry) > fabs(largest) ? entry : largest;
        },
        [&](Index k, double largest, double) { room.dots[k] = copysign(1.0, largest); });
    const double unit = s.unit(), poison = unit - unit;  // NaN unless the sample is finite
    team.each(rank, pitch(),
              [&](Index k, Index c) { u[k][c] = room.vectors[k][c] * room.dots[k] + poison; });
    if (values) {
      team.each(rank, [&](Index k) {
        const double found = unit * sqrt(s.eigenvalues()[k]);
        values[n * rank + k] = A((given_values ? given_values[n * bands + k] : found) + poison);
      });
    }
    team.each(rank, bands,
              [&](Index k, Index c) { down[(n * rank + k) * bands + c] = A(u[k][c]); });
    if (up) {
      team.each(rank, bands,
                [&](Index k, Index c) { up[(n * bands + c) * rank + k] = A(u[k][c]); });
    }
    if (basis) {
      team.each(rank, bands,
                [&](Index k, Index c) { basis.write(basis.offset(n, 0, c, k), A(u[k][c])); });
    }
  }

 private:
  template <class Team>
  HSIFAST_INLINE void find(const Team& team, const State s, const Room& room, double* fast) const {
    const Rows gram = s.rows, g{fast ? fast : gram.data, bands};
    const double trace = team.sum(bands, [&](Index c) { return gram[c][c]; });
    // A sample that is zero, or not finite, is solved as a zero matrix.
    const bool usable = trace > 1e-300 && trace < 1e300;
    const double shrink = usable ? 1 / trace : 0;
    team.each(bands, pitch(), [&](Index i, Index j) {
      if (j <= i) g[i][j] = usable ? gram[i][j] * shrink : 0;
    });
    team.each(bands, pitch(), [&](Index i, Index j) {
      if (j > i) g[i][j] = j < bands ? g[j][i] : 0;
    });

    double* const line = room.tridiagonal;
    const Tridiagonal t{g, line, line + pitch(), line + 2 * pitch()};
    reduce(team, t, room.line);
    team.each(pitch(), [&](Index k) { room.values[k] = 0; });
    multisect(team, t, 1 + 1e-12, rank + 1, room.values, room.line, room.probes);
    factorise(team, t, room.values, kEpsilon * (usable ? room.values[0] : 1), room.shifted);
    iterate_inversely(team, t, room.shifted, room.vectors, rank, room.dots);
    reflect(team, t, false, room.vectors, rank, room.dots);

    if (fast) team.each(bands * pitch(), [&](Index j) { gram.data[j] = fast[j]; });
    team.each(3 * pitch(), [&](Index j) { s.extra(0)[j] = line[j]; });
    team.each(rank + 1, [&](Index k) { s.eigenvalues()[k] = room.values[k]; });
    team.each(1, [&](Index) { s.unit() = sqrt(trace); });
  }

  template <class Team>
  HSIFAST_INLINE void adopt(const Team& team, Index n, const Room& room) const {
    const State s = state(n);
    const double *const vectors = given_vectors + n * bands * bands, unit = given_values[n * bands];
    team.each(bands, pitch(), [&](Index k, Index c) {
      s.rows[k][c] = c < bands ? vectors[k * bands + c] : 0;
      if (k < rank) room.vectors[k][c] = s.rows[k][c];
    });
    team.each(bands, [&](Index k) {
      const double ratio = unit > 0 ? given_values[n * bands + k] / unit : 0;
      s.tridiagonal().diagonal[k] = s.eigenvalues()[k] = ratio * ratio;
    });
    team.each(1, [&](Index) { s.unit() = unit, s.is_dense() = 1; });
  }
};

// Makes the Mix that gives the cube's gradient, U (gB + Wt X) + W Ut X. W is held times unit^2.
template <class A>
struct Differentiate : Sizes {
  View grad_basis, grad_values;
  const double* products;  // (N, product_chunks, r, pitch): X gBt, or all of A for a projector
  const double* energies;  // (N, energy_chunks, r, r): the lower triangle of gB gBt
  Index product_chunks, energy_chunks;
  bool projector;  // the result is U Ut X, which no turn within U changes
  double pixels, input_epsilon;
  A *down, *up, *gain;

  template <class Team>
  HSIFAST_INLINE void operator()(const Team& team, Index n, double* memory, double*) const {
    const State s = state(n);
    const Room room(*this, memory);
    const Rows u = s.basis(), w = room.vectors;
    const double* const l = s.eigenvalues();
    const double floor = fmax(double(bands), sqrt(pixels)) * kEpsilon * (s.unit() > 0 ? l[0] : 1e9);
    team.each(lanes(), pitch(), [&](Index k, Index c) {
      double total = 0;
      if (k < rank && c < bands) {
        total = grad_basis ? grad_basis.read<double>(grad_basis.offset(n, 0, c, k)) : 0;
        const double* part = products + (n * product_chunks * rank + k) * pitch() + c;
        for (Index i = 0; i < product_chunks; ++i) total += part[i * rank * pitch()];
      }
      w[k][c] = total;
    });

    double* const overlaps = room.square;  // Kt
    remove_basis(team, u, w, overlaps);
    team.each(rank, pitch(), [&](Index k, Index c) {
      const bool tied = rank == bands || is_tie(l[k], l[rank], floor) || l[k] <= floor;
      w[k][c] = tied ? 0 : -w[k][c];
    });
    const Tridiagonal t = s.tridiagonal();
    factorise(team, t, l, kEpsilon * (s.unit() > 0 ? l[0] : 1), room.shifted);
    rotate(team, s, true, room);
    solve(team, t, room.shifted, w);
    rotate(team, s, false, room);
    double* const turns = room.shifted.inverse_pivots;  // Zt
    remove_basis(team, u, w, turns);
    if (!projector) {
      find_turns(team, n, room, floor, turns);
      combine(team, u, w, turns, 1);
    }
    write_mix(team, n, w);
  }

 private:
  static constexpr double kSumEpsilon = sizeof(A) == 4 ? 0x1p-23 : kEpsilon;

  HSIFAST_INLINE static double span(double a, double b) { return a + b + 2 * sqrt(a * b); }
  HSIFAST_INLINE static bool is_tie(double a, double b, double floor) {
    return fabs(a - b) <= floor + kSumEpsilon * span(a, b);
  }

  // w[k] += sign * the sum over i of weights[k][i] u[i].
  template <class Team>
  HSIFAST_INLINE void combine(const Team& team, const Rows u, const Rows w, const double* weights,
                              double sign) const {
    for (Index i = 0; i < rank; ++i) {
      team.each(rank, pitch(),
                [&](Index k, Index c) { w[k][c] += sign * weights[k * rank + i] * u[i][c]; });
    }
  }

  template <class Team>
  HSIFAST_INLINE void remove_basis(const Team& team, const Rows u, const Rows w,
                                   double* overlaps) const {
    for (Index k = 0; k < rank; ++k) {
      team.row_sums(
          rank, pitch(), [&](Index i, Index c) { return u[i][c] * w[k][c]; },
          [&](Index i, double total) { overlaps[k * rank + i] = total; });
    }
    combine(team, u, w, overlaps, -1);
  }

  // Takes the vectors into the coordinates of T, or back.
  template <class Team>
  HSIFAST_INLINE void rotate(const Team& team, const State s, bool into, const Room& room) const {
    if (s.is_dense() == 0)
      return reflect(team, s.tridiagonal(), into, room.vectors, rank, room.dots);
    const auto keep = [&](Index i, double total) { room.line[i] = total; };
    for (Index k = 0; k < rank; ++k) {
      double* const v = room.vectors[k];
      if (into) {
        team.row_sums(bands, bands, [&](Index i, Index c) { return s.rows[i][c] * v[c]; }, keep);
      } else {
        team.column_sums(bands, bands, [&](Index i, Index c) { return s.rows[i][c] * v[i]; }, keep);
      }
      team.each(bands, [&](Index c) { v[c] = room.line[c]; });
    }
  }

  template <class Team>
  HSIFAST_INLINE void find_turns(const Team& team, Index n, const Room& room, double floor,
                                 double* turns) const {
    const double *const l = state(n).eigenvalues(), unit = state(n).unit();
    double *const of_basis = room.dots, *const of_coeffs = room.probes;
    team.each(rank, [&](Index k) {
      double basis = 0, coeffs = 0;
      for (Index c = 0; grad_basis && c < bands; ++c) {
        const double entry = grad_basis.read<double>(grad_basis.offset(n, 0, c, k));
        basis += entry * entry;
      }
      for (Index i = 0; i < energy_chunks; ++i) {
        coeffs += energies[((n * energy_chunks + i) * rank + k) * rank + k];
      }
      of_basis[k] = sqrt(basis), of_coeffs[k] = unit * sqrt(coeffs);
    });
    team.each(rank, rank, [&](Index j, Index i) {
      const double gap = l[j] - l[i], twist = room.square[j * rank + i] - room.square[i * rank + j];
      // Across a small gap, a twist that rounding explains belongs to a loss that has none.
      const double sizes =
          of_basis[i] + of_basis[j] + sqrt(l[i]) * of_coeffs[j] + sqrt(l[j]) * of_coeffs[i];
      const double small = fmax(sqrt(kSumEpsilon), input_epsilon) * span(l[i], l[j]);
      const bool rounding = fabs(gap) <= small && fabs(twist) <= 8 * input_epsilon * sizes;
      double turn = rounding || is_tie(l[i], l[j], floor) ? 0 : twist / (2 * gap);
      if (i == j && grad_values && l[j] > floor) {
        turn = grad_values.as<A>()[grad_values.offset(n, 0, 0, j)] * unit / (2 * sqrt(l[j]));
      }
      turns[j * rank + i] = turn;
    });
  }

  // W may lie outside the range of A, so its size is shared with U, which it always multiplies.
  template <class Team>
  HSIFAST_INLINE void write_mix(const Team& team, Index n, const Rows w) const {
    const Rows u = state(n).basis();
    const double unit = state(n).unit() == 0 ? 1 : state(n).unit();
    const double size = team.sum(rank * pitch(), [&](Index j) { return fabs(w.data[j]); });
    const double least = sizeof(A) == 4 ? 0x1p-32 : 0x1p-700,
                 most = sizeof(A) == 4 ? 0x1p96 : 0x1p900;
    const double share = size == 0 ? 1 : fmin(fmax(sqrt(size) / unit, least), most);
    team.each(rank, bands, [&](Index k, Index c) {
      const A of_u = A(u[k][c] * share), of_w = A(w[k][c] / unit / (unit * share));
      A *const in = down + n * 2 * rank * bands + c, *const out = up + (n * bands + c) * 2 * rank;
      in[k * bands] = out[rank + k] = of_w;
      in[(rank + k) * bands] = out[k] = of_u;
    });
    team.each(1, [&](Index) { gain[n] = A(1 / share); });
  }
};

// Rounds the state's basis for a Mix that projects on it.
template <class A>
struct RoundBasis : Sizes {
  A* down;

  HSIFAST_INLINE Index room() const { return 0; }

  template <class Team>
  HSIFAST_INLINE void operator()(const Team& team, Index n, double*, double*) const {
    const Rows u = state(n).basis();
    team.each(rank, bands,
              [&](Index k, Index c) { down[(n * rank + k) * bands + c] = A(u[k][c]); });
  }
};

#define HSIFAST_FOR_EACH_SVD_STAGE(DO) \
  DO(svd::SumChunks)                   \
  DO(svd::Decompose<float>)            \
  DO(svd::Decompose<double>)           \
  DO(svd::Differentiate<float>)        \
  DO(svd::Differentiate<double>)       \
  DO(svd::RoundBasis<float>)           \
  DO(svd::RoundBasis<double>)

}  // namespace hsifast::svd

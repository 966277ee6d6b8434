// The CPU's side of work on short vectors that is written once for both devices: one thread, whose
// loops the compiler vectorises. cuda/team.h has the same members. Only .simd.cpp files include it.
#pragma once

#include "cpu/simd.h"

namespace hsifast::cpu {
namespace {

template <class A>
struct Team {
  // body(i) for each i < count. The calls are independent.
  template <class Body>
  HSIFAST_INLINE void each(Index count, const Body& body) const {
#pragma omp simd
    for (Index i = 0; i < count; ++i) body(i);
  }

  // body(i, j), where j runs along memory.
  template <class Body>
  HSIFAST_INLINE void each(Index rows, Index columns, const Body& body) const {
    for (Index i = 0; i < rows; ++i) each(columns, [&](Index j) { body(i, j); });
  }

  // use(i, the sum over j of term(i, j)), where j runs along memory.
  template <class Term, class Use>
  HSIFAST_INLINE void row_sums(Index rows, Index columns, const Term& term, const Use& use) const {
    for (Index i = 0; i < rows; ++i) {
      Vector<A> sums[2] = {};
      Index j = 0;
      for (; j + 2 * kLanes<A> <= columns; j += 2 * kLanes<A>) {
        add_terms(sums, [&](Index lane) { return term(i, j + lane); });
      }
      Vector<A> both[1] = {sums[0] + sums[1]};
      if (j + kLanes<A> <= columns) {
        add_terms(both, [&](Index lane) { return term(i, j + lane); });
        j += kLanes<A>;
      }
      A total = sum_of_lanes(both[0]);
      for (; j < columns; ++j) total += term(i, j);
      use(i, total);
    }
  }

  // use(j, the sum over i of term(i, j)), where j runs along memory.
  template <class Term, class Use>
  HSIFAST_INLINE void column_sums(Index rows, Index columns, const Term& term,
                                  const Use& use) const {
    Index j = 0;
    const auto take_blocks = [&](auto zeros) {
      constexpr Index kBlock = sizeof(zeros) / sizeof(A);
      for (; j + kBlock <= columns; j += kBlock) {
        auto sums = zeros;
        for (Index i = 0; i < rows; ++i) {
          add_terms(sums.vectors, [&](Index lane) { return term(i, j + lane); });
        }
        A totals[kBlock];
        memcpy(totals, &sums, sizeof sums);
        for (Index lane = 0; lane < kBlock; ++lane) use(j + lane, totals[lane]);
      }
    };
    take_blocks(Sums<4>{});
    take_blocks(Sums<1>{});
    for (; j < columns; ++j) {
      A total = 0;
      for (Index i = 0; i < rows; ++i) total += term(i, j);
      use(j, total);
    }
  }

  // The sum over j of term(j).
  template <class Term>
  HSIFAST_INLINE A sum(Index count, const Term& term) const {
    A result = 0;
    row_sums(
        1, count, [&](Index, Index j) { return term(j); }, [&](Index, A total) { result = total; });
    return result;
  }

  // How many lanes march() runs in the time of one.
  HSIFAST_INLINE constexpr Index lanes() const { return 5 * kLanes<A>; }

  // Independent recurrences, each with two values a and b: start(lane, a, b), then
  // step(i, lane, a, b) for each i < steps in order, then finish(lane, a, b).
  template <class Start, class Step, class Finish>
  HSIFAST_INLINE void march(Index steps, Index count, const Start& start, const Step& step,
                            const Finish& finish) const {
    constexpr Index kMost = 8 * kLanes<A>;
    for (Index first = 0; first < count; first += kMost) {
      const Index live = lesser(kMost, count - first);
      A a[kMost] = {}, b[kMost] = {};
      for (Index k = 0; k < live; ++k) start(first + k, a[k], b[k]);
      for (Index i = 0; i < steps; ++i)
        each(live, [&](Index k) { step(i, first + k, a[k], b[k]); });
      for (Index k = 0; k < live; ++k) finish(first + k, a[k], b[k]);
    }
  }

 private:
  template <int kCount>
  struct Sums {
    Vector<A> vectors[kCount];
  };

  template <int kCount, class Term>
  HSIFAST_INLINE static void add_terms(Vector<A> (&sums)[kCount], const Term& term) {
    HSIFAST_UNROLL
    for (int v = 0; v < kCount; ++v) {
      A terms[kLanes<A>];
#pragma omp simd
      for (Index lane = 0; lane < kLanes<A>; ++lane) terms[lane] = term(v * kLanes<A> + lane);
      sums[v] += load(terms);
    }
  }
};

}  // namespace
}  // namespace hsifast::cpu

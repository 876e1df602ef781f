// Spends its time in a method of a template, and in another that is inlined there.
//
// build: $CXX -g $SRC -o templates
#include "burn.h"

namespace shapes {

template <typename T, int N> struct Matrix {
  static inline __attribute__((always_inline)) void row(T) { SPIN(200000); }
  FRAME void multiply(const Matrix &) const { FOR_MILLIS(200) row(T()); }
};

} // namespace shapes

int main() {
  shapes::Matrix<double, 4> matrix;
  matrix.multiply(matrix);
  return 0;
}

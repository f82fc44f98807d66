// The arrays and tuples that the C++ from cupyx.jit refers to.
//
// CuPy's own come with the whole C++ library, which takes NVRTC 1.4 s to read for each kernel.

#ifndef CHECK_INDEX  // the emulator in the tests checks every index here
#define CHECK_INDEX(index, length, address)
#endif

namespace STD {

template <class... Types> struct tuple {};

template <class First, class... Others> struct tuple<First, Others...> {
  First first;
  tuple<Others...> others;

  tuple() = default;
  __device__ tuple(First first, Others... others) : first(first), others{others...} {}
  template <class... Types>
  __device__ tuple(const tuple<Types...>& other) : first(other.first), others(other.others) {}
};

template <class A, class B> using pair = tuple<A, B>;
template <class... Types> __device__ tuple<Types...> make_tuple(Types... values) {
  return {values...};
}
template <class A, class B> __device__ pair<A, B> make_pair(A a, B b) { return {a, b}; }

template <int INDEX, class Tuple> __device__ auto get(const Tuple& values) {
  if constexpr (INDEX == 0) return values.first;
  else return get<INDEX - 1>(values.others);
}

}  // namespace STD

template <int> struct Dim {};

// A C-contiguous array, with the leading members that CuPy passes for one (cupy/carray.cuh).
// With several axes, each one and each slice along the first must be shorter than 2^31.
template <class T, int NDIM, bool = true, bool = true> struct CArray {
  T* data;
  ptrdiff_t elements;
  ptrdiff_t shape[NDIM];

  // Told that a length has 31 bits, the compiler omits half of the arithmetic on indices.
  __device__ ptrdiff_t length(int axis) const {
    return NDIM > 1 ? shape[axis] & 0x7fffffff : shape[0];
  }
  __device__ decltype(auto) operator[](ptrdiff_t index) const {
    CHECK_INDEX(index, shape[0], NDIM == 1 ? data + index : nullptr);
    if constexpr (NDIM == 1) return data[index];
    else {
      CArray<T, NDIM - 1> slice;
      int slice_size = 1;
      for (int axis = 1; axis < NDIM; axis++) slice_size *= slice.shape[axis - 1] = length(axis);
      slice.data = data + ptrdiff_t(int(index)) * slice_size;
      slice.elements = slice_size;
      return slice;
    }
  }
  __device__ ptrdiff_t size() const { return elements; }
  template <int AXIS = 0, class... Lengths> __device__ auto get_shape(Lengths... lengths) const {
    if constexpr (AXIS == NDIM) return STD::make_tuple(lengths...);
    else return get_shape<AXIS + 1>(lengths..., length(AXIS));
  }
  __device__ auto _slicing(ptrdiff_t index) const { return (*this)[index]; }
  template <class Pair> __device__ auto _slicing(const Pair& indices, Dim<2>) const {
    return (*this)[indices.first][indices.others.first];
  }
  template <class Tuple> __device__ T& _indexing(const Tuple& indices) const {
    if constexpr (NDIM == 1) return (*this)[indices.first];
    else return (*this)[indices.first]._indexing(indices.others);
  }
};

__device__ long long _floor_divide(long long x, long long y) {
  if (y == 0) return 0;
  const long long quotient = x / y;
  return quotient - ((x < 0) != (y < 0) && quotient * y != x);
}

template <class Row> __device__ void prefetch(Row row, ptrdiff_t index) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" : : "l"(row.data + index));
#endif
}

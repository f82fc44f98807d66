// Filters that OpenCV supplies on the CPU. A block filters one patch of an image, and each thread
// one column of the patch. The row loop is unrolled, so that many loads are in flight at once.

constexpr int ROWS = 32, COLUMNS = 128;  // of a patch, as in filters.py

using Batch = CArray<float, 3>;
template <int RADIUS> struct Taps { float weights[2 * RADIUS + 1]; };

// With one 32-bit offset, which halves the instructions of `image[y][x]`.
template <class T> __device__ T& get_pixel(CArray<T, 2> image, int y, int x) {
  CHECK_INDEX(x, image.shape[1], nullptr);
  return CArray<T, 1>{image.data, image.elements, {image.elements}}[y * int(image.shape[1]) + x];
}

// This thread's column of its block's patch of `out`.
template <class T> struct Column {
  CArray<T, 2> pixels;
  int image, top, x, rows;

  __device__ Column(CArray<T, 3> out) {
    const unsigned patch_columns = (unsigned(out.shape[2]) + COLUMNS - 1) / COLUMNS;
    const unsigned patch_rows = (unsigned(out.shape[1]) + ROWS - 1) / ROWS;
    image = blockIdx.x / patch_columns / patch_rows;
    top = blockIdx.x / patch_columns % patch_rows * ROWS;
    x = blockIdx.x % patch_columns * COLUMNS + threadIdx.x;
    pixels = out[image];
    rows = x < int(out.shape[2]) ? int(out.shape[1]) - top : 0;
  }
  __device__ void set(int row, T value) const {
    if (row < rows) get_pixel(pixels, top + row, x) = value;
  }
};

__device__ int reflect_index(int index, int length) {
  while (unsigned(index) >= unsigned(length)) index = (index < 0 ? -1 : 2 * length - 1) - index;
  return index;
}

// The block's patch in shared memory, with `RADIUS` more pixels on each side.
template <int RADIUS> struct Patch {
  static constexpr int HEIGHT = ROWS + 2 * RADIUS, WIDTH = COLUMNS + 2 * RADIUS;
  float pixels[HEIGHT][WIDTH];

  __device__ void load(CArray<float, 2> image, const Column<float>& column) {
    const int height = image.shape[0], top = column.top - RADIUS;
    for (int u = threadIdx.x; u < WIDTH; u += COLUMNS) {
      const int x = reflect_index(column.x - int(threadIdx.x) + u - RADIUS, image.shape[1]);
      if (top >= 0 && top + HEIGHT <= height) {
#pragma unroll
        for (int v = 0; v < HEIGHT; v++) pixels[v][u] = __ldg(&get_pixel(image, top + v, x));
      } else {
#pragma unroll 1
        for (int v = 0; v < HEIGHT; v++)
          pixels[v][u] = get_pixel(image, reflect_index(top + v, height), x);
      }
    }
    __syncthreads();
  }
  __device__ const float* get_row(int row) const { return &pixels[row][threadIdx.x + RADIUS]; }
};

// A separable, symmetric filter, that takes the rows of a patch with that `MARGIN`.
template <int RADIUS, int MARGIN> struct Blur {
  const Taps<RADIUS>& taps;
  float along_x[Patch<MARGIN>::HEIGHT];

  __device__ Blur(const Taps<RADIUS>& taps) : taps(taps) {}
  __device__ float convolve(const float* centre) const {
    float total = centre[0] * taps.weights[RADIUS];
#pragma unroll
    for (int step = 1; step <= RADIUS; step++)
      total = fmaf(centre[-step] + centre[step], taps.weights[RADIUS + step], total);
    return total;
  }
  __device__ void push_row(const Patch<MARGIN>& patch, int row) {
    along_x[row] = convolve(patch.get_row(row));
  }
  __device__ float get_output(int row) const { return convolve(&along_x[row + MARGIN]); }
};

template <int RADIUS> __global__ void blur(Batch batch, Taps<RADIUS> taps, Batch out) {
  __shared__ Patch<RADIUS> patch;
  const Column<float> column(out);
  patch.load(batch[column.image], column);
  Blur<RADIUS, RADIUS> filter(taps);
#pragma unroll
  for (int row = -2 * RADIUS; row < ROWS; row++) {
    filter.push_row(patch, row + 2 * RADIUS);
    if (row >= 0) column.set(row, filter.get_output(row));
  }
}

template <int FINE, int BROAD>
__global__ void band_pass(Batch batch, Taps<FINE> fine_taps, Taps<BROAD> broad_taps, Batch out) {
  __shared__ Patch<BROAD> patch;
  const Column<float> column(out);
  patch.load(batch[column.image], column);
  Blur<FINE, BROAD> fine(fine_taps);
  Blur<BROAD, BROAD> broad(broad_taps);
#pragma unroll
  for (int row = -2 * BROAD; row < ROWS; row++) {
    fine.push_row(patch, row + 2 * BROAD);
    broad.push_row(patch, row + 2 * BROAD);
    if (row >= 0) column.set(row, fine.get_output(row) - broad.get_output(row));
  }
}

// The maximum or minimum over the offsets within `RADIUS_Y`, `RADIUS_X` and `SQUARED_RADIUS`.
template <bool IS_MAXIMUM, int RADIUS_Y, int RADIUS_X, int SQUARED_RADIUS>
__global__ void filter_extremum(Batch batch, Batch out) {
  constexpr int MARGIN = RADIUS_Y > RADIUS_X ? RADIUS_Y : RADIUS_X;
  __shared__ Patch<MARGIN> patch;
  const Column<float> column(out);
  patch.load(batch[column.image], column);
#pragma unroll 4
  for (int row = 0; row < ROWS; row++) {
    float best = *patch.get_row(row + MARGIN);
#pragma unroll
    for (int index = 0; index < (2 * RADIUS_Y + 1) * (2 * RADIUS_X + 1); index++) {
      const int dy = index / (2 * RADIUS_X + 1) - RADIUS_Y;
      const int dx = index % (2 * RADIUS_X + 1) - RADIUS_X;
      const float value = patch.get_row(row + MARGIN + dy)[dx];
      if (dy * dy + dx * dx <= SQUARED_RADIUS)
        best = IS_MAXIMUM ? fmaxf(best, value) : fminf(best, value);
    }
    column.set(row, best);
  }
}

// Copy windows into a batch. `windows` has each one's address, and its two strides in bytes.
template <class T> __global__ void gather(CArray<long long, 2> windows, CArray<T, 3> out) {
  const Column<T> column(out);
  const auto window = windows[column.image];
  const long long start = window[0] + min(column.x, int(out.shape[2]) - 1) * window[2];
  const long long stride = window[1];
  T values[ROWS];
#pragma unroll
  for (int row = 0; row < ROWS; row++) {
    const int y = min(column.top + row, int(out.shape[1]) - 1);
    values[row] = __ldg(reinterpret_cast<const T*>(start + y * stride));
  }
#pragma unroll
  for (int row = 0; row < ROWS; row++) column.set(row, values[row]);
}

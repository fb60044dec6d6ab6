/* Enough of CUDA to compile a kernel as C++. shim.c runs its threads. */
#define __global__
#define __device__
#define __shared__ static /* Blocks run one after another. */

extern "C" {
struct Dim3 {
    unsigned x;
};
extern Dim3 threadIdx, blockIdx, blockDim, gridDim;
void __syncthreads();
unsigned long long shim_shuffle(unsigned long long bits, int distance);

#define UNARY(name) float name##f(float); double name(double);
#define BINARY(name) float name##f(float, float); double name(double, double);
UNARY(exp) UNARY(expm1) UNARY(log) UNARY(log1p) UNARY(log2) UNARY(log10) UNARY(tanh) UNARY(erf) UNARY(sin) UNARY(cos)
UNARY(fabs) UNARY(sqrt) UNARY(floor) UNARY(rint) BINARY(pow) BINARY(fmod) BINARY(copysign) BINARY(atan2)
}

template <class To, class From> static To same_bits(From from) {
    To to{};
    __builtin_memcpy(&to, &from, sizeof(From) < sizeof(To) ? sizeof(From) : sizeof(To));
    return to;
}

static inline float __int_as_float(int x) { return same_bits<float>(x); }
static inline int __float_as_int(float x) { return same_bits<int>(x); }

template <class T> static T __shfl_xor_sync(unsigned, T x, int distance) {
    return same_bits<T>(shim_shuffle(same_bits<unsigned long long>(x), distance));
}

template <class T> static T atomicCAS(T *address, T expected, T wanted) {
    const T old = *address;
    if (old == expected) *address = wanted;
    return old;
}

/* What the compiler makes of each parameter: a number, a pointer, or a pointer that may be written through. */
struct Parameter {
    int form, kind, bytes;
};

template <class T> struct Describe {
    static constexpr Parameter of = {'n', T(0.5) != T(0) ? 'f' : T(-1) < T(0) ? 'i' : 'u', sizeof(T)};
};
template <class T> struct Complex;
template <class T> struct Describe<Complex<T>> {
    static constexpr Parameter of = {'n', 'c', 2 * sizeof(T)};
};
template <class T> struct Describe<T *> {
    static constexpr Parameter of = {'w', Describe<T>::of.kind, sizeof(T)};
};
template <class T> struct Describe<const T *> {
    static constexpr Parameter of = {'r', Describe<T>::of.kind, sizeof(T)};
};

template <class... T> static int describe(void (*)(T...), Parameter *all) {
    ((*all++ = Describe<T>::of), ...);
    return sizeof...(T);
}

template <class... T> struct Call {
    /* Braces, unlike parentheses, evaluate their arguments in order. */
    Call(void (*kernel)(T...), T... arguments) { kernel(arguments...); }
};

/* For a number that is longer than a word, the word is its address. */
template <class T> static T from_word(unsigned long long word) {
    return sizeof(T) > sizeof word ? *(const T *)word : same_bits<T>(word);
}

template <class... T> static void unpack(void (*kernel)(T...), const unsigned long long *words) {
    Call<T...>{kernel, from_word<T>(*words++)...};
}

#define SHIM_EXPORT(kernel)                                                               \
    extern "C" int shim_parameters(Parameter *all) { return describe(kernel, all); }      \
    extern "C" void shim_thread(const unsigned long long *words) { unpack(kernel, words); }

using u16 = unsigned short;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;
using fp32 = float;

template <class T> CK_INLINE T minimum(T a, T b) { return a < b ? a : b; }
template <class T> CK_INLINE T maximum(T a, T b) { return a > b ? a : b; }
CK_INLINE bool inside(u32 index, u32 length) { return index < length; }  // a negative index wraps, and fails
CK_INLINE u32 multiply_high(u32 a, u32 b) { return u64(a) * b >> 32; }
